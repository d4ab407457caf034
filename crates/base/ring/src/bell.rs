//! A rank's doorbell: one word says which unwatched rings have packets, and one lets it sleep.
//!
//! An idle poll reads one word however many ranks there are.

use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU32, AtomicU64, fence};

#[derive(Default)]
#[repr(C, align(128))]
pub struct Bell {
    rung: AtomicU64,
    armed: AtomicU32,
}

impl Bell {
    /// The value of `futex_word` while the owner may sleep.
    pub const ARMED: u32 = 1;

    /// Sets `bits`. True if the caller must wake the owner through `futex_word`.
    #[must_use]
    #[inline]
    pub fn ring(&self, bits: u64) -> bool {
        self.rung.fetch_or(bits, Release);
        // On x86 the locked instruction above is already a full fence.
        if cfg!(any(test, not(target_arch = "x86_64"))) {
            fence(SeqCst);
        } else {
            std::sync::atomic::compiler_fence(SeqCst);
        }
        self.disarm()
    }

    /// True if the bell was armed, in which case the caller must wake whoever sleeps on it.
    #[must_use]
    #[inline]
    pub fn disarm(&self) -> bool {
        self.is_armed() && self.armed.swap(0, Relaxed) != 0
    }

    /// Announces sleep. The owner then looks for work once more, and sleeps while `futex_word` is `ARMED`.
    pub fn arm(&self) {
        self.armed.swap(Self::ARMED, Relaxed);
        fence(SeqCst);
    }

    #[inline]
    pub fn is_armed(&self) -> bool {
        self.armed.load(Relaxed) != 0
    }

    pub fn futex_word(&self) -> &AtomicU32 {
        &self.armed
    }

    #[inline(always)]
    pub fn is_rung(&self) -> bool {
        self.rung.load(Relaxed) != 0
    }

    /// Takes the bits rung so far.
    #[inline]
    pub fn answer(&self) -> u64 {
        self.rung.swap(0, Acquire)
    }
}
