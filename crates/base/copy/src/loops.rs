//! Loops that copy whole cache lines, and differ in what they ask the caches for. Off x86 each is `memcpy`.

use std::ptr::copy_nonoverlapping;

#[derive(Clone, Copy)]
pub(crate) enum Loop {
    /// `rep movsb`.
    StringMove,
    /// Asks early for the source, and for the right to write the destination.
    Prefetch,
    NonTemporal,
}

/// # Safety
/// Both ranges are valid for `len` bytes and do not overlap.
#[inline(always)]
pub(crate) unsafe fn copy_with(kind: Loop, from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if len >= 256 && is_x86_feature_detected!("avx") {
        // SAFETY: the ranges are valid and longer than a line, and the processor has AVX.
        return unsafe { x86::copy(kind, from, to, len) };
    }
    let _ = kind;
    // SAFETY: the ranges are valid and apart.
    unsafe { copy_nonoverlapping(from, to, len) }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{Loop, copy_nonoverlapping};
    use crate::prefetch::{prefetch_read, prefetch_write};
    use std::arch::asm;
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx")]
    pub unsafe fn copy(kind: Loop, from: *const u8, to: *mut u8, len: usize) {
        let prefetch_both = |at| {
            prefetch_read(from.wrapping_add(at));
            prefetch_write(to.wrapping_add(at));
        };
        // The processor's own prefetching stops at each page.
        let prefetch_next_page = |at| _mm_prefetch::<_MM_HINT_T1>(from.wrapping_add(at).cast());
        // SAFETY: each touches only `len` bytes of each range, and the ABI keeps the direction flag clear.
        unsafe {
            match kind {
                Loop::StringMove => {
                    asm!("rep movsb", inout("rsi") from => _, inout("rdi") to => _, inout("rcx") len => _, options(nostack));
                }
                Loop::Prefetch => by_lines::<false>(from, to, len, 1024, prefetch_both),
                Loop::NonTemporal => by_lines::<true>(from, to, len, 2048, prefetch_next_page),
            }
        }
    }

    /// `prefetch` gets the offset of each line, `ahead` bytes before it is copied. It gets none past the end, since
    /// another core may be using those lines. There are at least 64 bytes.
    #[inline]
    #[target_feature(enable = "avx")]
    unsafe fn by_lines<const NON_TEMPORAL: bool>(
        from: *const u8,
        to: *mut u8,
        len: usize,
        ahead: usize,
        prefetch: impl Fn(usize),
    ) {
        let head = to.align_offset(64);
        let tail = head + (len - head) / 64 * 64;
        // SAFETY: `head <= tail <= len`, and the stores of whole lines are aligned.
        unsafe {
            if head != 0 {
                copy_nonoverlapping(from, to, head);
            }
            for at in (head..tail).step_by(64) {
                if at + ahead < tail {
                    prefetch(at + ahead);
                }
                let halves = [_mm256_loadu_si256(from.add(at).cast()), _mm256_loadu_si256(from.add(at + 32).cast())];
                let line = to.add(at).cast::<__m256i>();
                if NON_TEMPORAL {
                    _mm256_stream_si256(line, halves[0]);
                    _mm256_stream_si256(line.add(1), halves[1]);
                } else {
                    // Volatile, or the compiler turns the loop back into `memcpy`.
                    line.write_volatile(halves[0]);
                    line.add(1).write_volatile(halves[1]);
                }
            }
            if tail != len {
                copy_nonoverlapping(from.add(tail), to.add(tail), len - tail);
            }
        }
        if NON_TEMPORAL {
            // These stores are not otherwise ordered before the flag that announces them.
            _mm_sfence();
        }
    }
}
