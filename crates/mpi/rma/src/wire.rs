//! The messages between an origin and a target's server, on the point-to-point context of the window's own channel.
//!
//! A request is a `Header`, followed in the same message by the target's layout and the operand if all fit. Otherwise
//! those follow as messages of their own. One message may hold several requests. A server answers each origin in the
//! order of its requests, so tags are fixed.

use crate::lock::{Entry, LockKind};
use crate::update::Update;
use bytemuck::{Pod, Zeroable};
use rankwire_datatype::{Named, Op};
use rankwire_engine::{Error, ErrorClass, Result, Tag};

pub(crate) const REQUEST: Tag = Tag(0);
/// A layout or an operand that did not fit in its request.
pub(crate) const PAYLOAD: Tag = Tag(1);
/// Fetched data, or an ack.
pub(crate) const REPLY: Tag = Tag(2);
/// From `Window::post` to `Window::start`.
pub(crate) const POSTED: Tag = Tag(3);
/// From `Window::complete` to `Window::wait`.
pub(crate) const COMPLETED: Tag = Tag(4);

/// Short requests leave together up to this length, and an operand this short is always copied.
pub(crate) const LONGEST_REQUEST: u64 = 4096;
/// One request on host memory may be this long, since a second message costs more than two copies.
pub(crate) const LONGEST_HOST_REQUEST: u64 = 24 << 10;
/// The longest message before an origin has sent `Action::GrowInbox`. It keeps the memory of an idle window small.
pub(crate) const LONGEST_FIRST_REQUEST: u64 = 128;
pub(crate) const LONGEST_ACK: u64 = 256;

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Put,
    Get,
    Update {
        update: Update,
        fetch: bool,
    },
    /// This and the next two are answered with an ack, once all that came before is done.
    Lock(Entry),
    Unlock(Entry),
    Flush,
    /// From the server's own rank.
    Close,
    /// Makes room for a message of the header's `len`.
    GrowInbox,
}

impl Action {
    #[inline]
    pub fn encode(self) -> [u8; 4] {
        let entry = |entry| if let Entry::Queued(kind) = entry { kind as u8 } else { u8::MAX };
        match self {
            Self::Put => [0, 0, 0, 0],
            Self::Get => [1, 0, 0, 0],
            Self::Update { update: Update { op, element }, fetch } => {
                [2, op.map_or(u8::MAX, |op| op as u8), element as u8, fetch.into()]
            }
            Self::Lock(how) => [3, entry(how), 0, 0],
            Self::Unlock(how) => [4, entry(how), 0, 0],
            Self::Flush => [5, 0, 0, 0],
            Self::Close => [6, 0, 0, 0],
            Self::GrowInbox => [7, 0, 0, 0],
        }
    }

    #[inline]
    pub fn decode(bytes: [u8; 4]) -> Self {
        let [code, op, element, fetch] = bytes.map(usize::from);
        let entry = || [LockKind::Shared, LockKind::Exclusive].get(op).copied().map_or(Entry::Unqueued, Entry::Queued);
        match code {
            0 => Self::Put,
            1 => Self::Get,
            2 => {
                let update = Update { op: Op::ALL.get(op).copied(), element: Named::ALL[element] };
                Self::Update { update, fetch: fetch != 0 }
            }
            3 => Self::Lock(entry()),
            4 => Self::Unlock(entry()),
            5 => Self::Flush,
            6 => Self::Close,
            _ => Self::GrowInbox,
        }
    }

    /// For `len` bytes of the target.
    #[inline]
    pub fn operand_len(self, len: u64) -> u64 {
        match self {
            Self::Put => len,
            Self::Update { update, .. } => update.operand_of(&(0..len)).end,
            _ => 0,
        }
    }

    #[inline]
    pub fn fetches(self) -> bool {
        matches!(self, Self::Get | Self::Update { fetch: true, .. })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    action: [u8; 4],
    pub is_whole: u32,
    pub offset: i64,
    pub len: u64,
    pub layout_len: u64,
}

impl Header {
    pub const SIZE: u64 = size_of::<Self>() as u64;

    pub fn new(action: Action) -> Self {
        Self { action: action.encode(), is_whole: 1, ..Self::zeroed() }
    }

    pub fn action(&self) -> Action {
        Action::decode(self.action)
    }
}

/// The ack for a lock that would have had to queue.
pub(crate) const REFUSAL: [u8; 1] = [2];

/// Empty for success; else whether the fault is one of range, and its text.
pub(crate) fn write_ack(failure: Option<Error>) -> Vec<u8> {
    let Some(error) = failure else { return Vec::new() };
    let is_range = u8::from(error.class() == ErrorClass::RmaRange);
    [is_range].into_iter().chain(error.message().bytes()).take(LONGEST_ACK as usize).collect()
}

pub(crate) fn read_ack(ack: &[u8]) -> Result<()> {
    let [is_range, text @ ..] = ack else { return Ok(()) };
    let class = if *is_range != 0 { ErrorClass::RmaRange } else { ErrorClass::Other };
    Err(Error::new(class, format!("an earlier operation failed at its target: {}", String::from_utf8_lossy(text))))
}
