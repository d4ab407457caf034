//! The segment's shared memory, which is valid when zeroed: each member's [`Section`], then each member's ring of
//! bytes, then the bounce buffers.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::signature::Signature;

/// A word that orders the members' accesses to posts. This crate's unit tests have loom watch those.
#[cfg(test)]
type Ordered = loom::sync::atomic::AtomicU64;
#[cfg(not(test))]
type Ordered = AtomicU64;

/// A call's number, followed by [`STEP_BITS`] bits. The lower half of their range is for the pairwise calls that come
/// before that call, and the upper half counts within it.
pub type Step = u64;
pub const STEP_BITS: u32 = 17;

pub const LINE: usize = 64;
/// How many posts a member may be ahead of the slowest.
pub const SLOTS: usize = if cfg!(test) { 1 } else { 256 };
/// A post of up to this size shares its flag's cache line.
pub const INLINE: usize = 48;

#[repr(C, align(64))]
#[cfg_attr(test, derive(Default))]
pub struct Slot {
    /// The step that this slot holds. Storing it publishes the post.
    pub step: Ordered,
    pub label: Ordered,
    pub inline: UnsafeCell<[u64; INLINE / 8]>,
}

/// A post's signature, and where its bytes are. Offsets past a ring's end are among the bounce buffers.
#[derive(Clone, Copy)]
pub struct Label(pub u64);

impl Label {
    const PLACE_BITS: u32 = 20;
    pub const LONGEST_RING: usize = LINE << (Self::PLACE_BITS - 1);

    #[inline]
    pub fn new(ring_offset: Option<usize>, signature: Signature) -> Label {
        Label(signature.0 << Self::PLACE_BITS | ring_offset.map_or(0, |offset| (offset / LINE + 1) as u64))
    }

    /// `None` if the bytes are in the slot.
    #[inline]
    pub fn ring_offset(self) -> Option<usize> {
        (self.0 as usize & ((1 << Self::PLACE_BITS) - 1)).checked_sub(1).map(|line| line * LINE)
    }

    #[inline]
    pub fn signature(self) -> Signature {
        Signature(self.0 >> Self::PLACE_BITS)
    }
}

/// Keeps a value off the pair of lines that its neighbours are fetched in.
#[repr(C, align(128))]
#[derive(Default)]
pub struct Padded<T>(pub T);

#[repr(C)]
#[cfg_attr(test, derive(Default))]
pub struct Section {
    /// The member has read all it needs of the steps up to and including this one.
    pub done: Padded<Ordered>,
    /// How many members wait for this one, and may be asleep.
    pub watchers: Padded<AtomicU32>,
    /// One more than the member that this one waits for, or 0.
    pub awaits: Padded<AtomicU32>,
    /// The number and the kind of the last call in which it waited for long.
    pub waited_in: Padded<AtomicU64>,
    /// The length of the last call that was too long for its signature to tell.
    pub long_length: Padded<AtomicU64>,
    slots: [Slot; SLOTS],
}

/// Calls of one step use the slots in order. The steps of a longer call are spread, out of the next calls' way.
#[inline(always)]
pub fn slot_index(step: Step) -> usize {
    (step >> STEP_BITS).wrapping_add(step.wrapping_mul(41)) as usize & (SLOTS - 1)
}

impl Section {
    #[inline]
    pub fn slot(&self, step: Step) -> &Slot {
        &self.slots[slot_index(step)]
    }
}
