//! Hands out blocks from a few large allocations, since a driver's allocator is slow and freeing waits for the GPU.

use std::alloc::Layout;
use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use crate::context::guard::ContextGuard;
use crate::context::process::ProcessState;
use crate::error::{Error, Result};

const ALIGNMENT: usize = 256;
/// Drivers allocate and export device memory in pieces of this size.
const GRANULE: usize = 2 << 20;
const USUAL_SLAB: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Device,
    Coherent,
    Pinned,
    Pageable,
}

impl Source {
    /// Both kinds of device memory count against one limit.
    fn account(self) -> usize {
        (self as usize).saturating_sub(1)
    }

    /// For all devices together. With canaries and modules, device memory stays under 256 MiB.
    fn limit(self) -> (usize, &'static str) {
        match self {
            Self::Device | Self::Coherent => (240 << 20, "GPU memory"),
            Self::Pinned => (1 << 30, "pinned memory"),
            Self::Pageable => (1 << 40, "staging memory"),
        }
    }
}

struct Slab {
    whole: Range<usize>,
    /// In address order, with no two that touch.
    free: RefCell<Vec<Range<usize>>>,
    source: Source,
    guard: Rc<ContextGuard>,
    process: Rc<ProcessState>,
}

impl Slab {
    fn take(self: &Rc<Self>, len: usize) -> Option<Block> {
        let mut free = self.free.borrow_mut();
        let index = free.iter().position(|range| range.len() >= len)?;
        let start = free[index].start;
        free[index].start += len;
        if free[index].is_empty() {
            free.remove(index);
        }
        Some(Block { slab: self.clone(), range: start..start + len })
    }
}

fn heap_layout(len: usize) -> Layout {
    Layout::from_size_align(len, ALIGNMENT).expect("the length is within its source's limit")
}

impl Drop for Slab {
    fn drop(&mut self) {
        let start = self.whole.start;
        self.process.held[self.source.account()].update(|held| held - self.whole.len());
        // SAFETY: the memory came from this source, and no block of it is left.
        unsafe {
            match self.source {
                Source::Pageable => std::alloc::dealloc(start as *mut u8, heap_layout(self.whole.len())),
                Source::Device | Source::Coherent => {
                    self.guard.free(move |driver, context| driver.free(context, start))
                }
                Source::Pinned => self.guard.free(move |driver, context| driver.free_host(context, start)),
            }
        }
    }
}

pub struct Block {
    slab: Rc<Slab>,
    range: Range<usize>,
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut free = self.slab.free.borrow_mut();
        let index = free.partition_point(|range| range.start < self.range.start);
        let mut range = self.range.clone();
        if free.get(index).is_some_and(|next| next.start == range.end) {
            range.end = free.remove(index).end;
        }
        match free[..index].last_mut() {
            Some(before) if before.end == range.start => before.end = range.end,
            _ => free.insert(index, range),
        }
    }
}

pub struct Pool {
    slabs: Vec<Rc<Slab>>,
    source: Source,
    guard: Rc<ContextGuard>,
    process: Rc<ProcessState>,
}

fn rounded(len: usize, unit: usize) -> usize {
    len.max(1).checked_next_multiple_of(unit).unwrap_or(usize::MAX)
}

impl Pool {
    pub fn new(source: Source, guard: Rc<ContextGuard>, process: Rc<ProcessState>) -> Self {
        Self { slabs: Vec::new(), source, guard, process }
    }

    pub fn take(&self, len: usize) -> Option<Block> {
        self.slabs.iter().find_map(|slab| slab.take(rounded(len, ALIGNMENT)))
    }

    pub fn covers(&self, range: &Range<usize>) -> bool {
        self.slabs.iter().any(|slab| slab.whole.start <= range.start && range.end <= slab.whole.end)
    }

    /// Takes a block from a new slab. Idle slabs, all too small, are freed only if they stand in its way.
    #[cold]
    pub fn grow(&mut self, len: usize) -> Result<Block> {
        let least = rounded(len, GRANULE);
        let slab = self.allocate(least.max(USUAL_SLAB)).or_else(|error| {
            if !error.is_out_of_memory() || least > self.source.limit().0 || self.guard.has_waiting_streams() {
                return Err(error);
            }
            self.slabs.retain(|slab| Rc::strong_count(slab) > 1);
            self.allocate(least)
        })?;
        let block = slab.take(rounded(len, ALIGNMENT)).expect("the slab is large enough");
        self.slabs.push(slab);
        Ok(block)
    }

    fn allocate(&self, len: usize) -> Result<Rc<Slab>> {
        let (ContextGuard { driver, context, .. }, (limit, what)) = (&*self.guard, self.source.limit());
        let held = &self.process.held[self.source.account()];
        if len > limit - held.get() {
            return Err(Error::Limit { what, wanted: len, limit });
        }
        let start = match self.source {
            Source::Device => driver.allocate(*context, len)?,
            Source::Coherent => driver.allocate_coherent(*context, len)?,
            Source::Pinned => driver.allocate_host(*context, len)?,
            // SAFETY: the length is not zero.
            Source::Pageable => match unsafe { std::alloc::alloc(heap_layout(len)) } as usize {
                0 => return Err(Error::Call { call: "malloc", code: 2, name: "no memory".into() }),
                start => start,
            },
        };
        held.set(held.get() + len);
        let (whole, guard, process) = (start..start + len, self.guard.clone(), self.process.clone());
        Ok(Rc::new(Slab { free: RefCell::new(vec![whole.clone()]), whole, source: self.source, guard, process }))
    }
}

/// Host memory for staging, aligned to 256 bytes. Keep it until the tokens that use it are done.
pub struct Pinned(pub(crate) Block);

/// Device memory of our own, aligned to 256 bytes. Keep it until the tokens and peers that use it are done.
pub struct Scratch(pub(crate) Block);

impl Pinned {
    pub fn address(&self) -> usize {
        self.0.range.start
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.0.slab.source == Source::Pinned
    }
}

impl Scratch {
    pub fn address(&self) -> usize {
        self.0.range.start
    }
}
