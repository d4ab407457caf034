//! The sending end of a ring.

use crate::bounce::BounceBuffers;
use crate::layout::{BulkBuffer, Header, IN_BOUNCE, INLINE, LINE, OUTSIDE, Outside, Ring, sequence};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use rankwire_copy::prefetch_write;
use std::rc::Rc;

/// Longer payloads may be written with non-temporal stores.
const PREFETCHED: u32 = 2047;
/// Stores leave a core in order, so in a burst each slot must already be on its way back from the reader.
const SLOTS_AHEAD: u32 = 4;

/// How far a byte area has been filled, and how far it was last seen to be emptied.
#[derive(Clone, Copy, Default)]
struct Extent {
    head: u32,
    tail: u32,
}

impl Extent {
    /// Takes `len` bytes in one piece, skipping the area's end if they would straddle it.
    #[inline(always)]
    fn take(&mut self, len: u32, capacity: u32) -> Option<u32> {
        let to_end = capacity - (self.head & (capacity - 1));
        let position = self.head.wrapping_add(if len > to_end { to_end } else { 0 });
        let end = position.wrapping_add(len.next_multiple_of(LINE));
        (end.wrapping_sub(self.tail) <= capacity).then(|| {
            self.head = end;
            position
        })
    }
}

/// Pushes go by the room last seen, so that they touch no line that the reader writes; `refresh` looks again.
pub struct Writer {
    ring: Ring,
    sent: u32,
    /// The value of `sent` at which the slots seem full.
    limit: u32,
    own: Extent,
    bulk: Extent,
    bounce: Rc<BounceBuffers>,
}

impl Writer {
    pub fn new(ring: Ring, bounce: Rc<BounceBuffers>) -> Self {
        Self { ring, sent: 0, limit: ring.shape.slots, own: Extent::default(), bulk: Extent::default(), bounce }
    }

    /// The longest payload that `push` takes with no bulk buffer.
    #[inline]
    pub fn longest(&self) -> usize {
        self.ring.shape.area_bytes as usize / 2
    }

    /// Publishes a packet whose `len` payload bytes `fill` writes, or returns false for lack of room. They go in the
    /// slot, a bounce buffer, the bulk buffer or the ring's own area, whichever comes first; `fill` is told whether it is a bounce buffer.
    ///
    /// A bulk buffer takes up to half its length, and may differ from the last only while `bulk_is_empty`.
    #[inline(always)]
    pub fn push(
        &mut self,
        bulk: Option<&BulkBuffer>,
        header: Header,
        len: usize,
        fill: impl FnOnce(*mut u8, bool),
    ) -> bool {
        if self.sent == self.limit {
            return false;
        }
        let mut outside = None;
        let to = if len <= INLINE && header.following == 0 {
            self.words()
        } else {
            let Some((to, position, area)) = self.find_room(bulk, len) else { return false };
            outside = Some(Outside { following: header.following, len: len as u32, position, area });
            to
        };
        fill(to, outside.is_some_and(|outside| outside.area == IN_BOUNCE));
        match outside {
            None => self.publish(header, len as u32),
            Some(outside) => self.publish_outside(header, outside),
        }
        true
    }

    /// A payload's address, with its `position` and `area`.
    #[inline(always)]
    fn find_room(&mut self, bulk: Option<&BulkBuffer>, len: usize) -> Option<(*mut u8, u32, u32)> {
        if let Some((address, number)) = self.bounce.give(len) {
            return Some((address, number.into(), IN_BOUNCE));
        }
        let (extent, start, capacity) = match bulk {
            Some(bulk) => (&mut self.bulk, bulk.start, bulk.bytes),
            None => (&mut self.own, self.ring.area, self.ring.shape.area_bytes),
        };
        let position = (len <= capacity as usize / 2).then(|| extent.take(len as u32, capacity))??;
        let within = position & (capacity - 1);
        Some((start.wrapping_add(within as usize), position, bulk.map_or(0, |bulk| bulk.offset + within + 1)))
    }

    /// The next payload is likely to be as long. Taking its lines from the reader now keeps that off its path.
    #[inline]
    fn prefetch(&self, len: u32) {
        let (capacity, Extent { head, tail }) = (self.ring.shape.area_bytes, self.own);
        if head.wrapping_sub(tail) + len <= capacity {
            for line in 0..len.div_ceil(LINE) {
                prefetch_write(self.ring.area.wrapping_add((head.wrapping_add(line * LINE) & (capacity - 1)) as usize));
            }
        }
    }

    /// The next slot's payload field. `sent` is short of `limit`, so the reader has finished with it.
    #[inline(always)]
    fn words(&self) -> *mut u8 {
        // SAFETY: the field is within the slot.
        self.ring.slot(self.sent).body.with_mut(|body| unsafe { (&raw mut (*body).words).cast() })
    }

    #[inline(always)]
    fn publish_outside(&mut self, header: Header, outside: Outside) {
        // SAFETY: the slot's payload field is longer than an `Outside`, and as aligned.
        unsafe { self.words().cast::<Outside>().write(outside) };
        self.publish(header, OUTSIDE);
        if outside.area == 0 && outside.len <= PREFETCHED {
            self.prefetch(outside.len);
        }
    }

    #[inline(always)]
    fn publish(&mut self, header: Header, length: u32) {
        let slot = self.ring.slot(self.sent);
        // SAFETY: as for `words`.
        slot.body.with_mut(|body| unsafe {
            ((*body).context, (*body).source, (*body).tag) = (header.context, header.source, header.tag);
        });
        slot.stamp.store(sequence(self.sent) << 16 | header.kind << 8 | length, Release);
        self.sent = self.sent.wrapping_add(1);
        if self.limit.wrapping_sub(self.sent) > SLOTS_AHEAD {
            prefetch_write(std::ptr::from_ref(self.ring.slot(self.sent.wrapping_add(SLOTS_AHEAD))).cast());
        }
    }

    /// Learns how much the reader has consumed.
    #[inline]
    pub fn refresh(&mut self) {
        let consumed = &self.ring.control().consumed;
        self.limit = consumed.slots.load(Acquire).wrapping_add(self.ring.shape.slots);
        self.own.tail = consumed.bytes[0].load(Acquire);
        self.bulk.tail = consumed.bytes[1].load(Acquire);
    }

    /// Whether the reader has consumed every packet.
    pub fn is_drained(&mut self) -> bool {
        self.refresh();
        self.limit.wrapping_sub(self.sent) == self.ring.shape.slots
    }

    /// As of the last `refresh`.
    pub fn bulk_is_empty(&self) -> bool {
        self.bulk.head == self.bulk.tail
    }

    /// Whether the reader polls this ring. If not, a push must be followed by ringing its bell.
    #[inline(always)]
    pub fn is_watched(&self) -> bool {
        self.ring.control().flags.watched.load(Relaxed) != 0
    }

    pub fn ring(&self) -> Ring {
        self.ring
    }

    /// The writer may number jobs from 0 that either end can do. True at the one end that claims a job first.
    pub fn claim(&self, job: u32) -> bool {
        self.ring.claim(job)
    }

    /// Whether `claim` would succeed now.
    pub fn is_next_job(&self, job: u32) -> bool {
        self.ring.control().consumed.claimed.load(Relaxed) == job
    }

    /// Asks the reader to ring the writer's bell when it makes room.
    pub fn ask_for_room(&self) {
        self.ring.control().flags.starved.store(1, Relaxed);
    }
}
