//! Loops that copy whole cache lines, and differ in what they ask the caches for.

use std::ptr::copy_nonoverlapping;

#[derive(Clone, Copy)]
pub(super) enum Way {
    Memcpy,
    /// `rep movsb`, which can overwrite a line without first fetching it from another cache.
    StringMove,
    /// For a source in memory, where prefetching by hand would only disturb the processor's own.
    Plain,
    /// Asks early for the source, and for the right to write the destination.
    FetchingBoth,
    /// Asks for the right to write the source too, which saves a second trip when this core does.
    TakingSource,
    /// Copies both halves at once, which keeps more lines on their way, and asks early for the destination.
    TwoStrands,
    PastCache,
    TwoStrandsPastCache,
}

/// # Safety
/// Both ranges are valid for `len` bytes and do not overlap.
#[inline(always)]
pub(super) unsafe fn copy_lines(way: Way, from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if !matches!(way, Way::Memcpy) && len >= 256 && is_x86_feature_detected!("avx") {
        // SAFETY: the caller's promise, and the processor has AVX.
        return unsafe { x86::copy(way, from, to, len) };
    }
    let _ = way;
    // SAFETY: the caller's promise.
    unsafe { copy_nonoverlapping(from, to, len) }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{Way, copy_nonoverlapping};
    use rankwire_ring::fetch_for_writing;
    use std::arch::asm;
    use std::arch::x86_64::*;

    /// Fetches stay within the range: the lines after it may be in use by another core.
    const AHEAD: usize = 1024;

    #[target_feature(enable = "avx")]
    pub unsafe fn copy(way: Way, from: *const u8, to: *mut u8, len: usize) {
        let (source, target) = (|at| from.wrapping_add(at), |at| to.cast_const().wrapping_add(at));
        let fetch_both = |at| {
            _mm_prefetch::<_MM_HINT_T0>(source(at).cast());
            fetch_for_writing(target(at));
        };
        // The processor's own prefetching stops at each page.
        let fetch_next_page = |at| _mm_prefetch::<_MM_HINT_T1>(source(at).cast());
        // SAFETY: the caller's promise.
        unsafe {
            match way {
                Way::StringMove => {
                    asm!("rep movsb", inout("rsi") from => _, inout("rdi") to => _, inout("rcx") len => _, options(nostack));
                }
                Way::Memcpy | Way::Plain => run::<1, false>(from, to, len, 0, |_| {}),
                Way::FetchingBoth => run::<1, false>(from, to, len, AHEAD, fetch_both),
                Way::TakingSource => run::<1, false>(from, to, len, AHEAD, |at| fetch_for_writing(source(at))),
                Way::TwoStrands => run::<2, false>(from, to, len, AHEAD / 2, |at| fetch_for_writing(target(at))),
                Way::PastCache => run::<1, true>(from, to, len, 2 * AHEAD, fetch_next_page),
                Way::TwoStrandsPastCache => run::<2, true>(from, to, len, 0, |_| {}),
            }
        }
    }

    /// `fetch` gets the offset of each line, `ahead` bytes before its turn. There are at least 64 bytes.
    #[inline]
    #[target_feature(enable = "avx")]
    unsafe fn run<const STRANDS: usize, const PAST_CACHE: bool>(
        from: *const u8,
        to: *mut u8,
        len: usize,
        ahead: usize,
        fetch: impl Fn(usize),
    ) {
        let head = to.align_offset(64);
        let strand = (len - head) / (64 * STRANDS) * 64;
        let tail = head + STRANDS * strand;
        // SAFETY: `head <= tail <= len`, and the stores of whole lines are aligned.
        unsafe {
            if head != 0 {
                copy_nonoverlapping(from, to, head);
            }
            for step in (0..strand).step_by(64) {
                for number in 0..STRANDS {
                    let at = head + number * strand + step;
                    if step + ahead < strand {
                        fetch(at + ahead);
                    }
                    let halves =
                        [_mm256_loadu_si256(from.add(at).cast()), _mm256_loadu_si256(from.add(at + 32).cast())];
                    let line = to.add(at).cast::<__m256i>();
                    if PAST_CACHE {
                        _mm256_stream_si256(line, halves[0]);
                        _mm256_stream_si256(line.add(1), halves[1]);
                    } else {
                        // Volatile, or the compiler turns the loop back into `memcpy`.
                        line.write_volatile(halves[0]);
                        line.add(1).write_volatile(halves[1]);
                    }
                }
            }
            if tail != len {
                copy_nonoverlapping(from.add(tail), to.add(tail), len - tail);
            }
        }
        if PAST_CACHE {
            // Streamed stores are not ordered before the flag that announces them.
            _mm_sfence();
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::Way::*;

    /// Tries many lengths and alignments.
    pub fn check(copy: impl Fn(*const u8, *mut u8, usize)) {
        let from: Vec<u8> = (0..2300).map(|i| (i % 255 + 1) as u8).collect();
        for (len, shift) in (0..400).chain(2000..2200).flat_map(|len| [0, 1, 31, 63].map(|shift| (len, shift))) {
            let mut to = vec![0; 2300];
            copy(from.as_ptr(), to[shift..].as_mut_ptr(), len);
            assert_eq!(to, [&vec![0; shift], &from[..len], &vec![0; 2300 - shift - len]].concat());
        }
    }

    #[test]
    fn every_processors_ways_move_exactly_their_bytes() {
        for way in [Memcpy, StringMove, Plain, FetchingBoth, TakingSource, TwoStrands, PastCache, TwoStrandsPastCache] {
            // SAFETY: `check` gives valid ranges.
            check(|from, to, len| unsafe { super::copy_lines(way, from, to, len) });
        }
    }
}
