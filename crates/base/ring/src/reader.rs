//! The receiving end of a ring.

use crate::bounce::{BounceBuffers, prefetch_bounce};
use crate::layout::{Header, IN_BOUNCE, LINE, OUTSIDE, Outside, Ring, sequence};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use rankwire_copy::prefetch_read;
use std::rc::Rc;

/// In a burst, handling this many packets takes as long as fetching a slot.
const SLOTS_AHEAD: u32 = 4;

/// The packet at the front of a ring. Its payload stays put until it is consumed.
#[derive(Clone, Copy)]
pub struct Packet {
    pub header: Header,
    pub payload: *const u8,
    pub len: usize,
    frees: Room,
}

/// What holds a payload.
#[derive(Clone, Copy)]
enum Room {
    Slot,
    /// Which byte area, and the position after the payload.
    Area(usize, u32),
    Bounce(u8),
}

pub struct Reader {
    ring: Ring,
    bulk_pool: *const u8,
    bounce: Rc<BounceBuffers>,
    received: u32,
}

impl Reader {
    /// `bulk_pool` is where this process maps the writer's first bulk buffer; the others follow it.
    pub fn new(ring: Ring, bulk_pool: *const u8, bounce: Rc<BounceBuffers>) -> Self {
        Self { ring, bulk_pool, bounce, received: 0 }
    }

    #[inline(always)]
    pub fn has_packet(&self) -> bool {
        self.ring.slot(self.received).stamp.load(Relaxed) >> 16 == sequence(self.received)
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<Packet> {
        let slot = self.ring.slot(self.received);
        let stamp = slot.stamp.load(Acquire);
        if stamp >> 16 != sequence(self.received) {
            return None;
        }
        // SAFETY: the stamp shows that the writer has finished with the slot, and it waits for `consume`.
        let (mut header, words) = slot.body.with(|body| unsafe {
            let (context, source, tag) = ((*body).context, (*body).source, (*body).tag);
            (Header { kind: stamp >> 8 & 0xff, context, source, tag, following: 0 }, &raw const (*body).words)
        });
        if stamp & 0xff != OUTSIDE {
            return Some(Packet { header, payload: words.cast(), len: (stamp & 0xff) as usize, frees: Room::Slot });
        }
        // SAFETY: as above; the stamp says what the words hold.
        let Outside { following, len, position, area } = unsafe { words.cast::<Outside>().read() };
        header.following = following;
        if area == IN_BOUNCE {
            let number = position as u8;
            prefetch_bounce(self.bounce.address(number), len as usize);
            return Some(Packet {
                header,
                payload: self.bounce.address(number),
                len: len as usize,
                frees: Room::Bounce(number),
            });
        }
        let payload = match area as usize {
            0 => self.ring.area.cast_const().wrapping_add((position & (self.ring.shape.area_bytes - 1)) as usize),
            area => self.bulk_pool.wrapping_add(area - 1),
        };
        let end = position.wrapping_add(len.next_multiple_of(LINE));
        Some(Packet { header, payload, len: len as usize, frees: Room::Area(usize::from(area != 0), end) })
    }

    /// For when packets come in a row. Otherwise it would only take a slot from under the writer.
    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch_read(std::ptr::from_ref(self.ring.slot(self.received.wrapping_add(SLOTS_AHEAD))).cast());
    }

    /// Gives the room of the packet just peeked back to the writer, or keeps its bounce buffer.
    #[inline(always)]
    pub fn consume(&mut self, packet: &Packet) {
        self.received = self.received.wrapping_add(1);
        let consumed = &self.ring.control().consumed;
        match packet.frees {
            Room::Slot => {}
            Room::Area(area, end) => consumed.bytes[area & 1].store(end, Release),
            Room::Bounce(number) => self.bounce.keep(number),
        }
        consumed.slots.store(self.received, Release);
    }

    /// Tells the writer whether it may skip the bell.
    ///
    /// A push does not fence, so one that races with `watch(false)` may skip the bell and yet be missed by the
    /// reader's next look. The reader must therefore look once more, later.
    pub fn watch(&self, watched: bool) {
        self.ring.control().flags.watched.store(watched.into(), Relaxed);
    }

    pub fn ring(&self) -> Ring {
        self.ring
    }

    /// See `Writer::claim`. The reader tries every job, in order.
    pub fn claim(&self, job: u32) -> bool {
        self.ring.claim(job)
    }

    /// Whether the writer has asked for room since the last call.
    #[inline(always)]
    pub fn writer_wants_room(&self) -> bool {
        let starved = &self.ring.control().flags.starved;
        starved.load(Relaxed) != 0 && starved.swap(0, Relaxed) != 0
    }
}
