//! What the lock needs from the processor and the kernel.

pub use rankwire_os::process::{can_fence_all_threads, fence_all_threads, thread_token};
pub use std::sync::atomic::{AtomicU32, AtomicUsize, fence};
pub use std::thread::yield_now;

/// Looks at the lock before a thread sleeps for it.
pub const SPINS: u32 = 256;
/// Uses in a row, with no other thread's between them, that win the bias back. Revoking it costs some microseconds,
/// which this many uses repay.
pub const USES_FOR_BIAS: u32 = 1024;

/// A full fence, if it is paired with `fence_all_threads`.
#[inline(always)]
pub fn light_fence() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
}

/// The time limit only tells the stall check that this is not a thread which waits for the program.
pub fn futex_wait(word: &AtomicU32, expected: u32) {
    rankwire_os::futex::wait(word, expected, std::time::Duration::from_secs(60));
}

pub use rankwire_os::futex::wake_all as futex_wake;
