//! Bounce buffers that change owner: whoever reads one keeps it, and writes its own next payload there.
//!
//! A ring's writer must take each cache line back from the reader, so a line crosses twice for each use. A buffer that
//! has just been read is already in the right cache. In a one-way flow they all end up with the receiver, and the sender
//! then uses the ring.

use rankwire_copy::prefetch_write_range;
use std::cell::Cell;

/// The longest payload that a bounce buffer holds.
pub const BOUNCE_BYTES: usize = 32 << 10;

/// Starts to bring in a payload that has come in a bounce buffer. A plain read may leave a copy with the writer, which
/// the next write would have to wait for.
#[inline(always)]
pub fn prefetch_bounce(payload: *const u8, len: usize) {
    prefetch_write_range(payload, len.min(1024));
}

/// The numbers of the bounce buffers that one end holds, with the last one read on top.
#[derive(Clone, Copy, Default)]
pub struct BounceStack(u128);

impl BounceStack {
    /// The most that two ends may have between them.
    pub const CAPACITY: usize = 16;

    /// `number` is below 255.
    #[inline(always)]
    pub fn push(&mut self, number: u8) {
        self.0 = self.0 << 8 | u128::from(number + 1);
    }

    /// A buffer for a payload of `len` bytes, if one fits.
    #[inline(always)]
    pub fn take(&mut self, len: usize) -> Option<u8> {
        let top = (self.0 as u8).checked_sub(1).filter(|_| len <= BOUNCE_BYTES)?;
        self.0 >>= 8;
        Some(top)
    }
}

/// What one process's writer to a peer, and its reader from that peer, know of the pair's bounce buffers. Each process
/// adds some from its own memory. A number says whose memory it is in its low bit, and its place there in the others.
#[derive(Default)]
pub struct BounceBuffers {
    /// Where this process maps its own first buffer, and the peer's.
    starts: [Cell<*mut u8>; 2],
    held: Cell<BounceStack>,
}

impl BounceBuffers {
    /// Adds this process's buffers at `places` from `start`, at most half a stack. Call it once.
    ///
    /// # Safety
    /// They stay mapped and are given to no other pair.
    pub unsafe fn add_own(&self, start: *mut u8, places: std::ops::Range<u8>) {
        assert!(!self.has_own() && 2 * places.len() <= BounceStack::CAPACITY && places.end < 128);
        self.starts[0].set(start);
        places.for_each(|place| self.keep(place << 1));
    }

    /// Says where the peer's buffers are, before any of its packets is read.
    ///
    /// # Safety
    /// `start` maps what the peer gives to `add_own`, for as long as these are used.
    pub unsafe fn map_peers(&self, start: *mut u8) {
        self.starts[1].set(start);
    }

    pub fn has_own(&self) -> bool {
        !self.starts[0].get().is_null()
    }

    /// The address of a buffer for `len` bytes, and its number as the peer knows it.
    #[inline(always)]
    pub(crate) fn give(&self, len: usize) -> Option<(*mut u8, u8)> {
        let mut held = self.held.get();
        let number = held.take(len)?;
        self.held.set(held);
        Some((self.address(number), number ^ 1))
    }

    #[inline(always)]
    pub(crate) fn keep(&self, number: u8) {
        let mut held = self.held.get();
        held.push(number);
        self.held.set(held);
    }

    #[inline(always)]
    pub(crate) fn address(&self, number: u8) -> *mut u8 {
        self.starts[usize::from(number & 1)].get().wrapping_add(usize::from(number >> 1) * BOUNCE_BYTES)
    }
}
