//! Calls in a GPU stream. Each puts a kernel in the program's stream and returns.
//!
//! Between ranks on one node the kernels move the data and signal each other, through the memory that `group` sets up.
//! The rest goes through the `proxy` thread: a kernel hands it the bytes in pinned memory, and it makes an ordinary call
//! on a host copy. That thread never calls the GPU driver, so nothing that the program does can block it, and all that a
//! call needs is in its kernel's arguments, so a graph can replay it.
//!
//! From the bottom: `abi` and `control` describe what kernels and the host share; `jobs` and `proxy` serve the kernels;
//! `queue` launches them; `lanes`, `mappings`, `messages` and `collective` prepare them; `on_host` makes a call with no
//! kernel at all.

mod abi;
#[allow(unsafe_code)]
mod collective;
mod communicator;
#[allow(unsafe_code)]
mod control;
#[allow(unsafe_code)]
mod group;
#[allow(unsafe_code)]
mod jobs;
mod lanes;
mod mappings;
mod messages;
mod on_host;
#[allow(unsafe_code)]
mod proxy;
#[allow(unsafe_code)]
mod queue;
mod schedule;

pub use communicator::{StreamCommunicator, StreamRequest};
pub use jobs::{ErrorHandler, Message, StatusSink};
