//! Copying into memory that another core reads next.
//!
//! Between cores that share a cache, plain stores are best. Between cores that do not, each store must first take
//! its line back from the reader, and going round the cache is several times faster. Virtual machines hide which is
//! the case and change it as they run, so the copies themselves are timed now and then.

use super::copy::{copy_bytes, copy_past_cache};
use super::race::Race;
use std::mem::MaybeUninit;
use std::time::Instant;

/// Shorter copies end before their stores do, so they cannot be timed; and the fence would cost more than it saves.
const SHORTEST: usize = 2048;

/// Keep one for each reader, or set of readers.
#[derive(Debug)]
pub struct Handoff(Race<5>);

impl Default for Handoff {
    fn default() -> Self {
        Self::for_readers(1)
    }
}

impl Handoff {
    pub fn for_readers(readers: usize) -> Self {
        // Each reader then has to go to memory, which the writer's clock does not show.
        Self(Race::new(if readers == 1 { 1.6 } else { 4.0 }, 32..2048))
    }

    /// # Safety
    /// Both ranges are valid for `len` bytes and do not overlap.
    #[inline(always)]
    pub unsafe fn copy(&mut self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { if len < SHORTEST { copy_bytes(from, to, len) } else { self.copy_long(from, to, len) } }
    }

    unsafe fn copy_long(&mut self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: `copy`'s promise.
        self.timed(len, |past_cache| unsafe {
            if past_cache { copy_past_cache(from, to, len) } else { copy_bytes(from, to, len) }
        });
    }

    /// For bytes that must be gathered: `pack(at, out, count)` writes `count` of them, from `at`, to `out`.
    ///
    /// # Safety
    /// `to` is writable for `len` bytes.
    #[inline]
    pub unsafe fn gather(&mut self, to: *mut u8, len: usize, pack: impl Fn(usize, *mut u8, usize)) {
        if len < SHORTEST {
            return pack(0, to, len);
        }
        self.timed(len, |past_cache| {
            if !past_cache {
                return pack(0, to, len);
            }
            let mut near = MaybeUninit::<[u8; 16 << 10]>::uninit();
            for at in (0..len).step_by(size_of_val(&near)) {
                let count = size_of_val(&near).min(len - at);
                pack(at, near.as_mut_ptr().cast(), count);
                // SAFETY: `pack` has filled that much, and the caller vouches for `to`.
                unsafe { copy_past_cache(near.as_ptr().cast(), to.add(at), count) };
            }
        });
    }

    #[inline(never)]
    fn timed(&mut self, len: usize, copy: impl FnOnce(bool)) {
        let turn = self.0.turn();
        let start = turn.is_timed.then(Instant::now);
        copy(turn.challenger);
        if let Some(start) = start {
            self.0.record(start.elapsed(), len as u64);
        }
    }
}
