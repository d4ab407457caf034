//! Windows: one-sided communication.
//!
//! An origin reaches a target's memory in one of two ways. It loads and stores **directly** where it has that memory
//! mapped: its own host memory, and what the library allocated on the same node. Otherwise it sends a request over
//! its `link` to the target's `server`, a task that the service thread runs while the target is outside MPI.
//! Both ways use the target's one `control` block, so locks and accumulates of either kind exclude each other.

mod access;
#[allow(unsafe_code)]
mod control;
#[allow(unsafe_code)]
mod create;
#[allow(unsafe_code)]
mod data;
mod epoch;
mod link;
#[allow(unsafe_code)]
mod memory;
mod server;
#[allow(unsafe_code)]
mod update;
mod window;
mod wire;

pub use access::{Issued, Target};
pub use control::LockKind;
pub use window::{Flavor, Segment, Window};
