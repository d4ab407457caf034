//! Memory for `MPI_Alloc_mem` that the node's other ranks can map, so that a window on it is as fast as an allocated one.

use crate::block::{Block, BlockAddress};
use rankwire_engine::Engine;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// Shared memory is reserved at once and has no huge pages, which a longer array would feel.
const LONGEST: u64 = 256 << 20;

/// An engine's allocations by their address, each with its length.
#[derive(Default)]
struct Allocations(RefCell<BTreeMap<usize, (u64, BlockAddress)>>);

/// Freed when dropped.
pub struct SharedAllocation {
    block: Block,
    all: Rc<Allocations>,
}

impl SharedAllocation {
    /// `None` where the heap would do as well, or there is no room. `alignment` is a power of two.
    pub fn new(engine: &mut Engine, len: u64, alignment: u64) -> Option<Self> {
        let is_worthwhile = engine.transport.neighbours().len() > 1 && len.max(alignment) <= LONGEST;
        let block = is_worthwhile.then(|| Block::allocate(engine, len, alignment).ok())??;
        let all = engine.extension::<Allocations>();
        all.0.borrow_mut().insert(block.start(), (len, block.address()));
        Some(Self { block, all })
    }

    pub fn address(&self) -> usize {
        self.block.start()
    }
}

impl Drop for SharedAllocation {
    fn drop(&mut self) {
        self.all.0.borrow_mut().remove(&self.block.start());
    }
}

/// The block that holds all of these bytes, if one does, and their offset in it.
pub(crate) fn find(engine: &mut Engine, address: usize, size: u64) -> Option<(BlockAddress, u64)> {
    let all = engine.extension::<Allocations>();
    let (start, (len, block)) = all.0.borrow().range(..=address).next_back().map(|(&start, &found)| (start, found))?;
    let offset = (address - start) as u64;
    (offset.checked_add(size)? <= len).then_some((block, offset))
}
