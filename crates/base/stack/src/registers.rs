//! The registers from which a stack is unwound.

#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    /// The frame pointer.
    pub fp: u64,
    /// The link register, on aarch64.
    pub lr: u64,
}

impl Registers {
    /// The caller's own. They describe its stack until it returns.
    #[inline(always)]
    pub(crate) fn here() -> Self {
        let (pc, sp, fp, lr);
        // SAFETY: these only copy registers, into others that hold none of them.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", "mov rsi, 0",
                out("rax") pc, out("rcx") sp, out("rdx") fp, out("rsi") lr);
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("adr x0, .", "mov x1, sp", "mov x2, x29", "mov x3, x30",
                out("x0") pc, out("x1") sp, out("x2") fp, out("x3") lr);
        }
        Self { pc, sp, fp, lr }
    }

    /// Those of the code that a signal has interrupted.
    pub(crate) fn saved_in(context: &libc::ucontext_t) -> Self {
        let saved = &context.uc_mcontext;
        #[cfg(target_arch = "x86_64")]
        let ([pc, sp, fp], lr) =
            ([libc::REG_RIP, libc::REG_RSP, libc::REG_RBP].map(|index| saved.gregs[index as usize] as u64), 0);
        #[cfg(target_arch = "aarch64")]
        let (pc, sp, fp, lr) = (saved.pc, saved.sp, saved.regs[29], saved.regs[30]);
        Self { pc, sp, fp, lr }
    }
}
