//! Communicators and what makes them, and the start and end of the runtime beneath them.
//!
//! From the bottom: `meeting` and `notes` let processes exchange set-up data, `communicator` builds on it, `topology` and `jobs`
//! add shapes and other jobs, `stall` watches long waits, and `runtime` starts and ends it all.

mod communicator;
pub mod groups;
mod jobs;
mod meeting;
mod notes;
mod runtime;
mod stall;
mod topology;

pub use communicator::{Communicator, Likeness, Resource, Sharing};
pub use jobs::{Program, close_port, lookup_name, open_port, publish_name, unpublish_name};
pub use runtime::{Model, ThreadLevel, abort, end, job, start};
pub use stall::{RankState, describe_ranks, rank_states};
pub use topology::{Cartesian, DistributedGraph, Edge, Graph, Link, Topology, balanced_dims};
