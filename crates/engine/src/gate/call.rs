//! Entering and leaving the gate.

use super::cores::Core;
use super::lock::{Hold, Lock};
use super::service::Service;
use super::wait::Watch;
use crate::{Engine, Result};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

/// What the gate guards.
pub(super) struct Inside {
    pub engine: Option<Engine>,
    pub watch: Option<Box<dyn Watch>>,
    pub service: Option<Service>,
    /// Threads that sleep in a wait.
    pub sleepers: u32,
    /// Polls by the program, in a row, that found nothing.
    pub fruitless_polls: u32,
    pub core: Core,
}

pub struct Gate {
    lock: Lock,
    inside: UnsafeCell<Inside>,
}

// SAFETY: the inside is touched only under the lock, and `enter`'s callers keep what they take out under it too.
unsafe impl Sync for Gate {}

impl Default for Gate {
    fn default() -> Self {
        Self::new()
    }
}

impl Gate {
    /// A gate with no engine yet. It can already guard a binding's own tables.
    pub const fn new() -> Self {
        let inside =
            Inside { engine: None, watch: None, service: None, sleepers: 0, fruitless_polls: 0, core: Core::new() };
        Self { lock: Lock::new(), inside: UnsafeCell::new(inside) }
    }

    /// Starts the call `name`, as a stall report would show it.
    ///
    /// # Safety
    /// Values that are not `Send` and are shared with the engine, such as channels and groups, are used, cloned and
    /// dropped only inside the gate. This thread is not already inside it.
    #[inline(always)]
    pub unsafe fn enter(&'static self, name: &'static str) -> Call {
        Call { gate: self, hold: self.lock.acquire(), name, _one_thread: PhantomData }
    }
}

/// One thread's stay inside the gate. It dereferences to the engine, which must have been started.
pub struct Call {
    pub(super) gate: &'static Gate,
    hold: Hold,
    name: &'static str,
    _one_thread: PhantomData<*const ()>,
}

impl Call {
    #[inline(always)]
    pub(super) fn inside(&mut self) -> &mut Inside {
        // SAFETY: this call holds the lock, and gives it up only through `&mut self`.
        unsafe { &mut *self.gate.inside.get() }
    }

    #[inline(always)]
    fn engine(&self) -> Option<&Engine> {
        // SAFETY: as for `inside`.
        unsafe { (*self.gate.inside.get()).engine.as_ref() }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    #[inline(always)]
    pub fn has_engine(&self) -> bool {
        self.engine().is_some()
    }

    pub fn install(&mut self, engine: Engine) {
        self.inside().engine = Some(engine);
    }

    /// Ends the service thread and takes the engine out. No other thread may be in a call that uses it.
    pub fn uninstall(&mut self) -> Option<Engine> {
        self.stop_service();
        self.inside().watch = None;
        self.inside().engine.take()
    }

    /// Has `watch` look at every wait that goes on for long.
    pub fn set_watch(&mut self, watch: Box<dyn Watch>) {
        self.inside().watch = Some(watch);
    }

    /// Runs a callback of the program's, or a slow system call, with the gate open. `work` may enter it again,
    /// and must touch nothing that the gate guards otherwise.
    #[inline]
    pub fn outside<R>(&mut self, work: impl FnOnce() -> R) -> R {
        self.wake_sleepers();
        self.with_gate_open(work)
    }

    #[inline]
    pub(super) fn with_gate_open<R>(&mut self, work: impl FnOnce() -> R) -> R {
        /// Takes the lock again even if `work` panics.
        struct Return<'a>(&'a mut Call);
        impl Drop for Return<'_> {
            fn drop(&mut self) {
                self.0.hold = self.0.gate.lock.acquire();
            }
        }
        self.gate.lock.release(self.hold);
        let _return = Return(self);
        work()
    }

    #[inline(always)]
    pub(super) fn is_wanted(&self) -> bool {
        self.gate.lock.is_wanted()
    }

    #[cold]
    pub(super) fn let_another_in(&mut self) {
        let lock = &self.gate.lock;
        self.with_gate_open(|| lock.let_another_in());
    }

    /// What this call did may be what another thread sleeps for.
    #[inline(always)]
    fn wake_sleepers(&mut self) {
        if let Inside { sleepers: 1.., engine: Some(engine), .. } = self.inside() {
            engine.own_desk().nudge();
        }
    }

    /// One round of the engine's progress, and then the work that it deferred. True if anything happened.
    #[inline]
    pub fn progress(&mut self) -> Result<bool> {
        let moved = Engine::progress(self)?;
        if self.tasks.deferred.is_empty() { Ok(moved) } else { self.run_deferred().map(|()| true) }
    }

    #[cold]
    fn run_deferred(&mut self) -> Result<()> {
        while let Some(work) = self.tasks.deferred.pop_front() {
            work(self)?;
        }
        Ok(())
    }
}

impl Drop for Call {
    #[inline(always)]
    fn drop(&mut self) {
        if self.hold == Hold::Taken {
            self.wake_sleepers();
        }
        self.gate.lock.release(self.hold);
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
