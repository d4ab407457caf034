//! A shortcut for the commonest calls: short, on plain host memory, and on one node. It does on the segment exactly what
//! the general phase does, so ranks need not agree on using it.

use std::ops::Range;
use std::rc::Rc;

use rankwire_coll_shm::{Phase, Segment, ShortCall, Stop, run_blocking};
use rankwire_engine::{Call, Engine, Path};

use super::attachment::{Attachment, AttachmentSlot};
use super::call::count_sent;
use super::failure::{self, Outcome};
use super::member::Member;
use super::shape::{Form, Shape, signature};
use crate::arguments::operation::Kind;
use crate::arguments::{Blocks, Operation};
use crate::caller::Caller;
use crate::messages::Link;
use crate::participants::Participants;
use crate::tuning::{CMA_BLOCK, DEVICE_WORK};

/// Where a side starts, if it is one run on the host.
#[inline(always)]
fn start_of(side: &Blocks) -> Option<usize> {
    let (Blocks::One(all) | Blocks::Equal { all, .. } | Blocks::Ranges { all, .. }) = side else { return None };
    all.contiguous().filter(|_| all.is_on_host())
}

type Fold<'a> = &'a [*const u8];

/// `None` if the shortcut does not apply.
#[inline(always)]
#[expect(clippy::type_complexity)]
fn prepare<'a>(
    Attachment { segment, mapping, .. }: &Attachment,
    operation: &'a Operation,
) -> Option<(Shape<'a>, ShortCall<impl Fn(usize) -> Range<usize> + use<'a>, impl FnOnce(Fold, usize) + use<'a>>)> {
    let me = Some(mapping.me).filter(|_| !mapping.spans_nodes && operation.name().may_use_segment())?;
    let shape = Shape::of(operation, me, mapping.members.len());
    let Shape { form, len, input, output, .. } = shape;
    let is_exchange = matches!(form, Form::Allgather | Form::Alltoall);
    let is_usual = segment.is_short(form, len)
        && (matches!(form, Form::Barrier) || (1..DEVICE_WORK).contains(&shape.bytes()))
        && (!is_exchange || len < CMA_BLOCK && input.size(me) == output.size(me))
        && !shape.overwrites_input;
    let reducer = shape.operator.map_or(Some(None), |operator| operator.reducer().map(Some)).filter(|_| is_usual)?;
    let (from, to) = (start_of(input)? as *const u8, start_of(output)? as *mut u8);
    let blocks = if matches!(form, Form::ReduceScatter) { input } else { output };
    let block = move |member| blocks.find(member).1.start as usize..blocks.find(member).1.end as usize;
    let fold = move |operands: Fold, len: usize| {
        let Some(reducer) = reducer else { return };
        // SAFETY: the operands and the output are on the host, and have `len` bytes.
        unsafe { reducer.fold(operands, &[to], (len as u32 / reducer.basic().size() as u32) as usize) }
    };
    Some((shape, ShortCall { form, input: from, output: to, len, block, fold }))
}

#[inline(always)]
fn begin(segment: &mut Segment, link: Link, shape: &Shape) {
    let root = if let Form::Reduce(Some(root)) = shape.form { root } else { 0 };
    segment.begin(link.id.number, signature(link.id.mark, root, shape.signature_length()));
}

/// Tries to finish a nonblocking or persistent call as it starts. If it returns false, [`run`] must follow.
#[inline(never)]
pub fn try_now(engine: &mut Engine, link: Link, slot: &AttachmentSlot, operation: &Operation) -> bool {
    let Some(mut attachment) = slot.take() else { return false };
    let is_done = prepare(&attachment, operation).is_some_and(|(shape, short)| {
        let Attachment { segment, mapping, .. } = &mut *attachment;
        let member = &mut Member { caller: &mut Caller::Starting(engine), link, mapping, operator: None };
        begin(segment, link, &shape);
        // SAFETY: `prepare` has checked the call, and nothing keeps its buffers.
        let is_done = unsafe { Phase::new(segment, member).try_short(short) };
        if is_done {
            count_sent(member, &shape, Path::SharedMemory, shape.len);
        }
        is_done
    });
    slot.put_back(attachment);
    is_done
}

/// For a nonblocking or persistent call whose buffers are ready. `None`, having done nothing, if it does not apply.
pub async fn run(
    caller: &mut Caller<'_>,
    link: Link<'_>,
    slot: &AttachmentSlot,
    operation: &Operation,
) -> Option<Outcome> {
    let (mut attachment, mut outcome) = (slot.take()?, None);
    if let Some((shape, call)) = prepare(&attachment, operation) {
        let Attachment { segment, mapping, .. } = &mut *attachment;
        let member = &mut Member { caller, link, mapping, operator: None };
        begin(segment, link, &shape);
        count_sent(member, &shape, Path::SharedMemory, shape.len);
        // SAFETY: `prepare` has checked the call, whose buffers stay until it is complete.
        outcome = match unsafe { Phase::new(segment, member).short(call).await } {
            Ok(is_done) => is_done.then_some(Outcome::Done(Ok(()))),
            Err(stop) => Some(Box::pin(failure::conclude(segment, member, stop)).await),
        };
    }
    slot.put_back(attachment);
    outcome
}

/// For a blocking call, which takes its number unless the result is `None`.
///
/// Where the operation's kind is known, this is one call to a copy of the shortcut for that kind.
#[inline(always)]
pub fn run_now(
    call: &mut Call,
    ranks: &Rc<Participants>,
    slot: &AttachmentSlot,
    operation: &Operation,
) -> Option<Outcome> {
    match operation.kind {
        Kind::Barrier => run_kind(call, ranks, slot, operation, |kind| matches!(kind, Kind::Barrier)),
        Kind::Broadcast(_) => run_kind(call, ranks, slot, operation, |kind| matches!(kind, Kind::Broadcast(_))),
        Kind::Allreduce => run_kind(call, ranks, slot, operation, |kind| matches!(kind, Kind::Allreduce)),
        Kind::Allgather => run_kind(call, ranks, slot, operation, |kind| matches!(kind, Kind::Allgather)),
        Kind::Alltoall => run_kind(call, ranks, slot, operation, |kind| matches!(kind, Kind::Alltoall)),
        Kind::Reduce(_) => run_kind(call, ranks, slot, operation, |kind| matches!(kind, Kind::Reduce(_))),
        Kind::ReduceScatter => run_kind(call, ranks, slot, operation, |kind| matches!(kind, Kind::ReduceScatter)),
        Kind::Scan { .. } => run_kind(call, ranks, slot, operation, |kind| matches!(kind, Kind::Scan { .. })),
        Kind::Gather { .. } | Kind::Scatter { .. } | Kind::Neighbours(_) | Kind::ReduceLocal => None,
    }
}

#[inline(never)]
fn run_kind(
    call: &mut Call,
    ranks: &Rc<Participants>,
    slot: &AttachmentSlot,
    operation: &Operation,
    is_its_kind: impl Fn(&Kind) -> bool,
) -> Option<Outcome> {
    let (mut attachment, mut outcome) = (is_its_kind(&operation.kind).then(|| slot.take())??, None);
    if let Some((shape, short)) = prepare(&attachment, operation) {
        let Attachment { segment, mapping, .. } = &mut *attachment;
        let id = ranks.sequence.blocking_id(ranks.sequence.count_blocking(), operation.mark(ranks));
        let link = Link { ranks, id, other_path: None };
        let member = &mut Member { caller: &mut Caller::Blocking(call), link, mapping, operator: None };
        begin(segment, link, &shape);
        // SAFETY: `prepare` has checked the call, and it blocks.
        match unsafe { Phase::new(segment, member).short_blocking(short) } {
            Ok(true) => outcome = Some(Outcome::Done(Ok(()))),
            Ok(false) => ranks.sequence.resume_blocking_at(id.number),
            Err(stop) => outcome = Some(stop_at(segment, member, stop)),
        }
        count_sent(member, &shape, Path::SharedMemory, shape.len);
    }
    slot.put_back(attachment);
    outcome
}

#[cold]
#[inline(never)]
fn stop_at(segment: &mut Segment, member: &mut Member, stop: Stop) -> Outcome {
    run_blocking(failure::conclude(segment, member, stop))
}
