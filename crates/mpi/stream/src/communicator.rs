//! A communicator's calls in a stream, and the choice of each one's way.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rankwire_coll::Operation;
use rankwire_comm::Communicator;
use rankwire_engine::{Buffer, Call, CommContext, Engine, Error, ErrorClass, Mode, RequestId, Result, Step};
use rankwire_gpu::ProgramStream;

use crate::collective::{by_kernel, by_proxy, for_kernel};
use crate::control::HAS_PLAIN_CALLS;
use crate::group::Group;
use crate::jobs::{ErrorHandler, Jobs, Message, StatusSink};
use crate::messages::{Messages, Pending};
use crate::on_host::{all_arrive, deadline, exchange, wait_for_stream};
use crate::proxy::IS_PROXY;
use crate::queue::Queue;

/// Messages that are still pending after this long in other MPI calls may be what those calls wait for.
const FLUSH_AFTER: Duration = Duration::from_millis(1);

/// A nonblocking send or receive. It must be waited for, once.
#[derive(Clone, Copy)]
pub struct StreamRequest(Started);

#[derive(Clone, Copy)]
enum Started {
    Job(u32),
    OnHost(RequestId),
}

/// Those of the process that have pending messages.
#[derive(Default)]
struct WithPending(RefCell<Vec<Weak<StreamCommunicator>>>);

pub struct StreamCommunicator {
    stream: Rc<ProgramStream>,
    context: Rc<CommContext>,
    /// A duplicate, since a stream's collectives are in no order with the program's plain ones.
    ranks: Rc<Communicator>,
    without_stream: Option<usize>,
    /// `None` without kernels.
    queue: Option<Queue>,
    messages: Messages,
    collectives: Cell<u64>,
    with_pending: Rc<WithPending>,
    has_flush_task: Cell<bool>,
}

impl StreamCommunicator {
    /// Collective, for a communicator that has had no messages yet. `None` at a rank that gives no stream.
    pub fn new(
        call: &mut Call,
        communicator: &Communicator,
        stream: Option<Rc<ProgramStream>>,
        on_error: ErrorHandler,
    ) -> Result<Option<Rc<Self>>> {
        let (ranks, context) = (Rc::new(communicator.duplicate(call)?), communicator.comm_context().clone());
        let (group, without_stream) = Group::new(call, &ranks, stream.as_deref())?;
        let Some(stream) = stream else { return Ok(None) };
        let queue = group.map(|group| {
            let (control, is_open) = (group.control, Rc::downgrade(&group));
            context.on_first_message(Box::new(move || {
                is_open.upgrade().into_iter().for_each(|_| control.set_flag(HAS_PLAIN_CALLS))
            }));
            Queue::new(call, stream.clone(), Jobs::new(group, context.clone(), on_error))
        });
        let (queue, with_pending, (messages, collectives, has_flush_task)) =
            (queue.transpose()?, call.extension(), Default::default());
        Ok(Some(Rc::new(Self {
            stream,
            context,
            ranks,
            without_stream,
            queue,
            messages,
            collectives,
            with_pending,
            has_flush_task,
        })))
    }

    /// The stream goes on without waiting for the message.
    pub fn start(self: &Rc<Self>, call: &mut Call, message: Message, buffer: Buffer) -> Result<StreamRequest> {
        let is_captured = self.stream.status.is_capturing();
        let request = self.add(call, message, buffer, is_captured)?;
        match &self.queue {
            // A graph's kernels would not take it along, and might wait for it.
            Some(queue) if !is_captured && queue.proxy.launches.has_graphs.load(SeqCst) => {
                self.messages.flush(call, queue, false)?
            }
            Some(_) => self.flush_later(call),
            None => {}
        }
        Ok(request)
    }

    /// The stream waits for the message.
    pub fn transfer(
        &self,
        call: &mut Call,
        message: Message,
        buffer: Buffer,
        status: Option<StatusSink>,
    ) -> Result<()> {
        let is_captured = self.stream.status.is_capturing();
        let request = self.add(call, message, buffer, is_captured)?;
        self.wait_for(call, vec![(request, status)], is_captured)
    }

    /// The stream waits for these messages.
    pub fn wait(&self, call: &mut Call, requests: Vec<(StreamRequest, Option<StatusSink>)>) -> Result<()> {
        self.wait_for(call, requests, self.stream.status.is_capturing())
    }

    /// Gives up a request. A receive's bytes reach its buffer only when the stream waits for them, so it does that.
    pub fn release(&self, call: &mut Call, request: StreamRequest) -> Result<()> {
        match (request.0, &self.queue) {
            (Started::Job(job), Some(queue)) if !queue.jobs().get(job).uploads => {
                let is_captured = self.stream.status.is_capturing();
                self.messages.flush(call, queue, is_captured)?;
                self.messages.forget(job);
                queue.retire(job, is_captured);
                Ok(())
            }
            (Started::OnHost(request), _) => {
                call.requests.release(request);
                Ok(())
            }
            _ => self.wait(call, vec![(request, None)]),
        }
    }

    /// Blocks until the stream is idle.
    pub fn synchronize(&self, call: &mut Call) -> Result<()> {
        if self.stream.status.is_capturing() {
            let problem =
                "this call must wait on the host, and so cannot be captured in a graph: `mpirun --explain` says why";
            return Err(Error::new(ErrorClass::UnsupportedOperation, problem));
        }
        wait_for_stream(call, self.stream.status, None).map(drop)
    }

    fn add(&self, call: &mut Call, message: Message, buffer: Buffer, is_captured: bool) -> Result<StreamRequest> {
        Ok(StreamRequest(match &self.queue {
            Some(queue) => Started::Job(self.messages.add(call, queue, message, buffer, is_captured)?),
            None => {
                self.synchronize(call)?;
                Started::OnHost(message.start(call, &self.context, buffer, Mode::Standard)?)
            }
        }))
    }

    fn wait_for(
        &self,
        call: &mut Call,
        requests: Vec<(StreamRequest, Option<StatusSink>)>,
        is_captured: bool,
    ) -> Result<()> {
        self.flush_others(call, is_captured)?;
        let (mut jobs, mut result) = (Vec::with_capacity(requests.len()), Ok(()));
        for (request, sink) in requests {
            match request.0 {
                Started::Job(job) => jobs.push((job, sink)),
                Started::OnHost(request) => {
                    result = result
                        .and(call.wait(request).into_result().map(|status| sink.iter().for_each(|sink| sink(status))))
                }
            }
        }
        let Some(queue) = &self.queue else { return result };
        if queue.group().any_takes_turns && !is_captured {
            result = self.try_on_host(call, queue, &mut jobs);
        }
        if jobs.is_empty() { result } else { self.messages.wait(call, queue, jobs, is_captured).and(result) }
    }

    /// Removes the jobs that it has done.
    fn try_on_host(&self, call: &mut Call, queue: &Queue, jobs: &mut Vec<(u32, Option<StatusSink>)>) -> Result<()> {
        let is_awaited =
            |pending: &Pending| !pending.is_captured && jobs.iter().any(|(job, _)| *job == pending.transfer.job);
        let len = self
            .messages
            .pending
            .borrow()
            .iter()
            .map(|pending| is_awaited(pending).then(|| pending.buffer.len()))
            .sum::<Option<u64>>();
        let Some(deadline) = len.and_then(deadline) else { return Ok(()) };
        let (pending, mut result) = (self.messages.pending.take(), Ok(()));
        let outcomes = wait_for_stream(call, self.stream.status, Some(deadline)).and_then(|is_idle| {
            if is_idle { exchange(call, &self.context, &pending, deadline) } else { Ok(vec![None; pending.len()]) }
        });
        for (pending, outcome) in pending.into_iter().zip(outcomes?) {
            let Some(outcome) = outcome else {
                self.messages.pending.borrow_mut().push(pending);
                continue;
            };
            let sink = jobs.extract_if(.., |(job, _)| *job == pending.transfer.job).find_map(|(_, sink)| sink);
            queue.jobs().remove(pending.transfer.job);
            result = result.and(outcome.map(|status| sink.iter().for_each(|sink| sink(status))));
        }
        result
    }

    pub fn collective(&self, call: &mut Call, operation: Operation) -> Result<()> {
        if let Some(rank) = self.without_stream {
            let problem =
                format!("rank {rank} has no GPU stream, and so cannot enqueue this collective: give every rank one");
            return Err(Error::new(ErrorClass::Comm, problem));
        }
        let (operation, is_captured) = (operation.unordered(), self.stream.status.is_capturing());
        self.flush_others(call, is_captured)?;
        let Some(queue) = &self.queue else {
            self.synchronize(call)?;
            // The other ranks' proxies make the nonblocking call.
            let request = self.ranks.collectives().start(call, operation)?;
            return call.wait(request).into_result().map(drop);
        };
        if self.ranks.collectives().is_empty(&operation) {
            return Ok(());
        }
        operation.buffers().try_for_each(|buffer| queue.check_place(buffer))?;
        self.messages.flush(call, queue, is_captured)?;
        let group = queue.group();
        let is_one_node = group.members.len() == self.ranks.size() as usize;
        if let Some(plan) = for_kernel(&operation).filter(|_| is_one_node && group.arguments.peers > 0) {
            return by_kernel(call, queue, &self.ranks, &operation, plan, is_captured);
        }
        // A rank may capture a call that the others do not. Their numbers then differ, and all use the proxy.
        if is_one_node && group.any_takes_turns && !is_captured {
            self.collectives.update(|number| number + 1);
            if let Some(deadline) = operation.buffers().map(Buffer::len).max().and_then(deadline)
                && wait_for_stream(call, self.stream.status, Some(deadline))?
                && all_arrive(call, group, self.collectives.get(), deadline)?
            {
                return self.ranks.collectives().run(call, &operation);
            }
        }
        by_proxy(call, queue, &self.ranks, operation, is_captured)
    }

    /// What this communicator's kernel is about to wait for may depend on another's pending messages.
    fn flush_others(&self, engine: &mut Engine, is_captured: bool) -> Result<()> {
        for other in self
            .with_pending
            .0
            .borrow()
            .iter()
            .filter(|other| !std::ptr::eq(other.as_ptr(), self))
            .filter_map(Weak::upgrade)
        {
            if let Some(queue) = other.queue.as_ref().filter(|_| other.messages.has_pending(is_captured))
                && other.stream.status.is_capturing() == is_captured
            {
                other.messages.flush(engine, queue, is_captured)?;
            }
        }
        Ok(())
    }

    fn flush_later(self: &Rc<Self>, engine: &mut Engine) {
        if self.has_flush_task.replace(true) {
            return;
        }
        let (this, with_pending, mut first_turn) = (Rc::downgrade(self), self.with_pending.clone(), None);
        with_pending.0.borrow_mut().push(this.clone());
        engine.tasks.spawn(move |engine, _| {
            if let Some(this) = this.upgrade()
                && let Some(queue) = &this.queue
            {
                if let Some(oldest) = this.messages.pending.borrow().first().map(|pending| pending.transfer.job) {
                    first_turn =
                        first_turn.filter(|&(job, _)| job == oldest).or_else(|| Some((oldest, Instant::now())));
                }
                // The proxy never calls the driver. A launch that fails here fails again at the wait, which reports it.
                if first_turn.is_some_and(|(_, since)| since.elapsed() > FLUSH_AFTER)
                    && !IS_PROXY.get()
                    && !this.stream.status.is_capturing()
                {
                    this.messages.pending.borrow_mut().retain(|pending| !pending.is_captured);
                    let _ = this.messages.flush(engine, queue, false);
                }
                if !this.messages.pending.borrow().is_empty() {
                    return Step::Waiting;
                }
                this.has_flush_task.set(false);
            }
            with_pending.0.borrow_mut().retain(|other| !other.ptr_eq(&this));
            Step::Finished
        });
    }
}
