//! Asking for cache lines before they are needed. A prefetch never faults and changes no memory.

/// Asks for a line in the state that lets this core write it.
#[inline(always)]
pub fn fetch_for_writing(address: *const u8) {
    // SAFETY: it is only a prefetch.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// The same for all the lines of `len` bytes from the start of one.
#[inline(always)]
pub fn fetch_all_for_writing(start: *const u8, len: usize) {
    let mut at = 0;
    while at < len {
        fetch_for_writing(start.wrapping_add(at));
        at += crate::layout::LINE as usize;
    }
}

#[inline(always)]
pub(crate) fn fetch_for_reading(address: *const u8) {
    // SAFETY: it is only a prefetch.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}
