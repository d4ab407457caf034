//! Loom models of the lock. Loom fails one in which two threads touch the count at once, or a thread sleeps for ever.
#![allow(unsafe_code)]

use crate::{BiasedLock, Hold};
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

#[derive(Default)]
struct Counter(BiasedLock, UnsafeCell<u32>);

impl Counter {
    /// Gives the count, and how the lock was held.
    fn add(&self) -> (u32, Hold) {
        let hold = self.0.acquire();
        // SAFETY: the lock is held, which is what loom checks.
        let count = self.1.with_mut(|count| unsafe { count.replace(*count + 1) + 1 });
        self.0.restore_bias(hold);
        self.0.release(hold);
        (count, hold)
    }
}

/// The first thread adds `own` more times while each other thread adds as often as it is told.
fn race(own: u32, others: &'static [u32], preemptions: usize) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let counter = Arc::new(Counter::default());
        counter.add();
        let start = |&times: &u32| {
            let counter = counter.clone();
            thread::spawn(move || (0..times).for_each(|_| _ = counter.add()))
        };
        let threads: Vec<_> = others.iter().map(start).collect();
        (0..own).for_each(|_| _ = counter.add());
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(counter.add().0, 2 + own + others.iter().sum::<u32>());
        assert_eq!(counter.add().1, Hold::Biased, "a thread that is alone again has its bias back");
    });
}

#[test]
fn no_update_is_lost_while_the_bias_is_revoked_and_restored() {
    race(3, &[2], 2);
}

#[test]
fn no_thread_is_left_asleep_when_one_revokes_and_another_waits_for_the_mutex() {
    race(1, &[1, 1], 1);
}

#[test]
fn a_signal_handler_is_let_through() {
    loom::model(|| {
        let lock = BiasedLock::default();
        let hold = lock.acquire();
        assert_eq!((hold, lock.acquire()), (Hold::Mutex, Hold::Biased));
        lock.release(Hold::Biased);
        lock.release(hold);
        let other = thread::spawn(move || [lock.acquire(), lock.acquire()]);
        assert_eq!(other.join().unwrap(), [Hold::Mutex, Hold::Nested]);
    });
}
