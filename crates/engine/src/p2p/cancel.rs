//! Cancelling a receive that has not matched, or a send whose bytes have not left.

use super::message::Body;
use super::request::{Phase, Request};
use super::wire::{Note, envelope, kind};
use super::{Message, RequestId, Status};
use crate::naming::{ContextId, Pattern, Peer, Rank, Tag};
use crate::{Engine, Result};
use rankwire_ring::Header;

impl Engine {
    /// Asks for a request to be cancelled. It completes either way, and its status says which.
    pub fn cancel(&mut self, id: RequestId) -> Result<()> {
        let Some(&Request { id, phase, peer, context, pattern, .. }) = self.working(id) else { return Ok(()) };
        match phase {
            Phase::Posted => self.p2p.contexts.own(context).posted.cancel(pattern, id),
            // A copy from the GPU that has started must end before its staging block is reused.
            Phase::Queued if self.p2p.requests[id].buffer.is_on_host() => self.outbox(peer).withdraw(id),
            Phase::Offered => {
                let (source, tag) = (pattern.source().unwrap_or_default(), pattern.tag().unwrap_or_default());
                return self.tell(peer, Note::new(envelope(kind::CANCEL, context, source, tag), &id));
            }
            _ => return Ok(()),
        }
        self.complete(id, Ok(Status { cancelled: true, ..Status::default() }));
        Ok(())
    }

    pub(super) fn on_cancel(&mut self, peer: Peer, envelope: Header, send: RequestId) -> Result<()> {
        let pattern = Pattern::exactly(Rank(envelope.source), Tag(envelope.tag));
        let is_it = |m: &Message| m.peer == peer && matches!(&m.body, Body::Offered(offer, _) if offer.request == send);
        match self.p2p.contexts.named(ContextId(envelope.context)).and_then(|q| q.unmatched.withdraw(pattern, is_it)) {
            Some(_) => self.tell(peer, Note::about(kind::CANCELLED, send, &())),
            None => Ok(()),
        }
    }
}
