//! One request.

use super::gpu::Landing;
use super::message::Message;
use crate::error::{Error, Result};
use crate::memory::Buffer;
use crate::naming::{ContextId, Pattern, Peer, RequestId, Status};
use crate::tasks::TaskId;
use rankwire_gpu::Fence;
use std::any::Any;

/// Stands in a posted receive's `peer` for a wildcard source.
pub(crate) const ANY_PEER: Peer = Peer(u32::MAX);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Free,
    /// A send whose envelope has not left.
    Queued,
    /// A send whose RTS or placeholder has left, and that has not been heard of since.
    Announced,
    /// A receive that has not matched.
    Posted,
    /// Matched, or a local copy: done when `remaining` reaches 0.
    Moving,
    /// It has failed or been cancelled, and completes when the GPU has stopped using its buffer.
    Ending,
    /// Whoever made it completes it.
    Manual,
    /// It only records that a task waits for `peer`, and never completes.
    Awaiting,
    Persistent,
    Done,
}

/// What a send keeps between its placeholder and its body.
pub(crate) struct HeldSend {
    pub serial: u32,
    /// False also once a cancel is under way, since an eager body would complete a send that is being withdrawn.
    pub is_eager: bool,
    /// A receive has matched the placeholder, so the body needs no credit.
    pub is_matched: bool,
}

/// What few requests need.
#[derive(Default)]
pub(crate) struct Extra {
    /// Dropped when the request is freed.
    pub keep: Option<Box<dyn Any>>,
    /// Keeps a send's buffer readable over the network.
    pub registration: Option<Box<dyn Any>>,
    pub wakes: Option<TaskId>,
    /// What must pass before the buffer is touched.
    pub fences: Vec<Fence>,
    /// What a receive has matched while it had a fence.
    pub message: Option<Message>,
    pub held: Option<HeldSend>,
    /// The endpoint whose `PathTuner` counts this receive.
    pub tuned_by: Option<Peer>,
    /// Whether the peer's `staging_tuner` counts it.
    pub times_staging: bool,
    pub landing: Option<Landing>,
    /// What starts a persistent request. Its type names the engine, so it is hidden here.
    pub starter: Option<Box<dyn Any>>,
    /// A persistent request's operation in flight, or a manual one's current step.
    pub active: Option<RequestId>,
}

pub struct Request {
    pub(crate) id: RequestId,
    pub(crate) phase: Phase,
    /// Nobody will ask for the result, so completing frees it.
    pub(crate) released: bool,
    pub(crate) is_send: bool,
    pub(crate) owner: u32,
    pub(crate) peer: Peer,
    /// The request at the other end.
    pub(crate) partner: RequestId,
    /// The receiver's context.
    pub(crate) context: ContextId,
    /// What a receive wants, or a send's envelope.
    pub(crate) pattern: Pattern,
    /// A queued send's place in its outbox.
    pub(crate) position: u32,
    pub(crate) remaining: u64,
    pub(crate) buffer: Buffer,
    pub(crate) status: Status,
    pub(crate) error: Option<Error>,
    pub(crate) extra: Option<Box<Extra>>,
}

impl Request {
    pub(super) fn free(id: RequestId) -> Self {
        Self {
            id,
            phase: Phase::Free,
            released: false,
            is_send: false,
            owner: 0,
            peer: Peer(0),
            partner: RequestId::DONE,
            context: ContextId(0),
            pattern: Pattern::ANY,
            position: 0,
            remaining: 0,
            buffer: Buffer::EMPTY,
            status: Status::default(),
            error: None,
            extra: None,
        }
    }

    #[inline(never)]
    pub(super) fn drop_contents(&mut self) {
        (self.buffer, self.error, self.extra) = (Buffer::EMPTY, None, None);
    }

    /// Whether completing it takes more than changing its phase.
    #[inline(always)]
    pub(crate) fn is_followed_up(&self) -> bool {
        self.released || self.extra.is_some()
    }

    #[inline(always)]
    pub(crate) fn is_fenced(&self) -> bool {
        self.extra.as_ref().is_some_and(|extra| !extra.fences.is_empty())
    }

    /// For a receive that has matched a message from `peer`.
    #[inline(always)]
    pub(crate) fn set_matched(&mut self, peer: Peer) {
        (self.phase, self.peer, self.partner) = (Phase::Moving, peer, RequestId::DONE);
    }

    pub(crate) fn set_result(&mut self, result: Result<Status>) {
        (self.status, self.error) = (result.as_ref().copied().unwrap_or_default(), result.err());
    }

    pub(crate) fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    pub(crate) fn held(&mut self) -> Option<&mut HeldSend> {
        self.extra.as_mut()?.held.as_mut()
    }
}

const _: () = assert!(size_of::<Request>() <= 128);
