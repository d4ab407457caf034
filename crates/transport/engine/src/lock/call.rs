//! Entering and leaving the global lock.

use super::awaited::Watch;
use super::cores::Core;
use super::network_watcher::NetworkWatcher;
use super::polling::Polling;
use crate::engine::Engine;
use crate::naming::Status;
use rankwire_lock::{BiasedLock, Hold};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU32;

/// What the global lock guards.
pub(super) struct Inside {
    pub engine: Option<Engine>,
    pub watch: Option<Box<dyn Watch>>,
    pub network_watcher: Option<NetworkWatcher>,
    /// Threads that sleep in a wait.
    pub sleepers: u32,
    pub polling: Polling,
    /// Rounds of waits and polls in which something moved.
    pub busy_rounds: u32,
    pub core: Core,
}

pub struct GlobalLock {
    pub(super) lock: BiasedLock,
    /// How many of the program's threads have released the lock in the middle of a wait. It changes under the lock.
    pub(super) waiters: AtomicU32,
    inside: UnsafeCell<Inside>,
}

// SAFETY: the inside is touched only under the lock, and `enter`'s callers keep what they take out under it too.
unsafe impl Sync for GlobalLock {}

impl Default for GlobalLock {
    fn default() -> Self {
        Self::new()
    }
}

impl GlobalLock {
    /// A lock with no engine yet. It can already guard a binding's own tables.
    pub const fn new() -> Self {
        let inside = Inside {
            engine: None,
            watch: None,
            network_watcher: None,
            sleepers: 0,
            polling: Polling::new(),
            busy_rounds: 0,
            core: Core::new(),
        };
        Self { lock: BiasedLock::new(), waiters: AtomicU32::new(0), inside: UnsafeCell::new(inside) }
    }

    /// Starts the call `name`, as a stall report would show it.
    ///
    /// # Safety
    /// Values that are not `Send` and are shared with the engine, such as contexts and groups, are used, cloned and
    /// dropped only under the global lock. This thread is not already inside it.
    #[inline(always)]
    pub unsafe fn enter(&'static self, name: &'static str) -> Call {
        Call { global: self, hold: self.lock.acquire(), name, _one_thread: PhantomData }
    }
}

/// One thread's stay under the global lock. It dereferences to the engine, which must have been started.
pub struct Call {
    global: &'static GlobalLock,
    hold: Hold,
    name: &'static str,
    _one_thread: PhantomData<*const ()>,
}

impl Call {
    #[inline(always)]
    pub(super) fn inside(&mut self) -> &mut Inside {
        // SAFETY: this call holds the lock, and gives it up only through `&mut self`.
        unsafe { &mut *self.global.inside.get() }
    }

    #[inline(always)]
    fn engine(&self) -> Option<&Engine> {
        // SAFETY: as for `inside`.
        unsafe { (*self.global.inside.get()).engine.as_ref() }
    }

    /// For another thread to enter.
    pub fn global_lock(&self) -> &'static GlobalLock {
        self.global
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    #[inline(always)]
    pub fn has_engine(&self) -> bool {
        self.engine().is_some()
    }

    /// Has `watch` look at every wait that goes on for long.
    pub fn set_watch(&mut self, watch: Box<dyn Watch>) {
        self.inside().watch = Some(watch);
    }

    /// Runs a callback of the program's, or a slow system call, with the global lock released. `work` may enter it again,
    /// and must touch nothing that the global lock guards otherwise.
    #[inline]
    pub fn unlocked<R>(&mut self, work: impl FnOnce() -> R) -> R {
        self.wake_sleepers();
        self.with_lock_released(work)
    }

    /// As `unlocked`, for work that waits for no rank. Other threads' waits do not count as stalls meanwhile.
    pub fn working<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let _working = self.begin_work();
        self.unlocked(work)
    }

    #[inline]
    pub(super) fn with_lock_released<R>(&mut self, work: impl FnOnce() -> R) -> R {
        /// Takes the lock again even if `work` panics.
        struct Return<'a>(&'a mut Call);
        impl Drop for Return<'_> {
            fn drop(&mut self) {
                self.0.hold = self.0.global.lock.acquire();
            }
        }
        self.global.lock.release(self.hold);
        let _return = Return(self);
        work()
    }

    #[inline(always)]
    pub(super) fn is_wanted(&self) -> bool {
        self.global.lock.is_wanted()
    }

    #[cold]
    pub(super) fn let_another_in(&mut self) {
        let lock = &self.global.lock;
        self.with_lock_released(|| lock.let_another_in());
    }

    #[inline(never)]
    fn leave_without_bias(&mut self) {
        self.wake_sleepers();
        // A thread with the bias would leave without waking them.
        if self.inside().sleepers == 0 {
            self.global.lock.restore_bias(self.hold);
        }
        self.global.lock.release(self.hold);
    }

    /// What this call did may be what another thread sleeps for.
    #[inline(always)]
    fn wake_sleepers(&mut self) {
        if let Inside { sleepers: 1.., engine: Some(engine), .. } = self.inside() {
            engine.transport.own_control_block().wake();
        }
    }

    /// One round of the engine's progress, and then the work that it deferred. True if anything happened.
    #[inline]
    pub fn progress(&mut self) -> bool {
        let moved = Engine::progress(self);
        if self.tasks.deferred.is_empty() {
            return moved;
        }
        self.run_deferred();
        true
    }

    #[cold]
    pub(super) fn run_deferred(&mut self) {
        while let Some((request, callback)) = self.tasks.deferred.pop_front() {
            let result = self.working(callback);
            self.complete(request, result.map(|()| Status::default()));
        }
    }
}

impl Drop for Call {
    #[inline(always)]
    fn drop(&mut self) {
        if self.hold == Hold::Biased { self.global.lock.release(Hold::Biased) } else { self.leave_without_bias() }
    }
}

const NOT_STARTED: &str = "bindings check that the engine has started";

impl Deref for Call {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        self.engine().expect(NOT_STARTED)
    }
}

impl DerefMut for Call {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Engine {
        self.inside().engine.as_mut().expect(NOT_STARTED)
    }
}
