//! Process topologies. Ranks are never reordered: inside a node every pair is equally near.

mod cartesian;
mod dims;
mod distributed;
mod graph;

pub use cartesian::Cartesian;
pub use dims::balanced_dims;
pub use distributed::{DistributedGraph, Edge, Link};
pub use graph::Graph;

use crate::Communicator;
use rankwire_coll::Neighbours;
use rankwire_engine::{Call, Error, ErrorClass, Rank, Result};
use std::rc::Rc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    Cartesian(Cartesian),
    Graph(Graph),
    Distributed(DistributedGraph),
}

impl Topology {
    fn neighbours_of(&self, me: Rank) -> Neighbours {
        let index = |Rank(rank)| rank as usize;
        let of_links = |links: &[Link]| links.iter().map(|link| Some(index(link.rank))).collect();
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
                Neighbours { sources: of_links(sources), destinations: of_links(destinations), cartesian: false }
            }
        }
    }
}

/// A topology, and this rank's neighbours in it.
pub(crate) struct Shape {
    pub topology: Topology,
    neighbours: Rc<Neighbours>,
}

impl Communicator {
    /// Whom the neighbourhood collectives exchange with.
    pub fn neighbours(&self) -> Result<&Rc<Neighbours>> {
        let shape =
            self.topology.as_ref().ok_or_else(|| lacks("topology", "MPI_Cart_create or MPI_Dist_graph_create"))?;
        Ok(&shape.neighbours)
    }

    /// This process's rank in a topology of `size` over this communicator, if it has one there.
    pub fn rank_among_first(&self, size: u32) -> Result<Option<Rank>> {
        self.check_intra()?;
        if size > self.size() {
            let problem = format!("the topology has {size} processes, but the communicator only {}", self.size());
            return Err(Error::new(ErrorClass::Arg, problem));
        }
        Ok(Some(self.rank()).filter(|rank| rank.0 < size))
    }

    /// Collective: the first `size` ranks get a communicator with `topology`.
    fn shaped(&self, call: &mut Call, size: u32, topology: Topology) -> Result<Option<Self>> {
        let colour = self.rank_among_first(size)?.map(|_| 0);
        Ok(self.split(call, colour, 0)?.map(|made| made.with(topology)))
    }

    fn with(mut self, topology: Topology) -> Self {
        self.topology = Some(Rc::new(Shape { neighbours: Rc::new(topology.neighbours_of(self.rank())), topology }));
        self
    }

    pub fn as_cartesian(&self) -> Result<&Cartesian> {
        match self.topology() {
            Some(Topology::Cartesian(grid)) => Ok(grid),
            _ => Err(lacks("Cartesian topology", "MPI_Cart_create")),
        }
    }

    pub fn as_graph(&self) -> Result<&Graph> {
        match self.topology() {
            Some(Topology::Graph(graph)) => Ok(graph),
            _ => Err(lacks("graph topology", "MPI_Graph_create")),
        }
    }

    pub fn as_distributed_graph(&self) -> Result<&DistributedGraph> {
        match self.topology() {
            Some(Topology::Distributed(graph)) => Ok(graph),
            _ => Err(lacks("distributed graph topology", "MPI_Dist_graph_create")),
        }
    }
}

fn lacks(wanted: &str, maker: &str) -> Error {
    Error::new(ErrorClass::Topology, format!("the communicator has no {wanted}: make one with {maker}"))
}
