//! A rank's pool of pipes: big byte areas that rings borrow while they carry large messages.

use super::node::Seat;
use super::sizes;
use crate::Result;
use crate::memory::{SharedAddress, SharedMemory};
use crate::naming::Peer;
use rankwire_ring::Pipe;

pub(crate) struct Pipes {
    memory: SharedMemory,
    /// Who has each pipe made so far.
    borrowers: Vec<Peer>,
    most: usize,
    /// The length of each.
    pub bytes: usize,
}

impl Pipes {
    pub fn new(me: &Seat, job: u64) -> Result<Self> {
        let address = SharedAddress { job, offset: me.node.slice(me.number).start, len: sizes::PIPES_BYTES };
        let memory = SharedMemory::map(&me.node.file, address)?;
        let ranks = me.node.desks().len();
        Ok(Self { memory, borrowers: Vec::new(), most: sizes::pipes(ranks), bytes: sizes::pipe_bytes(ranks) })
    }

    /// Lends `peer` a pipe that `reclaim` can take from its borrower, which keeps the cache warm, or else a new one.
    /// With none to be had a ring uses its own area, so a stalled peer never holds up another.
    pub fn lend(&mut self, me: &Seat, peer: Peer, mut reclaim: impl FnMut(Peer) -> bool) -> Option<Pipe> {
        let number = self.borrowers.iter().position(|&borrower| reclaim(borrower)).or_else(|| {
            let number = self.borrowers.len();
            let offset = self.memory.address().offset + (number * self.bytes) as u64;
            if number == self.most || me.node.file.reserve(offset, self.bytes as u64).is_err() {
                self.most = number;
                return None;
            }
            self.borrowers.push(peer);
            Some(number)
        })?;
        self.borrowers[number] = peer;
        let offset = number * self.bytes;
        Some(Pipe { offset: offset as u32, bytes: self.bytes as u32, start: self.memory.start().wrapping_add(offset) })
    }
}
