//! The rings that this rank reads. A few busy ones are polled; the others ring the bell.

use super::node::{Seat, ring};
use super::{RING_BITS, bit_for, sizes};
use crate::Result;
use crate::memory::{SharedAddress, SharedMemory};
use crate::naming::Peer;
use rankwire_ring::{Packet, Reader, Ring, Trays};
use smallvec::SmallVec;
use std::rc::Rc;

/// Polling this many rings costs less than one trip of the bell's cache line.
const MOST_WATCHED: usize = 16;

pub(crate) type Ready = SmallVec<[u32; MOST_WATCHED]>;

pub(crate) struct Inlet {
    reader: Reader,
    pub peer: Peer,
    from: Seat,
    pub bit: u64,
    watched: bool,
    /// Has carried a packet since the eviction hand last passed.
    lively: bool,
    _memory: [SharedMemory; 2],
}

impl Inlet {
    /// Maps the ring at `offset` that introduction `number` announced.
    pub fn open(peer: Peer, from: Seat, job: u64, offset: u64, number: u64, trays: Rc<Trays>) -> Result<Self> {
        let shape = sizes::ring_shape(from.node.desks().len());
        let map = |offset, len| SharedMemory::map(&from.node.file, SharedAddress { job, offset, len });
        let memory = [map(offset, shape.bytes() as u64)?, map(from.node.slice(from.number).start, sizes::PIPES_BYTES)?];
        // SAFETY: the sender made this ring, of this shape, for us alone, and the mappings are kept beside the reader.
        // Only ranks of one job have trays, and their inlets last as long as their outlets.
        let reader = unsafe {
            trays.map_peers(memory[1].start().add(sizes::TRAYS_START));
            Reader::new(Ring::at(memory[0].start(), shape), memory[1].start(), trays)
        };
        Ok(Self { reader, peer, from, bit: bit_for(number), watched: false, lively: true, _memory: memory })
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<Packet> {
        self.reader.peek()
    }

    #[inline(always)]
    pub fn fetch_ahead(&self) {
        self.reader.fetch_ahead()
    }

    pub fn claim(&self, job: u32) -> bool {
        self.reader.claim(job)
    }

    #[inline(always)]
    pub fn consume(&mut self, packet: &Packet) {
        self.reader.consume(packet);
        self.lively = true;
        if self.reader.writer_wants_room() {
            self.from.desk().nudge();
        }
    }
}

pub(crate) struct Inlets {
    pub all: Vec<Inlet>,
    watched: SmallVec<[u32; MOST_WATCHED]>,
    by_bit: [SmallVec<[u32; 4]>; RING_BITS],
    hand: usize,
    polls: usize,
}

impl Inlets {
    pub fn new() -> Self {
        let by_bit = std::array::from_fn(|_| SmallVec::new());
        Self { all: Vec::new(), watched: SmallVec::new(), by_bit, hand: 0, polls: 0 }
    }

    pub fn add(&mut self, inlet: Inlet) -> u32 {
        let index = self.all.len() as u32;
        self.by_bit[inlet.bit.trailing_zeros() as usize].push(index);
        self.all.push(inlet);
        index
    }

    /// Drops the rings from `peers`, and renumbers the rest.
    pub fn remove(&mut self, peers: &[Peer]) {
        for inlet in std::mem::replace(self, Self::new()).all.into_iter().filter(|inlet| !peers.contains(&inlet.peer)) {
            let (is_watched, index) = (inlet.watched, self.add(inlet));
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

    /// The later look that an unwatched ring is owed, for one ring in every 16 polls.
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
    pub fn answer(&mut self, mut bits: u64, resting: bool, ready: &mut Ready) {
        while bits != 0 {
            let bit = bits.trailing_zeros() as usize;
            bits &= bits - 1;
            for position in 0..self.by_bit[bit].len() {
                let index = self.by_bit[bit][position];
                let inlet = &self.all[index as usize];
                if inlet.watched {
                    continue;
                }
                // A ring emptied by a direct receive is worth watching too, if the bit can mean no other.
                let has_packet = inlet.reader.has_packet();
                if (has_packet || self.by_bit[bit].len() == 1) && self.make_room() {
                    self.watched.push(index);
                    self.all[index as usize].watched = true;
                    self.all[index as usize].reader.watch(!resting);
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
        let inlet = &mut self.all[self.watched[self.hand] as usize];
        if std::mem::take(&mut inlet.lively) || inlet.reader.has_packet() {
            return false;
        }
        inlet.watched = false;
        inlet.reader.watch(false);
        self.watched.swap_remove(self.hand);
        true
    }

    /// Makes sure that a ring which still has packets comes up again.
    pub fn put_back(&self, index: u32, me: &Seat) {
        let inlet = &self.all[index as usize];
        if !inlet.watched {
            ring(&me.desk().bell, inlet.bit);
        }
    }

    /// While this rank rests, the watched rings ring the bell too.
    pub fn set_resting(&self, resting: bool) {
        for &index in &self.watched {
            self.all[index as usize].reader.watch(!resting);
        }
    }

    /// The bell bits of all rings that have a packet.
    pub fn unread(&self) -> u64 {
        self.all.iter().filter(|inlet| inlet.reader.has_packet()).fold(0, |bits, inlet| bits | inlet.bit)
    }
}
