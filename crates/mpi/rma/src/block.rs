//! The shared memory behind one rank's part of a window: the program's bytes, if the library allocates them, and then a lock.
//!
//! Small blocks are slots in a slab, so that they share pages. A slab has slots of one size, a power of two, and is
//! given back when the last of them is.

use crate::lock::WindowLock;
use bytemuck::{Pod, Zeroable};
use rankwire_engine::{Engine, Result, SharedAddress, SharedMemory, Transport};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

const LARGEST_SLOT: u64 = 2 << 10;
const SLAB: u64 = 32 << 10;
/// Shared memory is aligned to at least this.
const SMALLEST_PAGE: u64 = 4 << 10;

/// Plain data by which the node's other ranks map a block.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct BlockAddress {
    memory: SharedAddress,
    /// Offsets in that memory.
    start: u64,
    lock: u64,
}

impl BlockAddress {
    /// False for the default value.
    pub fn names_a_block(&self) -> bool {
        self.memory.size() != 0
    }
}

pub(crate) struct Block {
    address: BlockAddress,
    base: *mut u8,
    backing: Backing,
}

enum Backing {
    Pages { _memory: SharedMemory },
    Slot(Rc<Slab>, Rc<SizeClass>),
}

struct Slab {
    memory: SharedMemory,
    /// The offsets of its free slots.
    free: RefCell<Vec<u64>>,
}

/// The slabs with slots of one size.
#[derive(Default)]
struct SizeClass {
    with_room: RefCell<Vec<Weak<Slab>>>,
    /// Kept even when empty, for a program that makes and frees one window after another.
    newest: RefCell<Option<Rc<Slab>>>,
}

/// One engine's size classes, by the size of a slot.
#[derive(Default)]
struct Pool(RefCell<BTreeMap<u64, Rc<SizeClass>>>);

impl SizeClass {
    fn take_slot(&self, engine: &Engine, size: u64) -> Result<(Rc<Slab>, u64)> {
        let mut with_room = self.with_room.borrow_mut();
        let slab = match std::iter::from_fn(|| with_room.pop()).find_map(|slab| slab.upgrade()) {
            Some(slab) => slab,
            None => {
                let memory = engine.transport.share(SLAB)?;
                let free = RefCell::new((0..memory.address().size() / size).rev().map(|slot| slot * size).collect());
                self.newest.borrow_mut().insert(Rc::new(Slab { memory, free })).clone()
            }
        };
        let offset = slab.free.borrow_mut().pop().expect("only slabs with room are listed");
        if !slab.free.borrow().is_empty() {
            with_room.push(Rc::downgrade(&slab));
        }
        Ok((slab, offset))
    }
}

impl Block {
    /// `len` bytes of zeros. `alignment` is a power of two, and holds in this process.
    pub fn allocate(engine: &mut Engine, len: u64, alignment: u64) -> Result<Self> {
        Self::with_pages(engine, len, alignment, Transport::share)
    }

    /// The same, but its pages are backed as they are touched, where that cannot fail.
    pub fn allocate_lazily(engine: &mut Engine, len: u64, alignment: u64) -> Result<Self> {
        let is_safe = rankwire_os::memory::overcommits();
        Self::with_pages(engine, len, alignment, if is_safe { Transport::share_unreserved } else { Transport::share })
    }

    fn with_pages(
        engine: &mut Engine,
        len: u64,
        alignment: u64,
        share: fn(&Transport, u64) -> Result<SharedMemory>,
    ) -> Result<Self> {
        let needed = len.saturating_add(WindowLock::SIZE);
        if needed.max(alignment) > LARGEST_SLOT {
            let memory = share(&engine.transport, needed.saturating_add(alignment.saturating_sub(SMALLEST_PAGE)))?;
            let (base, whole) = (memory.start(), memory.address());
            let start = (base as u64).next_multiple_of(alignment) - base as u64;
            let address = BlockAddress { memory: whole, start, lock: whole.size() - WindowLock::SIZE };
            return Ok(Self { address, base, backing: Backing::Pages { _memory: memory } });
        }
        let size = needed.max(alignment).next_power_of_two();
        let class = engine.extension::<Pool>().0.borrow_mut().entry(size).or_default().clone();
        let (slab, start) = class.take_slot(engine, size)?;
        // SAFETY: the slot lies in the slab, and every rank has finished with what last lay there.
        unsafe { slab.memory.start().add(start as usize).write_bytes(0, size as usize) };
        let address = BlockAddress { memory: slab.memory.address(), start, lock: start + size - WindowLock::SIZE };
        Ok(Self { address, base: slab.memory.start(), backing: Backing::Slot(slab, class) })
    }

    /// Another rank's block.
    pub fn map(engine: &Engine, address: BlockAddress) -> Result<Self> {
        let memory = engine.transport.map(address.memory)?;
        Ok(Self { address, base: memory.start(), backing: Backing::Pages { _memory: memory } })
    }

    pub fn address(&self) -> BlockAddress {
        self.address
    }

    /// Where the program's bytes start in this process.
    pub fn start(&self) -> usize {
        self.base as usize + self.address.start as usize
    }

    #[inline]
    pub fn lock(&self) -> &WindowLock {
        // SAFETY: `allocate` set aside aligned bytes for it, which start as zeros. It is all atomics.
        unsafe { &*self.base.add(self.address.lock as usize).cast() }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Backing::Slot(slab, class) = &self.backing {
            let mut free = slab.free.borrow_mut();
            if free.is_empty() {
                class.with_room.borrow_mut().push(Rc::downgrade(slab));
            }
            free.push(self.address.start);
        }
    }
}
