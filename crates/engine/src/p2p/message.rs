//! A message that has arrived and is not yet bound to a receive.

use super::Status;
use super::matching::Enveloped;
use super::wire::Offer;
use crate::naming::{Peer, Rank, Tag};
use rankwire_ring::INLINE;
use smallvec::SmallVec;

pub(crate) type Bytes = SmallVec<[u8; INLINE]>;

#[derive(Debug)]
pub(crate) enum Body {
    Eager(Bytes),
    /// With the offer's tail.
    Offered(Offer, Box<[u8]>),
    /// Why the sender could not read its buffer.
    Spoiled(Box<str>),
}

/// What a matched probe takes out of the queue. It must go to `Engine::receive_message`.
#[derive(Debug)]
#[must_use]
pub struct Message {
    pub(crate) peer: Peer,
    pub(crate) source: Rank,
    pub(crate) tag: Tag,
    pub(crate) body: Body,
}

impl Message {
    #[inline]
    pub fn status(&self) -> Status {
        let len = match &self.body {
            Body::Eager(bytes) => bytes.len() as u64,
            Body::Offered(offer, _) => offer.len,
            Body::Spoiled(_) => 0,
        };
        Status { source: self.source, tag: self.tag, len, cancelled: false }
    }
}

impl Enveloped for Message {
    #[inline(always)]
    fn envelope(&self) -> (Rank, Tag) {
        (self.source, self.tag)
    }
}
