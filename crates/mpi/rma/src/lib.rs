//! Windows: one-sided communication.
//!
//! An origin reaches a target's memory in one of four ways. It loads and stores **directly** where it has that memory
//! mapped: its own host memory, what the library allocated on the same node, and for puts and gets a neighbour's GPU
//! memory. It has the kernel copy to and from the other host memory on its node (`cma`), short operations in batches
//! (`neighbour`). It has an adapter reach other nodes (`rdma`). Otherwise its `client` sends a request to the target's
//! `server`, a task that the progress thread runs while the target is outside MPI.
//! All ways use the target's one `lock`, so locks and accumulates of any kind exclude each other.

mod access;
mod allocation;
mod attached;
mod background;
#[allow(unsafe_code)]
mod batch;
#[allow(unsafe_code)]
mod block;
mod client;
#[allow(unsafe_code)]
mod cma;
#[allow(unsafe_code)]
mod create;
#[allow(unsafe_code)]
mod data;
mod deferred;
mod epoch;
mod fifo_lock;
#[allow(unsafe_code)]
mod ipc;
mod local;
mod lock;
mod locking;
#[allow(unsafe_code)]
mod memory;
#[allow(unsafe_code)]
mod neighbour;
mod outbox;
#[allow(unsafe_code)]
mod rdma;
#[allow(unsafe_code)]
mod region;
mod server;
mod sync;
mod transfers;
#[allow(unsafe_code)]
mod update;
mod window;
mod wire;

pub use access::{Issued, Target};
pub use allocation::SharedAllocation;
pub use create::Options;
pub use fifo_lock::FifoLock;
pub use lock::LockKind;
pub use window::{Flavor, Segment, Window};
