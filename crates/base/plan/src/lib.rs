//! Collective algorithms as pure functions: given what every rank knows, each writes one rank's [`Plan`].
//!
//! `select` has a method of [`Planner`] for each collective, which picks from `algorithm` and composes. A choice rests
//! only on the rank count, the node layout, byte counts and the operator, because ranks may differ in datatype layout
//! and in where their buffers live.
//!
//! Every reduction combines in one order: a left fold in rank order inside a node, then a fixed tree between nodes.
#![forbid(unsafe_code)]

mod algorithm;
pub mod inter;
mod nodes;
mod plan;
mod select;

pub use algorithm::direct::{Neighbours, neighbour_exchange};
pub use nodes::Nodes;
pub use plan::{Area, NodeStep, Plan, Span, Step};
pub use select::{Planner, Thresholds, Vector, reduce_local};
