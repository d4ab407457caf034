//! Closes one context's mappings on a thread of their own.
//!
//! Closing waits for all the work on the device, and a kernel there may itself be waiting for a message. So no MPI call
//! waits long for a close, and none starts while a stream waits for one. CUDA also stops other threads from queuing work
//! meanwhile, and cannot say whether a device is idle without invalidating graph captures. So there, closes are put off
//! until they give back enough memory to matter, and then until the default stream is idle.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use crate::context::background::{spawn_driver_thread, unless_exiting};
use crate::driver::{Allocation, Context, Driver, Vendor};
use crate::handle::{AllocationKey, Region};

/// A close that takes longer is waiting for a kernel.
const USUAL_CLOSE: Duration = Duration::from_millis(50);
const RETRY_AFTER: Duration = Duration::from_millis(1);
/// The most that CUDA's closes are put off for.
const DEFERRED_BYTES: u64 = 256 << 20;
const DEFERRED_COUNT: usize = 1024;

/// One of the program's streams that has MPI calls in it.
pub trait Waiting: Send + Sync {
    fn may_be_waiting(&self) -> bool;
}

pub struct Unmapper {
    driver: &'static dyn Driver,
    context: Context,
    /// The guard's. Once it is gone, so are the mappings.
    sentinel: Allocation,
    deferred_bytes: u64,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Each mapping's address, and what it maps. The first stays until it has been closed.
    queue: VecDeque<(usize, AllocationKey)>,
    /// Mappings that are not yet in the queue, and their total size.
    deferred: (Vec<(usize, AllocationKey)>, u64),
    /// When the thread started, or began its last close; `None` if there is no thread.
    busy_since: Option<Instant>,
    is_closing: bool,
    is_finished: bool,
    streams: Vec<Weak<dyn Waiting>>,
}

impl State {
    fn has_waiting_streams(&self) -> bool {
        self.streams.iter().filter_map(Weak::upgrade).any(|stream| stream.may_be_waiting())
    }

    fn queue_all(&mut self) {
        self.queue.extend(std::mem::take(&mut self.deferred).0);
    }
}

impl Unmapper {
    pub fn new(driver: &'static dyn Driver, context: Context, sentinel: Allocation, idle_limit: u64) -> Arc<Self> {
        let deferred_bytes = if driver.vendor() == Vendor::Cuda { DEFERRED_BYTES.min(idle_limit) } else { 0 };
        Arc::new(Self { driver, context, sentinel, deferred_bytes, state: Mutex::default(), changed: Condvar::new() })
    }

    /// # Safety
    /// `address` is a mapping in this context, and nothing uses it again.
    pub unsafe fn close(self: &Arc<Self>, address: usize, region: &Region) {
        let mut state = self.state();
        let (mappings, bytes) = &mut state.deferred;
        mappings.push((address, region.name()));
        *bytes += region.size;
        if *bytes > self.deferred_bytes || mappings.len() > DEFERRED_COUNT {
            state.queue_all();
            self.start(&mut state);
        }
    }

    /// Closes what was put off too, and [catches up](Self::catch_up).
    pub fn flush(self: &Arc<Self>) -> bool {
        let mut state = self.state();
        state.queue_all();
        self.start(&mut state);
        drop(state);
        self.catch_up()
    }

    /// Whether a mapping of this name is yet to be closed. Opened again meanwhile, it would get the same address.
    pub fn is_closing(&self, name: AllocationKey) -> bool {
        let state = self.state();
        state.queue.iter().chain(&state.deferred.0).any(|(_, queued)| *queued == name)
    }

    /// Waits for the closes that do not have to wait themselves. True if no others are left.
    pub fn catch_up(&self) -> bool {
        let mut state = self.state();
        while let Some(left) = state.busy_since.and_then(|since| USUAL_CLOSE.checked_sub(since.elapsed())) {
            state = self.changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0;
        }
        state.queue.is_empty()
    }

    pub fn watch(&self, stream: Weak<dyn Waiting>) {
        let streams = &mut self.state().streams;
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(stream);
    }

    pub fn forget_streams(&self) {
        self.state().streams.clear();
    }

    pub fn has_waiting_streams(&self) -> bool {
        self.state().has_waiting_streams()
    }

    /// Lets a close that has begun get as far as its wait for the device, so that it does not wait for later work.
    pub fn let_close_start(&self) {
        drop(self.changed.wait_timeout_while(self.state(), USUAL_CLOSE, |state| state.is_closing));
    }

    /// Closes everything here, however long that takes.
    pub fn finish(&self) {
        let mut state = self.state();
        state.is_finished = true;
        let state = self.changed.wait_while(state, |state| state.busy_since.is_some());
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        state.queue_all();
        state.queue.drain(..).for_each(|(address, _)| self.close_now(address));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// If no thread can be had, the queue waits for the next try.
    fn start(self: &Arc<Self>, state: &mut State) {
        if state.busy_since.is_none() && !state.is_finished && !state.queue.is_empty() {
            let this = self.clone();
            state.busy_since = spawn_driver_thread("rankwire-unmap", move || this.run()).ok().map(|_| Instant::now());
        }
    }

    fn run(&self) {
        let mut state = self.state();
        while let Some(&(address, _)) = state.queue.front().filter(|_| !state.is_finished) {
            drop(state);
            let must_wait = unless_exiting(|| self.would_stop_others()) == Some(true);
            state = self.state();
            if must_wait || unless_exiting(|| state.has_waiting_streams()) == Some(true) {
                state = self.changed.wait_timeout(state, RETRY_AFTER).unwrap_or_else(PoisonError::into_inner).0;
            } else if !state.is_finished {
                (state.busy_since, state.is_closing) = (Some(Instant::now()), true);
                drop(state);
                unless_exiting(|| self.close_now(address));
                state = self.state();
                state.queue.pop_front();
                state.is_closing = false;
                self.changed.notify_all();
            }
        }
        state.busy_since = None;
        self.changed.notify_all();
    }

    /// As far as can be told: work on non-blocking streams is out of sight.
    fn would_stop_others(&self) -> bool {
        self.driver.vendor() == Vendor::Cuda
            && self.driver.still_has(&self.sentinel)
            && self.driver.default_stream_is_idle(self.context) == Ok(false)
    }

    fn close_now(&self, address: usize) {
        if self.driver.still_has(&self.sentinel) {
            // SAFETY: the contract of `close`, and there has been no reset.
            let _ = unsafe { self.driver.close_import(self.context, address) };
        }
    }
}
