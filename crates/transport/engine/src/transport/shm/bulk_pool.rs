//! A rank's pool of bulk buffers: big byte areas that rings borrow while they carry long messages. Its bounce buffers
//! lie behind them. If those are too few for all peers, they go to the first that it sends such messages to.

use super::node::LocalRank;
use super::sizes;
use crate::error::Result;
use crate::memory::{SharedAddress, SharedMemory};
use crate::naming::Peer;
use rankwire_copy::SHORT_LAP;
use rankwire_ring::{BOUNCE_BYTES, BounceBuffers, BulkBuffer};
use std::ops::Range;

pub(crate) struct BulkPool {
    memory: SharedMemory,
    /// Who has each bulk buffer made so far.
    borrowers: Vec<Peer>,
    most: usize,
    /// The length of each.
    pub bytes: usize,
    /// Eager messages of this length or more use a bulk buffer too.
    pub shortest_eager: usize,
    /// How many bounce buffers go to each pair, and the places of those that are left.
    bounce: (u8, Range<u8>),
    are_plenty: bool,
    pub has_bounce_for_all: bool,
}

impl BulkPool {
    pub fn new(me: &LocalRank, job: u64) -> Result<Self> {
        let address = SharedAddress { job, offset: me.node.slice(me.index).start, len: sizes::POOL_BYTES };
        let memory = SharedMemory::map(&me.node.file, address)?;
        let ranks = me.node.control_blocks().len();
        let (most, bytes, (each, all)) =
            (sizes::bulk_buffers(ranks), sizes::bulk_bytes(ranks), sizes::bounce_buffers(ranks));
        // Where a long lap pays, it pays for all but the shortest payloads, and a ring's own area is too short for one.
        let shortest_eager = if bytes > SHORT_LAP { 512 } else { usize::MAX };
        let (most, all) = if me.node.has_pool() { (most, all) } else { (0, 0) };
        let has_bounce_for_all = usize::from(all / each) >= ranks - 1;
        Ok(Self {
            memory,
            borrowers: Vec::new(),
            most,
            bytes,
            shortest_eager,
            bounce: (each, 0..all),
            are_plenty: most != 0 && ranks <= sizes::FEW_RANKS,
            has_bounce_for_all,
        })
    }

    /// Whether a message is likely to find a bulk buffer, and to fit it whole.
    pub fn would_hold(&self, len: u64) -> bool {
        self.are_plenty && len <= self.bytes as u64
    }

    /// Adds bounce buffers to a pair, if any are left.
    pub fn add_bounce_buffers(&mut self, me: &LocalRank, to: &BounceBuffers) {
        let (each, left) = &mut self.bounce;
        let offset =
            self.memory.address().offset + (sizes::BOUNCE_START + usize::from(left.start) * BOUNCE_BYTES) as u64;
        if left.len() < usize::from(*each)
            || me.node.file.reserve(offset, u64::from(*each) * BOUNCE_BYTES as u64).is_err()
        {
            *left = 0..0;
            return;
        }
        // SAFETY: the mapping lasts as long as the transport, and these places are no longer left.
        unsafe { to.add_own(self.memory.start().add(sizes::BOUNCE_START), left.start..left.start + *each) };
        left.start += *each;
    }

    /// Lends `peer` a bulk buffer that `reclaim` can take from its borrower, which keeps the cache warm, or else a new one.
    /// With none to be had a ring uses its own area, so a stalled peer never holds up another.
    pub fn lend(&mut self, me: &LocalRank, peer: Peer, mut reclaim: impl FnMut(Peer) -> bool) -> Option<BulkBuffer> {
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
        Some(BulkBuffer {
            offset: offset as u32,
            bytes: self.bytes as u32,
            start: self.memory.start().wrapping_add(offset),
        })
    }
}
