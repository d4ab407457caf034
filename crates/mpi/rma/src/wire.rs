//! The messages between an origin and a target's server, on the point-to-point context of the window's own channel.
//!
//! A request is a `Header`, followed in the same message by the target's layout and the operand if all fit. Otherwise
//! those follow as messages of their own. A server answers each origin in the order of its requests, so tags are fixed.

use crate::lock::LockKind;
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

pub(crate) const LONGEST_REQUEST: u64 = 4096;
/// The longest before an origin has sent `Action::GrowInbox`. It keeps the memory of an idle window small.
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
    Lock(LockKind),
    Unlock(LockKind),
    Flush,
    /// From the server's own rank.
    Close,
    /// Makes room for the longest request.
    GrowInbox,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    action: [u8; 7],
    pub is_whole: u8,
    pub offset: i64,
    pub len: u64,
    pub layout_len: u64,
}

impl Header {
    pub const SIZE: u64 = size_of::<Self>() as u64;

    pub fn new(action: Action) -> Self {
        let [code, op, element, fetch] = match action {
            Action::Put => [0, 0, 0, 0],
            Action::Get => [1, 0, 0, 0],
            Action::Update { update: Update { op, element }, fetch } => {
                [2, op.map_or(u8::MAX, |op| op as u8), element as u8, fetch.into()]
            }
            Action::Lock(kind) => [3, kind as u8, 0, 0],
            Action::Unlock(kind) => [4, kind as u8, 0, 0],
            Action::Flush => [5, 0, 0, 0],
            Action::Close => [6, 0, 0, 0],
            Action::GrowInbox => [7, 0, 0, 0],
        };
        Self { action: [code, op, element, fetch, 0, 0, 0], is_whole: 1, ..Self::zeroed() }
    }

    pub fn action(&self) -> Action {
        let [code, op, element, fetch, ..] = self.action.map(usize::from);
        let kind = if op == LockKind::Shared as usize { LockKind::Shared } else { LockKind::Exclusive };
        match code {
            0 => Action::Put,
            1 => Action::Get,
            2 => {
                let update = Update { op: Op::ALL.get(op).copied(), element: Named::ALL[element] };
                Action::Update { update, fetch: fetch != 0 }
            }
            3 => Action::Lock(kind),
            4 => Action::Unlock(kind),
            5 => Action::Flush,
            6 => Action::Close,
            _ => Action::GrowInbox,
        }
    }
}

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
