//! Who the processes are. They are numbered as the engine's peers are: the job's ranks, and then those of other jobs.

use crate::out_of_band::Introduction;
use rankwire_engine::ProcessName;
use rankwire_pmi::Job;
use std::collections::HashMap;
use std::sync::Arc;

/// A process of another job.
pub struct Outsider {
    name: ProcessName,
    key: u64,
    pub contact: Vec<u8>,
}

pub struct Peers {
    job: Arc<Job>,
    outsiders: HashMap<u32, Outsider>,
    numbers: HashMap<ProcessName, u32>,
}

impl Peers {
    pub fn new(job: Arc<Job>) -> Self {
        Self { job, outsiders: HashMap::new(), numbers: HashMap::new() }
    }

    pub fn add(&mut self, Introduction { peer, name, record }: Introduction) {
        let (key, contact) = record.split_first_chunk().unwrap_or((&[0; 8], &[]));
        self.outsiders.insert(peer.0, Outsider { name, key: u64::from_le_bytes(*key), contact: contact.into() });
        self.numbers.insert(name, peer.0);
    }

    pub fn outsider(&self, peer: u32) -> Option<&Outsider> {
        self.outsiders.get(&peer)
    }

    #[inline(always)]
    pub fn is_of_this_job(&self, peer: u32) -> bool {
        peer < self.job.size()
    }

    #[inline(always)]
    pub fn number_of(&self, name: ProcessName) -> Option<u32> {
        if name.job == self.job.id() && name.rank < self.job.size().into() {
            return Some(name.rank as u32);
        }
        self.numbers.get(&name).copied()
    }

    /// What packets to a peer must hold.
    #[inline(always)]
    pub fn key_of(&self, peer: u32) -> u64 {
        if self.is_of_this_job(peer) { self.job.secret() as u64 } else { self.outsiders[&peer].key }
    }

    pub fn describe(&self, peer: u32) -> String {
        match self.outsider(peer) {
            Some(Outsider { name, .. }) => format!("rank {} of job {:x}", name.rank, name.job),
            None => format!("rank {peer} on host {}", self.job.host_name(self.job.nodes()[peer as usize])),
        }
    }
}
