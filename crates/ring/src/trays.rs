//! Payload buffers that change hands: whoever reads a *tray* keeps it, and writes its own next payload there.
//!
//! A ring's writer must take each cache line back from the reader, so a line crosses twice for each use. A tray that
//! has just been read is already in the right cache. Trays pile up at one end of a one-way flow, which then uses the
//! ring.

use crate::fetch::fetch_all_for_writing;
use std::cell::Cell;

/// The longest payload that a tray holds.
pub const TRAY_BYTES: usize = 32 << 10;

/// How much of a payload `take_tray` asks for.
const TRAY_START: usize = 1024;

/// Starts to bring in a payload that has come in a tray. A plain read may leave a copy with the writer, which the next
/// write would have to wait for.
#[inline(always)]
pub fn take_tray(payload: *const u8, len: usize) {
    fetch_all_for_writing(payload, len.min(TRAY_START));
}

/// The numbers of the trays that one end holds, with the last one read on top.
#[derive(Clone, Copy, Default)]
pub struct Stack(u128);

impl Stack {
    /// The most trays that two ends may have between them.
    pub const CAPACITY: usize = 16;

    /// `tray` is below 255.
    #[inline(always)]
    pub fn push(&mut self, tray: u8) {
        self.0 = self.0 << 8 | u128::from(tray + 1);
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<u8> {
        let top = (self.0 as u8).checked_sub(1)?;
        self.0 >>= 8;
        Some(top)
    }
}

/// What one process's writer to a peer, and its reader from that peer, know of the pair's trays. Each process brings
/// some from its own memory. A tray's number says whose it was in its low bit, and its place there in the others.
#[derive(Default)]
pub struct Trays {
    /// Where this process maps its own tray 0, and the peer's.
    starts: [Cell<*mut u8>; 2],
    held: Cell<Stack>,
}

impl Trays {
    /// Brings this process's trays at `places` from `start`, at most half a stack. Call it once.
    ///
    /// # Safety
    /// They stay mapped and are given to no other pair.
    pub unsafe fn bring(&self, start: *mut u8, places: std::ops::Range<u8>) {
        assert!(!self.has_brought() && 2 * places.len() <= Stack::CAPACITY && places.end < 128);
        self.starts[0].set(start);
        places.for_each(|place| self.keep(place << 1));
    }

    /// Says where the peer's trays are, before any of its packets is read.
    ///
    /// # Safety
    /// `start` maps what the peer gives to `bring`, for as long as these are used.
    pub unsafe fn map_peers(&self, start: *mut u8) {
        self.starts[1].set(start);
    }

    pub fn has_brought(&self) -> bool {
        !self.starts[0].get().is_null()
    }

    /// A tray's address, and its number as the peer knows it.
    #[inline(always)]
    pub(crate) fn give(&self) -> Option<(*mut u8, u8)> {
        let mut held = self.held.get();
        let tray = held.pop()?;
        self.held.set(held);
        Some((self.address(tray), tray ^ 1))
    }

    #[inline(always)]
    pub(crate) fn keep(&self, tray: u8) {
        let mut held = self.held.get();
        held.push(tray);
        self.held.set(held);
    }

    #[inline(always)]
    pub(crate) fn address(&self, tray: u8) -> *mut u8 {
        self.starts[usize::from(tray & 1)].get().wrapping_add(usize::from(tray >> 1) * TRAY_BYTES)
    }
}
