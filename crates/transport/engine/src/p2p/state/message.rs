//! A message that has arrived and is not yet bound to a receive.

use super::matching::Enveloped;
use crate::memory::Buffer;
use crate::naming::{ContextId, Peer, Rank, RequestId, Status, Tag};
use crate::p2p::wire::{Placeholder, Rts};
use rankwire_ring::{Header, INLINE};
use smallvec::SmallVec;

pub(crate) type Bytes = SmallVec<[u8; INLINE]>;

#[derive(Debug)]
pub(crate) enum Body {
    Eager(Bytes),
    /// With its packet's tail.
    Rts(Rts, Box<[u8]>),
    /// Why the sender could not read its buffer.
    Failed(Box<str>),
    Placeholder(Placeholder),
}

/// What a matched probe takes out of the queue. It must go to `Engine::receive_message`.
#[derive(Debug)]
#[must_use]
pub struct Message {
    pub(crate) peer: Peer,
    pub(crate) context: ContextId,
    pub(crate) source: Rank,
    pub(crate) tag: Tag,
    /// See `ContextId::matched`.
    pub(crate) matched: Tag,
    pub(crate) body: Body,
}

impl Message {
    #[inline(always)]
    pub(crate) fn new(peer: Peer, envelope: Header, body: Body) -> Self {
        let (context, tag) = (ContextId(envelope.context), Tag(envelope.tag));
        Self { peer, context, source: Rank(envelope.source), tag, matched: context.matched(tag), body }
    }

    #[inline]
    pub fn status(&self) -> Status {
        let len = match &self.body {
            Body::Eager(bytes) => bytes.len() as u64,
            Body::Rts(rts, _) => rts.len,
            Body::Failed(_) => 0,
            Body::Placeholder(placeholder) => placeholder.len,
        };
        Status { source: self.source, tag: self.tag, len, cancelled: false }
    }

    /// Copies the message if it has come whole and `buffer` is on the host and holds it. It then needs no receive.
    #[inline]
    pub(crate) fn copy_to(&self, buffer: &Buffer) -> bool {
        matches!(&self.body, Body::Eager(bytes) if buffer.try_fill(bytes))
    }
}

impl Enveloped for Message {
    #[inline(always)]
    fn envelope(&self) -> (Rank, Tag) {
        (self.source, self.matched)
    }

    fn key(&self) -> Option<u64> {
        match self.body {
            Body::Rts(Rts { request, .. }, _) | Body::Placeholder(Placeholder { request, .. }) => {
                Some(send_key(self.peer, request))
            }
            Body::Eager(_) | Body::Failed(_) => None,
        }
    }
}

/// What a cancel finds a send's message by.
pub(crate) fn send_key(peer: Peer, send: RequestId) -> u64 {
    u64::from(peer.0) << 32 | u64::from(send.0)
}
