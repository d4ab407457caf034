//! The daemon on each node of a job: a process that starts the node's ranks, serves them, and outlives none of them.
//!
//! The launcher forks it on its own host and starts it through ssh on the others. It adopts every orphan below it and
//! leaves the launcher's process group, so when the launcher vanishes, even by `SIGKILL`, it is there to end them all.

mod clients;
mod environment;
mod event_loop;
mod mps;
mod pmi_server;
mod ranks;
mod stacks;
mod start;
mod store;
mod streams;
mod surveys;

pub use clients::{ClientId, Clients, Input, Ready as ClientsReady};
pub use event_loop::serve;
pub use mps::keep as keep_mps;
pub use ranks::{PROCESS_NAME, is_a_daemon, kill_descendants};
