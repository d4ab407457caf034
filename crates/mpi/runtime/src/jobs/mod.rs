//! Other jobs: ports, published names, spawning, and the intercommunicators that join jobs.
//!
//! On one node, jobs talk over abstract Unix sockets, which leave no file behind, and only to processes of the same user.

pub mod intercomm;
mod listener;
pub mod liveness;
mod memory_files;
pub mod names;
mod nodes;
pub mod ports;
mod socket;
pub mod spawn;
