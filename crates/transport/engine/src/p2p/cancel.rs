//! Cancelling a receive that has not matched, or a send that no receive has.

use super::gpu::{short, staging};
use super::state::message::send_key;
use super::state::outbox::Envelope;
use super::state::request::{Phase, Request};
use super::wire::{Control, envelope, kind};
use super::{control, deliver};
use crate::engine::Engine;
use crate::error::Result;
use crate::naming::{ContextId, Peer, RequestId, Status};

impl Engine {
    /// Asks for a request to be cancelled. It completes either way, and its status says which.
    pub fn cancel(&mut self, id: RequestId) {
        let id = short::to_cancel(self, id);
        let Some(&Request { id, phase, peer, context, pattern, position, .. }) = self.requests.working(id) else {
            return;
        };
        match phase {
            Phase::Posted => withdraw_receive(self, id, Ok(Status::CANCELLED)),
            Phase::Queued => {
                if let Some(Envelope::Eager(_, flow)) = self.p2p.outbox(peer).withdraw(position) {
                    staging::drop_flow(self, peer, flow);
                }
                control::end_early(self, id, Ok(Status::CANCELLED), None);
            }
            Phase::Announced => {
                self.requests[id].held().into_iter().for_each(|held| held.is_eager = false);
                let (source, tag) = (pattern.source().unwrap_or_default(), pattern.tag().unwrap_or_default());
                control::send(self, peer, Control::new(envelope(kind::CANCEL, context, source, tag), &id));
                // The peer may have no request of its own that would make it look.
                self.transport.call_attention(peer);
            }
            _ => {}
        }
    }
}

/// Ends a receive that is still posted.
fn withdraw_receive(engine: &mut Engine, id: RequestId, result: Result<Status>) {
    engine.p2p.contexts.own(engine.requests[id].context).posted.cancel(id);
    engine.complete(id, result);
}

pub(super) fn on_cancel(engine: &mut Engine, peer: Peer, context: ContextId, send: RequestId) {
    let queues = engine.p2p.contexts.named(context);
    if let Some(message) = queues.and_then(|queues| queues.unexpected.withdraw(send_key(peer, send))) {
        deliver::discard(engine, message);
        control::send(engine, peer, Control::about(kind::CANCELLED, send, &()));
    }
}

/// Fails those of the program's receives that name a peer whose ring cannot be mapped. Its message stays for a later
/// receive.
#[cold]
pub(crate) fn fail_unreachable_receives(engine: &mut Engine, requests: &[RequestId]) {
    for &id in requests {
        if let Some(&Request { id, phase: Phase::Posted, peer, context, .. }) = engine.requests.working(id)
            && !context.is_collective()
            && engine.transport.receive_ring(peer).is_none()
            && let Some(error) = engine.transport.faults.of(peer).cloned()
        {
            engine.events += 1;
            withdraw_receive(engine, id, Err(error));
        }
    }
}
