//! Working memory for one collective.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::cell::Cell;
use std::ptr::NonNull;
use std::rc::Rc;

use rankwire_engine::{Buffer, Engine, Error, ErrorClass, Place, Result};
use rankwire_gpu::{Device, Pinned, Scratch};

use crate::tuning::SPARE_HEAP;

/// Bytes reached only by address. They start as zeros, since a rank that sends too little leaves some unwritten.
pub struct Heap {
    start: NonNull<u8>,
    layout: Layout,
}

impl Heap {
    pub const ALIGNMENT: usize = 64;

    pub fn new(len: usize) -> Result<Heap> {
        let layout = Layout::from_size_align(len.max(1), Self::ALIGNMENT).ok();
        // SAFETY: the size is not zero.
        let allocate = |layout| NonNull::new(unsafe { alloc_zeroed(layout) });
        let heap = layout.and_then(|layout| Some(Heap { start: allocate(layout)?, layout }));
        heap.ok_or_else(|| {
            Error::new(ErrorClass::NoMem, format!("cannot get {len} bytes of working memory for a collective"))
        })
    }

    pub fn len(&self) -> usize {
        self.layout.size()
    }

    pub fn address(&self) -> usize {
        self.start.as_ptr() as usize
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { dealloc(self.start.as_ptr(), self.layout) }
    }
}

/// Keeps the largest heap memory that has come back, up to a limit, so that a warm call allocates nothing.
#[derive(Default)]
struct Spare(Cell<Option<Heap>>);

/// Whoever has one keeps it until all work on its buffer has finished.
pub struct Memory {
    buffer: Buffer,
    owner: Owner,
}

#[expect(dead_code, reason = "most owners are only held")]
enum Owner {
    Heap(Heap, Rc<Spare>),
    Short(Vec<u128>),
    Pinned(Pinned),
    Device(Scratch),
    Caller,
}

impl Memory {
    fn new(address: usize, len: usize, place: Place, owner: Owner) -> Memory {
        // SAFETY: `owner` holds these bytes; see the type's rule.
        Memory { buffer: unsafe { Buffer::bytes(address, len as u64, place) }, owner }
    }

    /// Pinned, if it is for copies to and from a GPU.
    pub fn on_host(engine: &mut Engine, len: usize, near: Option<Device>) -> Result<Memory> {
        if let Some(pinned) = near.and_then(|device| engine.gpus.pinned(device, len).ok()) {
            return Ok(Memory::new(pinned.address(), len, Place::Host, Owner::Pinned(pinned)));
        }
        let spare = engine.extension::<Spare>();
        let heap = spare.0.take().filter(|heap| heap.layout.size() >= len).map_or_else(|| Heap::new(len), Ok)?;
        Ok(Memory::new(heap.address(), len, Place::Host, Owner::Heap(heap, spare)))
    }

    /// The packed bytes of a short buffer on the host.
    pub fn copy_of(engine: &mut Engine, buffer: &Buffer) -> Result<Memory> {
        let len = buffer.len() as usize;
        let mut words = vec![0; len.div_ceil(size_of::<u128>())];
        let copy = Memory::new(words.as_mut_ptr().expose_provenance(), len, Place::Host, Owner::Short(words));
        engine.copy(&copy.buffer, buffer).map(|_| copy)
    }

    /// `None` if the GPU, or our share of it, is full.
    pub fn on_device(engine: &mut Engine, len: usize, device: Device) -> Option<Memory> {
        let scratch = engine.gpus.scratch(device, len).ok()?;
        Some(Memory::new(scratch.address(), len, Place::Device(device), Owner::Device(scratch)))
    }

    /// # Safety
    /// These bytes of host memory outlive the result.
    pub unsafe fn borrowed(address: usize, len: usize) -> Memory {
        Memory::new(address, len, Place::Host, Owner::Caller)
    }

    #[inline]
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Owner::Heap(heap, spare) = std::mem::replace(&mut self.owner, Owner::Caller)
            && heap.layout.size() <= SPARE_HEAP
        {
            spare.0.set(spare.0.take().filter(|kept| kept.layout.size() > heap.layout.size()).or(Some(heap)));
        }
    }
}
