//! The table of processes: the own job's ranks, then those of other jobs as they become known.

use crate::naming::{Peer, ProcessName};
use std::collections::HashMap;

pub(crate) struct Directory {
    job: u64,
    me: Peer,
    /// The node of each rank of the own job.
    nodes: Vec<u32>,
    /// The own job's ranks on this node, in order.
    neighbours: Vec<Peer>,
    /// Each with its node.
    of_other_jobs: Vec<(ProcessName, u32)>,
    known: HashMap<ProcessName, Peer>,
}

impl Directory {
    pub fn new(job: u64, me: Peer, nodes: Vec<u32>) -> Self {
        let here = nodes[me.0 as usize];
        let neighbours = (0..).zip(&nodes).filter(|&(_, &node)| node == here).map(|(rank, _)| Peer(rank)).collect();
        Self { job, me, nodes, neighbours, of_other_jobs: Vec::new(), known: HashMap::new() }
    }

    #[inline]
    pub fn me(&self) -> Peer {
        self.me
    }

    pub fn job_size(&self) -> u32 {
        self.nodes.len() as u32
    }

    pub fn neighbours(&self) -> &[Peer] {
        &self.neighbours
    }

    /// The position of a rank of the own job among those on this node.
    pub fn local_index(&self, peer: Peer) -> Option<usize> {
        self.neighbours.binary_search(&peer).ok()
    }

    #[inline]
    pub fn node(&self, peer: Peer) -> u32 {
        let of_other_job = || self.of_other_jobs[peer.0 as usize - self.nodes.len()].1;
        self.nodes.get(peer.0 as usize).copied().unwrap_or_else(of_other_job)
    }

    /// Until then a process of another job counts as being on this node.
    pub fn set_node(&mut self, peer: Peer, node: u32) {
        self.of_other_jobs[peer.0 as usize - self.nodes.len()].1 = node;
    }

    pub fn name(&self, peer: Peer) -> ProcessName {
        match (peer.0 as usize).checked_sub(self.nodes.len()) {
            None => ProcessName { job: self.job, rank: peer.0.into() },
            Some(index) => self.of_other_jobs[index].0,
        }
    }

    pub fn peer(&mut self, name: ProcessName) -> Peer {
        if name.job == self.job && name.rank < self.nodes.len() as u64 {
            return Peer(name.rank as u32);
        }
        *self.known.entry(name).or_insert_with(|| {
            self.of_other_jobs.push((name, self.nodes[self.me.0 as usize]));
            Peer((self.nodes.len() + self.of_other_jobs.len() - 1) as u32)
        })
    }

    /// The known processes of each other job.
    pub fn other_jobs(&self) -> HashMap<u64, Vec<Peer>> {
        let mut jobs = HashMap::<_, Vec<_>>::new();
        self.known.iter().for_each(|(name, &peer)| jobs.entry(name.job).or_default().push(peer));
        jobs
    }

    /// The peer keeps its name, since a group may still hold it.
    pub fn forget(&mut self, peer: Peer) {
        self.known.remove(&self.name(peer));
    }
}

/// State for each peer, made on first use: an unused peer costs one word.
pub(crate) struct PerPeer<T>(Vec<Option<Box<T>>>);

impl<T> Default for PerPeer<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Default> PerPeer<T> {
    #[inline(always)]
    pub fn get(&self, peer: Peer) -> Option<&T> {
        self.0.get(peer.0 as usize)?.as_deref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut T> {
        self.0.get_mut(peer.0 as usize)?.as_deref_mut()
    }

    #[inline(always)]
    pub fn entry(&mut self, peer: Peer) -> &mut T {
        if self.get(peer).is_none() {
            return self.add(peer);
        }
        self.get_mut(peer).expect("it is there")
    }

    #[cold]
    fn add(&mut self, peer: Peer) -> &mut T {
        let index = peer.0 as usize;
        if index >= self.0.len() {
            self.0.resize_with(index + 1, || None);
        }
        self.0[index].get_or_insert_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Peer, &T)> {
        (0..).zip(&self.0).filter_map(|(index, state)| Some((Peer(index), state.as_deref()?)))
    }
}
