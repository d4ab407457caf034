//! Process topologies. Ranks are never reordered: inside a node every pair is equally near.

mod cartesian;
mod dims;
mod distributed;
mod graph;

pub use cartesian::Cartesian;
pub use dims::balanced_dims;
pub use distributed::{DistributedGraph, Edge, Neighbour};
pub use graph::Graph;

use rankwire_coll::Neighbours;
use rankwire_engine::Rank;
use std::rc::Rc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    Cartesian(Cartesian),
    Graph(Graph),
    Distributed(DistributedGraph),
}

impl Topology {
    pub(crate) fn neighbours_of(&self, me: Rank) -> Neighbours {
        let index = |Rank(rank)| rank as usize;
        let ranks_of = |ends: &[Neighbour]| ends.iter().map(|end| end.rank.map(index)).collect();
        let both_ways =
            |ranks: Vec<_>, cartesian| Neighbours { sources: ranks.clone(), destinations: ranks, cartesian };
        match self {
            Self::Cartesian(grid) => {
                let pairs = (0..grid.dims().len()).flat_map(|dimension| grid.shift(me, dimension, 1));
                both_ways(pairs.flatten().map(|rank| rank.map(index)).collect(), true)
            }
            Self::Graph(graph) => {
                both_ways(graph.neighbours(me).iter().map(|&rank| Some(index(rank))).collect(), false)
            }
            Self::Distributed(DistributedGraph { sources, destinations, .. }) => {
                Neighbours { sources: ranks_of(sources), destinations: ranks_of(destinations), cartesian: false }
            }
        }
    }
}

/// A topology, and this rank's neighbours in it.
pub(crate) struct Shape {
    pub topology: Topology,
    pub neighbours: Rc<Neighbours>,
}
