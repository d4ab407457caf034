//! The packets of the protocol. Changing one changes `WIRE_VERSION`.
//!
//! Packets that start a message carry its envelope in their header. Those about a matched message carry the
//! addressee's request in `context` instead.

use super::RequestId;
use crate::memory::SharedAddress;
use crate::naming::{ContextId, Rank, Tag};
use bytemuck::{Pod, Zeroable};
use rankwire_ring::{Header, INLINE};
use smallvec::SmallVec;

pub(crate) mod kind {
    /// An envelope and the first bytes.
    pub const EAGER: u32 = 1;
    /// More bytes of the last `EAGER`.
    pub const MORE: u32 = 2;
    /// An envelope and an `Offer`.
    pub const OFFER: u32 = 3;
    /// An envelope, and the text of the error that kept its bytes from being sent.
    pub const SPOILED: u32 = 4;
    /// The receiver's `Ask` for a range of an offer.
    pub const ASK: u32 = 5;
    /// Bytes of a matched message; `source` and `tag` hold their offset.
    pub const DATA: u32 = 6;
    /// `Moved`: the other end has dealt with some of the bytes.
    pub const MOVED: u32 = 7;
    /// A `Block` of bytes waits in a relay cell.
    pub const BLOCK: u32 = 8;
    /// The relay cell numbered `source` is free again.
    pub const FREED: u32 = 9;
    /// The transfer has failed, with this text.
    pub const FAILED: u32 = 10;
    /// An envelope and a request: withdraw that offer if it is still unmatched.
    pub const CANCEL: u32 = 11;
    pub const CANCELLED: u32 = 12;
    /// Offer even short messages, until `RESUME`.
    pub const PAUSE: u32 = 13;
    pub const RESUME: u32 = 14;
}

/// Followed by an `Exposure` if `flags` has `EXPOSED`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Offer {
    pub len: u64,
    /// Where the bytes are, if they are one run on the host; else 0.
    pub address: u64,
    pub request: RequestId,
    pub flags: u32,
    /// The GPU that holds the bytes; zeros for the host.
    pub gpu: [u8; 16],
}

impl Offer {
    pub const ON_DEVICE: u32 = 1;
    pub const EXPOSED: u32 = 2;
    /// The network can take the bytes where they are.
    pub const BULK: u32 = 4;
    /// The sender has an offer out to another rank too.
    pub const BUSY: u32 = 8;
}

/// Followed by an `Exposure` for a device write.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Ask {
    pub start: u64,
    pub end: u64,
    /// The receive buffer's address for `method::WRITE`, the number of a job to claim, or flags for a relay.
    pub detail: u64,
    pub request: RequestId,
    pub method: u32,
}

impl Ask {
    /// The receive buffer is on a device.
    pub const ON_DEVICE: u64 = 1;
    /// The relay was chosen by timing it against another path.
    pub const CONTESTED: u64 = 2;
}

/// What a receiver can ask for. A sender that cannot do it uses the next best.
pub(crate) mod method {
    /// `DATA` packets.
    pub const STREAM: u32 = 0;
    /// A cross-process copy into the receive buffer.
    pub const WRITE: u32 = 1;
    pub const BULK: u32 = 2;
    /// A GPU copy into the mapped receive buffer.
    pub const DEVICE_WRITE: u32 = 3;
    pub const DEVICE_RELAY: u32 = 4;
    pub const HOST_RELAY: u32 = 5;
    /// As `DEVICE_WRITE`, but the receiver does it itself if the sender is slow to claim the job.
    pub const DEVICE_WRITE_UNLESS_CLAIMED: u32 = 6;
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Moved {
    pub bytes: u64,
    /// An index into `Path::ALL`, or past it if the sender need not count these bytes.
    pub path: u64,
}

/// In shared host memory at `area`, or else followed by an `Exposure`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Block {
    pub start: u64,
    pub len: u64,
    pub area: SharedAddress,
    pub cell: u64,
}

/// A packet that the protocol itself writes.
#[derive(Debug)]
pub(crate) struct Note {
    pub header: Header,
    pub payload: SmallVec<[u8; INLINE]>,
}

/// Error texts and layouts are cut or refused past this, so that every note fits the smallest ring.
pub(crate) const LONGEST_TAIL: usize = 1024;

impl Note {
    pub fn new(header: Header, body: &impl Pod) -> Self {
        Self { header, payload: SmallVec::from_slice(bytemuck::bytes_of(body)) }
    }

    pub fn about(kind: u32, request: RequestId, body: &impl Pod) -> Self {
        Self::new(about(kind, request, 0), body)
    }

    pub fn bare(kind: u32, source: u32) -> Self {
        Self::new(Header { kind, source, ..Header::default() }, &())
    }

    pub fn with_tail(mut self, tail: &[u8]) -> Self {
        self.payload.extend_from_slice(tail);
        self
    }

    pub fn with_text(self, text: &str) -> Self {
        self.with_tail(&text.as_bytes()[..text.len().min(LONGEST_TAIL)])
    }
}

#[inline(always)]
pub(crate) fn envelope(kind: u32, context: ContextId, source: Rank, tag: Tag) -> Header {
    Header { kind, context: context.0, source: source.0, tag: tag.0, following: 0 }
}

#[inline]
pub(crate) fn about(kind: u32, request: RequestId, offset: u64) -> Header {
    Header { kind, context: bytemuck::cast(request), source: offset as u32, tag: (offset >> 32) as i32, following: 0 }
}

#[inline]
pub(crate) fn addressee(header: Header) -> RequestId {
    bytemuck::cast(header.context)
}

#[inline]
pub(crate) fn offset(header: Header) -> u64 {
    u64::from(header.tag as u32) << 32 | u64::from(header.source)
}

/// Splits a payload into its body and its tail.
pub(crate) fn split<T: Pod>(payload: &[u8]) -> crate::Result<(T, &[u8])> {
    let short = || crate::Error::new(crate::ErrorClass::Intern, "a peer sent a packet that is too short");
    let (body, tail) = payload.split_at_checked(size_of::<T>()).ok_or_else(short)?;
    Ok((bytemuck::pod_read_unaligned(body), tail))
}

const _: () = assert!(size_of::<Offer>() <= INLINE && size_of::<Ask>() <= INLINE && size_of::<Block>() <= INLINE);
