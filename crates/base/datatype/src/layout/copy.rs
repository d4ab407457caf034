//! Packing and unpacking host memory.
//!
//! One walk serves both directions. Every function here has the safety contract of [`Layout::pack`] or
//! [`Layout::unpack`] for the bytes that it is given; neither side is ever behind a Rust reference.

use std::mem::MaybeUninit;

use super::Layout;
use super::nodes::{List, Node, PLAIN, Vector};

impl Layout {
    /// Copies `len` bytes of the packed stream, from `offset`, out of the elements at `base`.
    ///
    /// # Safety
    /// `base` (which may be null) plus each of `runs(offset, len)` is readable, `out` is writable for `len` bytes, and
    /// the two do not overlap. `len` is 0 if the layout's size is.
    #[inline]
    pub unsafe fn pack(&self, base: *const u8, offset: u64, out: *mut u8, len: usize) {
        let memory = base.cast_mut().wrapping_offset(self.first() as isize);
        // SAFETY: the runs lie within the typed memory, which packing only reads.
        unsafe { Walk::<true>(&self.words).stream(&self.stream, memory, offset, out, len) }
    }

    /// Copies `len` bytes of the packed stream, from `offset`, into the elements at `base`.
    ///
    /// # Safety
    /// As for [`pack`](Self::pack), with the runs writable and `input` readable.
    #[inline]
    pub unsafe fn unpack(&self, base: *mut u8, offset: u64, input: *const u8, len: usize) {
        let memory = base.wrapping_offset(self.first() as isize);
        // SAFETY: the runs lie within the typed memory, and unpacking only reads `input`.
        unsafe { Walk::<false>(&self.words).stream(&self.stream, memory, offset, input.cast_mut(), len) }
    }
}

#[derive(Clone, Copy)]
struct Walk<'a, const PACK: bool>(&'a [u64]);

impl<const PACK: bool> Walk<'_, PACK> {
    /// Most calls stay within one element, and go straight to its node.
    #[inline(always)]
    unsafe fn stream(self, stream: &Vector, memory: *mut u8, skip: u64, packed: *mut u8, len: usize) {
        if len == 0 {
            return;
        }
        // SAFETY: either call covers exactly the caller's bytes.
        unsafe {
            if skip + len as u64 > stream.item {
                self.vector(stream, memory, skip, packed, len)
            } else {
                self.part(stream.child, memory, skip, packed, len)
            }
        }
    }

    /// Moves packed bytes `skip..skip + len` of whatever `link` stands for. `len` is not 0.
    #[inline(always)]
    unsafe fn part(self, link: usize, memory: *mut u8, skip: u64, packed: *mut u8, len: usize) {
        // SAFETY: either call covers exactly the caller's bytes.
        unsafe {
            if link == PLAIN {
                run::<PACK>(memory.wrapping_add(skip as usize), packed, len)
            } else {
                self.node(link, memory, skip, packed, len)
            }
        }
    }

    unsafe fn node(self, link: usize, memory: *mut u8, skip: u64, packed: *mut u8, len: usize) {
        // SAFETY: either call covers exactly the caller's bytes.
        unsafe {
            match Node::at(self.0, link) {
                Node::Vector(vector) => self.vector(&vector, memory, skip, packed, len),
                Node::List(list) => self.list(list, memory, skip, packed, len),
            }
        }
    }

    unsafe fn vector(self, vector: &Vector, memory: *mut u8, skip: u64, mut packed: *mut u8, mut len: usize) {
        let (item, stride) = (vector.item as usize, vector.stride as isize);
        let (start, within) = vector.find(skip);
        let mut memory = memory.wrapping_offset(start as isize);
        // SAFETY: the end of one repeat, whole repeats and the start of another add up to the caller's bytes.
        unsafe {
            if within > 0 {
                let head = len.min(item - within as usize);
                self.part(vector.child, memory, within, packed, head);
                (memory, packed, len) = (memory.wrapping_offset(stride), packed.add(head), len - head);
            }
            let (whole, tail) = (len / item, len % item);
            if vector.child == PLAIN {
                blocks::<PACK>(Blocks { memory, stride, packed, step: item, length: item, count: whole });
            } else {
                self.repeats(vector, memory, packed, whole);
            }
            if tail > 0 {
                let memory = memory.wrapping_offset(stride.wrapping_mul(whole as isize));
                self.part(vector.child, memory, 0, packed.add(len - tail), tail);
            }
        }
    }

    /// Moves `count` whole repeats of a vector's child node.
    unsafe fn repeats(self, vector: &Vector, memory: *mut u8, packed: *mut u8, count: usize) {
        let (item, stride) = (vector.item as usize, vector.stride as isize);
        let repeat = |index: usize| {
            (memory.wrapping_offset(stride.wrapping_mul(index as isize)), packed.wrapping_add(index * item))
        };
        let child = Node::at(self.0, vector.child);
        // An array of small structs goes field by field through the specialised loops, a cached batch at a time.
        let batch = BATCH_BYTES / item.max(stride.unsigned_abs());
        if let Node::List(fields) = child
            && batch.min(count) >= 4
            && (0..fields.count()).all(|index| fields.entry(index).child == PLAIN)
        {
            for done in (0..count).step_by(batch) {
                let ((memory, packed), count) = (repeat(done), batch.min(count - done));
                for field in (0..fields.count()).map(|index| fields.entry(index)) {
                    let memory = memory.wrapping_offset(field.displacement as isize);
                    let (packed, length) =
                        (packed.wrapping_add(field.start as usize), (field.end - field.start) as usize);
                    // SAFETY: one field of some of the caller's repeats.
                    unsafe { blocks::<PACK>(Blocks { memory, stride, packed, step: item, length, count }) }
                }
            }
            return;
        }
        for (memory, packed) in (0..count).map(repeat) {
            // SAFETY: one of the caller's repeats.
            unsafe {
                match child {
                    Node::Vector(Vector { count, stride, item, child: PLAIN }) => {
                        let (stride, length, count) = (stride as isize, item as usize, count as usize);
                        blocks::<PACK>(Blocks { memory, stride, packed, step: length, length, count })
                    }
                    Node::Vector(inner) => self.repeats(&inner, memory, packed, inner.count as usize),
                    Node::List(list) => self.list(list, memory, 0, packed, item),
                }
            }
        }
    }

    unsafe fn list(self, list: List, memory: *mut u8, skip: u64, packed: *mut u8, len: usize) {
        let (mut index, mut at, end) = (list.find(skip), skip, skip + len as u64);
        while at < end {
            let entry = list.entry(index);
            let (memory, stop) = (memory.wrapping_offset(entry.displacement as isize), entry.end.min(end));
            let packed = packed.wrapping_add((at - skip) as usize);
            // SAFETY: the part of the caller's bytes that lies in this entry.
            unsafe { self.part(entry.child, memory, at - entry.start, packed, (stop - at) as usize) };
            (index, at) = (index + 1, stop);
        }
    }
}

/// Both sides of a batch stay in the first-level cache.
const BATCH_BYTES: usize = 4096;

/// `count` runs of `length` bytes, `stride` apart in memory and `step` apart in the packed stream.
#[derive(Clone, Copy)]
struct Blocks {
    memory: *mut u8,
    stride: isize,
    packed: *mut u8,
    step: usize,
    length: usize,
    count: usize,
}

/// Stores wait in line for their cache lines, so unpacking asks for them this many runs ahead.
const RUNS_AHEAD: usize = 16;

impl Blocks {
    #[inline(always)]
    fn each<const PACK: bool>(self, copy: impl Fn(*mut u8, *mut u8)) {
        // In locals: the compiler fears that a copy changes the fields, and would store and load them for every run.
        let Self { mut memory, stride, mut packed, step, count, .. } = self;
        let mut copy_next = |prefetches: bool| {
            if prefetches {
                prefetch(memory.wrapping_offset(stride.wrapping_mul(RUNS_AHEAD as isize)));
            }
            copy(memory, packed);
            (memory, packed) = (memory.wrapping_offset(stride), packed.wrapping_add(step));
        };
        let prefetched = if PACK || stride.unsigned_abs() < 32 { 0 } else { count.saturating_sub(RUNS_AHEAD) };
        (0..prefetched).for_each(|_| copy_next(true));
        // Four at a time, since for short runs the loop's own instructions are half the work.
        (0..(count - prefetched) / 4).for_each(|_| (0..4).for_each(|_| copy_next(false)));
        (0..(count - prefetched) % 4).for_each(|_| copy_next(false));
    }
}

#[inline(always)]
fn prefetch(_address: *const u8) {
    // SAFETY: a prefetch never faults and changes no memory.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast())
    }
}

/// Chooses the loop once for all the runs.
unsafe fn blocks<const PACK: bool>(blocks: Blocks) {
    let length = blocks.length;
    macro_rules! by_length {
        (exact $($exact:literal)*; within $($half:literal)*) => {
            // SAFETY: each closure copies the `length` bytes of one of the caller's runs.
            unsafe {
                match length {
                    $($exact => blocks.each::<PACK>(|memory, packed| exact::<PACK, $exact>(memory, packed)),)*
                    $(_ if length < 2 * $half => blocks.each::<PACK>(|memory, packed| ends::<PACK, $half>(memory, packed, length)),)*
                    _ => blocks.each::<PACK>(|memory, packed| long::<PACK>(memory, packed, length)),
                }
            }
        };
    }
    by_length!(exact 1 2 4 8 12 16 24 32 48 64 128; within 2 4 8 16 32 64)
}

/// `len` is not 0.
#[inline(always)]
unsafe fn run<const PACK: bool>(memory: *mut u8, packed: *mut u8, len: usize) {
    // SAFETY: each arm copies exactly `len` bytes.
    unsafe {
        match len {
            33.. => long::<PACK>(memory, packed, len),
            16.. => ends::<PACK, 16>(memory, packed, len),
            8.. => ends::<PACK, 8>(memory, packed, len),
            4.. => ends::<PACK, 4>(memory, packed, len),
            2.. => ends::<PACK, 2>(memory, packed, len),
            _ => exact::<PACK, 1>(memory, packed),
        }
    }
}

/// Copies from `N` to `2 * N` bytes as two moves that may overlap.
#[inline(always)]
unsafe fn ends<const PACK: bool, const N: usize>(memory: *mut u8, packed: *mut u8, len: usize) {
    // SAFETY: `N <= len`, so both moves lie within the run.
    unsafe {
        exact::<PACK, N>(memory, packed);
        exact::<PACK, N>(memory.add(len - N), packed.add(len - N));
    }
}

#[inline(always)]
unsafe fn exact<const PACK: bool, const N: usize>(memory: *mut u8, packed: *mut u8) {
    let (from, to) = if PACK { (memory, packed) } else { (packed, memory) };
    // SAFETY: the run has `N` bytes; the array needs no alignment and may hold uninitialised ones.
    unsafe { *to.cast::<[MaybeUninit<u8>; N]>() = *from.cast() }
}

#[inline(always)]
unsafe fn long<const PACK: bool>(memory: *mut u8, packed: *mut u8, len: usize) {
    let (from, to) = if PACK { (memory, packed) } else { (packed, memory) };
    // SAFETY: the run has `len` bytes, and the two sides do not overlap.
    unsafe { std::ptr::copy_nonoverlapping(from, to, len) }
}
