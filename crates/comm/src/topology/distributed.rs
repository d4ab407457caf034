//! Directed graphs of which each rank knows only its own edges.

use super::Topology;
use crate::Communicator;
use crate::groups::member;
use rankwire_engine::{Call, Rank, Result};

/// An edge as one of its ends sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub rank: Rank,
    pub weight: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub from: Rank,
    pub to: Link,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DistributedGraph {
    pub sources: Vec<Link>,
    pub destinations: Vec<Link>,
    pub is_weighted: bool,
}

impl Communicator {
    /// Each rank gives its own edges.
    pub fn adjacent_graph(&self, call: &mut Call, graph: DistributedGraph) -> Result<Self> {
        self.check_intra()?;
        self.check_members(graph.sources.iter().chain(&graph.destinations).map(|link| link.rank))?;
        Ok(self.duplicate(call)?.with(Topology::Distributed(graph)))
    }

    /// Any rank may give any edge, which is then sent to both its ends.
    pub fn distributed_graph(&self, call: &mut Call, edges: &[Edge], is_weighted: bool) -> Result<Self> {
        self.check_intra()?;
        self.check_members(edges.iter().flat_map(|edge| [edge.from, edge.to.rank]))?;
        let mut lists = vec![Vec::new(); self.size() as usize];
        for &Edge { from: Rank(from), to: Link { rank: Rank(to), weight } } in edges {
            lists[from as usize].push([1, to, weight]);
            lists[to as usize].push([0, from, weight]);
        }
        let mut mine = self.meet().deliver(call, &lists)?;
        // Both ends then list parallel edges in the same order.
        mine.sort_unstable();
        let mut graph = DistributedGraph { is_weighted, ..Default::default() };
        for [is_outward, rank, weight] in mine {
            let links = if is_outward == 1 { &mut graph.destinations } else { &mut graph.sources };
            links.push(Link { rank: Rank(rank), weight });
        }
        self.adjacent_graph(call, graph)
    }

    fn check_members(&self, mut ranks: impl Iterator<Item = Rank>) -> Result<()> {
        ranks.try_for_each(|Rank(rank)| member(rank.into(), self.size()).map(drop))
    }
}
