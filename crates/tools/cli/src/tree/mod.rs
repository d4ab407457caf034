//! The tree of processes that starts a job and carries its messages.
//!
//! The launcher is the root. Up to some number of hosts are its `children`. With more, each child takes a share of them:
//! it becomes a `relay`, which forks its own host's daemon and starts the others in the same way.

mod children;
mod entry;
mod relay;

pub use children::Children;
pub use entry::{LISTEN, SUBCOMMAND, TOPOLOGY, main};
