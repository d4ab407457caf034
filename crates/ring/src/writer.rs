//! The sending end of a ring.

use crate::layout::{Header, IN_TRAY, INLINE, LINE, OUTSIDE, Outside, Pipe, Ring, sequence};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::trays::{TRAY_BYTES, Trays};
use std::rc::Rc;

/// Longer payloads may be written past the cache.
const FETCH_AHEAD: usize = 2047;

/// Asks for a line in the state that lets this core write it.
#[inline(always)]
pub fn fetch_for_writing(address: *const u8) {
    // SAFETY: a prefetch never faults and changes no memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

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
    pipe: Extent,
    trays: Rc<Trays>,
}

impl Writer {
    pub fn new(ring: Ring, trays: Rc<Trays>) -> Self {
        Self { ring, sent: 0, limit: ring.shape.slots, own: Extent::default(), pipe: Extent::default(), trays }
    }

    /// The longest payload that `push` takes.
    #[inline]
    pub fn longest(&self) -> usize {
        self.ring.shape.area_bytes as usize / 2
    }

    /// Publishes a packet whose `len` payload bytes `fill` writes, or returns false for lack of room. `fill` is also
    /// told whether they are in a tray.
    #[inline(always)]
    pub fn push(&mut self, header: Header, len: usize, fill: impl FnOnce(*mut u8, bool)) -> bool {
        if self.sent == self.limit {
            return false;
        }
        let is_inline = len <= INLINE && header.following == 0;
        let tray = if is_inline { None } else { self.tray_for(len) };
        let to = if is_inline {
            self.words()
        } else if let Some((address, _)) = tray {
            address
        } else {
            let capacity = self.ring.shape.area_bytes;
            if len > self.longest() {
                return false;
            }
            let Some(position) = self.own.take(len as u32, capacity) else { return false };
            self.ring.area.wrapping_add((position & (capacity - 1)) as usize)
        };
        fill(to, tray.is_some());
        if is_inline {
            self.publish(header, len as u32);
            return true;
        }
        if let Some((_, tray)) = tray {
            self.publish_tray(header, len, tray);
            return true;
        }
        let position = self.own.head.wrapping_sub((len as u32).next_multiple_of(LINE));
        self.publish_outside(header, Outside { following: header.following, len: len as u32, position, area: 0 });
        if len <= FETCH_AHEAD {
            self.fetch_ahead(len as u32);
        }
        true
    }

    #[inline(always)]
    fn tray_for(&self, len: usize) -> Option<(*mut u8, u8)> {
        if len <= TRAY_BYTES { self.trays.give() } else { None }
    }

    #[inline(always)]
    fn publish_tray(&mut self, header: Header, len: usize, tray: u8) {
        let outside = Outside { following: header.following, len: len as u32, position: tray.into(), area: IN_TRAY };
        self.publish_outside(header, outside);
    }

    /// The next payload is likely to be as long. Taking its lines from the reader now keeps that off its path.
    #[inline]
    fn fetch_ahead(&self, len: u32) {
        let (capacity, Extent { head, tail }) = (self.ring.shape.area_bytes, self.own);
        if head.wrapping_sub(tail) + len <= capacity {
            for line in 0..len.div_ceil(LINE) {
                fetch_for_writing(
                    self.ring.area.wrapping_add((head.wrapping_add(line * LINE) & (capacity - 1)) as usize),
                );
            }
        }
    }

    /// As `push`, for up to half a pipe. The pipe may differ from the last only while `pipe_is_empty`.
    #[inline]
    pub fn push_through(&mut self, pipe: Pipe, header: Header, len: usize, fill: impl FnOnce(*mut u8, bool)) -> bool {
        if self.sent == self.limit || len > pipe.bytes as usize / 2 {
            return false;
        }
        if let Some((address, tray)) = self.tray_for(len) {
            fill(address, true);
            self.publish_tray(header, len, tray);
            return true;
        }
        let Some(position) = self.pipe.take(len as u32, pipe.bytes) else { return false };
        let within = position & (pipe.bytes - 1);
        fill(pipe.start.wrapping_add(within as usize), false);
        let outside =
            Outside { following: header.following, len: len as u32, position, area: pipe.offset + within + 1 };
        self.publish_outside(header, outside);
        true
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
    }

    /// Learns how much the reader has consumed.
    #[inline]
    pub fn refresh(&mut self) {
        let consumed = &self.ring.control().consumed;
        self.limit = consumed.slots.load(Acquire).wrapping_add(self.ring.shape.slots);
        self.own.tail = consumed.bytes[0].load(Acquire);
        self.pipe.tail = consumed.bytes[1].load(Acquire);
    }

    /// As of the last `refresh`.
    pub fn pipe_is_empty(&self) -> bool {
        self.pipe.head == self.pipe.tail
    }

    /// Whether the reader polls this ring. If not, a push must be followed by ringing its bell.
    #[inline(always)]
    pub fn is_watched(&self) -> bool {
        self.ring.control().flags.watched.load(Relaxed) != 0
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
