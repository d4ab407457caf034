//! The core library: MPI's C interface, written and compiled once for every binary interface.
//!
//! A call passes through three layers. The function that the program links (generated C, in `libmpi.so.12` or one of
//! its siblings) calls its entry here. The entry (generated, in `entries`) takes the global lock, tries any
//! `fast_path`, converts each argument by its type in `args`, and gives any error to the right handler. A function in
//! `api` does the work, with the `objects` and `requests` that handles stand for. A panic cannot unwind out of an
//! entry: it aborts.
//!
//! Each module uses only those before it: `handle`, `addresses`, `abi`, `context`, `args`, `objects`, `buffers`,
//! `errors`, `requests`, `watch`, `api`, `fast_path`, `entries`.
#![allow(clippy::too_many_arguments, reason = "the standard decides how many parameters a function has")]

#[allow(unsafe_code)]
mod abi;
mod addresses;
mod api;
#[allow(unsafe_code)]
mod args;
#[allow(unsafe_code)]
mod buffers;
#[allow(unsafe_code)]
mod context;
mod entries;
mod errors;
#[allow(unsafe_code)]
mod fast_path;
mod handle;
mod objects;
mod requests;
#[allow(unsafe_code)]
mod watch;

/// What the modules of `api` use.
mod prelude {
    pub use rankwire_engine::{Buffer, Engine, Error, ErrorClass, RequestId, Result};

    pub use crate::abi::{Abi, Interface};
    pub use crate::args::{Address, Array, Callback, InOut, Later, Out, Passed, Rank, StatusOut, Tag, TextOut, one_of};
    pub use crate::buffers::{Data, LaterData};
    pub use crate::context::{Locked, Mpi};
    pub use crate::handle::{Handle, Kind};
    pub use crate::objects::{
        AnyRef, CommRef, ErrhandlerRef, FileRef, GroupRef, Holds, Info, InfoRef, OpRef, Ref, SessionRef, StreamRef,
        TypeRef, WinRef, kind,
    };
    pub use crate::requests::{How, Request};
}
