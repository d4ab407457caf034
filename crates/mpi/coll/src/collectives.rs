//! What a communicator, window or file keeps in order to run collectives on its context.

use std::borrow::Borrow;
use std::cell::Cell;
use std::rc::Rc;

use rankwire_coll_shm::run_blocking;
use rankwire_datatype::{Datatype, Named, Op};
use rankwire_engine::{Call, CommContext, Engine, Rank, RequestId, Result, Status, Tag};

use crate::arguments::operator::Predefined;
use crate::arguments::{Blocks, Operation, Operator};
use crate::caller::{Caller, Task};
use crate::dispatch::Dispatch;
use crate::messages::{Link, direct};
use crate::node::{AttachmentSlot, Outcome, short};
use crate::nonblocking::Queue;
use crate::participants::Participants;
use crate::persistent::Persistent;
use crate::tuning::{CALLS_BEFORE_SEGMENT, SEGMENT_BYTES, SYNCHRONISING_BYTES};

/// It uses the tags from 0 up in the collective context, and leaves the negative ones to its owner. Making and
/// dropping one involves no other rank. All ranks run, start and make persistent their operations in one order.
pub struct Collectives {
    ranks: Rc<Participants>,
    /// For blocking calls.
    slot: AttachmentSlot,
    calls_before_segment: Cell<u64>,
    nonblocking: Rc<Queue>,
    last_operator: Cell<Option<(Named, Predefined)>>,
}

impl Collectives {
    pub fn new(comm_context: Rc<CommContext>) -> Self {
        Self::with(Participants::new(comm_context.rank().0 as usize, comm_context, None))
    }

    /// For an intercommunicator. Its messages go on `both`, which has the two groups one after the other.
    pub fn between_groups(inter: &CommContext, both: Rc<CommContext>) -> Self {
        Self::with(Participants::between_groups(inter, both))
    }

    /// For some of a context's ranks, this one included, that have no communicator yet. They count in the order
    /// given. Every operation uses `tag`, so only one may be under way at a time.
    pub fn among(comm_context: Rc<CommContext>, members: Vec<Rank>, tag: Tag) -> Self {
        let me = members.iter().position(|&rank| rank == comm_context.rank()).expect("the caller is a member");
        Self::with(Participants::new(me, comm_context, Some((members.into(), tag))))
    }

    fn with(ranks: Participants) -> Self {
        let ranks = Rc::new(ranks);
        Self {
            slot: AttachmentSlot::new(ranks.may_share_memory()),
            calls_before_segment: Cell::new(CALLS_BEFORE_SEGMENT),
            nonblocking: Rc::new(Queue::new(ranks.may_share_memory())),
            last_operator: Cell::new(None),
            ranks,
        }
    }

    /// For a communicator that will last, so that it gets its segment as soon as it can. All its ranks call this.
    pub fn expect_many_calls(&self) {
        self.calls_before_segment.set(0);
    }

    #[inline]
    pub fn comm_context(&self) -> &Rc<CommContext> {
        &self.ranks.comm_context
    }

    /// This rank.
    #[inline(always)]
    pub fn me(&self) -> usize {
        self.ranks.me
    }

    /// How many blocks a side has, and how many ranks a root may name.
    #[inline(always)]
    pub fn peers(&self) -> usize {
        self.ranks.peers
    }

    #[inline(always)]
    pub fn is_inter(&self) -> bool {
        self.ranks.inter
    }

    /// Whether this rank knows that no rank has any data, so that it may leave the call out.
    pub fn is_empty(&self, operation: &Operation) -> bool {
        operation.is_empty(&self.ranks)
    }

    /// [`Operator::predefined`], which costs next to nothing if it is the same as the last time.
    #[inline(always)]
    pub fn operator(&self, op: Op, datatype: &Datatype) -> Result<Operator> {
        match self.last_operator.get() {
            Some((element, last)) if datatype.element() == Some(element) && last.reducer.op() == op => Ok(last.into()),
            _ => {
                let made = Predefined::new(op, datatype)?;
                self.last_operator.set(datatype.element().map(|element| (element, made)));
                Ok(made.into())
            }
        }
    }

    /// Blocks until this rank's part is done.
    ///
    /// It is inlined, so that a caller that knows the operation's kind keeps only that kind's shortcut.
    #[inline(always)]
    pub fn run(&self, call: &mut Call, given: impl Borrow<Operation>) -> Result<()> {
        let operation = given.borrow();
        let result = match short::run_now(call, &self.ranks, &self.slot, operation) {
            Some(Outcome::Done(result)) => {
                // Skip the destructor, which costs a tenth of the call: only uneven blocks have anything to free.
                if !matches!(operation.input, Blocks::Ranges { .. })
                    && !matches!(operation.output, Blocks::Ranges { .. })
                {
                    std::mem::forget(given);
                }
                result
            }
            Some(Outcome::ByMessages) => self.run_again(call, operation),
            _ if operation.is_empty(&self.ranks) => return Ok(()),
            None if direct::suits(call, &self.ranks, operation) => {
                direct::run(call, self.next_link(operation), operation)
            }
            None => self.run_general(call, operation),
        };
        call.progress_others();
        result
    }

    #[inline(always)]
    fn next_link(&self, operation: &Operation) -> Link<'_> {
        let id = self.ranks.sequence.next_blocking(operation.name(), operation.mark(&self.ranks));
        Link { ranks: &self.ranks, id, other_path: Some(&self.slot) }
    }

    #[cold]
    fn run_again(&self, call: &mut Call, operation: &Operation) -> Result<()> {
        self.ranks.sequence.resume_blocking_at(self.ranks.sequence.latest_blocking());
        run_blocking(
            Dispatch::new(&mut Caller::Blocking(call), self.next_link(operation), operation)
                .by_messages(true, usize::MAX),
        )
    }

    #[inline(never)]
    fn run_general(&self, call: &mut Call, operation: &Operation) -> Result<()> {
        // After a failure here the rank still takes part, so that the others are not left waiting.
        let ordered = match operation.after_default_stream(call, self.comm_context().gpu_order.get()) {
            Ok(RequestId::DONE) => Ok(()),
            ready => ready.and_then(|request| call.wait(request).into_result().map(drop)),
        };
        let (caller, link) = (&mut Caller::Blocking(call), self.next_link(operation));
        let mut dispatch = Dispatch::new(caller, link, operation);
        let Some(mut attachment) = self.slot.take() else { return ordered.and(self.run_without_segment(dispatch)) };
        let outcome = attachment.suits(operation).then(|| run_blocking(dispatch.on_segment(&mut attachment, false)));
        self.slot.put_back(attachment);
        ordered.and(match outcome {
            Some(Outcome::Done(result)) => result,
            _ => run_blocking(dispatch.by_messages(outcome.is_some(), usize::MAX)),
        })
    }

    /// Makes the segment afterwards, if the call has made the ranks wait for each other anyway, and they all know that
    /// it is one of many or a long one.
    #[inline(never)]
    fn run_without_segment(&self, mut dispatch: Dispatch) -> Result<()> {
        let (link, operation) = (dispatch.link, dispatch.operation);
        let may_set_up = self.slot.may_set_up(link.id.number);
        let long = (SEGMENT_BYTES / (link.id.number as usize + 1)).max(SYNCHRONISING_BYTES);
        let announced_from = if may_set_up { long } else { usize::MAX };
        let result = run_blocking(dispatch.by_messages(false, announced_from));
        let is_one_of_many = operation.name().is_synchronising() && link.id.number >= self.calls_before_segment.get();
        let is_long = dispatch.broadcast_len.unwrap_or(operation.reduced_bytes()) >= long;
        match may_set_up && !dispatch.is_aborted && (is_one_of_many || is_long) {
            true => result.and(run_blocking(self.slot.set_up(dispatch.caller, link, usize::MAX))),
            false => result,
        }
    }

    /// Starts the operation, and calls `then` when this rank's part is done: from progress, or before returning.
    pub fn start_then(
        &self,
        engine: &mut Engine,
        mut operation: Operation,
        then: impl FnOnce(&mut Engine, Result<()>) + 'static,
    ) -> Result<()> {
        if operation.is_empty(&self.ranks) {
            then(engine, Ok(()));
            return Ok(());
        }
        let input = operation.detach_short_input(engine, &self.ranks);
        let then = move |engine: &mut Engine, result| {
            drop(input);
            then(engine, result)
        };
        if direct::suits_start(engine, &self.ranks, &operation) {
            let (ranks, id) = (self.ranks.clone(), self.ranks.sequence.next_nonblocking(operation.mark(&self.ranks)));
            self.ranks.sequence.start(engine, move |engine| {
                direct::start(engine, ranks, id, &operation, move |engine, ranks, result| {
                    ranks.sequence.finish(engine, id);
                    then(engine, result)
                })
            });
            return Ok(());
        }
        let (ranks, queue) = (self.ranks.clone(), self.nonblocking.clone());
        let ready = operation.after_default_stream(engine, self.comm_context().gpu_order.get());
        let ticket = queue.ticket(engine, &ranks, &operation, ready == Ok(RequestId::DONE));
        let id = ranks.sequence.next_nonblocking(operation.mark(&ranks));
        self.ranks.sequence.start(engine, move |engine| {
            Task::start(engine, operation.local_bytes(), move |mut caller| async move {
                let link = Link { ranks: &ranks, id, other_path: None };
                let result = queue.run(&mut caller, link, ticket, &operation, ready).await;
                ranks.sequence.finish(&mut caller, id);
                then(&mut caller, result)
            })
        });
        Ok(())
    }

    #[inline(always)]
    pub fn start(&self, engine: &mut Engine, operation: Operation) -> Result<RequestId> {
        let ranks = &self.ranks;
        let try_now = |id| self.nonblocking.try_now(engine, Link { ranks, id, other_path: None }, &operation);
        match ranks.sequence.try_nonblocking(operation.mark(ranks), try_now) {
            true => Ok(RequestId::DONE),
            false => self.start_task(engine, operation),
        }
    }

    #[inline(never)]
    fn start_task(&self, engine: &mut Engine, operation: Operation) -> Result<RequestId> {
        let request = engine.requests.manual(self.ranks.owner())?;
        let complete =
            move |engine: &mut Engine, result: Result<()>| engine.complete(request, result.map(|()| Status::default()));
        self.start_then(engine, operation, complete).map(|()| request)
    }

    /// An inactive request. It has its own tag, so ranks may start their persistent operations in different orders.
    pub fn persistent(&self, engine: &mut Engine, operation: Operation) -> Result<RequestId> {
        let persistent = Persistent::new(self.ranks.clone(), operation);
        engine.persistent_request(self.ranks.owner(), move |engine| persistent.start(engine))
    }
}
