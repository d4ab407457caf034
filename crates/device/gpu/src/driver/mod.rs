//! One interface over CUDA's driver and HIP's runtime, both loaded at run time.
//!
//! A driver is shared by all threads and never unloaded. Calls that take a handle run in that handle's context and
//! leave the caller's current context as it was. Addresses are unified: a copy works out which side is which.

mod backend;
mod calls;
mod cuda;
mod handles;
#[cfg(test)]
mod headers;
mod hip;
mod hiprtc;
mod interface;
mod open;

pub use handles::{
    Allocation, Attribute, Context, Event, Function, Grid, IpcHandle, MemoryKind, Module, Program, Rows, Stream,
};
pub use hiprtc::compile_for_amd;

pub use interface::{Driver, Vendor};
