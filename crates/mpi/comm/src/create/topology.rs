//! Communicators with a topology.

use crate::Communicator;
use crate::groups::member;
use crate::topology::{Cartesian, DistributedGraph, Edge, Graph, Neighbour, Shape, Topology};
use rankwire_coll::Neighbours;
use rankwire_engine::{Call, Error, ErrorClass, Rank, Result};
use std::rc::Rc;

/// `MPI_PROC_NULL`, in an edge that is sent.
const NOBODY: u32 = u32::MAX;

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

    /// Ranks beyond the grid get no communicator.
    pub fn cartesian(&self, call: &mut Call, dims: &[u32], periods: &[bool]) -> Result<Option<Self>> {
        let grid = Cartesian::new(dims, periods)?;
        self.shaped(call, grid.size(), Topology::Cartesian(grid))
    }

    /// Cuts the grid into grids of the dimensions that `keep` marks.
    pub fn subgrid(&self, call: &mut Call, keep: &[bool]) -> Result<Self> {
        let grid = self.as_cartesian()?;
        if keep.len() != grid.dims.len() {
            let problem = format!("the grid has {} dimensions, but {} are marked", grid.dims.len(), keep.len());
            return Err(Error::new(ErrorClass::Dims, problem));
        }
        let (mut part, mut colour) = (Cartesian { dims: Vec::new(), periods: Vec::new() }, 0);
        for (dimension, coord) in grid.coords(self.rank()).into_iter().enumerate() {
            if keep[dimension] {
                part.dims.push(grid.dims[dimension]);
                part.periods.push(grid.periods[dimension]);
            } else {
                colour = colour * grid.dims[dimension] + coord;
            }
        }
        Ok(self.split(call, Some(colour), 0)?.expect("every rank has a colour").with(Topology::Cartesian(part)))
    }

    /// Ranks beyond the graph get no communicator.
    pub fn graph(&self, call: &mut Call, graph: Graph) -> Result<Option<Self>> {
        self.shaped(call, graph.size(), Topology::Graph(graph))
    }

    /// Each rank gives its own edges.
    pub fn adjacent_graph(&self, call: &mut Call, graph: DistributedGraph) -> Result<Self> {
        self.check_intra()?;
        self.check_members(graph.sources.iter().chain(&graph.destinations).filter_map(|end| end.rank))?;
        Ok(self.duplicate(call)?.with(Topology::Distributed(graph)))
    }

    /// Any rank may give any edge, which is then sent to both its ends.
    pub fn distributed_graph(&self, call: &mut Call, edges: &[Edge], is_weighted: bool) -> Result<Self> {
        self.check_intra()?;
        self.check_members(edges.iter().flat_map(|edge| [Some(edge.from), edge.to.rank]).flatten())?;
        let mut lists = vec![Vec::new(); self.size() as usize];
        for &Edge { from: Rank(from), to: Neighbour { rank, weight } } in edges {
            lists[from as usize].push([1, rank.map_or(NOBODY, |Rank(to)| to), weight as u32]);
            if let Some(Rank(to)) = rank {
                lists[to as usize].push([0, from, weight as u32]);
            }
        }
        let mut mine = self.next_subgroup().collectives().alltoallv(call, &lists)?.concat();
        // Both ends then list parallel edges in the same order.
        mine.sort_unstable();
        let mut graph = DistributedGraph { is_weighted, ..Default::default() };
        for [is_outward, rank, weight] in mine {
            let ends = if is_outward == 1 { &mut graph.destinations } else { &mut graph.sources };
            ends.push(Neighbour { rank: (rank != NOBODY).then_some(Rank(rank)), weight: weight as i32 });
        }
        self.adjacent_graph(call, graph)
    }

    fn check_members(&self, mut ranks: impl Iterator<Item = Rank>) -> Result<()> {
        ranks.try_for_each(|Rank(rank)| member(rank.into(), self.size()).map(drop))
    }
}

fn lacks(wanted: &str, maker: &str) -> Error {
    Error::new(ErrorClass::Topology, format!("the communicator has no {wanted}: make one with {maker}"))
}
