//! Nonblocking collectives. Those that go by messages move side by side. A communicator has one segment for the rest,
//! which they use in the order of their calls.
//!
//! An operation that waits for its GPU's default stream must not hold up a later one that is ready. So its rank then
//! declines the segment, and all ranks make that operation by messages.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use rankwire_engine::{Engine, RequestId, Result};

use crate::arguments::mark::Name;
use crate::arguments::{Operation, Root};
use crate::caller::{Caller, Task};
use crate::dispatch::Dispatch;
use crate::memory::Memory;
use crate::messages::Link;
use crate::node::{Attachment, AttachmentSlot, NodeCall, Outcome, short};
use crate::participants::Participants;
use crate::tuning::{DEVICE_WORK, NONBLOCKING_CALLS_BEFORE_SEGMENT, SYNCHRONISING_BYTES};

/// The operations that may use the segment, as a ticket lock.
pub struct Queue {
    slot: AttachmentSlot,
    is_possible: bool,
    issued: Cell<u64>,
    serving: Cell<u64>,
    waiting: RefCell<BTreeMap<u64, Rc<Task>>>,
    /// The last ticket of an operation whose buffers were ready at its call.
    last_ready: Cell<u64>,
}

/// Whether a short operation of this kind needs no round of its own to learn that a rank has declined it.
#[inline(always)]
fn finds_declines(operation: &Operation) -> bool {
    operation.name().is_synchronising() || operation.name() == Name::Broadcast
}

impl Queue {
    pub fn new(is_possible: bool) -> Self {
        let (issued, serving, waiting, last_ready) = Default::default();
        Self { slot: AttachmentSlot::new(is_possible), is_possible, issued, serving, waiting, last_ready }
    }

    /// `None`, at all ranks alike, for an operation that always goes by messages.
    pub fn ticket(&self, engine: &Engine, ranks: &Participants, operation: &Operation, is_ready: bool) -> Option<u64> {
        let is_on_one_node = self.is_possible && ranks.nodes(engine).count() == 1;
        let may_use_segment = match operation.name() {
            Name::Barrier | Name::Allgather | Name::Allreduce => true,
            Name::Broadcast | Name::Alltoall => is_on_one_node,
            Name::Alltoallv => is_on_one_node && ranks.peers > 2,
            Name::ReduceScatter if is_on_one_node => true,
            // Short ones finish at most ranks without waiting for all, which they could not if a rank may decline.
            _ => operation.reduced_bytes() >= SYNCHRONISING_BYTES,
        };
        let ticket = (self.is_possible && may_use_segment).then(|| self.issued.replace(self.issued.get() + 1));
        ticket.inspect(|&ticket| self.last_ready.update(|last| if is_ready { ticket } else { last }))
    }

    /// Tries to finish an operation as it starts, while no ticket is out. If it does not, the operation must be run next.
    #[inline(always)]
    pub fn try_now(&self, engine: &mut Engine, link: Link, operation: &Operation) -> bool {
        finds_declines(operation) && short::try_now(engine, link, &self.slot, operation)
    }

    /// `ready` completes when the buffers may be touched.
    pub async fn run(
        &self,
        caller: &mut Caller<'_>,
        link: Link<'_>,
        ticket: Option<u64>,
        operation: &Operation,
        ready: Result<RequestId>,
    ) -> Result<()> {
        let mut outcome = None;
        if ticket == Some(self.serving.get()) && ready == Ok(RequestId::DONE) && finds_declines(operation) {
            outcome = short::run(caller, link, &self.slot, operation).await;
            outcome.iter().for_each(|_| self.pass_turn(caller));
        }
        match outcome {
            Some(Outcome::Done(result)) => result,
            // It is boxed so that a short call's future is small.
            _ => Box::pin(self.run_general(caller, link, ticket, operation, ready, outcome)).await,
        }
    }

    /// With an `outcome`, the operation has had its turn.
    async fn run_general(
        &self,
        caller: &mut Caller<'_>,
        link: Link<'_>,
        ticket: Option<u64>,
        operation: &Operation,
        ready: Result<RequestId>,
        mut outcome: Option<Outcome>,
    ) -> Result<()> {
        let mut early = None;
        if let Some(ticket) = ticket.filter(|_| outcome.is_none()) {
            self.wait_for_turn(caller, ticket).await;
            let (name, number) = (operation.name(), link.id.number);
            let mut attachment = self.slot.take();
            if attachment.is_none()
                && name.is_synchronising()
                && number >= NONBLOCKING_CALLS_BEFORE_SEGMENT
                && self.slot.may_set_up(number)
            {
                let made = Box::pin(self.slot.set_up(caller, link, usize::MAX)).await;
                (outcome, attachment) = (made.err().map(|error| Outcome::Done(Err(error))), self.slot.take());
            }
            if let Some(mut attachment) = attachment {
                if attachment.suits(operation) {
                    let request = *ready.as_ref().unwrap_or(&RequestId::DONE);
                    outcome = Some(
                        self.on_segment(caller, link, ticket, &mut attachment, operation, request, &mut early).await,
                    );
                }
                self.slot.put_back(attachment);
            }
            self.pass_turn(caller);
        }
        // After a failure here the rank still takes part, so that the others are not left waiting.
        let ordered = caller.wait(ready).await;
        let result = match (outcome, early) {
            (Some(Outcome::Done(result)), Some((copy, len))) => {
                let started = caller.copy(operation.output.find(0).0, &copy.buffer().part(0..len as u64));
                result.and(caller.wait(started).await)
            }
            (Some(Outcome::Done(result)), None) => result,
            (outcome, _) => {
                Box::pin(Dispatch::new(caller, link, operation).by_messages(outcome.is_some(), usize::MAX)).await
            }
        };
        ordered.and(result)
    }

    async fn wait_for_turn(&self, caller: &mut Caller<'_>, ticket: u64) {
        while self.serving.get() != ticket {
            if let Caller::Task(task) = caller {
                self.waiting.borrow_mut().insert(ticket, task.clone());
            }
            caller.park([]).await;
        }
    }

    fn pass_turn(&self, engine: &mut Engine) {
        self.serving.update(|ticket| ticket + 1);
        let next = self.waiting.borrow_mut().remove(&self.serving.get());
        next.into_iter().for_each(|task| task.wake(engine));
    }

    /// A broadcast's root does not hear from its receivers, so one that is not ready cannot decline. It takes the data
    /// `early`, into memory of our own.
    #[expect(clippy::too_many_arguments)]
    async fn on_segment(
        &self,
        caller: &mut Caller<'_>,
        link: Link<'_>,
        ticket: u64,
        attachment: &mut Attachment,
        operation: &Operation,
        ready: RequestId,
        early: &mut Option<(Memory, usize)>,
    ) -> Outcome {
        while !caller.requests.is_complete(ready) && self.last_ready.get() <= ticket {
            caller.next_round().await;
        }
        let (name, ranks) = (operation.name(), link.ranks);
        let (is_ready, spans_nodes) = (caller.requests.is_complete(ready), ranks.nodes(caller).count() > 1);
        let (root, room) = (operation.root(ranks), operation.output.size(0));
        let is_early = !is_ready && name == Name::Broadcast && root != ranks.me;
        let copy = is_early.then(|| Memory::on_host(caller, room, operation.device()).ok()).flatten();
        let substitute = copy.as_ref().map(|copy| Operation::broadcast(Root::Rank(root), copy.buffer().clone()));
        // Across a network, short operations gain more by overlapping each other than by the segment.
        let would_overlap = spans_nodes && self.issued.get() > ticket + 1 && operation.bytes() < SYNCHRONISING_BYTES;
        if !is_ready && !is_early || would_overlap {
            return Box::pin(NodeCall::begin(attachment, link, operation).decline(caller)).await;
        }
        while copy.is_none() && !caller.requests.is_complete(ready) {
            caller.next_round().await;
        }
        let finds_declines_itself = match name {
            Name::Broadcast | Name::Alltoallv => true,
            _ => name.is_synchronising() && !spans_nodes && operation.common_bytes(ranks) < DEVICE_WORK,
        };
        let mut dispatch = Dispatch::new(caller, link, substitute.as_ref().unwrap_or(operation));
        let outcome = dispatch.on_segment(attachment, !finds_declines_itself).await;
        *early = copy.zip(dispatch.broadcast_len.map(|len| len.min(room)));
        outcome
    }
}
