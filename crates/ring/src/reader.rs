//! The receiving end of a ring.

use crate::fetch::fetch_for_reading;
use crate::layout::{Header, IN_TRAY, LINE, OUTSIDE, Outside, Ring, sequence};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::trays::{Trays, take_tray};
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

impl Packet {
    #[inline(always)]
    pub fn is_in_tray(&self) -> bool {
        matches!(self.frees, Room::Tray(_))
    }
}

/// What holds a payload.
#[derive(Clone, Copy)]
enum Room {
    Slot,
    /// Which byte area, and the position after the payload.
    Area(usize, u32),
    Tray(u8),
}

pub struct Reader {
    ring: Ring,
    pipes: *const u8,
    trays: Rc<Trays>,
    received: u32,
}

impl Reader {
    /// `pipes` is where this process maps the writer's first pipe; the others follow it.
    pub fn new(ring: Ring, pipes: *const u8, trays: Rc<Trays>) -> Self {
        Self { ring, pipes, trays, received: 0 }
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
        if area == IN_TRAY {
            let tray = position as u8;
            take_tray(self.trays.address(tray), len as usize);
            return Some(Packet {
                header,
                payload: self.trays.address(tray),
                len: len as usize,
                frees: Room::Tray(tray),
            });
        }
        let payload = match area as usize {
            0 => self.ring.area.cast_const().wrapping_add((position & (self.ring.shape.area_bytes - 1)) as usize),
            area => self.pipes.wrapping_add(area - 1),
        };
        let end = position.wrapping_add(len.next_multiple_of(LINE));
        Some(Packet { header, payload, len: len as usize, frees: Room::Area(usize::from(area != 0), end) })
    }

    /// For when packets come in a row. Otherwise it would only take a slot from under the writer.
    #[inline(always)]
    pub fn fetch_ahead(&self) {
        fetch_for_reading(std::ptr::from_ref(self.ring.slot(self.received.wrapping_add(SLOTS_AHEAD))).cast());
    }

    /// Gives the room of the packet just peeked back to the writer, or keeps its tray.
    #[inline(always)]
    pub fn consume(&mut self, packet: &Packet) {
        self.received = self.received.wrapping_add(1);
        let consumed = &self.ring.control().consumed;
        match packet.frees {
            Room::Slot => {}
            Room::Area(area, end) => consumed.bytes[area & 1].store(end, Release),
            Room::Tray(tray) => self.trays.keep(tray),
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
