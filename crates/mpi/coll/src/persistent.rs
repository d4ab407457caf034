//! A persistent operation. Ranks may start theirs in any order, so each has its own tag, plan and segment.
//!
//! Its tag has no room for a mark, so its ranks compare their arguments at its first start.

use std::cell::Cell;
use std::rc::Rc;

use rankwire_datatype::{Datatype, Named, Op};
use rankwire_engine::{Buffer, Engine, Place, RequestId, Result, Status};

use crate::arguments::mark::{Claim, Mark};
use crate::arguments::operation::Kind;
use crate::arguments::{Operation, Operator, Root};
use crate::caller::{Caller, Task};
use crate::dispatch::Dispatch;
use crate::messages::{Link, direct};
use crate::node::{AttachmentSlot, Outcome, short};
use crate::participants::Participants;
use crate::plans::{Workspace, planning};
use crate::sequence::CallId;

pub struct Persistent {
    ranks: Rc<Participants>,
    id: CallId,
    operation: Operation,
    /// How often it has been started since its ranks were found to agree.
    starts: Cell<u64>,
    slot: AttachmentSlot,
    workspace: Cell<Option<Box<Workspace>>>,
}

impl Persistent {
    pub fn new(ranks: Rc<Participants>, operation: Operation) -> Rc<Self> {
        let (id, slot) =
            (ranks.sequence.next_persistent(operation.mark(&ranks)), AttachmentSlot::new(ranks.may_share_memory()));
        Rc::new(Self { ranks, id, operation, starts: Cell::new(0), slot, workspace: Cell::new(None) })
    }

    pub fn start(self: &Rc<Self>, engine: &mut Engine) -> Result<RequestId> {
        if self.starts.get() > 0 && short::try_now(engine, self.link(), &self.slot, &self.operation) {
            self.starts.update(|starts| starts + 1);
            return Ok(RequestId::DONE);
        }
        let (this, request) = (self.clone(), engine.requests.manual(self.ranks.owner())?);
        if self.starts.get() > 0 && direct::suits_start(engine, &self.ranks, &self.operation) {
            let id = self.link().id;
            self.starts.update(|starts| starts + 1);
            direct::start(engine, self.ranks.clone(), id, &self.operation, move |engine, _, result| {
                engine.complete(request, result.map(|()| Status::default()))
            });
            return Ok(request);
        }
        let ready = self.operation.after_default_stream(engine, self.ranks.comm_context.gpu_order.get());
        Task::start(engine, self.operation.local_bytes(), move |mut caller| async move {
            let result = this.run(&mut caller, ready).await;
            caller.complete(request, result.map(|()| Status::default()));
        });
        Ok(request)
    }

    fn link(&self) -> Link<'_> {
        Link { ranks: &self.ranks, id: CallId { number: self.starts.get(), ..self.id }, other_path: None }
    }

    async fn run(&self, caller: &mut Caller<'_>, ready: Result<RequestId>) -> Result<()> {
        let link = self.link();
        let prepared = if link.id.number == 0 { Box::pin(self.prepare(caller, link)).await } else { Ok(()) };
        // After a failure here the rank still takes part, so that the others are not left waiting.
        let ordered = caller.wait(ready).await;
        prepared?;
        self.starts.update(|starts| starts + 1);
        ordered.and(match short::run(caller, link, &self.slot, &self.operation).await {
            Some(Outcome::Done(result)) => result,
            outcome => Box::pin(self.run_general(caller, link, outcome)).await,
        })
    }

    /// With an `outcome`, the operation has been on the segment.
    async fn run_general(&self, caller: &mut Caller<'_>, link: Link<'_>, mut outcome: Option<Outcome>) -> Result<()> {
        let mut workspace = self.workspace.take().unwrap_or_default();
        workspace.keeps_plan = true;
        let mut dispatch = Dispatch { workspace: Some(&mut workspace), ..Dispatch::new(caller, link, &self.operation) };
        if let Some(mut attachment) = self.slot.take() {
            if outcome.is_none() && attachment.suits(&self.operation) {
                outcome = Some(dispatch.on_segment(&mut attachment, false).await);
            }
            self.slot.put_back(attachment);
        }
        let result = match outcome {
            Some(Outcome::Done(result)) => result,
            _ => dispatch.by_messages(outcome.is_some(), usize::MAX).await,
        };
        self.workspace.set(Some(workspace));
        result
    }

    /// Compares the ranks' arguments, and makes the segment.
    async fn prepare(&self, caller: &mut Caller<'_>, link: Link<'_>) -> Result<()> {
        let Self { ranks, operation, .. } = self;
        let mark = self.id.mark.with_digest(planning::digest_of(caller, ranks, operation));
        let mine =
            [mark.0.into(), operation.root(ranks) as i64, operation.reduced_bytes() as i64, operation.bytes() as i64];
        // With their negations, the maximum over the ranks gives both extremes. Of an intercommunicator's root group,
        // the others' arguments mean nothing.
        let is_idle = matches!(operation.kind, Kind::Broadcast(Root::Idle));
        let mut known = if is_idle { [[i64::MIN + 1; 4]; 2] } else { [mine, mine.map(|word| -word)] };
        // A group of an intercommunicator hears of its own members only from the other group.
        for _ in 0..1 + u8::from(ranks.inter) {
            let mut sides = [known; 2];
            // SAFETY: the arrays outlive the operation, and are read only after it.
            let [input, output] = sides.each_mut().map(|side| unsafe {
                Buffer::bytes(side.as_mut_ptr().expose_provenance(), size_of_val(side) as u64, Place::Host)
            });
            let maximum = Operation::allreduce(
                Operator::predefined(Op::Max, &Datatype::named(Named::Int64))?,
                Some(input),
                output,
            );
            Dispatch::new(caller, link, &maximum).by_messages(false, usize::MAX).await?;
            known = [0, 1].map(|sign| [0, 1, 2, 3].map(|word| known[sign][word].max(sides[1][sign][word])));
        }
        let (most, least) = (known[0], known[1].map(|word| -word));
        if most[..3] != least[..3] {
            let claim = |who: &str, [mark, root, bytes, _]: [i64; 4]| Claim {
                who: who.into(),
                mark: Mark(mark as u16),
                root: Some(root as usize),
                bytes: Some(bytes as u64),
            };
            return Err(claim("another", least).against(&claim("one rank", most), 0));
        }
        if self.slot.may_set_up(0) && operation.name().may_use_segment() {
            // Room for many posts, so that the ring is seldom waited for.
            let element = operation.operator.as_ref().map_or(0, Operator::element);
            self.slot.set_up(caller, link, 32 * (most[3] as usize).max(element * ranks.peers)).await?;
        }
        Ok(())
    }
}
