//! Allocating node-shared memory. Each rank owns one slice of its job's sparse file and allocates only there.

use crate::{Error, ErrorClass, Result};
use bytemuck::{Pod, Zeroable};
use rankwire_os::memory::{Mapping, SharedFile, page_size};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

/// Plain data by which any rank on the node maps a piece of shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SharedAddress {
    pub(crate) job: u64,
    pub(crate) offset: u64,
    pub(crate) len: u64,
}

impl SharedAddress {
    /// A whole number of pages; 0 in the default value, which names nothing.
    pub fn size(&self) -> u64 {
        self.len
    }
}

/// Page-aligned memory, zero at first. Its owner's drop frees it, so the others must have finished with it by then.
#[derive(Debug)]
pub struct SharedMemory {
    mapping: Mapping,
    address: SharedAddress,
    owner: Option<Rc<Slice>>,
}

impl SharedMemory {
    pub(crate) fn map(file: &SharedFile, address: SharedAddress) -> Result<Self> {
        let mapping = file.map(address.offset, address.len as usize).map_err(|error| no_memory(address.len, error))?;
        Ok(Self { mapping, address, owner: None })
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.mapping.start()
    }

    pub fn address(&self) -> SharedAddress {
        self.address
    }

    /// Keeps the memory until the job ends, for readers that may outlast its owner.
    pub fn outlive_owner(&mut self) {
        self.owner = None;
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        let SharedAddress { offset, len, .. } = self.address;
        // A range that could not be zeroed is never handed out again.
        if let Some(slice) = self.owner.take().filter(|slice| slice.file.discard(offset, len).is_ok()) {
            slice.free.borrow_mut().give(offset..offset + len);
        }
    }
}

#[derive(Debug)]
pub(crate) struct Slice {
    file: Arc<SharedFile>,
    job: u64,
    free: RefCell<FreeRanges>,
}

impl Slice {
    pub fn new(file: Arc<SharedFile>, job: u64, range: Range<u64>) -> Rc<Self> {
        Rc::new(Self { file, job, free: RefCell::new(FreeRanges(BTreeMap::from([(range.start, range.end)]))) })
    }

    pub fn allocate(self: &Rc<Self>, bytes: u64) -> Result<SharedMemory> {
        // Reserving more than the machine has would call the out-of-memory killer, not fail.
        if bytes > 1 << 26 && bytes > rankwire_os::memory::total_memory() {
            return Err(no_memory(bytes, "the machine or container has less memory than that"));
        }
        let len = bytes.max(1).next_multiple_of(page_size() as u64);
        let offset = self.free.borrow_mut().take(len);
        let offset = offset.ok_or_else(|| no_memory(bytes, "this rank's share is used up (see `ulimit -f`)"))?;
        let mut memory = SharedMemory::map(&self.file, SharedAddress { job: self.job, offset, len })
            .inspect_err(|_| self.free.borrow_mut().give(offset..offset + len))?;
        memory.owner = Some(self.clone());
        self.file.reserve(offset, len).map_err(|error| no_memory(bytes, error))?;
        Ok(memory)
    }
}

pub(crate) fn no_memory(bytes: u64, cause: impl std::fmt::Display) -> Error {
    let remedy = "ask for less, run fewer ranks on this node, or raise its memory limit";
    Error::new(ErrorClass::NoMem, format!("cannot get {bytes} bytes of shared memory: {cause}; {remedy}"))
}

/// Start to end, with no two touching.
#[derive(Debug)]
struct FreeRanges(BTreeMap<u64, u64>);

impl FreeRanges {
    fn take(&mut self, len: u64) -> Option<u64> {
        let (&start, &end) = self.0.iter().find(|&(start, end)| end - start >= len)?;
        self.0.remove(&start);
        if start + len < end {
            self.0.insert(start + len, end);
        }
        Some(start)
    }

    fn give(&mut self, range: Range<u64>) {
        let end = self.0.remove(&range.end).unwrap_or(range.end);
        let before = self.0.range(..range.start).next_back().filter(|&(_, &end)| end == range.start);
        self.0.insert(before.map_or(range.start, |(&start, _)| start), end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_memory_comes_back_joined_and_running_out_is_an_error() {
        let (file, page) = (Arc::new(SharedFile::create("test").unwrap()), page_size() as u64);
        file.resize(4 * page).unwrap();
        let slice = Slice::new(file, 1, page..4 * page);
        let [a, b, c] = [1, page, 10].map(|bytes| slice.allocate(bytes).unwrap());
        assert_eq!(slice.allocate(1).unwrap_err().class(), ErrorClass::NoMem);
        drop((a, c, b));
        assert_eq!(slice.allocate(3 * page).unwrap().address().offset, page);
        assert_eq!(slice.allocate(1 << 60).unwrap_err().class(), ErrorClass::NoMem);
    }
}
