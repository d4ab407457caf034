//! A lock that costs its first thread no atomic instruction, until a second thread turns up.
//!
//! Most programs that ask for `MPI_THREAD_MULTIPLE` call from one thread. That thread, the favourite, only sets a
//! flag. A second thread ends the favour for good, and pays with a fence on every core.

use rankwire_os::process::{can_fence_all_threads, fence_all_threads, thread_token};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, compiler_fence};
use std::time::Duration;

const NOBODY_YET: usize = 0;
const NOBODY: usize = 1;

/// How the lock is held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hold {
    Favoured,
    Taken,
}

pub(super) struct Lock {
    favourite: AtomicUsize,
    favourite_inside: AtomicBool,
    taken: AtomicBool,
    contenders: AtomicU32,
}

impl Lock {
    pub const fn new() -> Self {
        Self {
            favourite: AtomicUsize::new(NOBODY_YET),
            favourite_inside: AtomicBool::new(false),
            taken: AtomicBool::new(false),
            contenders: AtomicU32::new(0),
        }
    }

    #[inline(always)]
    pub fn acquire(&self) -> Hold {
        let me = thread_token();
        if self.favourite.load(Relaxed) == me {
            self.favourite_inside.store(true, Relaxed);
            // `end_favour` supplies the processor's half of this fence.
            compiler_fence(SeqCst);
            if self.favourite.load(Relaxed) == me {
                return Hold::Favoured;
            }
            self.favourite_inside.store(false, Release);
        }
        self.take(me)
    }

    #[inline(never)]
    fn take(&self, me: usize) -> Hold {
        let try_take = || !self.taken.load(Relaxed) && !self.taken.swap(true, Acquire);
        if !try_take() {
            self.contend(try_take);
        }
        match self.favourite.load(Relaxed) {
            NOBODY => {}
            NOBODY_YET => self.favourite.store(if can_fence_all_threads() { me } else { NOBODY }, Relaxed),
            _ => self.end_favour(),
        }
        Hold::Taken
    }

    #[cold]
    fn end_favour(&self) {
        self.favourite.store(NOBODY, SeqCst);
        if !fence_all_threads() {
            // A filter installed since start-up denies the call. No store stays unseen for this long.
            std::thread::sleep(Duration::from_millis(20));
        }
        self.contend(|| !self.favourite_inside.load(Acquire));
    }

    fn contend(&self, won: impl Fn() -> bool) {
        self.contenders.fetch_add(1, Relaxed);
        back_off_until(won);
        self.contenders.fetch_sub(1, Relaxed);
    }

    #[inline(always)]
    pub fn release(&self, hold: Hold) {
        match hold {
            Hold::Favoured => self.favourite_inside.store(false, Release),
            Hold::Taken => self.taken.store(false, Release),
        }
    }

    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        self.contenders.load(Relaxed) != 0
    }

    /// After a release, keeps this thread from winning the lock straight back.
    pub fn let_another_in(&self) {
        back_off_until(|| !self.is_wanted() || self.taken.load(Relaxed));
    }
}

fn back_off_until(done: impl Fn() -> bool) {
    let mut tries = 0u32;
    while !done() {
        match tries {
            0..64 => std::hint::spin_loop(),
            64..256 => std::thread::yield_now(),
            _ => std::thread::sleep(Duration::from_micros(50)),
        }
        tries = tries.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_while_the_favour_ends() {
        for _ in 0..20 {
            let (lock, count) = (Lock::new(), AtomicU32::new(0));
            let add = || {
                for _ in 0..5000 {
                    let hold = lock.acquire();
                    count.store(count.load(Relaxed) + 1, Relaxed);
                    lock.release(hold);
                }
            };
            std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(add)).map(|thread| thread.join().unwrap()));
            assert_eq!(count.into_inner(), 15000);
        }
    }
}
