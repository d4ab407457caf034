//! How the layers above name a request, and what they learn of it.

use super::envelope::{Pattern, Rank, Tag};
use super::process::Peer;
use crate::error::{Error, Result};
use bytemuck::{Pod, Zeroable};

const INDEX_BITS: u32 = 24;

/// An index (24 bits) and a generation (8), so that a late packet about a failed request finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct RequestId(pub(crate) u32);

impl RequestId {
    /// An operation that finished well before its call returned. It takes no slot, and every call accepts it.
    pub const DONE: Self = Self(u32::MAX);
    /// Indices are below this.
    pub const LIMIT: u32 = (1 << INDEX_BITS) - 1;

    /// For a handle. `Requests::with_index` turns it back.
    #[inline(always)]
    pub fn index(self) -> u32 {
        self.0 & Self::LIMIT
    }

    /// The id of the slot's next request.
    #[inline(always)]
    pub(crate) fn successor(self) -> Self {
        Self(self.0.wrapping_add(1 << INDEX_BITS))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub source: Rank,
    pub tag: Tag,
    /// Packed bytes received.
    pub len: u64,
    pub cancelled: bool,
}

impl Status {
    pub(crate) const CANCELLED: Self = Self { source: Rank(0), tag: Tag(0), len: 0, cancelled: true };
}

/// How a request ended. A truncated receive has both a status and an error.
#[derive(Clone, Debug, Default)]
pub struct Completion {
    pub status: Status,
    pub error: Option<Error>,
    /// The communicator context's `owner` when the request was made.
    pub owner: u32,
}

impl Completion {
    #[inline(always)]
    pub fn into_result(self) -> Result<Status> {
        self.error.map_or(Ok(self.status), Err)
    }
}

/// What an unfinished request waits for. `owner` is its communicator context's.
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
