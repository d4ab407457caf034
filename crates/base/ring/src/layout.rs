//! How a ring lies in shared memory.
//!
//! A packet takes one 64-byte slot: stamp, envelope and a small payload share a cache line. A larger payload
//! lies in a bounce buffer, in the ring's own byte area, or in a bulk buffer: a big area that the writer lends to one ring at a time.
//! Slots never hold anything but packets, so a stale slot cannot look fresh and nobody clears one.

use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU32, UnsafeCell};
use bytemuck::{Pod, Zeroable};

/// The most payload that travels inside a slot.
pub const INLINE: usize = 48;
pub(crate) const LINE: u32 = 64;
/// Stands in a stamp's length field when the payload lies outside the slot.
pub(crate) const OUTSIDE: u32 = 0xff;
pub(crate) const IN_BOUNCE: u32 = u32::MAX;

/// What a packet says beside its payload. The ring gives no field a meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// Below 256.
    pub kind: u32,
    pub context: u32,
    pub source: u32,
    pub tag: i32,
    /// How many bytes of the same message follow in later packets.
    pub following: u32,
}

#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Slot {
    /// Sequence number (16 bits), kind (8) and inline length (8). Storing it publishes the packet.
    pub stamp: AtomicU32,
    pub body: UnsafeCell<Body>,
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Body {
    pub context: u32,
    pub source: u32,
    pub tag: i32,
    /// The payload, or an `Outside`.
    pub words: [u32; INLINE / 4],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Outside {
    pub following: u32,
    pub len: u32,
    /// Counts bytes since the ring was made, wrapping; each area has its own count. For a bounce buffer, its number.
    pub position: u32,
    /// 0 for the ring's own area, `IN_BOUNCE`, or else one more than the payload's offset among the writer's bulk buffers.
    pub area: u32,
}

/// Written by the reader for every packet; the writer looks only when it seems to be out of room.
#[derive(Default)]
#[repr(C, align(128))]
pub(crate) struct Consumed {
    pub slots: AtomicU32,
    /// Positions in the own area and in the bulk buffer.
    pub bytes: [AtomicU32; 2],
    /// How many numbered jobs either end has claimed.
    pub claimed: AtomicU32,
    /// The same for offers, which are numbered apart.
    pub offers: AtomicU32,
}

/// Read for every packet and seldom written, so both ends keep it in cache.
#[derive(Default)]
#[repr(C, align(128))]
pub(crate) struct Flags {
    /// The reader polls this ring, so the writer need not ring its bell.
    pub watched: AtomicU32,
    /// The writer sleeps for lack of room.
    pub starved: AtomicU32,
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Control {
    pub consumed: Consumed,
    pub flags: Flags,
}

/// A ring's sizes. Both are powers of two, and `slots` is below 2^16.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Shape {
    pub slots: u32,
    pub area_bytes: u32,
}

impl Shape {
    pub fn bytes(self) -> usize {
        size_of::<Control>() + self.slots as usize * size_of::<Slot>() + self.area_bytes as usize
    }
}

/// One of the writer's bulk buffers, as its own process maps it.
#[derive(Clone, Copy)]
pub struct BulkBuffer {
    /// From the start of the first bulk buffer.
    pub offset: u32,
    /// A power of two, and the same for all of a writer's bulk buffers.
    pub bytes: u32,
    pub start: *mut u8,
}

/// One process's view of a ring.
#[derive(Clone, Copy)]
pub struct Ring {
    pub(crate) control: *const Control,
    pub(crate) slots: *const Slot,
    pub(crate) area: *mut u8,
    pub(crate) shape: Shape,
}

impl Ring {
    /// # Safety
    /// `start` is aligned to 128 bytes and holds `shape.bytes()` bytes, zero at first, for as long as the ring is used.
    /// Over all processes, the ring gets one `Writer` and one `Reader`.
    pub unsafe fn at(start: *mut u8, shape: Shape) -> Self {
        let slots = start.wrapping_add(size_of::<Control>()).cast::<Slot>();
        Self { control: start.cast(), slots, area: slots.wrapping_add(shape.slots as usize).cast(), shape }
    }

    #[inline(always)]
    pub(crate) fn control(&self) -> &Control {
        // SAFETY: `at`'s caller keeps the memory alive, and every field is atomic.
        unsafe { &*self.control }
    }

    pub(crate) fn claim(&self, job: u32) -> bool {
        self.control().consumed.claimed.compare_exchange(job, job.wrapping_add(1), Relaxed, Relaxed).is_ok()
    }

    /// The writer numbers its offers from 0, and makes one only when the last has been claimed. True at the one end
    /// that claims it first.
    pub fn claim_offer(&self, number: u32) -> bool {
        self.control().consumed.offers.compare_exchange(number, number.wrapping_add(1), Relaxed, Relaxed).is_ok()
    }

    /// Whether `claim_offer` would succeed now.
    pub fn is_open_offer(&self, number: u32) -> bool {
        self.control().consumed.offers.load(Relaxed) == number
    }

    #[inline(always)]
    pub(crate) fn slot(&self, count: u32) -> &Slot {
        // SAFETY: the index is masked into range, and every field is atomic or in a cell.
        unsafe { &*self.slots.add((count & (self.shape.slots - 1)) as usize) }
    }
}

/// The sequence field of the packet that follows `count` others. Zeroed slots do not match the first lap.
#[inline(always)]
pub(crate) fn sequence(count: u32) -> u32 {
    count.wrapping_add(1) & 0xffff
}

#[cfg(not(test))]
const _: () = assert!(size_of::<Slot>() == LINE as usize);
