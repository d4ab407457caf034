//! Communicators and what makes them, and the start and end of the runtime beneath them.
//!
//! From the bottom: `meeting` lets processes exchange set-up data, `communicator` builds on it, `topology` and `jobs`
//! add shapes and other jobs, and `runtime` starts and ends it all.

mod communicator;
pub mod groups;
mod jobs;
mod meeting;
mod runtime;
mod topology;

pub use communicator::{Communicator, Likeness, Resource, Sharing};
pub use jobs::{Program, close_port, lookup_name, open_port, publish_name, unpublish_name};
pub use runtime::{Model, ThreadLevel, abort, end, job, start};
pub use topology::{Cartesian, DistributedGraph, Edge, Graph, Link, Topology, balanced_dims};
