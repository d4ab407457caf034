//! Directed graphs of which each rank knows only its own edges.

use rankwire_engine::Rank;

/// An edge as one of its ends sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbour {
    /// `None` is `MPI_PROC_NULL`.
    pub rank: Option<Rank>,
    pub weight: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub from: Rank,
    pub to: Neighbour,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DistributedGraph {
    pub sources: Vec<Neighbour>,
    pub destinations: Vec<Neighbour>,
    pub is_weighted: bool,
}
