//! Nameless shared memory. It does not count against `/dev/shm`, and it is gone when its last user is.

use crate::limits;
use rustix::fs::{self, FallocateFlags, MemfdFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{NonNull, null_mut};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// The kernel allows a process about 65,000 mappings. After this many of one file, short ranges share theirs.
const SEPARATE_MAPPINGS: u64 = 4096;
/// The length and the alignment of a mapping that ranges share.
const REGION_BYTES: u64 = 8 << 20;

pub fn page_size() -> usize {
    rustix::param::page_size()
}

/// The longest file that this process may make without being killed by `SIGXFSZ`.
pub fn longest_file() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// Memory and swap together, or the limit of this process's cgroup if that is lower.
pub fn total_memory() -> u64 {
    let info = rustix::system::sysinfo();
    let machine = (info.totalram + info.totalswap) as u64 * u64::from(info.mem_unit);
    machine.min(crate::cgroup::memory_limit().unwrap_or(u64::MAX))
}

/// Whether touching a page of a memory file is as safe as touching one of the heap. Under strict accounting it is not:
/// the heap is refused when it is allocated, and the file raises `SIGBUS`.
pub fn overcommits() -> bool {
    static MODE: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        std::fs::read_to_string("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode.trim() != "2")
    });
    *MODE
}

/// A sparse file in memory.
#[derive(Debug)]
pub struct SharedFile(OwnedFd, Mutex<Regions>);

#[derive(Debug, Default)]
struct Regions {
    ranges_mapped: u64,
    /// By their offset in the file.
    shared: HashMap<u64, Weak<Region>>,
}

impl SharedFile {
    /// Makes an empty file that is closed on `exec`. `label` shows in `/proc/PID/maps`.
    pub fn create(label: &str) -> io::Result<Self> {
        let file = fs::memfd_create(label, MemfdFlags::CLOEXEC).map_err(limits::named)?;
        // The default mode would let anyone who can reach the descriptor's /proc entry open it.
        let _ = fs::fchmod(&file, fs::Mode::RUSR | fs::Mode::WUSR);
        Ok(file.into())
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(fs::fstat(&self.0)?.st_size as u64)
    }

    pub fn resize(&self, len: u64) -> io::Result<()> {
        retry_on_intr(|| fs::ftruncate(&self.0, len)).map_err(limits::named)
    }

    /// Backs a range with pages now, so that lack of memory is this error and not a `SIGBUS` later.
    pub fn reserve(&self, offset: u64, len: u64) -> io::Result<()> {
        match retry_on_intr(|| fs::fallocate(&self.0, FallocateFlags::empty(), offset, len)) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(()),
            // No disk is behind this file.
            Err(Errno::NOSPC) => {
                Err(io::Error::new(io::ErrorKind::OutOfMemory, "the machine or container is out of memory"))
            }
            result => result.map_err(limits::named),
        }
    }

    /// Gives a range's pages back. On success it reads as zeros; some sandboxes cannot do this.
    pub fn discard(&self, offset: u64, len: u64) -> io::Result<()> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(retry_on_intr(|| fs::fallocate(&self.0, flags, offset, len))?)
    }

    /// Maps a range for reading and writing. `offset` is a multiple of the page size.
    pub fn map(&self, offset: u64, len: usize) -> io::Result<Mapping> {
        let (region, skipped) = match self.shared_region(offset, len as u64) {
            Some(region) => (region, (offset % REGION_BYTES) as usize),
            None => (self.map_region(offset, len)?, 0),
        };
        // SAFETY: the range lies inside the region.
        Ok(Mapping { start: unsafe { region.start.add(skipped) }, len, region })
    }

    fn shared_region(&self, offset: u64, len: u64) -> Option<Arc<Region>> {
        let (mut regions, start) =
            (self.1.lock().unwrap_or_else(PoisonError::into_inner), offset - offset % REGION_BYTES);
        regions.ranges_mapped += 1;
        if regions.ranges_mapped <= SEPARATE_MAPPINGS || offset + len > start + REGION_BYTES {
            return None;
        }
        let known = regions.shared.entry(start).or_default();
        known.upgrade().or_else(|| {
            self.map_region(start, REGION_BYTES as usize).ok().inspect(|region| *known = Arc::downgrade(region))
        })
    }

    fn map_region(&self, offset: u64, len: usize) -> io::Result<Arc<Region>> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start = unsafe { mm::mmap(null_mut(), len, access, MapFlags::SHARED, &self.0, offset) };
        let start = NonNull::new(start.map_err(limits::named_for_mapping)?.cast());
        Ok(Arc::new(Region { start: start.ok_or(io::ErrorKind::OutOfMemory)?, len }))
    }
}

impl From<OwnedFd> for SharedFile {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor, Mutex::default())
    }
}

impl From<SharedFile> for OwnedFd {
    fn from(file: SharedFile) -> Self {
        file.0
    }
}

impl AsFd for SharedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A mapped range. It gives only a raw pointer, since other processes may be writing there.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
    region: Arc<Region>,
}

/// What one call of `mmap` gave.
#[derive(Debug)]
struct Region {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, and this type never touches its bytes.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}
// SAFETY: as for a mapping.
unsafe impl Send for Region {}
// SAFETY: as for a mapping.
unsafe impl Sync for Region {}

impl Mapping {
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }
}

// UCX keeps pages registered until it sees the C library's `munmap` or `madvise` on them. After a bare system call, or
// a discard alone, an adapter would go on using the old pages in place of the next ones at that address.
impl Drop for Mapping {
    fn drop(&mut self) {
        if self.len < self.region.len {
            // SAFETY: the range is mapped, and the file keeps the bytes of a shared mapping.
            unsafe { libc::madvise(self.start().cast(), self.len, libc::MADV_DONTNEED) };
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the range came from `mmap` and is unmapped once.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_mappings_of_a_sparse_file_share_bytes_until_they_are_discarded() {
        let (file, far, page) = (SharedFile::create("test").unwrap(), 1 << 40, page_size());
        file.resize(far * 2).unwrap();
        file.reserve(far, page as u64).unwrap();
        let (first, second) = (file.map(far, page).unwrap(), file.map(far, page).unwrap());
        // SAFETY: both mappings are a page long, and nothing else uses them.
        unsafe {
            first.start().write_volatile(7);
            assert_eq!(second.start().read_volatile(), 7);
            file.discard(far, page as u64).unwrap();
            assert_eq!(second.start().read_volatile(), 0);
        }
    }

    #[test]
    fn more_pages_can_be_mapped_than_the_kernel_allows_mappings() {
        let (file, page, count) = (SharedFile::create("test").unwrap(), page_size() as u64, 100_000);
        file.resize(2 * count * page).unwrap();
        // With gaps, or the kernel would join them.
        let pages: Vec<_> = (0..count).map(|index| file.map(2 * index * page, page as usize).unwrap()).collect();
        // SAFETY: the mapping is a page long, and nothing else uses it.
        unsafe { pages[77_777].start().write_volatile(7) };
        let mut byte = [0];
        rustix::io::pread(&file, &mut byte, 2 * 77_777 * page).unwrap();
        assert_eq!(byte, [7]);
    }
}
