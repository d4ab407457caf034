//! Memory for `MPI_Alloc_mem` that the node's other ranks can map, so that a window on it is as fast as an allocated one.

use crate::block::{Block, BlockAddress};
use rankwire_engine::Engine;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

/// Shared memory has no huge pages, which a longer array would feel.
const LONGEST: u64 = 256 << 20;
/// Shared memory costs system calls and fresh pages each time, and the heap does not. So a program that allocates this
/// often without making a window gets the heap, until it makes one.
const MOST_WITHOUT_WINDOW: u32 = 64;

#[derive(Default)]
struct Allocations {
    /// By their address, each with its length.
    blocks: RefCell<BTreeMap<usize, (u64, BlockAddress)>>,
    since_window: Cell<u32>,
}

/// Freed when dropped.
pub struct SharedAllocation {
    block: Block,
    all: Rc<Allocations>,
}

impl SharedAllocation {
    /// `None` where the heap would do as well, or there is no room. `alignment` is a power of two.
    pub fn new(engine: &mut Engine, len: u64, alignment: u64) -> Option<Self> {
        let is_worthwhile = engine.transport.neighbours().len() > 1 && len.max(alignment) <= LONGEST;
        let all = engine.extension::<Allocations>();
        if !is_worthwhile || all.since_window.get() == MOST_WITHOUT_WINDOW {
            return None;
        }
        all.since_window.update(|count| count + 1);
        let block = Block::allocate_lazily(engine, len, alignment).ok()?;
        all.blocks.borrow_mut().insert(block.start(), (len, block.address()));
        Some(Self { block, all })
    }

    pub fn address(&self) -> usize {
        self.block.start()
    }
}

impl Drop for SharedAllocation {
    fn drop(&mut self) {
        self.all.blocks.borrow_mut().remove(&self.block.start());
    }
}

/// For a new window: the block that holds all of these bytes, if one does, and their offset in it.
pub(crate) fn find(engine: &mut Engine, address: usize, size: u64) -> Option<(BlockAddress, u64)> {
    let all = engine.extension::<Allocations>();
    all.since_window.set(0);
    let (start, (len, block)) =
        all.blocks.borrow().range(..=address).next_back().map(|(&start, &found)| (start, found))?;
    let offset = (address - start) as u64;
    (offset.checked_add(size)? <= len).then_some((block, offset))
}
