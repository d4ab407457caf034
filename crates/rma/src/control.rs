//! The words that guard one rank's part of a window. Other processes may map them, and all zeros is "free".

use rankwire_engine::SharedMemory;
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
pub(crate) struct Ticket {
    kind: LockKind,
    ahead: u64,
}

/// A first-come, first-served lock for epochs, which starves neither kind, and a short one for accumulates.
#[derive(Default)]
#[repr(C, align(128))]
pub(crate) struct Control {
    arrivals: AtomicU64,
    departures: AtomicU64,
    updating: AtomicBool,
}

impl Control {
    pub const SIZE: u64 = size_of::<Self>() as u64;

    /// The control block at the end of `block`, whose last bytes serve nothing else.
    pub fn at_end_of(block: &SharedMemory) -> &Self {
        // SAFETY: a block is whole pages, so this is inside it and aligned. It starts as zeros and is all atomics.
        unsafe { &*block.start().add((block.address().size() - Self::SIZE) as usize).cast() }
    }

    pub fn queue(&self, kind: LockKind) -> Ticket {
        Ticket { kind, ahead: self.arrivals.fetch_add(kind.unit(), AcqRel) }
    }

    pub fn admits(&self, Ticket { kind, ahead }: Ticket) -> bool {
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
            let control = Control { arrivals: start.into(), departures: start.into(), ..Control::default() };
            let tickets = [Shared, Shared, Exclusive, Shared].map(|kind| control.queue(kind));
            let admitted = || tickets.map(|ticket| control.admits(ticket));
            assert_eq!(admitted(), [true, true, false, false]);
            assert!(control.release(Shared));
            assert_eq!(admitted()[2..], [false, false]);
            assert!(control.release(Shared));
            assert_eq!(admitted()[2..], [true, false]);
            assert!(control.release(Exclusive));
            assert!(admitted()[3]);
            assert!(!control.release(Shared));
        }
    }
}
