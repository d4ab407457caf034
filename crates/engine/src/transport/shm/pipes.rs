//! A rank's pool of pipes: big byte areas that rings borrow while they carry large messages.

use super::node::Seat;
use super::sizes;
use crate::Result;
use crate::memory::{SharedAddress, SharedMemory};
use crate::naming::Peer;
use rankwire_ring::{PIPE_BYTES, Pipe};

pub(crate) struct Pipes {
    memory: SharedMemory,
    /// Who has each pipe made so far.
    borrowers: Vec<Peer>,
    most: usize,
}

impl Pipes {
    pub fn new(me: &Seat, job: u64) -> Result<Self> {
        let address = SharedAddress { job, offset: me.node.slice(me.number).start, len: sizes::PIPES_BYTES };
        let memory = SharedMemory::map(&me.node.file, address)?;
        Ok(Self { memory, borrowers: Vec::new(), most: sizes::pipes(me.node.desks().len()) })
    }

    /// Lends `peer` a pipe that `reclaim` can take from its borrower, which keeps the cache warm, or else a new one.
    /// With none to be had a ring uses its own area, so a stalled peer never holds up another.
    pub fn lend(&mut self, me: &Seat, peer: Peer, mut reclaim: impl FnMut(Peer) -> bool) -> Option<Pipe> {
        let number = self.borrowers.iter().position(|&borrower| reclaim(borrower)).or_else(|| {
            let number = self.borrowers.len();
            let offset = self.memory.address().offset + (number * PIPE_BYTES) as u64;
            if number == self.most || me.node.file.reserve(offset, PIPE_BYTES as u64).is_err() {
                self.most = number;
                return None;
            }
            self.borrowers.push(peer);
            Some(number)
        })?;
        self.borrowers[number] = peer;
        Some(Pipe { number: number as u32, start: self.memory.start().wrapping_add(number * PIPE_BYTES) })
    }
}
