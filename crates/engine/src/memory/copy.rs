//! Plain byte copies, tuned for their size, for the caches that their two ends are in, and for the processor.

use super::lines::{Way, copy_lines};
use rankwire_os::cpus::{self, Family, family};
use std::ptr::copy_nonoverlapping;
use std::sync::LazyLock;

/// Shorter copies are the same wherever their ends are.
pub(super) const LONG: usize = 2048;
/// A transfer of this many bytes has outgrown a core's own cache.
pub(super) const FAR: u64 = 1 << 20;
/// Taking a tray slows its reader a little, and in a longer transfer the writer is waiting for the reader.
const TAKEN: u64 = 128 << 10;
/// From this size, a transfer's pieces are long enough to be read from their trays in two strands.
const STRANDED: u64 = 64 << 10;

/// `memcpy`, without the call for the sizes that fit a ring slot.
///
/// # Safety
/// Both ranges are valid for `len` bytes and do not overlap.
#[inline(always)]
pub unsafe fn copy_bytes(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { copy_piece(from, to, len, 0, false) }
}

/// Copies a piece of a transfer of `total` bytes. `from_tray` says that this core is the next to write the source.
///
/// # Safety
/// As for [`copy_bytes`].
#[inline(always)]
pub unsafe fn copy_piece(from: *const u8, to: *mut u8, len: usize, total: u64, from_tray: bool) {
    // SAFETY: each branch stays inside `len`; the two fixed-size moves may cover some bytes twice.
    unsafe {
        let both_ends = |width: usize| {
            copy_nonoverlapping(from, to, width);
            copy_nonoverlapping(from.add(len - width), to.add(len - width), width);
        };
        match len {
            LONG.. => copy_long(from, to, len, total, from_tray),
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

/// glibc copies these lengths with `rep movsb`, which is best only on Zen 5, and on Intel's cores into their own cache.
/// Some of its versions avoid it on all of AMD's.
#[inline(never)]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize, total: u64, from_tray: bool) {
    let way = match family() {
        Family::Zen5 => Way::StringMove,
        Family::Amd if len <= 512 << 10 => Way::FetchingBoth,
        Family::Skylake if from_tray && total <= TAKEN => Way::TakingSource,
        Family::Intel if from_tray && total >= STRANDED => Way::TwoStrands,
        Family::Skylake | Family::Intel if total >= FAR => Way::TwoStrands,
        _ => Way::Memcpy,
    };
    // SAFETY: the caller's promise.
    unsafe { copy_lines(way, from, to, len) }
}

/// Copies a piece of `total` bytes into lines that another core has read.
///
/// # Safety
/// As for [`copy_bytes`].
pub(super) unsafe fn copy_for_reader(from: *const u8, to: *mut u8, len: usize, total: u64) {
    let way = match family() {
        Family::Zen5 => Way::StringMove,
        Family::Amd if exceeds_cache(total) => Way::Plain,
        Family::Amd => Way::FetchingBoth,
        Family::Skylake | Family::Intel => Way::TwoStrands,
        Family::Other => Way::Memcpy,
    };
    // SAFETY: the caller's promise.
    unsafe { copy_lines(way, from, to, len) }
}

/// Whether writing `len` bytes would push their own start out of the cache.
#[inline]
pub fn exceeds_cache(len: u64) -> bool {
    static LIMIT: LazyLock<u64> =
        LazyLock::new(|| cpus::cache_size(3).map_or(8 << 20, |bytes| bytes as u64 / 4).min(16 << 20));
    len > FAR && len >= *LIMIT
}

/// A one-way transfer stays in the cache, whatever [`exceeds_cache`] says, if all ranks' buffers for it come to no more
/// than this. Zen 5 overwrites lines without reading them, so bypassing the cache saves nothing while they fit.
pub fn one_way_room() -> usize {
    static ROOM: LazyLock<usize> =
        LazyLock::new(|| if family() == Family::Zen5 { cpus::cache_size(3).unwrap_or(0) } else { 0 });
    *ROOM
}

/// Copies a piece of a transfer that exceeds the cache. Bypassing it saves reading the destination first, except that a
/// Skylake does that slowly.
///
/// # Safety
/// As for [`copy_bytes`].
pub unsafe fn copy_outsized(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match family() {
            Family::Skylake => copy_lines(Way::TwoStrands, from, to, len),
            _ => copy_past_cache(from, to, len),
        }
    }
}

/// `memcpy` with stores that bypass the cache.
///
/// # Safety
/// As for [`copy_bytes`].
pub(super) unsafe fn copy_past_cache(from: *const u8, to: *mut u8, len: usize) {
    let way = if matches!(family(), Family::Amd | Family::Zen5) { Way::PastCache } else { Way::TwoStrandsPastCache };
    // SAFETY: the caller's promise.
    unsafe { copy_lines(way, from, to, len) }
}

#[cfg(test)]
mod tests {
    use super::super::lines::tests::check;
    use super::*;

    #[test]
    fn every_kind_of_copy_moves_exactly_its_bytes() {
        // SAFETY: `check` gives valid ranges.
        unsafe {
            check(|from, to, len| copy_bytes(from, to, len));
            check(|from, to, len| copy_piece(from, to, len, 0, true));
            check(|from, to, len| copy_piece(from, to, len, FAR, false));
            check(|from, to, len| copy_for_reader(from, to, len, 0));
            check(|from, to, len| copy_outsized(from, to, len));
        }
    }
}
