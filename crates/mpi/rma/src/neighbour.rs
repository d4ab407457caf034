//! The way to another process's host memory on this node.
//!
//! A system call for each short operation would cost several times as much as a message, so they are gathered in a
//! batch. That is offered to the target, which performs it if it is polling just then. Otherwise this rank does, by
//! cross-process copy, as it does longer operations.

use crate::background::Waiting;
use crate::batch::Batch;
use crate::client::Client;
use crate::cma::{self, RemoteBytes};
use crate::data::Data;
use crate::memory::LockMemory;
use crate::region::Footprint;
use crate::wire::Action;
use rankwire_engine::{Awaited, Call, Engine, OfferOutcome, Path, RequestId, Result};
use rankwire_os::cma::Direction;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

/// Beyond this, one copy by the kernel beats two through a ring.
const LONGEST: u64 = 16 << 10;
/// A batch leaves once it holds or fetches this many bytes.
const FULL: usize = 8 << 10;
/// An offer stands about as long as the system calls would take in its place.
const PATIENCE: Duration = Duration::from_micros(2);
/// More for each operation, and for each KiB.
const PATIENCE_FOR_EACH: Duration = Duration::from_nanos(100);
/// Reading the clock at every poll would delay the answer.
const POLLS_PER_CLOCK: u32 = 16;

/// Where a window and its lock are in their own process.
#[derive(Clone, Copy)]
pub(crate) struct Location {
    pub base: u64,
    pub lock: u64,
}

#[derive(Default)]
struct Batches {
    open: Batch,
    /// Empty unless an offer stands.
    offered: Batch,
    fetched: Vec<u8>,
    /// How many operations are no longer in either.
    finished: u64,
    /// The program's requests, each with the count of finished operations that it waits for.
    promises: Vec<(u64, RequestId)>,
}

impl Batches {
    fn added(&self) -> u64 {
        self.finished + u64::from(self.offered.count + self.open.count)
    }
}

pub(crate) struct Neighbour {
    pid: u32,
    location: Location,
    lock_memory: Rc<LockMemory>,
    /// It takes what the kernel refuses.
    pub client: Rc<Client>,
    is_refused: Cell<bool>,
    is_listed: Cell<bool>,
    waiters: Cell<u32>,
    batches: RefCell<Batches>,
}

impl Neighbour {
    pub fn new(pid: u32, location: Location, lock_memory: Rc<LockMemory>, client: Rc<Client>) -> Self {
        let (is_refused, is_listed, waiters, batches) = Default::default();
        Self { pid, location, lock_memory, client, is_refused, is_listed, waiters, batches }
    }

    /// Accumulates keep their order, so one cannot overtake another that has gone as a message.
    #[inline]
    fn allows(&self, action: Action) -> bool {
        !self.is_refused.get() && (!matches!(action, Action::Update { .. }) || self.client.has_no_messages_out())
    }

    /// Performs an operation on host buffers by cross-process copy, if that is possible and best.
    pub fn copy_now(&self, engine: &mut Engine, action: Action, at: &Footprint, buffers: [&Data; 2]) -> Result<bool> {
        let (target, [operand, result]) =
            (RemoteBytes { pid: self.pid, base: self.location.base, footprint: at }, buffers);
        let is_done = match action {
            _ if !(self.allows(action) && at.has_long_runs()) => false,
            Action::Update { update, .. } => target.update(engine, update, self.lock_memory.lock(), buffers)?,
            Action::Get => target.copy(engine, Direction::Read, result)?,
            _ => target.copy(engine, Direction::Write, operand)?,
        };
        if is_done {
            engine.transport.count_sent(self.client.peer(), Path::SingleCopy, operand.len());
        }
        Ok(is_done)
    }

    /// Takes a short operation on host buffers and one run of the window, or returns false.
    #[inline]
    pub fn add(self: &Rc<Self>, call: &mut Call, action: Action, at: &Footprint, buffers: [&Data; 2]) -> bool {
        if at.len > LONGEST || at.layout.is_some() || !self.allows(action) {
            return false;
        }
        let (Location { base, lock }, mut batches) = (self.location, self.batches.borrow_mut());
        batches.open.push(action, base.wrapping_add_signed(at.offset), at.len as u32, buffers, lock);
        let (is_full, earlier) =
            (batches.open.bytes().len().max(batches.open.fetched_len) >= FULL, batches.offered.count);
        let due = batches.finished + u64::from(earlier);
        drop(batches);
        if is_full {
            self.wait_for(call, due);
        }
        self.client.local.background.add(call, self);
        true
    }

    /// Waits until the operations so far are complete, or have been left to the client.
    #[inline]
    pub fn drain(self: &Rc<Self>, call: &mut Call) {
        let due = self.batches.borrow().added();
        self.wait_for(call, due)
    }

    fn wait_for(self: &Rc<Self>, call: &mut Call, due: u64) {
        let (peer, mut polls) = (self.client.peer(), 0u32);
        self.waiters.update(|count| count + 1);
        call.wait_until(Awaited::Members(&self.client.local.comm_context, Some(peer)), |engine| {
            polls = polls.wrapping_add(1);
            let is_offered = self.batches.borrow().offered.count > 0;
            if !is_offered || engine.is_offer_answered(peer) || polls.is_multiple_of(POLLS_PER_CLOCK) {
                self.move_on(engine);
            }
            self.batches.borrow().finished >= due
        });
        self.waiters.update(|count| count - 1);
        if self.batches.borrow().added() > self.batches.borrow().finished {
            self.client.local.background.add(call, self);
        }
    }

    /// A request that completes with the operations so far.
    pub fn promise(&self, engine: &mut Engine) -> Result<RequestId> {
        if self.move_on(engine) {
            return self.client.promise(engine, None);
        }
        let (promise, batches) = (self.client.new_promise(engine)?, &mut *self.batches.borrow_mut());
        batches.promises.push((batches.added(), promise));
        Ok(promise)
    }

    fn offer(&self, engine: &mut Engine, batch: &Batch) -> bool {
        let kib = (batch.bytes().len() + batch.fetched_len) as u32 >> 10;
        let patience = PATIENCE + PATIENCE_FOR_EACH * (batch.count + kib);
        // SAFETY: the operations lie in the target's window, which is not freed before they are complete.
        !self.is_refused.get()
            && unsafe { engine.offer(self.client.peer(), batch.bytes(), batch.fetched_len, patience) }
    }

    fn perform_here(&self, engine: &mut Engine, batch: &Batch, fetched: &mut Vec<u8>) {
        fetched.clear();
        let lock = self.lock_memory.lock();
        let done = if self.is_refused.get() { 0 } else { cma::perform_batch(engine, self.pid, lock, batch, fetched) };
        batch.deliver(fetched);
        let mut results = batch.results.iter();
        for (index, operation) in batch.operations().enumerate() {
            let result = if operation.action.fetches() { results.next() } else { None };
            if index >= done {
                self.is_refused.set(true);
                let offset = operation.address.wrapping_sub(self.location.base) as i64;
                let at = Footprint { offset, len: operation.len as u64, layout: None };
                let operand = Data::owning(operation.operand.into());
                let posted = self.client.post(engine, operation.action, &at, &operand, result.unwrap_or(&Data::EMPTY));
                posted.unwrap_or_else(|error| engine.end_job(&error));
            }
        }
    }

    /// The offered batch is over. `fetched` holds its answer if the target has done it.
    fn finish(&self, engine: &mut Engine, batches: &mut Batches, is_done: bool) {
        let Batches { offered, fetched, finished, promises, .. } = batches;
        if is_done {
            offered.deliver(fetched)
        } else {
            self.perform_here(engine, offered, fetched)
        }
        if !self.is_refused.get() {
            let path = if is_done { Path::SharedMemory } else { Path::SingleCopy };
            engine.transport.count_sent(self.client.peer(), path, offered.operand_len);
        }
        *finished += u64::from(offered.count);
        offered.clear();
        for (_, promise) in promises.extract_if(.., |(due, _)| *due <= *finished) {
            self.client.keep_promise(engine, promise);
        }
    }

    /// Finishes the offered batch if it can, and then starts the open one. True if neither is left.
    pub fn move_on(&self, engine: &mut Engine) -> bool {
        let batches = &mut *self.batches.borrow_mut();
        if batches.offered.count > 0 {
            match engine.poll_offer(self.client.peer(), &mut batches.fetched) {
                OfferOutcome::Pending => return false,
                outcome => self.finish(engine, batches, matches!(outcome, OfferOutcome::Done)),
            }
        }
        if batches.open.count > 0 {
            std::mem::swap(&mut batches.open, &mut batches.offered);
            if self.offer(engine, &batches.offered) {
                return false;
            }
            self.finish(engine, batches, false);
        }
        true
    }
}

impl Waiting for Neighbour {
    /// A thread that waits does this itself.
    fn advance(&self, engine: &mut Engine) -> bool {
        self.waiters.get() > 0 || self.move_on(engine)
    }

    fn is_listed(&self) -> &Cell<bool> {
        &self.is_listed
    }
}
