//! How requests end, and the kinds that the layers above make.

use super::request::{Phase, Request};
use super::wire::{Moved, Note, kind};
use super::{Completion, RequestId, Status};
use crate::naming::{Pattern, Peer};
use crate::report::Path;
use crate::task::TaskId;
use crate::{Engine, Error, ErrorClass, Result};
use std::any::Any;

/// What an unfinished request waits for. `owner` is its channel's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Activity {
    /// For a message. `peer` is `None` with a wildcard source.
    Receive { owner: u32, pattern: Pattern, peer: Option<Peer> },
    /// For `peer` to make room or to post a receive. The pattern is the envelope.
    Send { owner: u32, pattern: Pattern, peer: Peer },
    /// For matched bytes to move.
    Transfer { owner: u32, peer: Peer },
    /// For a task or the program to complete it.
    Manual { owner: u32 },
}

/// Stands in a posted receive's `peer` for a wildcard source.
pub(crate) const ANY_PEER: Peer = Peer(u32::MAX);

impl Engine {
    /// The live request with this index.
    #[inline(always)]
    pub fn request_at(&self, index: u32) -> Option<RequestId> {
        self.p2p.requests.at(index).filter(|request| !request.released).map(|request| request.id)
    }

    /// The request that does the work: a persistent one's current operation, else itself.
    #[inline(always)]
    pub(super) fn working(&self, id: RequestId) -> Option<&Request> {
        let request = self.p2p.requests.at(id.index())?;
        if request.phase == Phase::Persistent {
            self.p2p.requests.at(request.extra.as_ref()?.active?.index())
        } else {
            Some(request)
        }
    }

    /// True also for a persistent request that is not active.
    #[inline(always)]
    pub fn is_complete(&self, id: RequestId) -> bool {
        self.working(id).is_none_or(|request| request.phase == Phase::Done)
    }

    #[inline(always)]
    pub fn is_persistent(&self, id: RequestId) -> bool {
        self.p2p.requests.at(id.index()).is_some_and(|request| request.phase == Phase::Persistent)
    }

    /// False only for a persistent request that has not been started since it was last finished.
    #[inline]
    pub fn is_active(&self, id: RequestId) -> bool {
        !self.is_persistent(id) || self.p2p.requests[id].extra.as_ref().is_some_and(|extra| extra.active.is_some())
    }

    /// The result of a complete request, which stays as it is.
    pub fn peek(&self, id: RequestId) -> Option<Completion> {
        let Some(request) = self.working(id) else { return Some(Completion::default()) };
        let Request { status, owner, .. } = *request;
        (request.phase == Phase::Done).then(|| Completion { status, error: request.error.clone(), owner })
    }

    /// Takes the result of a complete request and frees it; a persistent one becomes inactive instead.
    #[inline(always)]
    pub fn finish(&mut self, id: RequestId) -> Completion {
        if id == RequestId::DONE {
            return Completion::default();
        }
        let request = &mut self.p2p.requests[id];
        if request.phase != Phase::Done {
            return self.finish_persistent(id);
        }
        let completion = Completion { status: request.status, error: request.error.take(), owner: request.owner };
        self.p2p.requests.close(id);
        completion
    }

    /// Whether an ordinary request has finished well; `None` while it is pending.
    #[inline(always)]
    pub fn has_succeeded(&self, id: RequestId) -> Option<bool> {
        let request = &self.p2p.requests[id];
        matches!(request.phase, Phase::Done | Phase::Persistent)
            .then_some(request.phase == Phase::Done && request.error.is_none())
    }

    /// As `finish`, for the request with this index, which `has_succeeded`. `None` if it has been finished since.
    #[inline(always)]
    pub fn finish_succeeded(&mut self, index: u32) -> Option<Status> {
        let &Request { id, status, .. } = self.p2p.requests.at(index).filter(|request| request.phase == Phase::Done)?;
        self.p2p.requests.close(id);
        Some(status)
    }

    #[inline(never)]
    fn finish_persistent(&mut self, id: RequestId) -> Completion {
        let request = &mut self.p2p.requests[id];
        assert!(request.phase == Phase::Persistent, "a request was finished before it was complete");
        let (owner, active) = (request.owner, request.extra().active.take());
        Completion { owner, ..self.finish(active.unwrap_or(RequestId::DONE)) }
    }

    /// Lets the operation finish unobserved.
    pub fn release(&mut self, id: RequestId) {
        let Some(request) = self.p2p.requests.at(id.index()) else { return };
        match request.phase {
            Phase::Done => self.p2p.requests.close(id),
            Phase::Persistent => {
                // The starter may own what the operation in flight still uses.
                let extra = self.p2p.requests[id].extra.take().unwrap_or_default();
                self.p2p.requests.close(id);
                self.release_with(extra.active.unwrap_or(RequestId::DONE), extra);
            }
            _ => self.p2p.requests[id].released = true,
        }
    }

    /// As `release`, dropping `keep` once the operation has finished.
    pub fn release_with(&mut self, id: RequestId, keep: Box<dyn Any>) {
        self.keep_with(id, keep);
        self.release(id);
    }

    /// Drops `keep` when the request is freed, or at once for `RequestId::DONE`.
    pub fn keep_with(&mut self, id: RequestId, keep: Box<dyn Any>) {
        if id != RequestId::DONE {
            let kept = &mut self.p2p.requests[id].extra().keep;
            *kept = Some(match kept.take() {
                Some(earlier) => Box::new((earlier, keep)),
                None => keep,
            });
        }
    }

    /// A request that stays pending until `complete`.
    pub fn manual_request(&mut self, owner: u32) -> Result<RequestId> {
        Ok(self.p2p.requests.open(Phase::Manual, owner, crate::Buffer::EMPTY)?.id)
    }

    /// A request that has already succeeded.
    #[inline(always)]
    pub fn finished_request(&mut self, owner: u32, status: Status) -> Result<RequestId> {
        let request = self.p2p.requests.open_bare(Phase::Done, owner)?;
        request.status = status;
        Ok(request.id)
    }

    /// Completes a manual request.
    pub fn complete(&mut self, id: RequestId, result: Result<Status>) {
        if let Some(request) = self.p2p.requests.pending(id) {
            (request.status, request.error) = (*result.as_ref().unwrap_or(&Status::default()), result.err());
            self.conclude(id);
        }
    }

    /// An inactive request whose `start` calls `starter`.
    pub fn persistent_request(
        &mut self,
        owner: u32,
        starter: impl FnMut(&mut Engine) -> Result<RequestId> + 'static,
    ) -> Result<RequestId> {
        let request = self.p2p.requests.open(Phase::Persistent, owner, crate::Buffer::EMPTY)?;
        request.extra().starter = Some(Box::new(starter));
        Ok(request.id)
    }

    pub fn start(&mut self, id: RequestId) -> Result<()> {
        let starter = (!self.is_active(id)).then(|| self.p2p.requests[id].extra().starter.take()).flatten();
        let Some(mut starter) = starter else {
            let problem =
                if self.is_persistent(id) { "is already active: complete it first" } else { "is not persistent" };
            return Err(Error::new(ErrorClass::Request, format!("the request to start {problem}")));
        };
        let started = starter(self);
        let extra = self.p2p.requests[id].extra();
        extra.starter = Some(starter);
        extra.active = Some(started?);
        Ok(())
    }

    /// The `owner` that the request was made with.
    pub fn owner_of(&self, id: RequestId) -> u32 {
        self.p2p.requests.at(id.index()).map_or(0, |request| request.owner)
    }

    /// Wakes a parked task when the request completes, or now if it has.
    pub fn wake_on(&mut self, id: RequestId, task: TaskId) {
        match self.working(id).filter(|request| request.phase != Phase::Done).map(|request| request.id) {
            Some(working) => self.p2p.requests[working].extra().wakes = Some(task),
            None => self.wake_task(task),
        }
    }

    /// `None` once the request is complete.
    pub fn activity(&self, id: RequestId) -> Option<Activity> {
        let Request { owner, pattern, peer, phase, .. } = *self.working(id)?;
        match phase {
            Phase::Posted => Some(Activity::Receive { owner, pattern, peer: (peer != ANY_PEER).then_some(peer) }),
            Phase::Queued | Phase::Offered => Some(Activity::Send { owner, pattern, peer }),
            Phase::Moving => Some(Activity::Transfer { owner, peer }),
            Phase::Manual if self.p2p.requests[id].is_send => Some(Activity::Send { owner, pattern, peer }),
            Phase::Manual => Some(Activity::Manual { owner }),
            Phase::Free | Phase::Persistent | Phase::Done => None,
        }
    }

    /// Whether a send or a receive is on its channel's library lane.
    pub fn is_on_library_lane(&self, id: RequestId) -> bool {
        self.working(id).is_some_and(|request| request.context.0 & 1 == 1)
    }

    /// Every unfinished request, those of tasks and released ones included.
    pub fn pending_requests(&self) -> impl Iterator<Item = RequestId> {
        self.p2p.requests.iter().filter(|r| !matches!(r.phase, Phase::Persistent | Phase::Done)).map(|r| r.id)
    }

    /// Whether this rank may end: no peer that is still running needs anything more from it.
    pub fn is_flushed(&self) -> bool {
        let owed = |request: &Request| match request.phase {
            Phase::Queued | Phase::Offered => request.released && !self.has_left(request.peer),
            phase => phase == Phase::Moving && !self.has_left(request.peer),
        };
        self.p2p.device.is_empty()
            && self.p2p.busy.iter().all(|&peer| self.has_left(peer))
            && !self.p2p.requests.iter().any(owed)
            && self.transport.network.as_ref().is_none_or(|network| network.is_flushed())
    }

    #[inline(always)]
    pub(super) fn conclude(&mut self, id: RequestId) {
        let request = &mut self.p2p.requests[id];
        request.phase = Phase::Done;
        if request.is_followed_up() {
            self.notify(id);
        }
    }

    #[inline(never)]
    fn notify(&mut self, id: RequestId) {
        let request = &mut self.p2p.requests[id];
        let (wakes, follower) = request.extra.as_mut().map_or((None, None), |e| (e.wakes.take(), e.follower.take()));
        let (error, peer) = (request.error.clone(), request.peer);
        let (burst, has_head_start) =
            request.extra.as_mut().map_or((None, false), |extra| (extra.burst.take(), extra.has_head_start));
        if has_head_start {
            self.drop_head_start(peer, id);
        }
        if self.p2p.requests[id].released {
            self.p2p.requests.close(id);
        }
        if let Some(holder) = burst {
            self.leave_burst(holder);
        }
        if let Some(task) = wakes {
            self.wake_task(task);
        }
        if let Some(follower) = follower {
            self.complete(follower, error.map_or(Ok(Status::default()), Err));
        }
    }

    /// Counts `bytes` of a transfer as dealt with, and completes it after the last.
    #[inline]
    pub(super) fn advance(&mut self, id: RequestId, bytes: u64) {
        if let Some(request) = self.p2p.requests.pending(id) {
            (request.phase, request.remaining) = (Phase::Moving, request.remaining.saturating_sub(bytes));
            if request.remaining == 0 {
                self.conclude(id);
            }
        }
    }

    /// Tells the other end that this one has dealt with `bytes`, and counts them here too.
    pub(super) fn moved(&mut self, id: RequestId, bytes: u64, path: Path) -> Result<()> {
        let Some(&mut Request { peer, partner, is_send, .. }) = self.p2p.requests.pending(id) else { return Ok(()) };
        if is_send {
            self.count_sent(peer, path, bytes);
        }
        self.advance(id, bytes);
        self.tell(
            peer,
            Note::about(kind::MOVED, partner, &Moved { bytes, path: if is_send { u64::MAX } else { path as u64 } }),
        )
    }

    /// Ends a transfer at both ends with `error`.
    pub(super) fn fail(&mut self, id: RequestId, error: Error) -> Result<()> {
        let Some(&mut Request { peer, partner, .. }) = self.p2p.requests.pending(id) else { return Ok(()) };
        let note = Note::about(kind::FAILED, partner, &()).with_text(error.message());
        self.complete(id, Err(error));
        if partner == RequestId::DONE { Ok(()) } else { self.tell(peer, note) }
    }
}
