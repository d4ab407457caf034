//! Blocking collectives on one node's board.
//!
//! Only blocking calls come here, so every participant is inside the call, and one that works for the others is never
//! away. All ranks cut a call into the same segments, each of which the GPUs or the host then do.

#[allow(unsafe_code)]
mod attachment;
#[allow(unsafe_code)]
mod device;
#[allow(unsafe_code)]
mod direct;
#[allow(unsafe_code)]
mod host;
mod shape;
#[allow(unsafe_code)]
mod short;
mod stage;

use std::cell::Cell;

use rankwire_board::Board;
use rankwire_engine::{Call, Path, Result};

use crate::tuning::{DEVICE_SEGMENT, DEVICE_WORK, HOST_SEGMENT, WARM_UP, WARM_UP_AGAIN, WARM_UP_BYTES};
use crate::{Collectives, Operation};
use attachment::{Attachment, Member};
use direct::Direct;
use shape::{Form, Shape};

const NEVER: usize = usize::MAX;

pub(crate) struct Shared {
    /// A call takes it out while it runs.
    attachment: Cell<Option<Box<Attachment>>>,
    /// What is left of the warm-up, or `NEVER`. All ranks count alike.
    cold: Cell<usize>,
}

impl Shared {
    pub fn new(is_possible: bool) -> Self {
        Self { attachment: Cell::new(None), cold: Cell::new(if is_possible { WARM_UP } else { NEVER }) }
    }
}

impl Collectives {
    /// `None`, at every rank alike, if the operation is for messages.
    #[inline(always)]
    pub(crate) fn run_on_board(&self, call: &mut Call, operation: &Operation) -> Option<Result<()>> {
        let shape = Shape::of(operation, &self.party)?;
        let mut attachment = match self.shared.attachment.take() {
            Some(attachment) => attachment,
            None if self.shared.cold.get() == NEVER => return None,
            None => match self.warm_up(call, shape.form, shape.len).transpose()? {
                Ok(attachment) => attachment,
                Err(error) => return Some(Err(error)),
            },
        };
        let Attachment { board, handoff, direct, .. } = &mut *attachment;
        let result =
            run_in_segments(board, direct, &mut Member { call, party: &self.party, handoff }, &shape, operation);
        self.shared.attachment.set(Some(attachment));
        Some(result)
    }

    #[cold]
    fn warm_up(&self, call: &mut Call, form: Form, len: usize) -> Result<Option<Box<Attachment>>> {
        let cost = (1 + len / WARM_UP_BYTES) * if form == Form::Alltoall { self.peers() } else { 1 };
        let cold = if self.party.nodes(call).count() > 1 { NEVER } else { self.shared.cold.get().saturating_sub(cost) };
        self.shared.cold.set(if cold == 0 { WARM_UP_AGAIN } else { cold });
        if cold == 0 { Attachment::agree(call, self) } else { Ok(None) }
    }
}

/// A segment that fails does not stop the rest, so that the other ranks are not left waiting.
fn run_in_segments(
    board: &mut Board,
    direct: &mut Direct,
    member: &mut Member,
    shape: &Shape,
    operation: &Operation,
) -> Result<()> {
    let mut result =
        if operation.is_on_host() { Ok(()) } else { operation.admit(member.call, Some(&member.party.channel)) };
    for segment in shape.segments(0..shape.len, DEVICE_SEGMENT) {
        let on_device =
            if shape.bytes() >= DEVICE_WORK { device::run(board, member, shape, segment.clone())? } else { None };
        let on_ring = |board: &mut Board, member: &mut Member| {
            let mut parts = shape.segments(segment.clone(), HOST_SEGMENT);
            parts.try_fold(Ok(()), |result, part| Ok(result.and(host::run(board, member, shape, part)?)))
        };
        let (path, outcome) = match on_device {
            Some(outcome) => outcome,
            None => direct.run_or(board, member, shape, segment.clone(), on_ring)?,
        };
        count_sent(member, shape, segment.len(), path);
        result = result.and(outcome);
    }
    result
}

/// For `--explain`: what this rank contributes to each other's result.
fn count_sent(Member { call, party, .. }: &mut Member, shape: &Shape, len: usize, path: Path) {
    if call.settings().explain && shape.inputs > 0 {
        let is_reader =
            |member: usize| member != party.me && !matches!(shape.form, Form::Reduce(Some(root)) if root != member);
        for member in (0..party.peers).filter(|&member| is_reader(member)) {
            call.count_sent(party.channel.remote().peer(party.rank(member)), path, len as u64);
        }
    }
}
