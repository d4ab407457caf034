//! Payload buffers that change hands: whoever reads a *tray* keeps it, and writes its own next payload there.
//!
//! A ring's writer must take each cache line back from the reader, so a line crosses twice for each use. A tray that
//! has just been read is already in the right cache. Trays pile up at one end of a one-way flow, which then uses the
//! ring.

use crate::fetch::fetch_all_for_writing;
use std::cell::Cell;

/// The longest payload that a tray holds.
pub const TRAY_BYTES: usize = 32 << 10;

/// Shorter payloads, even in all of a pair's trays, cover too little memory to gain from rotating.
const ROTATED: usize = 12 << 10;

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

    /// A tray for a payload of `len` bytes, if one fits. With `rotates`, long payloads use all the trays in turn.
    #[inline(always)]
    pub fn take(&mut self, len: usize, rotates: bool) -> Option<u8> {
        match len {
            ROTATED..=TRAY_BYTES if rotates => self.pop_bottom(),
            ..=TRAY_BYTES => self.pop_top(),
            _ => None,
        }
    }

    #[inline(always)]
    fn pop_top(&mut self) -> Option<u8> {
        let top = (self.0 as u8).checked_sub(1)?;
        self.0 >>= 8;
        Some(top)
    }

    #[inline]
    fn pop_bottom(&mut self) -> Option<u8> {
        let shift = self.0.checked_ilog2()? / 8 * 8;
        let bottom = (self.0 >> shift) as u8 - 1;
        self.0 &= (1 << shift) - 1;
        Some(bottom)
    }
}

/// What one process's writer to a peer, and its reader from that peer, know of the pair's trays. Each process brings
/// some from its own memory. A tray's number says whose it was in its low bit, and its place there in the others.
#[derive(Default)]
pub struct Trays {
    /// Where this process maps its own tray 0, and the peer's.
    starts: [Cell<*mut u8>; 2],
    held: Cell<Stack>,
    rotates: bool,
}

impl Trays {
    /// See [`Stack::take`] for `rotates`. The two ends need not agree on it.
    pub fn new(rotates: bool) -> Self {
        Self { rotates, ..Self::default() }
    }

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

    /// The address of a tray for `len` bytes, and its number as the peer knows it.
    #[inline(always)]
    pub(crate) fn give(&self, len: usize) -> Option<(*mut u8, u8)> {
        let mut held = self.held.get();
        let tray = held.take(len, self.rotates)?;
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

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::VecDeque;

    #[test]
    fn only_long_payloads_rotate_and_no_tray_is_lost_or_given_twice() {
        let choices = [(1, true), (ROTATED - 1, true), (ROTATED, true), (TRAY_BYTES, true), (TRAY_BYTES, false)];
        for count in 0..=Stack::CAPACITY as u8 {
            let mut expected: VecDeque<u8> = (0..count).map(|tray| [tray, 254 - tray][usize::from(tray % 2)]).collect();
            let mut stack = Stack::default();
            expected.iter().for_each(|&tray| stack.push(tray));
            assert_eq!(stack.take(TRAY_BYTES + 1, true), None);
            for turn in 0..200 {
                let (len, rotates) = choices[turn % choices.len()];
                let tray = if matches!(turn % 5, 2 | 3) { expected.pop_front() } else { expected.pop_back() };
                assert_eq!(stack.take(len, rotates), tray, "turn {turn} with {count} trays");
                if let Some(tray) = tray.filter(|_| turn < 150) {
                    stack.push(tray);
                    expected.push_back(tray);
                }
            }
        }
    }
}
