//! The packets of the protocol. Changing one changes `WIRE_VERSION`.
//!
//! Packets that start a message carry its envelope in their header. Those about a matched message carry the
//! addressee's request in `context` instead.

use crate::memory::SharedAddress;
use crate::naming::{ContextId, Rank, RequestId, Tag};
use bytemuck::{Pod, Zeroable};
use rankwire_ring::{Header, INLINE};
use smallvec::SmallVec;

pub(crate) mod kind {
    /// An envelope and the first bytes.
    pub const EAGER: u32 = 1;
    /// More bytes of the last `EAGER`.
    pub const MORE: u32 = 2;
    /// An envelope and an `Rts`.
    pub const RTS: u32 = 3;
    /// An envelope, and the text of the error that kept its bytes from being sent.
    pub const SEND_FAILED: u32 = 4;
    pub const CTS: u32 = 5;
    /// Bytes of a matched message; `source` and `tag` hold their offset.
    pub const DATA: u32 = 6;
    pub const FIN: u32 = 7;
    /// A `Chunk` waits in one of the sender's staging cells.
    pub const CHUNK: u32 = 8;
    /// The staging cell numbered `source` is free again.
    pub const CELL_FREED: u32 = 9;
    /// The transfer has failed, with this text.
    pub const TRANSFER_FAILED: u32 = 10;
    /// An envelope and a request: withdraw that send if no receive has matched it.
    pub const CANCEL: u32 = 11;
    pub const CANCELLED: u32 = 12;
    /// Hold back short messages, until `RESUME`.
    pub const PAUSE: u32 = 13;
    pub const RESUME: u32 = 14;
    /// An envelope and a `Placeholder`.
    pub const PLACEHOLDER: u32 = 15;
    /// A receive has matched that send's placeholder.
    pub const MATCHED: u32 = 16;
    /// Work for whichever end claims it. `context` is its number, and `source` the length of its answer.
    pub const OFFER: u32 = 32;
    pub const ANSWER: u32 = 33;
}

/// Request to send. An IPC handle or a `SharedRun` follows it if the receiver may map the send buffer, the network's
/// key if it may read it, or the bytes of a short synchronous send.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Rts {
    pub len: u64,
    /// Where the bytes are, if they are one run on the host or `READABLE`; else 0.
    pub address: u64,
    pub request: RequestId,
    pub flags: u32,
    /// The GPU that holds the bytes; zeros for the host.
    pub gpu: [u8; 16],
}

impl Rts {
    pub const ON_DEVICE: u32 = 1;
    /// The network can take the bytes where they are.
    pub const BULK: u32 = 2;
    /// The sender has an RTS out to another rank too.
    pub const BUSY: u32 = 4;
    /// The bytes follow, so that a match needs only a FIN.
    pub const WHOLE: u32 = 8;
    /// The bytes lie in the node's shared memory.
    pub const SHARED: u32 = 16;
    /// The receiver can read the bytes over the network.
    pub const READABLE: u32 = 1 << 8;
}

/// Where a send buffer starts in the node's shared memory.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SharedRun {
    pub memory: SharedAddress,
    pub offset: u64,
}

/// Clear to send a range. An IPC handle follows it for `method::DEVICE_WRITE`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Cts {
    pub start: u64,
    pub end: u64,
    /// Where the receive buffer is, if it is one run.
    pub address: u64,
    pub request: RequestId,
    pub method: u32,
    pub flags: u32,
    /// The number by which either end claims the copy, if it is `CLAIMABLE`.
    pub job: u32,
}

impl Cts {
    pub const ON_DEVICE: u32 = 1;
    /// The receiver copies the range itself if the sender is slow to claim it.
    pub const CLAIMABLE: u32 = 2;
}

/// What a CTS can ask for. A sender that cannot do it uses the next best.
pub(crate) mod method {
    /// `DATA` packets.
    pub const STREAM: u32 = 0;
    /// A cross-process copy into the receive buffer.
    pub const CMA_WRITE: u32 = 1;
    pub const BULK: u32 = 2;
    /// A GPU copy into the mapped receive buffer.
    pub const DEVICE_WRITE: u32 = 3;
    /// `CHUNK` packets.
    pub const DEVICE_CELLS: u32 = 4;
    pub const HOST_CELLS: u32 = 5;
}

/// The other end has dealt with some of the bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Fin {
    pub bytes: u64,
    /// An index into `Path::ALL`, or `UNCOUNTED`.
    pub path: u64,
}

impl Fin {
    /// The addressee need not add the bytes to its traffic.
    pub const UNCOUNTED: u64 = u64::MAX;
}

/// Stands for a send whose bytes may not leave yet, because GPU work is still writing them or the receiver has no room.
///
/// It goes at once, so the message keeps its place in the matching order and delays no later one. The *body* follows
/// as an ordinary message, eager or not, on `ContextId::BODIES`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Placeholder {
    pub len: u64,
    pub request: RequestId,
    /// The tag of the body.
    pub serial: u32,
}

/// Its cell is in shared host memory at `area`, or else an IPC handle follows.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Chunk {
    pub start: u64,
    pub len: u64,
    pub area: SharedAddress,
    pub cell: u64,
}

/// A packet that the protocol itself writes.
#[derive(Debug)]
pub(crate) struct Control {
    pub header: Header,
    pub payload: SmallVec<[u8; INLINE]>,
}

/// Error texts and layouts are cut or refused past this, so that every control packet fits the smallest ring.
pub(crate) const LONGEST_TAIL: usize = 1024;

impl Control {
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
    Header { kind, context: request.0, source: offset as u32, tag: (offset >> 32) as i32, following: 0 }
}

#[inline]
pub(crate) fn addressee(header: Header) -> RequestId {
    RequestId(header.context)
}

#[inline]
pub(crate) fn offset(header: Header) -> u64 {
    u64::from(header.tag as u32) << 32 | u64::from(header.source)
}

/// Splits a payload into its body and its tail.
pub(crate) fn split<T: Pod>(payload: &[u8]) -> Option<(T, &[u8])> {
    let (body, tail) = payload.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(body), tail))
}

const _: () = assert!(size_of::<Rts>() <= INLINE && size_of::<Cts>() <= INLINE && size_of::<Chunk>() <= INLINE);
