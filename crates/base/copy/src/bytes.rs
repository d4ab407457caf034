//! The two copies that the other crates call.

use crate::loops::{Loop, copy_with};
use crate::policy::CopyPolicy;
use std::ptr::copy_nonoverlapping;

/// Shorter copies take the same time with every loop.
pub(crate) const LONG: usize = 2048;

/// `memcpy`, without the call for the sizes that fit a ring slot, and with the policy's loop for long ones.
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
            LONG.. => copy_long(from, to, len),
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

#[inline(never)]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: every loop touches only the two ranges that `copy_bytes` was given.
    unsafe {
        match CopyPolicy::current() {
            CopyPolicy::StringMove => copy_with(Loop::StringMove, from, to, len),
            // A longer source is in memory, where prefetching by hand only disturbs the processor's own.
            CopyPolicy::Prefetch if len <= 512 << 10 => copy_with(Loop::Prefetch, from, to, len),
            _ => copy_nonoverlapping(from, to, len),
        }
    }
}

/// `memcpy` with stores that bypass the cache, which saves reading the destination first.
///
/// # Safety
/// As for [`copy_bytes`].
pub unsafe fn copy_non_temporal(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the loop touches only the two ranges.
    unsafe { copy_with(Loop::NonTemporal, from, to, len) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(copy: impl Fn(*const u8, *mut u8, usize)) {
        let from: Vec<u8> = (0..2300).map(|i| (i % 255 + 1) as u8).collect();
        for (len, shift) in (0..400).chain(2000..2200).flat_map(|len| [0, 1, 31, 63].map(|shift| (len, shift))) {
            let mut to = vec![0; 2300];
            copy(from.as_ptr(), to[shift..].as_mut_ptr(), len);
            assert_eq!(to, [&vec![0; shift], &from[..len], &vec![0; 2300 - shift - len]].concat());
        }
    }

    #[test]
    fn every_loop_moves_exactly_its_bytes_at_any_length_and_alignment() {
        // SAFETY: `check` passes ranges of two different vectors.
        unsafe {
            check(|from, to, len| copy_bytes(from, to, len));
            for kind in [Loop::StringMove, Loop::Prefetch, Loop::NonTemporal] {
                check(|from, to, len| copy_with(kind, from, to, len));
            }
        }
    }
}
