//! The words that guard one rank's part of a window. Other processes may map them, and all zeros is "free".

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    Shared,
    Exclusive,
}

impl LockKind {
    /// Exclusive lockers count in the low half of a word, so that shared ones can overflow without touching them.
    fn unit(self) -> u64 {
        if self == Self::Exclusive { 1 } else { 1 << 32 }
    }
}

/// A place in the queue for the lock.
#[derive(Clone, Copy)]
pub(crate) struct LockTicket {
    kind: LockKind,
    ahead: u64,
}

/// A first-come, first-served lock for epochs, which starves neither kind, and a short one for accumulates.
#[derive(Default)]
#[repr(C, align(128))]
pub(crate) struct WindowLock {
    arrivals: AtomicU64,
    departures: AtomicU64,
    updating: AtomicBool,
}

impl WindowLock {
    pub const SIZE: u64 = size_of::<Self>() as u64;

    pub fn queue(&self, kind: LockKind) -> LockTicket {
        LockTicket { kind, ahead: self.arrivals.fetch_add(kind.unit(), AcqRel) }
    }

    pub fn admits(&self, LockTicket { kind, ahead }: LockTicket) -> bool {
        let departed = self.departures.load(Acquire);
        if kind == LockKind::Exclusive { departed == ahead } else { departed as u32 == ahead as u32 }
    }

    /// True if someone may have been waiting for this.
    #[must_use]
    pub fn release(&self, kind: LockKind) -> bool {
        let before = self.departures.fetch_add(kind.unit(), AcqRel);
        let arrived = self.arrivals.load(Acquire);
        arrived != before.wrapping_add(kind.unit()) && arrived as u32 != before as u32
    }

    /// Runs `update`, which must not wait for anything, while no other update of this memory runs.
    pub fn atomically<R>(&self, update: impl FnOnce() -> R) -> R {
        let mut looks = 0;
        while self.updating.load(Relaxed) || self.updating.swap(true, Acquire) {
            looks += 1;
            // The holder may have lost its core to us.
            if looks > 100 { std::thread::yield_now() } else { std::hint::spin_loop() }
        }
        let result = update();
        self.updating.store(false, Release);
        result
    }
}

#[cfg(test)]
mod tests {
    use super::LockKind::{Exclusive, Shared};
    use super::*;

    #[test]
    fn lockers_are_admitted_in_order_even_as_the_counters_overflow() {
        for start in [0, u64::from(u32::MAX), u64::MAX << 32, u64::MAX] {
            let lock = WindowLock { arrivals: start.into(), departures: start.into(), ..WindowLock::default() };
            let tickets = [Shared, Shared, Exclusive, Shared].map(|kind| lock.queue(kind));
            let admitted = || tickets.map(|ticket| lock.admits(ticket));
            assert_eq!(admitted(), [true, true, false, false]);
            assert!(lock.release(Shared));
            assert_eq!(admitted()[2..], [false, false]);
            assert!(lock.release(Shared));
            assert_eq!(admitted()[2..], [true, false]);
            assert!(lock.release(Exclusive));
            assert!(admitted()[3]);
            assert!(!lock.release(Shared));
        }
    }
}
