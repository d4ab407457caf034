//! Asking for cache lines before they are needed.

/// Asks for a line in the state that lets this core write it.
#[inline(always)]
pub fn prefetch_write(address: *const u8) {
    // SAFETY: a prefetch of any address neither faults nor changes memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// The same for all the lines of `len` bytes from the start of one.
#[inline(always)]
pub fn prefetch_write_range(start: *const u8, len: usize) {
    let mut at = 0;
    while at < len {
        prefetch_write(start.wrapping_add(at));
        at += 64;
    }
}

#[inline(always)]
pub fn prefetch_read(address: *const u8) {
    // SAFETY: a prefetch of any address neither faults nor changes memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}
