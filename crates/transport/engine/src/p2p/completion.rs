//! Completing requests, and the operations on them that involve more than their table.

use super::state::request::Phase;
use crate::engine::Engine;
use crate::error::{Error, ErrorClass, Result};
use crate::memory::Buffer;
use crate::naming::{Peer, RequestId, Status};
use crate::report::{Finding, Path};
use crate::tasks::TaskId;

type Starter = Box<dyn FnMut(&mut Engine) -> Result<RequestId>>;

impl Engine {
    /// Completes a manual request.
    pub fn complete(&mut self, id: RequestId, result: Result<Status>) {
        if let Some(request) = self.requests.pending(id) {
            request.set_result(result);
            conclude(self, id);
        }
    }

    /// Wakes a parked task when the request completes, or now if it has.
    pub fn wake_on(&mut self, id: RequestId, task: TaskId) {
        match self.requests.working(id).filter(|request| request.phase != Phase::Done).map(|request| request.id) {
            Some(working) => self.requests[working].extra().wakes = Some(task),
            None => self.tasks.wake(task),
        }
    }

    /// An inactive request whose `start` calls `starter`.
    pub fn persistent_request(
        &mut self,
        owner: u32,
        starter: impl FnMut(&mut Engine) -> Result<RequestId> + 'static,
    ) -> Result<RequestId> {
        let request = self.requests.open(Phase::Persistent, owner, Buffer::EMPTY)?;
        request.extra().starter = Some(Box::new(Box::new(starter) as Starter));
        Ok(request.id)
    }

    pub fn start(&mut self, id: RequestId) -> Result<()> {
        let starter = (!self.requests.is_active(id)).then(|| self.requests[id].extra().starter.take()).flatten();
        let Some(mut starter) = starter.and_then(|starter| starter.downcast::<Starter>().ok()) else {
            let is_persistent = self.requests.is_persistent(id);
            let problem = if is_persistent { "is already active: complete it first" } else { "is not persistent" };
            return Err(Error::new(ErrorClass::Request, format!("the request to start {problem}")));
        };
        let started = starter(self);
        let extra = self.requests[id].extra();
        extra.starter = Some(starter);
        extra.active = Some(started?);
        Ok(())
    }
}

/// Counts `bytes` of a transfer as dealt with, and completes it after the last.
#[inline]
pub(super) fn advance(engine: &mut Engine, id: RequestId, bytes: u64) {
    if let Some(request) = engine.requests.pending(id) {
        (request.phase, request.remaining) = (Phase::Moving, request.remaining.saturating_sub(bytes));
        if request.remaining == 0 {
            conclude(engine, id);
        }
    }
}

#[inline(always)]
pub(super) fn conclude(engine: &mut Engine, id: RequestId) {
    let request = &mut engine.requests[id];
    request.phase = Phase::Done;
    if request.is_followed_up() {
        follow_up(engine, id);
    }
}

#[inline(never)]
fn follow_up(engine: &mut Engine, id: RequestId) {
    let request = &mut engine.requests[id];
    let (task, tuned_by) = request.extra.as_mut().map_or((None, None), |it| (it.wakes.take(), it.tuned_by.take()));
    if request.extra.as_mut().is_some_and(|it| std::mem::take(&mut it.times_staging)) {
        engine.p2p.endpoints.entry(request.peer).staging_tuner.as_mut().map(|tuner| tuner.end());
    }
    if request.released {
        engine.requests.close(id);
    }
    if let Some(holder) = tuned_by {
        end_tuned_transfer(engine, holder);
    }
    if let Some(task) = task {
        engine.tasks.wake(task);
    }
}

fn end_tuned_transfer(engine: &mut Engine, holder: Peer) {
    let Some((ratio, cma_leads)) = engine.p2p.endpoints.entry(holder).tuner.end() else { return };
    let (name, usual) = ("cross-process copy speed", Path::SharedMemory.name());
    let (peer, scope) = if holder == engine.me() { (None, ", in exchanges") } else { (Some(holder), "") };
    let reason = format!("last timed at {ratio:.2} times the time of {usual}{scope}");
    engine.findings.record(match cma_leads {
        true => Finding::works(name, peer, reason),
        false => Finding::fails(name, peer, reason, usual),
    });
}
