//! One call's use of a segment, from its beginning through its phases to its end.

use rankwire_coll_shm::{Phase, Segment, Stop};
use rankwire_engine::{Error, Path, Result};

use super::attachment::Attachment;
use super::exchange::{self, Mode};
use super::failure::{self, Outcome};
use super::member::Member;
use super::shape::{Form, Shape, signature};
use super::{device, host};
use crate::arguments::Operation;
use crate::arguments::mark::Name;
use crate::arguments::operation::broadcast_too_long;
use crate::caller::Caller;
use crate::messages::Link;
use crate::tuning::{DEVICE_PART, DEVICE_WORK, HOST_PART};

pub struct NodeCall<'a> {
    attachment: &'a mut Attachment,
    link: Link<'a>,
    /// The root's length in the last broadcast.
    pub broadcast_len: usize,
}

impl Attachment {
    /// Whether the segment can do the operation, or its share of it. All ranks get the same answer. Between two
    /// ranks an alltoallv is one message each way, which it could not better.
    #[inline]
    pub fn suits(&self, operation: &Operation) -> bool {
        let (name, spans_nodes) = (operation.name(), self.mapping.spans_nodes);
        name.may_use_segment()
            && (name != Name::Alltoallv || self.mapping.members.len() > 2)
            && !(spans_nodes && matches!(name, Name::Alltoall | Name::Alltoallv | Name::Scan | Name::Exscan))
            && operation.operator.as_ref().is_none_or(|operator| operator.element() <= self.segment.short())
    }
}

impl<'a> NodeCall<'a> {
    /// The attachment [suits](Attachment::suits) the operation.
    #[inline]
    pub fn begin(attachment: &'a mut Attachment, link: Link<'a>, operation: &Operation) -> Self {
        let root = if operation.name() == Name::Reduce { operation.root(link.ranks) } else { 0 };
        match link.id.sparse_index {
            Some(index) => {
                attachment.segment.begin_pairwise(link.id.number, index.into(), signature(link.id.mark, 0, 0))
            }
            None => attachment.segment.begin(link.id.number, signature(link.id.mark, root, 0)),
        }
        Self { attachment, link: Link { other_path: None, ..link }, broadcast_len: 0 }
    }

    #[inline(always)]
    fn parts<'c, 'b>(&'c mut self, caller: &'c mut Caller<'b>) -> (&'c mut Segment, Member<'c, 'b>) {
        let Attachment { segment, mapping, .. } = &mut *self.attachment;
        (segment, Member { caller, link: self.link, mapping, operator: None })
    }

    /// This rank's place among the members, and their number.
    pub fn place(&self) -> (usize, usize) {
        (self.attachment.mapping.me, self.attachment.mapping.members.len())
    }

    /// Instead of any phase: has all the node's ranks make the call by messages. Each must begin with a phase that
    /// reads every member's first post before it changes anything, as [`NodeCall::confirm`] does.
    pub async fn decline(mut self, caller: &mut Caller<'_>) -> Outcome {
        let (segment, mut member) = self.parts(caller);
        let stop = Phase::new(segment, &mut member).decline().await.err();
        self.end(caller, Err(stop.unwrap_or(failure::DECLINED))).await
    }

    /// Stops if any member has declined.
    pub async fn confirm(&mut self, caller: &mut Caller<'_>) -> Result<(), Stop> {
        let (segment, mut member) = self.parts(caller);
        Phase::new(segment, &mut member).barrier().await
    }

    /// Runs an operation among the members: its root and its blocks count them, and not the communicator's ranks. The
    /// inner error has not kept this rank from doing its part for the others.
    pub async fn run(&mut self, caller: &mut Caller<'_>, operation: &Operation) -> Result<Result<()>, Stop> {
        let Attachment { segment, exchanges, mapping } = &mut *self.attachment;
        let (me, mut shape) = (mapping.me, Shape::of(operation, mapping.me, mapping.members.len()));
        let member = &mut Member { caller, link: self.link, mapping, operator: operation.operator.as_ref() };
        let (mut result, mut asks_for_devices) = (Ok(()), shape.suits_devices());
        segment.set_length(shape.signature_length());
        match shape.form {
            Form::Alltoallv => {
                let mode = if self.link.id.sparse_index.is_some() { Mode::Sparse } else { Mode::Varying };
                return exchange::run(segment, member, exchanges, &shape, mode).await;
            }
            Form::Allgather | Form::Alltoall if shape.input.size(me) != shape.output.size(me) => {
                return Err(Stop::Mismatch { member: me, theirs: None });
            }
            Form::Broadcast(root) => {
                if root == me && device::is_worth_broadcasting(member, &shape) {
                    segment.set_length(DEVICE_WORK);
                }
                let sent = Phase::new(segment, member).root_length(root, shape.len, DEVICE_WORK).await?;
                asks_for_devices = segment.signature().length().is_none_or(|len| len >= DEVICE_WORK);
                if sent > shape.len {
                    result = Err(broadcast_too_long(member.mapping.members[root], sent, shape.len));
                }
                (shape.fits, shape.len, self.broadcast_len) = (sent <= shape.len, sent, sent);
            }
            _ => {}
        }
        if let Some(exported) = device::propose(member, &shape) {
            let done = Box::pin(device::run_proposed(segment, member, &shape, exported)).await?;
            count_sent(member, &shape, Path::GpuIpc, shape.len);
            return Ok(done);
        }
        for part in shape.parts(0..shape.len, DEVICE_PART) {
            if asks_for_devices && let Some((path, done)) = device::run(segment, member, &shape, part.clone()).await? {
                count_sent(member, &shape, path, part.len());
                result = result.and(done);
                continue;
            }
            let trial = exchanges.begin_trial(segment, member, &shape, part.len()).await?;
            if trial.as_ref().is_some_and(|trial| trial.uses_cma) {
                let mode = Mode::Equal { start: part.start, end: part.end };
                result = result.and(exchange::run(segment, member, exchanges, &shape, mode).await?);
            } else {
                for part in shape.parts(part.clone(), HOST_PART) {
                    result = result.and(host::run(segment, member, &shape, part).await?);
                }
                count_sent(member, &shape, Path::SharedMemory, part.len());
            }
            if let Some(trial) = trial {
                exchanges.end_trial(segment, member, trial, part.len()).await?;
            }
        }
        Ok(result)
    }

    pub async fn end(mut self, caller: &mut Caller<'_>, ran: Result<Result<()>, Stop>) -> Outcome {
        match ran {
            Ok(result) => {
                self.leave(caller);
                Outcome::Done(result)
            }
            Err(stop) => {
                let (segment, mut member) = self.parts(caller);
                Box::pin(failure::conclude(segment, &mut member, stop)).await
            }
        }
    }

    /// Ends a call in which no phase has stopped.
    #[inline]
    pub fn leave(mut self, caller: &mut Caller) {
        let (segment, mut member) = self.parts(caller);
        Phase::new(segment, &mut member).leave();
    }

    /// Ends the call because of an error from outside the segment.
    pub fn stop_for(&mut self, error: Error) -> Stop {
        self.attachment.mapping.failure = Some(error);
        Stop::Failed
    }
}

/// Counts what this rank contributes to each other's result.
#[inline(always)]
pub fn count_sent(member: &mut Member, shape: &Shape, path: Path, len: usize) {
    match shape.form {
        _ if shape.inputs == 0 => {}
        Form::Reduce(Some(root)) if root == member.mapping.me => {}
        Form::Reduce(Some(root)) => {
            let peer = member.peer(root);
            member.caller.transport.count_sent(peer, path, len as u64)
        }
        _ => member.mapping.count_sent_to_all(path, len),
    }
}
