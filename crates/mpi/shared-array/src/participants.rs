//! The processes that load an array together. One process with many GPUs is the case of one participant.
//!
//! Every method that can fail is collective. A step that may fail in one process ends in
//! [`agree`](Participants::agree), so all take the same path.

use bytemuck::Pod;
use rankwire_coll::{Collectives, Root};
use rankwire_engine::{Call, Result, SharedMemory};

pub enum Participants<'a> {
    Alone,
    Ranks(&'a mut Call, &'a Collectives),
}

impl Participants<'_> {
    pub fn rank(&self) -> u32 {
        if let Self::Ranks(_, ranks) = self { ranks.me() as u32 } else { 0 }
    }

    pub fn size(&self) -> u32 {
        if let Self::Ranks(_, ranks) = self { ranks.peers() as u32 } else { 1 }
    }

    /// The same for processes that can share memory.
    pub fn node(&self) -> u64 {
        if let Self::Ranks(call, _) = self { call.transport.node_of(call.me()).into() } else { 0 }
    }

    /// Everyone's values, in rank order. All give the same number.
    pub fn gather<T: Pod>(&mut self, mine: &[T]) -> Result<Vec<T>> {
        let Self::Ranks(call, ranks) = self else { return Ok(mine.into()) };
        ranks.allgather(call, mine)
    }

    pub fn broadcast(&mut self, bytes: &mut [u8], root: u32) -> Result<()> {
        let Self::Ranks(call, ranks) = self else { return Ok(()) };
        ranks.broadcast(call, Root::Rank(root as usize), bytes)
    }

    /// Fails everywhere if `outcome` is a failure anywhere: with this process's error, or else the lowest rank's.
    pub fn agree<T>(&mut self, outcome: Result<T>) -> Result<T> {
        let Self::Ranks(call, ranks) = self else { return outcome };
        rankwire_comm::agree(call, ranks, outcome, |_| ()).map(|(value, _)| value)
    }

    pub fn wait_for_all(&mut self) -> Result<()> {
        self.gather(&[0u8]).map(drop)
    }

    /// Host memory that `holder`, a rank on this node, allocates. `None` where this process cannot map it.
    pub fn node_memory(&mut self, holder: u32, bytes: usize) -> Result<Option<SharedMemory>> {
        let Self::Ranks(call, ranks) = self else { return Ok(None) };
        let made = (holder as usize == ranks.me()).then(|| call.transport.share(bytes as u64)).transpose();
        let (made, addresses) = rankwire_comm::agree(call, ranks, made, |made| {
            made.as_ref().map(SharedMemory::address).unwrap_or_default()
        })?;
        Ok(made.or_else(|| call.transport.map(addresses[holder as usize]).ok()))
    }
}
