//! Allocating node-shared memory. Each rank owns one slice of its job's sparse file and allocates only there.

use crate::error::{Error, ErrorClass, Result};
use bytemuck::{Pod, Zeroable};
use rankwire_os::memory::{Mapping, SharedFile, page_size};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

/// Plain data by which any rank on the node maps a piece of shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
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
    file: Arc<SharedFile>,
    owner: Option<Rc<Slice>>,
}

impl SharedMemory {
    pub(crate) fn map(file: &Arc<SharedFile>, address: SharedAddress) -> Result<Self> {
        let mapping = file.map(address.offset, address.len as usize).map_err(|error| no_memory(address.len, error))?;
        Ok(Self { mapping, address, file: file.clone(), owner: None })
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.mapping.start()
    }

    pub fn address(&self) -> SharedAddress {
        self.address
    }

    /// Backs these bytes with pages, so that touching them cannot raise `SIGBUS`. Any rank that maps them may call it.
    pub fn reserve(&self, range: Range<u64>) -> Result<()> {
        assert!(range.start < range.end && range.end <= self.address.len);
        let len = range.end - range.start;
        self.file.reserve(self.address.offset + range.start, len).map_err(|error| no_memory(len, error))
    }

    /// Keeps the memory until the job ends, for readers that may outlast its owner.
    pub fn outlive_owner(&mut self) {
        self.leave_slice();
    }

    fn leave_slice(&mut self) -> Option<Rc<Slice>> {
        self.owner.take().inspect(|slice| _ = slice.allocated.borrow_mut().remove(&self.start().addr()))
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        let SharedAddress { offset, len, .. } = self.address;
        // A range that could not be zeroed is never handed out again.
        if let Some(slice) = self.leave_slice().filter(|slice| slice.file.discard(offset, len).is_ok()) {
            slice.free.borrow_mut().give(offset..offset + len);
        }
    }
}

#[derive(Debug)]
pub(crate) struct Slice {
    file: Arc<SharedFile>,
    job: u64,
    free: RefCell<FreeRanges>,
    /// By where they start in this process.
    allocated: RefCell<BTreeMap<usize, SharedAddress>>,
}

impl Slice {
    pub fn new(file: Arc<SharedFile>, job: u64, range: Range<u64>) -> Rc<Self> {
        let mut free = FreeRanges::default();
        free.give(range);
        Rc::new(Self { file, job, free: RefCell::new(free), allocated: RefCell::default() })
    }

    pub fn allocate(self: &Rc<Self>, bytes: u64) -> Result<SharedMemory> {
        // Reserving more than the machine has would call the out-of-memory killer, not fail.
        if bytes > 1 << 26 && bytes > rankwire_os::memory::total_memory() {
            return Err(no_memory(bytes, "the machine or container has less memory than that"));
        }
        let memory = self.allocate_unreserved(bytes)?;
        memory.reserve(0..bytes.max(1)).map(|()| memory)
    }

    pub fn allocate_unreserved(self: &Rc<Self>, bytes: u64) -> Result<SharedMemory> {
        let len = bytes.max(1).next_multiple_of(page_size() as u64);
        let offset = self.free.borrow_mut().take(len);
        let offset = offset.ok_or_else(|| {
            let limit = rankwire_os::limits::file_size().map(|limit| format!(", as {limit}")).unwrap_or_default();
            no_memory(bytes, format!("this rank's share of the node's memory file is used up{limit}"))
        })?;
        let mut memory = SharedMemory::map(&self.file, SharedAddress { job: self.job, offset, len })
            .inspect_err(|_| self.free.borrow_mut().give(offset..offset + len))?;
        memory.owner = Some(self.clone());
        self.allocated.borrow_mut().insert(memory.start().addr(), memory.address);
        Ok(memory)
    }

    /// The allocation that holds all of these bytes, if one does, and their offset in it.
    pub fn find(&self, start: usize, len: u64) -> Option<(SharedAddress, u64)> {
        let (&base, &address) = self.allocated.borrow().range(..=start).next_back()?;
        let offset = (start - base) as u64;
        (offset.checked_add(len)? <= address.len).then_some((address, offset))
    }
}

pub(crate) fn no_memory(bytes: u64, cause: impl std::fmt::Display) -> Error {
    let remedy = "ask for less, run fewer ranks on this node, or raise the limit";
    Error::new(ErrorClass::NoMem, format!("cannot get {bytes} bytes of shared memory: {cause}; {remedy}"))
}

/// No two touch.
#[derive(Debug, Default)]
struct FreeRanges {
    /// Start to end.
    by_start: BTreeMap<u64, u64>,
    /// Length and start.
    by_length: BTreeSet<(u64, u64)>,
}

impl FreeRanges {
    /// From the shortest range that is long enough.
    fn take(&mut self, len: u64) -> Option<u64> {
        let &(_, start) = self.by_length.range((len, 0)..).next()?;
        let end = self.remove(start)?;
        self.insert(start + len..end);
        Some(start)
    }

    fn give(&mut self, range: Range<u64>) {
        let end = self.remove(range.end).unwrap_or(range.end);
        let before = self.by_start.range(..range.start).next_back().filter(|&(_, &end)| end == range.start);
        let start = before.map_or(range.start, |(&start, _)| start);
        self.remove(start);
        self.insert(start..end);
    }

    fn insert(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.by_start.insert(range.start, range.end);
            self.by_length.insert((range.end - range.start, range.start));
        }
    }

    /// Returns the range's end.
    fn remove(&mut self, start: u64) -> Option<u64> {
        self.by_start.remove(&start).inspect(|end| _ = self.by_length.remove(&(end - start, start)))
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
