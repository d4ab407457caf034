//! The rings that this rank reads. A few busy ones are polled; the others ring the bell.

use super::node::{ConnectionRequest, LocalRank, RING_BITS, bit_for, ring};
use super::sizes;
use crate::error::Result;
use crate::memory::{SharedAddress, SharedMemory};
use crate::naming::Peer;
use rankwire_ring::{BounceBuffers, Packet, Reader, Ring};
use smallvec::SmallVec;
use std::rc::Rc;

/// Polling this many rings costs less than one trip of the bell's cache line.
const MOST_WATCHED: usize = 16;

pub(crate) type Ready = SmallVec<[u32; MOST_WATCHED]>;

pub(crate) struct ReceiveRing {
    reader: Reader,
    pub peer: Peer,
    from: LocalRank,
    pub bit: u64,
    watched: bool,
    /// Has carried a packet since the eviction hand last passed.
    recently_used: bool,
    _memory: [SharedMemory; 2],
}

impl ReceiveRing {
    /// Maps the ring that a connection request announces.
    pub fn open(peer: Peer, from: LocalRank, request: &ConnectionRequest, bounce: Rc<BounceBuffers>) -> Result<Self> {
        let (&ConnectionRequest { number, job, offset }, shape) = (request, from.node.ring_shape());
        let map = |offset, len| SharedMemory::map(&from.node.file, SharedAddress { job, offset, len });
        let memory = [map(offset, shape.bytes() as u64)?, map(from.node.slice(from.index).start, sizes::POOL_BYTES)?];
        // SAFETY: the sender made this ring, of this shape, for us alone, and the mappings are kept beside the reader.
        // Only ranks of one job have bounce buffers, and their rings in both directions last as long.
        let reader = unsafe {
            bounce.map_peers(memory[1].start().add(sizes::BOUNCE_START));
            Reader::new(Ring::at(memory[0].start(), shape), memory[1].start(), bounce)
        };
        Ok(Self { reader, peer, from, bit: bit_for(number), watched: false, recently_used: true, _memory: memory })
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<Packet> {
        self.reader.peek()
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        self.reader.prefetch()
    }

    pub fn ring(&self) -> Ring {
        self.reader.ring()
    }

    pub fn claim(&self, job: u32) -> bool {
        self.reader.claim(job)
    }

    #[inline(always)]
    pub fn consume(&mut self, packet: &Packet) {
        self.reader.consume(packet);
        self.recently_used = true;
        if self.reader.writer_wants_room() {
            self.from.control_block().wake();
        }
    }
}

pub(crate) struct ReceiveRings {
    pub all: Vec<ReceiveRing>,
    watched: SmallVec<[u32; MOST_WATCHED]>,
    by_bit: [SmallVec<[u32; 4]>; RING_BITS],
    hand: usize,
    polls: usize,
}

impl ReceiveRings {
    pub fn new() -> Self {
        let by_bit = std::array::from_fn(|_| SmallVec::new());
        Self { all: Vec::new(), watched: SmallVec::new(), by_bit, hand: 0, polls: 0 }
    }

    pub fn add(&mut self, incoming: ReceiveRing) -> u32 {
        let index = self.all.len() as u32;
        self.by_bit[incoming.bit.trailing_zeros() as usize].push(index);
        self.all.push(incoming);
        index
    }

    /// Drops the rings from `peers`, and renumbers the rest.
    pub fn remove(&mut self, peers: &[Peer]) {
        for incoming in
            std::mem::replace(self, Self::new()).all.into_iter().filter(|incoming| !peers.contains(&incoming.peer))
        {
            let (is_watched, index) = (incoming.watched, self.add(incoming));
            self.watched.extend(is_watched.then_some(index));
        }
    }

    /// Lists the watched rings that have a packet.
    #[inline(always)]
    pub fn poll(&mut self, ready: &mut Ready) {
        for &index in &self.watched {
            if self.all[index as usize].reader.has_packet() {
                ready.push(index);
            }
        }
        if self.all.len() > self.watched.len() {
            self.sweep(ready);
        }
    }

    /// A push that raced with `watch(false)` rang no bell, so every 16th poll looks at one unwatched ring.
    fn sweep(&mut self, ready: &mut Ready) {
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(16) {
            let index = self.polls / 16 % self.all.len();
            if !self.all[index].watched && self.all[index].reader.has_packet() {
                ready.push(index as u32);
            }
        }
    }

    /// Lists the rings behind the bell's `bits` that have a packet, and watches them if there is room.
    pub fn answer(&mut self, mut bits: u64, is_sleeping: bool, ready: &mut Ready) {
        while bits != 0 {
            let bit = bits.trailing_zeros() as usize;
            bits &= bits - 1;
            for position in 0..self.by_bit[bit].len() {
                let index = self.by_bit[bit][position];
                let incoming = &self.all[index as usize];
                if incoming.watched {
                    continue;
                }
                // A ring emptied by a direct receive is worth watching too, if the bit can mean no other.
                let has_packet = incoming.reader.has_packet();
                if (has_packet || self.by_bit[bit].len() == 1) && self.make_room() {
                    self.watched.push(index);
                    self.all[index as usize].watched = true;
                    self.all[index as usize].reader.watch(!is_sleeping);
                }
                if has_packet {
                    ready.push(index);
                }
            }
        }
    }

    /// One step of the clock algorithm, so that an all-to-all does not keep swapping rings in and out.
    fn make_room(&mut self) -> bool {
        if self.watched.len() < MOST_WATCHED {
            return true;
        }
        self.hand = (self.hand + 1) % MOST_WATCHED;
        let incoming = &mut self.all[self.watched[self.hand] as usize];
        if std::mem::take(&mut incoming.recently_used) || incoming.reader.has_packet() {
            return false;
        }
        incoming.watched = false;
        incoming.reader.watch(false);
        self.watched.swap_remove(self.hand);
        true
    }

    /// Makes sure that a ring which still has packets comes up again.
    pub fn put_back(&self, index: u32, me: &LocalRank) {
        let incoming = &self.all[index as usize];
        if !incoming.watched {
            ring(&me.control_block().bell, incoming.bit);
        }
    }

    /// While this rank sleeps, the watched rings ring the bell too.
    pub fn set_sleeping(&self, is_sleeping: bool) {
        for &index in &self.watched {
            self.all[index as usize].reader.watch(!is_sleeping);
        }
    }

    /// The bell bits of all rings that have a packet.
    pub fn unread(&self) -> u64 {
        self.all.iter().filter(|incoming| incoming.reader.has_packet()).fold(0, |bits, incoming| bits | incoming.bit)
    }
}
