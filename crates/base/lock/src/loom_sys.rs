//! The same as `sys.rs`, from loom's parts. Its futex has no time limit, so a lost wake-up fails the model.

use loom::sync::atomic::Ordering::{Relaxed, SeqCst};
pub use loom::sync::atomic::{AtomicU32, AtomicUsize, fence};
use loom::sync::{Condvar, Mutex};
pub use loom::thread::yield_now;

pub const SPINS: u32 = 0;
pub const USES_FOR_BIAS: u32 = 1;

loom::lazy_static!(static ref FUTEX: (Mutex<()>, Condvar) = Default::default(););

pub fn thread_token() -> usize {
    static NEXT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(1);
    loom::thread_local!(static TOKEN: usize = NEXT.fetch_add(1, Relaxed));
    TOKEN.with(|token| *token)
}

pub fn can_fence_all_threads() -> bool {
    // Made before any thread starts, since loom takes making it for synchronisation.
    let _ = &*FUTEX;
    true
}

pub fn fence_all_threads() {
    fence(SeqCst);
}

pub use fence_all_threads as light_fence;

pub fn futex_wait(word: &AtomicU32, expected: u32) {
    let queue = FUTEX.0.lock().unwrap();
    if word.load(Relaxed) == expected {
        drop(FUTEX.1.wait(queue));
    }
}

pub fn futex_wake(_: &AtomicU32) {
    let _queue = FUTEX.0.lock().unwrap();
    FUTEX.1.notify_all();
}
