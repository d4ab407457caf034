//! Orders an MPI call after the work that the program has given the default stream, as `cudaMemcpy` is ordered.
//!
//! A busy default stream gives a [`Fence`], which the caller polls. Nothing is made to wait on our own streams, so
//! a fence holds back only the operation that asked for it.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashSet;

use crate::context::guard::ContextGuard;
use crate::driver::{Event, Stream, Vendor};
use crate::error::Result;
use crate::span::Device;

const REMEMBERED_ALLOCATIONS: usize = 1 << 16;

/// A point in a device's default stream. One device's fences pass in the order in which they were made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence {
    pub(crate) device: Device,
    pub(crate) number: u64,
}

impl Fence {
    pub fn device(self) -> Device {
        self.device
    }
}

pub struct Order {
    /// The fences that are not known to have passed, oldest first.
    pub pending: VecDeque<(u64, Event)>,
    pub spare: Vec<Event>,
    /// Stands for the default stream while a graph capture makes that unusable.
    blocking_stream: Option<Stream>,
    /// Whether we have made blocking copies finish throughout the context, and else in which allocations.
    context_is_flagged: bool,
    flagged_allocations: HashSet<u64>,
    guard: Rc<ContextGuard>,
}

impl Order {
    pub fn new(guard: Rc<ContextGuard>) -> Self {
        let (pending, spare, flagged_allocations) = Default::default();
        Self { pending, spare, blocking_stream: None, context_is_flagged: false, flagged_allocations, guard }
    }

    pub fn record(&mut self, number: u64) -> Result<()> {
        let ContextGuard { driver, context, .. } = *self.guard;
        let stream = match self.blocking_stream {
            _ if !driver.captures_blocking_stream(context) => Stream::default_of(context),
            Some(stream) => stream,
            None => *self.blocking_stream.insert(driver.create_blocking_stream(context)?),
        };
        let event = self.spare.pop().map_or_else(|| driver.create_event(context, false), Ok)?;
        driver.record(event, stream).inspect_err(|_| self.spare.push(event))?;
        self.pending.push_back((number, event));
        Ok(())
    }

    pub fn has_passed(&mut self, number: u64) -> Result<bool> {
        // Querying a finished event is slow. If the newest has finished, so have all the others.
        if let Some(&(_, newest)) = self.pending.back().filter(|_| self.pending.len() > 1)
            && self.guard.driver.event_done(newest)?
        {
            self.spare.extend(self.pending.drain(..).map(|(_, event)| event));
        }
        while let Some(&(_, event)) = self.pending.front().filter(|(oldest, _)| *oldest <= number) {
            if !self.guard.driver.event_done(event)? {
                return Ok(false);
            }
            self.pending.pop_front();
            self.spare.push(event);
        }
        Ok(true)
    }

    /// Whether every blocking copy to this address that has returned has also finished.
    ///
    /// CUDA's may return early, even from the host, unless a flag of the context or of the allocation forbids that.
    /// Copies made before the flag was set may still be running. HIP's from the host always finish, and no flag makes
    /// those within a device do so.
    pub fn blocking_copies_have_finished(&mut self, address: usize) -> bool {
        let ContextGuard { driver, context, .. } = *self.guard;
        if driver.vendor() == Vendor::Rocm {
            return true;
        }
        // Asked every time, since `cudaSetDeviceFlags` clears it.
        if let Ok(was_set) = driver.finish_blocking_copies(context) {
            return std::mem::replace(&mut self.context_is_flagged, true) && was_set;
        }
        let Some(id) = driver.allocation(address).map(|allocation| allocation.id).filter(|&id| id != 0) else {
            return false;
        };
        let known = self.flagged_allocations.contains(&id);
        if !known && driver.finish_blocking_copies_at(context, address).is_ok() {
            if self.flagged_allocations.len() == REMEMBERED_ALLOCATIONS {
                self.flagged_allocations.clear();
            }
            self.flagged_allocations.insert(id);
        }
        known
    }
}

impl Drop for Order {
    fn drop(&mut self) {
        if self.guard.is_alive() {
            let (driver, pending) = (self.guard.driver, self.pending.iter().map(|(_, event)| event));
            // SAFETY: they are ours, and both kinds may be destroyed while work is pending.
            unsafe {
                pending.chain(&self.spare).for_each(|&event| drop(driver.destroy_event(event)));
                self.blocking_stream.into_iter().for_each(|stream| drop(driver.destroy_stream(stream)));
            }
        }
    }
}
