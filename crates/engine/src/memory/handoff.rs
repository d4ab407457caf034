//! Copying into memory that another core reads next.
//!
//! Between cores that share a cache, plain stores are best. Between cores that do not, each store must first take
//! its line back from the reader, and going round the cache is several times faster. Virtual machines hide which is
//! the case and change it as they run, so the copies themselves are timed now and then.

use super::copy::{LONG, copy_for_reader, copy_past_cache, copy_piece};
use super::race::Race;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

/// Shorter copies end before their stores do, so they cannot be timed; and the fence would cost more than it saves.
const SHORTEST: usize = LONG;

/// A heat may cost a slow lap, so at least this many laps and this much time for each MiB of a lap pass between two.
const REST_LAPS: usize = 4;
const REST_TIME: Duration = Duration::from_millis(5);

/// Keep one for each reader, or set of readers.
#[derive(Debug)]
pub struct Handoff {
    race: Race<5>,
    /// Copies shorter than this are plain.
    shortest: usize,
    lap: usize,
    /// Bytes still to store plainly before that is timed. The first lap after streaming finds no line in this core's
    /// cache, and is slow however near the reader is.
    cold: usize,
    /// Between heats: when the last ended, and the bytes to copy before looking at the clock.
    rest: Option<(Instant, usize)>,
}

impl Handoff {
    /// The copies go round an area of `lap` bytes.
    pub fn new(readers: usize, lap: usize) -> Self {
        // After streaming each reader has to go to memory, which the writer's clock does not show.
        let race = Race::new(if readers == 1 { 2.7 } else { 4.0 }, 0..0);
        Self { race, shortest: SHORTEST, lap, cold: lap, rest: None }
    }

    /// For memory that is in this core's cache already.
    pub(crate) fn plain() -> Self {
        Self { shortest: usize::MAX, ..Self::new(1, 0) }
    }

    /// Copies a piece of `total` bytes.
    ///
    /// # Safety
    /// Both ranges are valid for `len` bytes and do not overlap.
    #[inline(always)]
    pub unsafe fn copy(&mut self, from: *const u8, to: *mut u8, len: usize, total: u64) {
        // SAFETY: the caller's promise.
        unsafe {
            if len < SHORTEST || len < self.shortest {
                copy_piece(from, to, len, total, false)
            } else {
                self.copy_long(from, to, len, total)
            }
        }
    }

    unsafe fn copy_long(&mut self, from: *const u8, to: *mut u8, len: usize, total: u64) {
        // SAFETY: `copy`'s promise.
        self.timed(len, |past_cache| unsafe {
            match past_cache {
                true => copy_past_cache(from, to, len),
                false => copy_for_reader(from, to, len, total),
            }
        });
    }

    /// For bytes that must be gathered: `pack(at, out, count)` writes `count` of them, from `at`, to `out`.
    ///
    /// # Safety
    /// `to` is writable for `len` bytes.
    #[inline]
    pub unsafe fn gather(&mut self, to: *mut u8, len: usize, pack: impl Fn(usize, *mut u8, usize)) {
        if len < self.shortest {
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
        let past_cache = if self.is_resting(len) { self.race.challenger_leads() } else { self.race.turn().challenger };
        let start = (self.rest.is_none() && (past_cache || self.cold == 0)).then(Instant::now);
        copy(past_cache);
        self.cold = if past_cache { self.lap } else { self.cold.saturating_sub(len) };
        if start.is_some_and(|start| self.race.record(start.elapsed(), len as u64).is_some()) {
            self.rest = Some((Instant::now(), REST_LAPS * self.lap));
        }
    }

    fn is_resting(&mut self, len: usize) -> bool {
        let rest_time = REST_TIME * (self.lap >> 20).max(1) as u32;
        self.rest = self.rest.and_then(|(since, bytes)| match bytes.checked_sub(len) {
            Some(left) => Some((since, left)),
            None => (since.elapsed() < rest_time).then_some((since, REST_LAPS * self.lap)),
        });
        self.rest.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_stores_win_if_only_their_first_lap_is_slow() {
        const PIECES: usize = 16;
        let (mut handoff, mut warm, mut streamed) = (Handoff::new(1, PIECES << 15), [false; PIECES], 0);
        for turn in 0..400 {
            handoff.timed(1 << 15, |past_cache| {
                let was_warm = std::mem::replace(&mut warm[turn % PIECES], !past_cache);
                let micros = if past_cache {
                    20
                } else if was_warm {
                    0
                } else {
                    100
                };
                let start = Instant::now();
                while start.elapsed().as_micros() < micros {}
                streamed += usize::from(past_cache);
            });
        }
        assert!(streamed <= 100, "{streamed} of 400 pieces were streamed");
    }
}
