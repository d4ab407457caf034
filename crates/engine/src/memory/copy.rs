//! Plain byte copies, tuned for their size.

use std::ptr::copy_nonoverlapping;
use std::sync::LazyLock;

/// `memcpy`, without the call for the sizes that fit a ring slot.
///
/// # Safety
/// Both ranges are valid for `len` bytes and do not overlap.
#[inline(always)]
pub unsafe fn copy_bytes(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each branch stays inside `len`; the two fixed-size moves may cover some bytes twice.
    unsafe {
        let both_ends = |width: usize| {
            copy_nonoverlapping(from, to, width);
            copy_nonoverlapping(from.add(len - width), to.add(len - width), width);
        };
        match len {
            2048.. => copy_long::<BETWEEN_CACHES>(from, to, len),
            33.. => copy_nonoverlapping(from, to, len),
            16.. => both_ends(16),
            8.. => both_ends(8),
            4.. => both_ends(4),
            2.. => both_ends(2),
            1 => *to = *from,
            0 => {}
        }
    }
}

/// The same for a source that is in no cache.
///
/// # Safety
/// As for [`copy_bytes`].
pub unsafe fn copy_cold(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { copy_long::<FROM_MEMORY>(from, to, len) }
}

const BETWEEN_CACHES: u8 = 0;
/// Prefetching by hand would only disturb the processor's own.
const FROM_MEMORY: u8 = 1;
#[cfg(target_arch = "x86_64")]
const PAST_CACHE: u8 = 2;

/// Within its own cache's size, glibc before 2.39 copies with `rep movsb`. On AMD's cores a loop of vectors fetches
/// another core's lines sooner.
#[inline(never)]
unsafe fn copy_long<const WAY: u8>(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if (64..=512 << 10).contains(&len) && rankwire_os::cpus::is_amd() && std::arch::is_x86_feature_detected!("avx2") {
        // SAFETY: the caller's promise, and the processor has AVX.
        return unsafe { copy_lines::<WAY>(from, to, len) };
    }
    // SAFETY: the caller's promise.
    unsafe { copy_nonoverlapping(from, to, len) }
}

/// Whether writing `len` bytes would push their own start out of the cache, so that bypassing it is faster.
#[inline]
pub fn exceeds_cache(len: u64) -> bool {
    static LIMIT: LazyLock<u64> =
        LazyLock::new(|| rankwire_os::cpus::cache_size(3).map_or(8 << 20, |bytes| bytes as u64 / 4).min(16 << 20));
    len > 1 << 20 && len >= *LIMIT
}

/// `memcpy` with stores that bypass the cache, which saves reading the destination first.
///
/// # Safety
/// Both ranges are valid for `len` bytes and do not overlap.
pub unsafe fn copy_past_cache(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if len >= 256 && std::arch::is_x86_feature_detected!("avx") {
        // SAFETY: the caller's promise, and the processor has AVX.
        return unsafe { copy_lines::<PAST_CACHE>(from, to, len) };
    }
    // SAFETY: the caller's promise.
    unsafe { copy_nonoverlapping(from, to, len) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn copy_lines<const WAY: u8>(from: *const u8, to: *mut u8, len: usize) {
    use std::arch::x86_64::*;
    const FETCH_AHEAD: usize = 1024;
    let head = to.align_offset(64);
    let tail = len - (len - head) % 64;
    // SAFETY: `head <= tail <= len`, and the stores of whole lines are aligned.
    unsafe {
        copy_nonoverlapping(from, to, head);
        for at in (head..tail).step_by(64) {
            let halves = [_mm256_loadu_si256(from.add(at).cast()), _mm256_loadu_si256(from.add(at + 32).cast())];
            let line = to.add(at).cast::<__m256i>();
            if WAY == PAST_CACHE {
                // The processor's own prefetching stops at each page.
                _mm_prefetch::<_MM_HINT_T1>(from.add((at + 2048).min(len - 1)).cast());
                _mm256_stream_si256(line, halves[0]);
                _mm256_stream_si256(line.add(1), halves[1]);
            } else {
                // Only within the range: the lines after it may be in use by another core.
                if WAY == BETWEEN_CACHES && at + FETCH_AHEAD < len {
                    _mm_prefetch::<_MM_HINT_T0>(from.add(at + FETCH_AHEAD).cast());
                    rankwire_ring::fetch_for_writing(to.add(at + FETCH_AHEAD));
                }
                // Volatile, or the compiler turns the loop back into `memcpy`.
                line.write_volatile(halves[0]);
                line.add(1).write_volatile(halves[1]);
            }
        }
        copy_nonoverlapping(from.add(tail), to.add(tail), len - tail);
    }
    if WAY == PAST_CACHE {
        // Streamed stores are not ordered before the flag that announces them.
        _mm_sfence();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_and_alignment_copies_exactly_its_bytes() {
        let from: Vec<u8> = (0..2300).map(|i| (i % 255 + 1) as u8).collect();
        for copy in [copy_bytes, copy_cold, copy_past_cache] {
            for (len, shift) in (0..400).chain(2000..2200).flat_map(|len| [0, 1, 31, 63].map(|shift| (len, shift))) {
                let mut to = vec![0; 2300];
                // SAFETY: both vectors are longer than `shift + len`.
                unsafe { copy(from.as_ptr(), to.as_mut_ptr().add(shift), len) };
                assert_eq!(to, [&vec![0; shift], &from[..len], &vec![0; 2300 - shift - len]].concat());
            }
        }
    }
}
