//! A rank's part in showing its stacks, which is as small as it can be.
//!
//! A thread that has crashed, or has been asked, makes an *offer*: it hands a socket to a reader in another process,
//! sends its [`Halt`], and answers each address with that page of its memory until the reader hangs up. That takes only
//! system calls, so it works inside `malloc`, on a damaged stack, and where `ptrace` is forbidden.

#[allow(unsafe_code)]
mod handlers;
#[allow(unsafe_code)]
mod offer;
#[allow(unsafe_code)]
mod registers;

pub use handlers::install;
pub use offer::{REQUEST, SUBCOMMAND, offer_for_error};
pub use registers::Registers;

/// The unit in which memory is asked for. A shorter answer means that it cannot be read.
pub const PAGE: usize = 4096;

/// Asks a running thread for an offer. Java, Valgrind and QEMU use the signals above it.
pub const ASKING_SIGNAL: i32 = 61;

/// Where a thread has stopped, and why.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Halt {
    pub registers: Registers,
    /// 0 for a fatal MPI error.
    pub signal: i32,
    /// Its `si_code`, which is positive if the kernel sent it.
    pub code: i32,
    /// The address of a bad access.
    pub address: u64,
    /// All zeros for the main thread.
    pub thread_name: [u8; 16],
}
