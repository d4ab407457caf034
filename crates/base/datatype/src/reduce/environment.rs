//! The processor's floating-point controls.
//!
//! A program may flush subnormals to zero (linking with `-ffast-math` does), round another way, shorten x87 results or
//! trap on exceptions. Reductions are defined with none of that, so they then run with the default controls.

use std::arch::asm;

use crate::Basic;

/// Whether the calling thread's controls leave arithmetic on `basic` as IEEE 754 has it by default.
#[inline(always)]
pub fn is_default_for(basic: Basic) -> bool {
    use Basic::*;
    match basic {
        I8 | U8 | I16 | U16 | I32 | U32 | I64 | U64 | I128 | Bool | Byte | I64I32 | I32I32 | I16I32 => true,
        LongDouble | F128 | ComplexLongDouble | ComplexF128 | LongDoubleI32 => is_default() && is_default_for_wide(),
        _ => is_default(),
    }
}

#[cfg(target_arch = "x86_64")]
const DEFAULT_MXCSR: u32 = 0x1f80;
#[cfg(target_arch = "x86_64")]
const DEFAULT_X87: u16 = 0x037f;

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn is_default() -> bool {
    const STATUS_FLAGS: u32 = 0x3f;
    let mut mxcsr = 0_u32;
    // SAFETY: it stores four bytes in the variable.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mxcsr, options(nostack, preserves_flags)) };
    mxcsr & !STATUS_FLAGS == DEFAULT_MXCSR
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn is_default_for_wide() -> bool {
    let mut control = 0_u16;
    // SAFETY: it stores two bytes in the variable.
    unsafe { asm!("fnstcw [{}]", in(reg) &raw mut control, options(nostack, preserves_flags)) };
    control == DEFAULT_X87
}

/// Runs `work`, which takes its operands from memory and leaves its results there, with the default controls. The
/// status flags are restored too: an x87 flag raised meanwhile would trap as soon as it was unmasked again.
#[cfg(target_arch = "x86_64")]
#[cold]
#[inline(never)]
pub fn with_default(work: &mut dyn FnMut()) {
    let (mut mxcsr, mut x87, saves_x87) = (0_u32, [0_u32; 7], !is_default_for_wide());
    // SAFETY: the variables have room for what is saved, and it is all put back. The compiler keeps accesses to
    // memory, and so the work, between the two halves.
    unsafe {
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut mxcsr, in(reg) &DEFAULT_MXCSR, options(nostack));
        if saves_x87 {
            asm!("fnstenv [{}]", "fldcw [{}]", in(reg) &raw mut x87, in(reg) &DEFAULT_X87, options(nostack));
        }
        work();
        if saves_x87 {
            asm!("fldenv [{}]", in(reg) &x87, options(nostack));
        }
        asm!("ldmxcsr [{}]", in(reg) &mxcsr, options(nostack));
    }
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn fpcr() -> u64 {
    let fpcr;
    // SAFETY: it only reads a register.
    unsafe { asm!("mrs {}, fpcr", out(reg) fpcr, options(nomem, nostack, preserves_flags)) };
    fpcr
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn is_default() -> bool {
    fpcr() == 0
}

/// One register controls every width.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn is_default_for_wide() -> bool {
    true
}

/// Runs `work`, which takes its operands from memory and leaves its results there, with the default controls.
#[cfg(target_arch = "aarch64")]
#[cold]
#[inline(never)]
pub fn with_default(work: &mut dyn FnMut()) {
    let saved = fpcr();
    // SAFETY: the controls are put back. The compiler keeps accesses to memory, and so the work, between the two.
    unsafe {
        asm!("msr fpcr, xzr", options(nostack));
        work();
        asm!("msr fpcr, {}", in(reg) saved, options(nostack));
    }
}
