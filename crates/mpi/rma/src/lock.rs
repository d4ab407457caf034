//! The words that guard one rank's part of a window. Other processes may map them, and all zeros is "free".
//!
//! An adapter's atomics are not atomic with a CPU's, so each word is changed by one of the two and only read by the
//! other. Each side first announces itself in its own word and then reads the other's, so at least one sees a conflict.
//! A CPU then waits. An origin that came by the adapter withdraws, and asks the target's server instead.

use bytemuck::{Pod, Zeroable};
use rankwire_engine::Engine;
use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

/// After this many looks, the awaited process may have lost its core to us.
const SPINS: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    Shared,
    Exclusive,
}

impl LockKind {
    /// Exclusive lockers count in the low half of a word, so that shared ones can overflow without touching them.
    pub(crate) fn unit(self) -> u64 {
        if self == Self::Exclusive { 1 } else { 1 << 32 }
    }

    /// Whether it can be held beside the lockers that such a word counts.
    pub(crate) fn suits(self, lockers: u64) -> bool {
        if self == Self::Exclusive { lockers == 0 } else { lockers as u32 == 0 }
    }
}

/// How a CPU came to hold the lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Entry {
    Queued(LockKind),
    /// By `try_share`.
    Unqueued,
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
    unqueued: AtomicU64,
    updating: AtomicU64,
    /// An adapter may write back a whole cache line.
    _gap: [u64; 4],
    adapter_lockers: AtomicU64,
    adapter_updaters: AtomicU64,
}

/// The CPUs' words at the start of a `WindowLock`, as read from another node. They need not be read at one moment:
/// once a locker has announced itself, nobody who conflicts with it is admitted, and so none departs.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct CpuWords {
    arrivals: u64,
    departures: u64,
    unqueued: u64,
    pub updating: u64,
}

impl CpuWords {
    /// Whether nobody who conflicts with `kind` holds the lock or waits for it.
    pub fn leave_room_for(self, kind: LockKind) -> bool {
        kind.suits(self.arrivals.wrapping_sub(self.departures)) && (kind == LockKind::Shared || self.unqueued == 0)
    }
}

impl WindowLock {
    pub const SIZE: u64 = size_of::<Self>() as u64;
    pub const ADAPTER_LOCKERS: u64 = offset_of!(Self, adapter_lockers) as u64;
    pub const ADAPTER_UPDATERS: u64 = offset_of!(Self, adapter_updaters) as u64;

    pub fn address(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    pub fn queue(&self, kind: LockKind) -> LockTicket {
        LockTicket { kind, ahead: self.arrivals.fetch_add(kind.unit(), SeqCst) }
    }

    pub fn admits(&self, LockTicket { kind, ahead }: LockTicket) -> bool {
        let (arrivals, departures, unqueued) = (ahead, self.departures.load(SeqCst), self.unqueued.load(SeqCst));
        CpuWords { arrivals, departures, unqueued, updating: 0 }.leave_room_for(kind)
            && kind.suits(self.adapter_lockers.load(SeqCst))
    }

    /// Takes a shared lock if no exclusive locker holds it or waits. It must be released as `Entry::Unqueued` either way.
    pub fn try_share(&self) -> bool {
        self.unqueued.fetch_add(1, SeqCst);
        !self.has_exclusive_lockers() && LockKind::Shared.suits(self.adapter_lockers.load(SeqCst))
    }

    fn has_exclusive_lockers(&self) -> bool {
        self.departures.load(SeqCst) as u32 != self.arrivals.load(SeqCst) as u32
    }

    /// True if someone may have been waiting for this.
    #[must_use]
    pub fn release(&self, entry: Entry) -> bool {
        let Entry::Queued(kind) = entry else {
            return self.unqueued.fetch_sub(1, SeqCst) == 1 && self.has_exclusive_lockers();
        };
        let before = self.departures.fetch_add(kind.unit(), SeqCst);
        let arrived = self.arrivals.load(SeqCst);
        arrived != before.wrapping_add(kind.unit()) && arrived as u32 != before as u32
    }

    /// Runs `update`, which must not wait for anything, while no other update of this memory runs.
    #[inline]
    pub fn atomically<R>(&self, engine: &mut Engine, update: impl FnOnce(&mut Engine) -> R) -> R {
        spin_until(engine, |_| self.try_begin_update());
        spin_until(engine, |_| self.adapter_updaters.load(SeqCst) == 0);
        let result = update(engine);
        self.updating.store(0, Release);
        result
    }

    /// As `atomically`, unless that would take a while. False then.
    pub fn try_atomically(&self, update: impl FnOnce()) -> bool {
        if !(0..SPINS).any(|_| self.try_begin_update() || (std::hint::spin_loop(), false).1) {
            return false;
        }
        let is_alone = self.adapter_updaters.load(SeqCst) == 0;
        is_alone.then(update);
        self.updating.store(0, Release);
        is_alone
    }

    #[inline]
    fn try_begin_update(&self) -> bool {
        self.updating.load(Relaxed) == 0 && self.updating.swap(1, SeqCst) == 0
    }
}

/// Waits for a step of an update, here or on another node. No task runs meanwhile, since it might start another update.
#[inline]
pub(crate) fn spin_until(engine: &mut Engine, mut is_done: impl FnMut(&mut Engine) -> bool) {
    let mut looks = 0u32;
    while !is_done(engine) {
        looks = looks.saturating_add(1);
        engine.poll_remote_accesses();
        if looks > SPINS { std::thread::yield_now() } else { std::hint::spin_loop() }
    }
}

#[cfg(test)]
mod tests {
    use super::Entry::{Queued, Unqueued};
    use super::LockKind::{Exclusive, Shared};
    use super::*;

    #[test]
    fn lockers_are_admitted_in_order_even_as_the_counters_overflow() {
        for start in [0, u64::from(u32::MAX), u64::MAX << 32, u64::MAX] {
            let lock = WindowLock { arrivals: start.into(), departures: start.into(), ..WindowLock::default() };
            let tickets = [Shared, Shared, Exclusive, Shared].map(|kind| lock.queue(kind));
            let admitted = || tickets.map(|ticket| lock.admits(ticket));
            assert_eq!(admitted(), [true, true, false, false]);
            assert!(lock.release(Queued(Shared)));
            assert_eq!(admitted()[2..], [false, false]);
            assert!(lock.release(Queued(Shared)));
            assert_eq!(admitted()[2..], [true, false]);
            assert!(lock.release(Queued(Exclusive)));
            assert!(admitted()[3]);
            assert!(!lock.release(Queued(Shared)));
        }
    }

    #[test]
    fn a_lock_taken_without_queueing_holds_off_a_writer_and_never_overtakes_one() {
        let lock = WindowLock::default();
        assert!(lock.try_share());
        let writer = lock.queue(Exclusive);
        assert!(!lock.admits(writer) && !lock.try_share());
        assert!(!lock.release(Unqueued) && !lock.admits(writer));
        assert!(lock.release(Unqueued) && lock.admits(writer));
    }

    #[test]
    fn a_cpu_gives_way_to_what_an_adapter_holds() {
        for (held, wanted) in [(Shared, Shared), (Shared, Exclusive), (Exclusive, Shared), (Exclusive, Exclusive)] {
            let lock = WindowLock { adapter_lockers: held.unit().into(), ..WindowLock::default() };
            assert_eq!(lock.try_share(), held == Shared);
            _ = lock.release(Unqueued);
            assert_eq!(lock.admits(lock.queue(wanted)), (held, wanted) == (Shared, Shared));
        }
        let lock = WindowLock { adapter_updaters: 1.into(), ..WindowLock::default() };
        assert!(!lock.try_atomically(|| unreachable!()));
        lock.adapter_updaters.store(0, SeqCst);
        assert!(lock.try_atomically(|| {}));
    }
}
