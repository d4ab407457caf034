//! A rank's pool of pipes: big byte areas that rings borrow while they carry large messages. Its trays lie
//! behind them, and if they are too few for all, go to the first peers that it sends such messages to.

use super::node::Seat;
use super::sizes;
use crate::Result;
use crate::memory::{SharedAddress, SharedMemory};
use crate::naming::Peer;
use rankwire_os::cpus::SHORT_LAP;
use rankwire_ring::{Pipe, TRAY_BYTES, Trays};
use std::ops::Range;

pub(crate) struct Pipes {
    memory: SharedMemory,
    /// Who has each pipe made so far.
    borrowers: Vec<Peer>,
    most: usize,
    /// The length of each.
    pub bytes: usize,
    /// Eager messages of this length or more use a pipe too.
    pub shortest: usize,
    /// How many trays go to each pair, and the places of those that are left.
    trays: (u8, Range<u8>),
    are_plenty: bool,
    pub has_trays_for_all: bool,
}

impl Pipes {
    pub fn new(me: &Seat, job: u64) -> Result<Self> {
        let address = SharedAddress { job, offset: me.node.slice(me.number).start, len: sizes::PIPES_BYTES };
        let memory = SharedMemory::map(&me.node.file, address)?;
        let ranks = me.node.desks().len();
        let (most, bytes, (each, all)) = (sizes::pipes(ranks), sizes::pipe_bytes(ranks), sizes::trays(ranks));
        // Pipes that are long for the processor's sake are better than a ring's own area for all but a few lines.
        let shortest = if bytes > SHORT_LAP { 512 } else { usize::MAX };
        let has_trays_for_all = usize::from(all / each) >= ranks - 1;
        Ok(Self {
            memory,
            borrowers: Vec::new(),
            most,
            bytes,
            shortest,
            trays: (each, 0..all),
            are_plenty: ranks <= sizes::FEW_RANKS,
            has_trays_for_all,
        })
    }

    /// Whether a message is likely to find a pipe, and to fit it whole.
    pub fn would_hold(&self, len: u64) -> bool {
        self.are_plenty && len <= self.bytes as u64
    }

    /// Brings trays to a pair, if any are left.
    pub fn bring_trays(&mut self, me: &Seat, to: &Trays) {
        let (each, left) = &mut self.trays;
        let offset = self.memory.address().offset + (sizes::TRAYS_START + usize::from(left.start) * TRAY_BYTES) as u64;
        if left.len() < usize::from(*each)
            || me.node.file.reserve(offset, u64::from(*each) * TRAY_BYTES as u64).is_err()
        {
            *left = 0..0;
            return;
        }
        // SAFETY: the mapping lasts as long as the transport, and these places are no longer left.
        unsafe { to.bring(self.memory.start().add(sizes::TRAYS_START), left.start..left.start + *each) };
        left.start += *each;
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
