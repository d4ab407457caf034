//! The table of requests.

use super::request::{ANY_PEER, Phase, Request};
use crate::error::{Error, ErrorClass, Result};
use crate::memory::Buffer;
use crate::naming::{Activity, CommContext, Completion, Pattern, Rank, RequestId, Status};
use std::any::Any;
use std::ops::{Index, IndexMut};

#[derive(Default)]
pub struct Requests {
    slots: Vec<Request>,
    free: Vec<u32>,
}

impl Requests {
    #[inline(always)]
    pub(crate) fn open(&mut self, phase: Phase, owner: u32, buffer: Buffer) -> Result<&mut Request> {
        let request = self.open_bare(phase, owner)?;
        request.buffer = buffer;
        Ok(request)
    }

    /// Leaves the slot's last buffer, which is one run, for the caller to replace.
    #[inline(always)]
    pub(crate) fn open_bare(&mut self, phase: Phase, owner: u32) -> Result<&mut Request> {
        let index = match self.free.pop() {
            Some(index) => index,
            None => self.grow()?,
        };
        let request = &mut self.slots[index as usize];
        (request.phase, request.owner) = (phase, owner);
        (request.released, request.is_send, request.status) = (false, false, Status::default());
        Ok(request)
    }

    #[cold]
    fn grow(&mut self) -> Result<u32> {
        let index = self.slots.len() as u32;
        if index == RequestId::LIMIT {
            return Err(Error::new(ErrorClass::NoMem, format!("{index} requests are pending: complete some first")));
        }
        self.slots.push(Request::free(RequestId(index)));
        Ok(index)
    }

    #[inline(always)]
    pub(crate) fn close(&mut self, id: RequestId) {
        let request = &mut self[id];
        debug_assert!(request.id == id && request.phase != Phase::Free);
        (request.id, request.phase) = (id.successor(), Phase::Free);
        if request.buffer.contiguous().is_none() || request.error.is_some() || request.extra.is_some() {
            request.drop_contents();
        }
        self.free.push(id.index());
    }

    #[inline(always)]
    pub(crate) fn at(&self, index: u32) -> Option<&Request> {
        self.slots.get(index as usize).filter(|request| request.phase != Phase::Free)
    }

    /// The request, unless it has ended. For ids that come from a peer or have waited in a queue.
    #[inline(always)]
    pub(crate) fn pending(&mut self, id: RequestId) -> Option<&mut Request> {
        let request = self.slots.get_mut(id.index() as usize)?;
        (request.id == id && !matches!(request.phase, Phase::Free | Phase::Ending | Phase::Done)).then_some(request)
    }

    #[inline(always)]
    pub(crate) fn count(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// How many slots `iter` looks at.
    pub(crate) fn capacity(&self) -> u32 {
        self.slots.len() as u32
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Request> {
        self.slots.iter().filter(|request| request.phase != Phase::Free)
    }
}

/// For the layers above.
impl Requests {
    /// The live request with this index.
    #[inline(always)]
    pub fn with_index(&self, index: u32) -> Option<RequestId> {
        self.at(index).filter(|request| !request.released).map(|request| request.id)
    }

    /// The request that does the work: a persistent one's current operation, else itself.
    #[inline(always)]
    pub(crate) fn working(&self, id: RequestId) -> Option<&Request> {
        let request = self.at(id.index())?;
        if request.phase == Phase::Persistent {
            self.at(request.extra.as_ref()?.active?.index())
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
        self.at(id.index()).is_some_and(|request| request.phase == Phase::Persistent)
    }

    /// False only for a persistent request that has not been started since it was last finished.
    #[inline]
    pub fn is_active(&self, id: RequestId) -> bool {
        !self.is_persistent(id) || self[id].extra.as_ref().is_some_and(|extra| extra.active.is_some())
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
        let request = &mut self[id];
        if request.phase != Phase::Done {
            return self.finish_persistent(id);
        }
        let completion = Completion { status: request.status, error: request.error.take(), owner: request.owner };
        self.close(id);
        completion
    }

    /// Whether an ordinary request has finished well; `None` while it is pending.
    #[inline(always)]
    pub fn has_succeeded(&self, id: RequestId) -> Option<bool> {
        let request = &self[id];
        matches!(request.phase, Phase::Done | Phase::Persistent)
            .then_some(request.phase == Phase::Done && request.error.is_none())
    }

    /// As `finish`, for the request with this index, which `has_succeeded`. `None` if it has been finished since.
    #[inline(always)]
    pub fn finish_succeeded(&mut self, index: u32) -> Option<Status> {
        let &Request { id, status, .. } = self.at(index).filter(|request| request.phase == Phase::Done)?;
        self.close(id);
        Some(status)
    }

    #[inline(never)]
    fn finish_persistent(&mut self, id: RequestId) -> Completion {
        let request = &mut self[id];
        assert!(request.phase == Phase::Persistent, "a request was finished before it was complete");
        let (owner, active) = (request.owner, request.extra().active.take());
        Completion { owner, ..self.finish(active.unwrap_or(RequestId::DONE)) }
    }

    /// Lets the operation finish unobserved.
    pub fn release(&mut self, id: RequestId) {
        let Some(request) = self.at(id.index()) else { return };
        match request.phase {
            Phase::Done | Phase::Awaiting => self.close(id),
            Phase::Persistent => {
                // The starter may own what the operation in flight still uses.
                let extra = self[id].extra.take().unwrap_or_default();
                self.close(id);
                self.release_with(extra.active.unwrap_or(RequestId::DONE), extra);
            }
            _ => self[id].released = true,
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
            let kept = &mut self[id].extra().keep;
            *kept = Some(match kept.take() {
                Some(earlier) => Box::new((earlier, keep)),
                None => keep,
            });
        }
    }

    /// A request that stays pending until `Engine::complete`.
    pub fn manual(&mut self, owner: u32) -> Result<RequestId> {
        Ok(self.open(Phase::Manual, owner, Buffer::EMPTY)?.id)
    }

    /// Records, until `release`, that a task waits for something that `member` does in shared memory. It counts as a
    /// receive from that member in the collective context.
    pub fn awaiting(&mut self, comm_context: &CommContext, member: Rank) -> Result<RequestId> {
        let request = self.open(Phase::Awaiting, comm_context.owner.get(), Buffer::EMPTY)?;
        (request.peer, request.pattern) = (comm_context.remote().peer(member), Pattern::new(Some(member), None));
        request.context = comm_context.collective().own_context();
        Ok(request.id)
    }

    /// Gives a manual request the `activity` of `step` while that is pending. `step` must stay unfinished meanwhile.
    pub fn set_step(&mut self, manual: RequestId, step: RequestId) {
        self[manual].extra().active = Some(step);
    }

    /// A request that has already succeeded.
    #[inline(always)]
    pub fn finished(&mut self, owner: u32, status: Status) -> Result<RequestId> {
        let request = self.open_bare(Phase::Done, owner)?;
        request.status = status;
        Ok(request.id)
    }

    /// The `owner` that the request was made with.
    pub fn owner_of(&self, id: RequestId) -> u32 {
        self.at(id.index()).map_or(0, |request| request.owner)
    }

    /// `None` once the request is complete.
    pub fn activity(&self, id: RequestId) -> Option<Activity> {
        let Request { owner, pattern, peer, phase, .. } = *self.working(id)?;
        match phase {
            Phase::Posted | Phase::Awaiting => {
                Some(Activity::Receive { owner, pattern, peer: (peer != ANY_PEER).then_some(peer) })
            }
            Phase::Queued | Phase::Announced => Some(Activity::Send { owner, pattern, peer }),
            Phase::Moving | Phase::Ending => Some(Activity::Transfer { owner, peer }),
            Phase::Manual => {
                let step = self.working(id)?.extra.as_ref().and_then(|extra| self.activity(extra.active?));
                step.or(Some(Activity::Manual { owner }))
            }
            Phase::Free | Phase::Persistent | Phase::Done => None,
        }
    }

    /// Whether a send or a receive is in a collective context.
    pub fn is_in_collective_context(&self, id: RequestId) -> bool {
        self.working(id).is_some_and(|request| request.context.is_collective())
    }

    /// Every unfinished request, those of tasks and released ones included.
    pub fn all_pending(&self) -> impl Iterator<Item = RequestId> {
        self.iter().filter(|r| !matches!(r.phase, Phase::Persistent | Phase::Done)).map(|r| r.id)
    }

    /// Whether a pending request was let go, as by `MPI_Request_free`.
    pub fn is_released(&self, id: RequestId) -> bool {
        self.with_index(id.index()).is_none()
    }

    /// The request that was started, or else one that has failed with the reason.
    pub fn or_failure(&mut self, started: Result<RequestId>) -> Result<RequestId> {
        started.or_else(|error| {
            let failed = self.open(Phase::Done, 0, Buffer::EMPTY)?;
            failed.error = Some(error);
            Ok(failed.id)
        })
    }
}

impl Index<RequestId> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, id: RequestId) -> &Request {
        &self.slots[id.index() as usize]
    }
}

impl IndexMut<RequestId> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, id: RequestId) -> &mut Request {
        &mut self.slots[id.index() as usize]
    }
}
