//! MPI's C interface, written and compiled once for both binary interfaces.
//!
//! A call passes through three layers. An exported symbol (generated, in `abi-mpich` or `abi-std`) widens the
//! arguments. Its entry (generated, in [`entries`]) takes the gate, converts each argument by its type in `args`, and
//! gives any error to the right handler. A function in `chapters` does the work, with the `objects` and `requests`
//! that handles stand for. A panic cannot unwind out of an exported symbol: it aborts.

mod abi;
#[allow(unsafe_code)]
mod args;
#[allow(unsafe_code)]
mod buffers;
// The standard decides how many parameters a function has.
#[allow(clippy::too_many_arguments)]
mod chapters;
#[allow(unsafe_code)]
mod context;
pub mod entries;
mod errors;
mod objects;
#[allow(unsafe_code)]
mod quick;
mod requests;

pub use abi::{Abi, Form, MPICH, STANDARD};

/// What a chapter uses.
mod prelude {
    pub use rankwire_engine::{Buffer, Engine, Error, ErrorClass, RequestId, Result};

    pub use crate::abi::Abi;
    pub use crate::args::{Address, Array, Callback, InOut, Later, Out, Rank, StatusOut, Tag, TextOut, one_of};
    pub use crate::context::{Gated, Mpi};
    pub use crate::objects::{
        AnyRef, CommRef, ErrhandlerRef, FileRef, GroupRef, Handle, Holds, Info, InfoRef, Kind, OpRef, Preset, Ref,
        SessionRef, StreamRef, TypeRef, WinRef, kind,
    };
    pub use crate::requests::{How, Request};
}
