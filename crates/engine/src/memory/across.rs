//! The kernel's copy between two processes that exchange: which end makes it, and how.
//!
//! When a node's ranks together move more than its shared cache holds, memory bandwidth is the limit, and that copy
//! reads each line of its destination before it writes it. So the kernel copies into the reader's own cache instead,
//! and the bytes go on from there with stores that read nothing.

use super::copy::FAR;
use super::lines::{Way, copy_lines};
use rankwire_os::cpus::{Family, cache_size, family, has_uniform_memory};
use rankwire_os::cross_copy;
use std::io;
use std::sync::LazyLock;

/// Long enough to hide a system call, and a small part of a core's cache.
const PIECE: usize = 128 << 10;
const LINE: usize = 64;

/// Whether the shared cache is too small for `ranks` that each copy `bytes`.
pub fn floods_cache(bytes: u64, ranks: usize) -> bool {
    static CACHE: LazyLock<u64> = LazyLock::new(|| cache_size(3).map_or(u64::MAX, |bytes| bytes as u64));
    bytes > FAR && bytes.saturating_mul(2 * ranks as u64) >= *CACHE
}

/// For two ends that are equally busy. A program sends what it has just written, which is in the sender's cache. But
/// only a reader can bypass the cache, and a page that a sender is first to write would land on its NUMA node.
pub fn sender_should_copy(floods: bool) -> bool {
    static IS_UNIFORM: LazyLock<bool> = LazyLock::new(has_uniform_memory);
    !floods && *IS_UNIFORM && cross_copy::sees_writes()
}

/// Holds the memory that pieces stop in, once some have.
#[derive(Default)]
pub struct Stopover(Vec<u8>);

impl Stopover {
    /// Copies `len` bytes from `remote` in process `pid`. `floods` is [`floods_cache`] of all that is moving.
    ///
    /// # Safety
    /// `to` is writable for `len` bytes.
    pub unsafe fn read(&mut self, pid: u32, remote: u64, to: *mut u8, len: usize, floods: bool) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            // A Skylake bypasses the cache slowly, and the gain is not measured on other makers' cores.
            match floods && family() == Family::Intel {
                true => self.read_past_cache(pid, remote, to, len),
                false => cross_copy::read(pid, remote, to, len),
            }
        }
    }

    unsafe fn read_past_cache(&mut self, pid: u32, remote: u64, to: *mut u8, len: usize) -> io::Result<()> {
        self.0.resize(PIECE + LINE, 0);
        let start = self.0.as_ptr().addr().wrapping_neg() % LINE;
        let near = self.0[start..].as_mut_ptr();
        for at in (0..len).step_by(PIECE) {
            let count = PIECE.min(len - at);
            // SAFETY: `near` has room for a piece, and the caller vouches for `to`.
            unsafe {
                cross_copy::read(pid, remote + at as u64, near, count)?;
                copy_lines(Way::PastCache, near, to.add(at), count);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_past_the_cache_moves_exactly_its_bytes_or_fails_as_a_plain_one_does() {
        let from: Vec<u8> = (0..3 * PIECE).map(|i| (i % 251 + 1) as u8).collect();
        let (pid, mut stopover) = (std::process::id(), Stopover::default());
        // SAFETY: the word is as long as the read.
        let is_allowed = unsafe { cross_copy::read(pid, from.as_ptr() as u64, &mut 0, 1) }.is_ok();
        for (len, shift) in [(1, 0), (PIECE, 0), (PIECE + 1, 5), (2 * PIECE + 777, 63)] {
            let mut to = vec![0; 3 * PIECE];
            // SAFETY: both vectors hold the range.
            let read =
                unsafe { stopover.read_past_cache(pid, from[3..].as_ptr() as u64, to[shift..].as_mut_ptr(), len) };
            assert_eq!(read.is_ok(), is_allowed);
            let expected = [&vec![0; shift], &from[3..3 + len], &vec![0; 3 * PIECE - shift - len]].concat();
            assert_eq!(to == expected, is_allowed, "{len} bytes at {shift}");
        }
        // SAFETY: as above.
        assert!(unsafe { stopover.read_past_cache(pid, 8, &mut 0, 1) }.is_err());
    }

    #[test]
    fn what_fits_a_cores_own_cache_never_floods_the_shared_one() {
        assert!(!floods_cache(FAR, 1 << 20));
        assert!(floods_cache(u64::MAX, 2));
    }
}
