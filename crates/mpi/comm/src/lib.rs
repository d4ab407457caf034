//! Communicators, groups and topologies.
//!
//! A `communicator` owns its matching `contexts`. The calls in `create` make one from another with a single allgather
//! over a `subgroup`, and `agree` makes one rank's failure in such a call every rank's.

mod agree;
mod communicator;
mod contexts;
mod create;
pub mod groups;
mod hints;
mod registry;
mod subgroup;
mod topology;

pub use agree::agree;
pub use communicator::{Communicator, Likeness};
pub use contexts::both_groups;
pub use create::{Resource, Sharing};
pub use registry::Registry;
pub use subgroup::{Purpose, Subgroup};
pub use topology::{Cartesian, DistributedGraph, Edge, Graph, Neighbour, Topology, balanced_dims};
