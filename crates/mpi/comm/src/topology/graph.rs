//! Graphs of processes that every rank knows whole.

use crate::groups::member;
use rankwire_engine::{Error, ErrorClass, Rank, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    index: Vec<u32>,
    edges: Vec<Rank>,
}

impl Graph {
    /// `index` says where each node's neighbours end in `edges`.
    pub fn new(index: &[u32], edges: &[i32]) -> Result<Self> {
        if !index.is_sorted() || index.last().map_or(0, |&last| last as usize) != edges.len() {
            let problem = format!("the index must be a running total of neighbours that ends at {}", edges.len());
            return Err(Error::new(ErrorClass::Arg, problem));
        }
        let edges = edges.iter().map(|&edge| member(edge.into(), index.len() as u32)).collect::<Result<_>>()?;
        Ok(Self { index: index.into(), edges })
    }

    pub fn size(&self) -> u32 {
        self.index.len() as u32
    }

    pub fn index(&self) -> &[u32] {
        &self.index
    }

    pub fn edges(&self) -> &[Rank] {
        &self.edges
    }

    /// `rank` must be below `size`.
    pub fn neighbours(&self, Rank(rank): Rank) -> &[Rank] {
        let start = rank.checked_sub(1).map_or(0, |before| self.index[before as usize]);
        &self.edges[start as usize..self.index[rank as usize] as usize]
    }
}
