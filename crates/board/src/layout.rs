//! The board's shared memory, which is valid when zeroed: for each member a [`Section`], then its ring of bytes.
//! Trays follow the last ring.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU32, AtomicU64};

pub const LINE: usize = 64;
/// How many steps a member may be ahead of the slowest.
pub const CELLS: u64 = 256;
/// A post of up to this size shares its flag's cache line.
pub const INLINE: usize = 48;

#[repr(C, align(64))]
pub struct Cell {
    /// The step that this cell holds. Storing it publishes the post.
    pub step: AtomicU64,
    pub label: AtomicU64,
    pub inline: UnsafeCell<[u8; INLINE]>,
}

/// Where a post's bytes are, where offsets past a ring's end are among the trays; and the size of the call as its writer saw it.
#[derive(Clone, Copy)]
pub struct Label(pub u64);

impl Label {
    const PLACE_BITS: u32 = 20;
    pub const LONGEST_RING: usize = LINE << (Self::PLACE_BITS - 1);

    #[inline]
    pub fn new(ring_offset: Option<usize>, call_bytes: usize) -> Label {
        Label((call_bytes as u64) << Self::PLACE_BITS | ring_offset.map_or(0, |offset| (offset / LINE + 1) as u64))
    }

    /// `None` if the bytes are in the cell.
    #[inline]
    pub fn ring_offset(self) -> Option<usize> {
        (self.0 as usize & ((1 << Self::PLACE_BITS) - 1)).checked_sub(1).map(|line| line * LINE)
    }

    #[inline]
    pub fn call_bytes(self) -> usize {
        (self.0 >> Self::PLACE_BITS) as usize
    }
}

/// Keeps a value off the pair of lines that its neighbours are fetched in.
#[repr(C, align(128))]
pub struct Alone<T>(pub T);

#[repr(C)]
pub struct Section {
    /// The member has read all it needs of the steps up to and including this one.
    pub done: Alone<AtomicU64>,
    /// How many members wait for this one, and may be asleep.
    pub watchers: Alone<AtomicU32>,
    /// One more than the member that this one waits for, or 0.
    pub awaits: Alone<AtomicU32>,
    cells: [Cell; CELLS as usize],
}

impl Section {
    #[inline]
    pub fn cell(&self, step: u64) -> &Cell {
        &self.cells[(step % CELLS) as usize]
    }
}
