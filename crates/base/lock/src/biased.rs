//! Most programs that ask for `MPI_THREAD_MULTIPLE` call from one thread. The lock is *biased* to that thread, which
//! only sets a flag. Any other thread takes an ordinary mutex and *revokes* the bias, paying with a fence on every core.
//! The first thread then uses the mutex too, until it has had it to itself for long enough.
//!
//! A signal handler may ask for the lock while the thread that it interrupted holds it. It is let through, since
//! waiting would never end.

use crate::sys::{self, AtomicU32, AtomicUsize, fence};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

const NOBODY: usize = 0;

/// How the lock is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Biased,
    Mutex,
    /// By the code that a signal interrupted.
    Nested,
}

pub struct BiasedLock {
    /// `first`, or `NOBODY` while the bias is revoked. It changes only under the mutex.
    bias: AtomicUsize,
    /// The only thread that ever has the bias, and so the only one that writes `is_first_inside`.
    first: AtomicUsize,
    is_first_inside: AtomicU32,
    /// The thread that holds the mutex.
    holder: AtomicUsize,
    /// How many times in a row `first` has held it.
    streak: AtomicU32,
    /// How many times any thread has, wrapping.
    uses: AtomicU32,
    contenders: AtomicU32,
    /// The futex word: odd while a contender may be asleep. Each waking adds one, so a thread that is about to sleep
    /// notices it even if another has made the word odd again.
    sleep_word: AtomicU32,
}

macro_rules! unlocked {
    () => {
        BiasedLock {
            bias: AtomicUsize::new(NOBODY),
            first: AtomicUsize::new(NOBODY),
            is_first_inside: AtomicU32::new(0),
            holder: AtomicUsize::new(NOBODY),
            streak: AtomicU32::new(0),
            uses: AtomicU32::new(0),
            contenders: AtomicU32::new(0),
            sleep_word: AtomicU32::new(0),
        }
    };
}

impl Default for BiasedLock {
    fn default() -> Self {
        unlocked!()
    }
}

impl BiasedLock {
    /// Loom's atomics cannot be made in a constant.
    #[cfg(not(test))]
    pub const fn new() -> Self {
        unlocked!()
    }

    #[inline(always)]
    pub fn acquire(&self) -> Hold {
        let me = sys::thread_token();
        if self.bias.load(Relaxed) == me {
            self.is_first_inside.store(1, Relaxed);
            sys::light_fence();
            if self.bias.load(Relaxed) == me {
                return Hold::Biased;
            }
            self.release(Hold::Biased);
        }
        self.acquire_mutex(me)
    }

    #[inline(never)]
    fn acquire_mutex(&self, me: usize) -> Hold {
        let is_first = self.first.load(Relaxed) == me;
        if is_first && self.is_first_inside.load(Relaxed) != 0 || self.holder.load(Relaxed) == me {
            return Hold::Nested;
        }
        let try_lock = || {
            self.holder.load(Relaxed) == NOBODY && self.holder.compare_exchange(NOBODY, me, Acquire, Relaxed).is_ok()
        };
        if !try_lock() {
            self.wait_for_mutex(try_lock);
        }
        self.uses.store(self.uses.load(Relaxed).wrapping_add(1), Relaxed);
        self.streak.store(if is_first { self.streak.load(Relaxed).saturating_add(1) } else { 0 }, Relaxed);
        if self.bias.load(Relaxed) != NOBODY {
            self.revoke_bias();
        } else if self.first.load(Relaxed) == NOBODY {
            self.first.store(me, Relaxed);
            self.grant_bias();
        }
        Hold::Mutex
    }

    /// Taking the mutex between two calls of a thread that makes one after another would move all that it guards to and
    /// fro between their caches. So for some microseconds a contender takes it only if it has lain unused.
    #[cold]
    fn wait_for_mutex(&self, try_lock: impl Fn() -> bool) {
        let takes_it_unused = |_| {
            let uses = self.uses.load(Relaxed);
            (0..16).for_each(|_| std::hint::spin_loop());
            self.uses.load(Relaxed) == uses && try_lock()
        };
        self.contenders.fetch_add(1, Relaxed);
        if !(0..sys::SPINS / 4).any(takes_it_unused) {
            self.sleep_until(&try_lock, || fence(SeqCst));
        }
        self.contenders.fetch_sub(1, Relaxed);
    }

    #[cold]
    fn revoke_bias(&self) {
        self.bias.store(NOBODY, Relaxed);
        self.contenders.fetch_add(1, Relaxed);
        sys::fence_all_threads();
        self.sleep_until(|| self.is_first_inside.load(Acquire) == 0, sys::fence_all_threads);
        self.contenders.fetch_sub(1, Relaxed);
    }

    #[cold]
    fn grant_bias(&self) {
        self.streak.store(0, Relaxed);
        if sys::can_fence_all_threads() {
            self.bias.store(self.first.load(Relaxed), Relaxed);
        }
    }

    /// Gives the bias back to a holder that has had the mutex to itself for long enough.
    #[inline]
    pub fn restore_bias(&self, hold: Hold) {
        if hold == Hold::Mutex && self.streak.load(Relaxed) >= sys::USES_FOR_BIAS && !self.is_wanted() {
            self.grant_bias();
        }
    }

    /// Yields for a while, and then sleeps, until `won`. `fence` pairs with the one in the `release` that makes that true.
    fn sleep_until(&self, won: impl Fn() -> bool, fence: impl Fn()) {
        let mut has_won = (0..sys::SPINS).any(|_| {
            won() || {
                sys::yield_now();
                false
            }
        });
        while !has_won {
            let seen = self.sleep_word.fetch_or(1, Relaxed) | 1;
            fence();
            has_won = won();
            if !has_won {
                sys::futex_wait(&self.sleep_word, seen);
            }
        }
    }

    #[inline(always)]
    pub fn release(&self, hold: Hold) {
        match hold {
            Hold::Biased => {
                self.is_first_inside.store(0, Release);
                sys::light_fence();
            }
            Hold::Mutex => {
                self.holder.swap(NOBODY, Release);
                // On x86 the swap is already a full fence.
                if cfg!(any(test, not(target_arch = "x86_64"))) { fence(SeqCst) } else { sys::light_fence() }
            }
            Hold::Nested => return,
        }
        if self.sleep_word.load(Relaxed) & 1 != 0 {
            self.wake_sleepers();
        }
    }

    #[cold]
    fn wake_sleepers(&self) {
        let _ = self.sleep_word.fetch_update(Relaxed, Relaxed, |word| (word & 1 != 0).then(|| word.wrapping_add(1)));
        sys::futex_wake(&self.sleep_word);
    }

    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        self.contenders.load(Relaxed) != 0
    }

    /// Only a hint, unless this thread is the holder.
    pub fn is_held(&self) -> bool {
        self.is_first_inside.load(Relaxed) != 0 || self.holder.load(Relaxed) != NOBODY
    }

    /// For the child of a `fork`, which has no other threads: frees the lock if one of them had it.
    pub fn forget_other_threads(&self) {
        let me = sys::thread_token();
        if self.holder.load(Relaxed) != me {
            self.holder.store(NOBODY, Relaxed);
        }
        if self.first.load(Relaxed) != me {
            self.is_first_inside.store(0, Relaxed);
        }
        self.contenders.store(0, Relaxed);
    }

    /// After a release, keeps this thread from winning the lock straight back.
    pub fn let_another_in(&self) {
        while self.is_wanted() && self.holder.load(Relaxed) == NOBODY {
            sys::yield_now();
        }
    }
}
