//! Copying into memory that another core reads next.
//!
//! Between cores that share a cache, plain stores are best. Between cores that do not, each store must first take
//! its line back from the reader, and going round the cache is several times faster. Virtual machines hide which is
//! the case and change it as they run, so the copies themselves are timed now and then.

use super::copy::{copy_bytes, copy_past_cache};
use super::race::Race;
use std::time::Instant;

/// Shorter copies end before their stores do, so they cannot be timed; and the fence would cost more than it saves.
const SHORTEST: usize = 2048;

/// Keep one for each reader, or set of readers.
#[derive(Debug)]
pub struct Handoff(Race<5>);

impl Default for Handoff {
    fn default() -> Self {
        // The reader then has to go to memory, which the writer's clock does not show.
        Self(Race::new(1.6, 32..2048))
    }
}

impl Handoff {
    /// # Safety
    /// Both ranges are valid for `len` bytes and do not overlap.
    #[inline]
    pub unsafe fn copy(&mut self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { if len < SHORTEST { copy_bytes(from, to, len) } else { self.copy_long(from, to, len) } }
    }

    unsafe fn copy_long(&mut self, from: *const u8, to: *mut u8, len: usize) {
        let turn = self.0.turn();
        let start = turn.is_timed.then(Instant::now);
        // SAFETY: `copy`'s promise.
        unsafe { if turn.challenger { copy_past_cache(from, to, len) } else { copy_bytes(from, to, len) } }
        if let Some(start) = start {
            self.0.record(start.elapsed(), len as u64);
        }
    }
}
