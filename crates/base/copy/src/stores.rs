//! Choosing between cached and non-temporal stores, for memory that another core reads next.
//!
//! Between cores that share a cache, cached stores are best. Between cores that do not, each must first take its line
//! back from the reader, and non-temporal stores are several times faster. Virtual machines hide which is the case and
//! change it as they run, so the copies themselves are timed now and then. Only `CopyPolicy::Prefetch` needs this: a
//! string move does not fetch the lines that it overwrites.

use crate::autotuner::Autotuner;
use crate::bytes::{LONG, copy_bytes, copy_non_temporal};
use crate::policy::CopyPolicy;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

/// A trial may send a whole lap of the buffer the slow way. To keep that cost small, trials are at least this many laps
/// apart, and at least this much time for each MiB of the buffer.
const LAPS_BETWEEN_TRIALS: usize = 4;
const TIME_BETWEEN_TRIALS: Duration = Duration::from_millis(5);

/// Keep one for each reader, or set of readers.
#[derive(Debug)]
pub struct StorePolicy {
    /// The candidate is the non-temporal store.
    tuner: Autotuner<5>,
    /// Shorter copies use cached stores. Below `LONG` they end before their stores do, so they cannot be timed.
    shortest: usize,
    lap: usize,
    /// Bytes to store in the cache before that is timed. The first lap after non-temporal stores finds no line in this
    /// core's cache, and is slow however near the reader is.
    cold: usize,
    /// Between trials: when the last ended, and the bytes to copy before looking at the clock.
    pause: Option<(Instant, usize)>,
}

impl StorePolicy {
    /// For copies that go round a buffer of `lap` bytes.
    pub fn new(readers: usize, lap: usize) -> Self {
        // After non-temporal stores each reader has to go to memory, which the writer's clock does not show.
        let tuner = Autotuner::new(if readers == 1 { 2.7 } else { 4.0 }, 0..0);
        let shortest = if CopyPolicy::current() == CopyPolicy::Prefetch { LONG } else { usize::MAX };
        Self { tuner, shortest, lap, cold: lap, pause: None }
    }

    /// For memory that is in this core's cache already, or that no other core reads.
    pub const fn cached() -> Self {
        Self { tuner: Autotuner::new(1.0, 0..0), shortest: usize::MAX, lap: 0, cold: 0, pause: None }
    }

    /// # Safety
    /// Both ranges are valid for `len` bytes and do not overlap.
    #[inline(always)]
    pub unsafe fn copy(&mut self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: either copy touches only the two ranges.
        unsafe {
            if len < LONG || len < self.shortest {
                return copy_bytes(from, to, len);
            }
            self.timed(len, move |non_temporal| match non_temporal {
                true => copy_non_temporal(from, to, len),
                false => copy_bytes(from, to, len),
            })
        }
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
        self.timed(len, |non_temporal| {
            if !non_temporal {
                return pack(0, to, len);
            }
            let mut packed = MaybeUninit::<[u8; 16 << 10]>::uninit();
            for at in (0..len).step_by(size_of_val(&packed)) {
                let count = size_of_val(&packed).min(len - at);
                pack(at, packed.as_mut_ptr().cast(), count);
                // SAFETY: `pack` has filled that much, and `at + count` is within `len`.
                unsafe { copy_non_temporal(packed.as_ptr().cast(), to.add(at), count) };
            }
        });
    }

    #[inline(never)]
    fn timed(&mut self, len: usize, copy: impl FnOnce(bool)) {
        let Pick { non_temporal, is_timed } = self.pick(len);
        let start = is_timed.then(Instant::now);
        copy(non_temporal);
        if let Some(start) = start {
            self.record(start.elapsed(), len);
        }
    }

    fn pick(&mut self, len: usize) -> Pick {
        let is_paused = self.is_paused(len);
        let non_temporal = if is_paused { self.tuner.candidate_leads() } else { self.tuner.pick().candidate };
        let is_timed = !is_paused && (non_temporal || self.cold == 0);
        self.cold = if non_temporal { self.lap } else { self.cold.saturating_sub(len) };
        Pick { non_temporal, is_timed }
    }

    fn record(&mut self, took: Duration, len: usize) {
        if self.tuner.record(took, len as u64).is_some() {
            self.pause = Some((Instant::now(), LAPS_BETWEEN_TRIALS * self.lap));
        }
    }

    fn is_paused(&mut self, len: usize) -> bool {
        let time = TIME_BETWEEN_TRIALS * (self.lap >> 20).max(1) as u32;
        self.pause = self.pause.and_then(|(since, bytes)| match bytes.checked_sub(len) {
            Some(left) => Some((since, left)),
            None => (since.elapsed() < time).then_some((since, LAPS_BETWEEN_TRIALS * self.lap)),
        });
        self.pause.is_some()
    }
}

struct Pick {
    non_temporal: bool,
    is_timed: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 400 pieces get non-temporal stores, which take 20 us. Cached ones take 100 us on a cold line.
    fn non_temporal_pieces(warm_micros: u64) -> usize {
        const PIECES: usize = 16;
        let (mut policy, mut is_warm) = (StorePolicy::new(1, PIECES << 15), [false; PIECES]);
        let copy = |piece: &usize| {
            let Pick { non_temporal, is_timed } = policy.pick(1 << 15);
            let was_warm = std::mem::replace(&mut is_warm[piece % PIECES], !non_temporal);
            let cached_micros = if was_warm { warm_micros } else { 100 };
            if is_timed {
                policy.record(Duration::from_micros(if non_temporal { 20 } else { cached_micros }), 1 << 15);
            }
            non_temporal
        };
        (0..400).filter(copy).count()
    }

    #[test]
    fn cached_stores_win_if_only_their_first_lap_is_slow() {
        assert!(non_temporal_pieces(1) <= 30 && non_temporal_pieces(100) >= 280);
    }
}
