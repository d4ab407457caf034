//! What waits to go to one peer, for lack of room or because a GPU has yet to deliver it.
//!
//! Envelopes leave in the order of their sends. Control packets and the bytes of matched messages may overtake them.

use super::gpu::Staged;
use crate::naming::RequestId;
use crate::p2p::wire::{Control, kind};
use rankwire_ring::Header;
use std::collections::VecDeque;
use std::ops::Range;

/// How the bytes of a flow reach the peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Via {
    Packets,
    HostCells { to_device: bool },
    DeviceCells,
}

/// A range of a send buffer on its way out.
pub(crate) struct Flow {
    pub request: RequestId,
    pub range: Range<u64>,
    pub via: Via,
    /// Copies of the next bytes, unless they go from a host buffer into packets.
    pub staged: VecDeque<Staged>,
}

impl Flow {
    pub fn new(request: RequestId, range: Range<u64>, via: Via) -> Self {
        Self { request, range, via, staged: VecDeque::new() }
    }

    /// The bytes that have neither left nor been staged.
    pub fn unstaged(&self) -> Range<u64> {
        self.staged.back().map_or(self.range.start, |chunk| chunk.range.end)..self.range.end
    }
}

/// A range that a cross-process copy moves between a request's buffer and the peer's, which starts at `address`.
pub(crate) struct CmaCopy {
    pub request: RequestId,
    pub range: Range<u64>,
    pub address: u64,
}

pub(crate) enum Envelope {
    Eager(Header, Flow),
    /// An RTS or a placeholder; or a failed send, whose request is `DONE`.
    Control(Control, RequestId),
}

impl Envelope {
    /// A message whose receive fails with this text.
    pub fn failed(header: Header, text: &str) -> Self {
        Self::Control(Control::new(Header { kind: kind::SEND_FAILED, ..header }, &()).with_text(text), RequestId::DONE)
    }
}

/// Bytes of a send that count as dealt with once a packet has left.
pub(crate) type Owed = (RequestId, u64);

#[derive(Default)]
pub(crate) struct Outbox {
    pub control: VecDeque<(Control, Option<Owed>)>,
    /// `None` is one that has been withdrawn, and is never first.
    pub envelopes: VecDeque<Option<Envelope>>,
    /// The position of the first of them.
    first_position: u32,
    pub flows: VecDeque<Flow>,
    pub cma_copies: VecDeque<CmaCopy>,
    /// Sends whose last packet waits in the network's queue, each with the number of the packet after it.
    pub departing: VecDeque<(u64, Owed)>,
    /// Whether the peer is among the busy ones.
    pub is_listed: bool,
}

impl Outbox {
    #[inline(always)]
    pub fn has_envelopes(&self) -> bool {
        !self.envelopes.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.control.is_empty()
            && self.envelopes.is_empty()
            && self.flows.is_empty()
            && self.cma_copies.is_empty()
            && self.departing.is_empty()
    }

    pub fn waits_for_gpu(&self) -> bool {
        let is_staging = |flow: &Flow| flow.staged.front().is_some_and(|chunk| chunk.token.is_some());
        self.flows.front().is_some_and(is_staging)
            || matches!(self.envelopes.front(), Some(Some(Envelope::Eager(_, flow))) if is_staging(flow))
    }

    /// Gives the envelope's position, for `withdraw`.
    pub fn queue(&mut self, envelope: Envelope) -> u32 {
        self.envelopes.push_back(Some(envelope));
        self.first_position.wrapping_add(self.envelopes.len() as u32 - 1)
    }

    /// Takes back the envelope of a send that has not begun to leave.
    pub fn withdraw(&mut self, position: u32) -> Option<Envelope> {
        let envelope = self.envelopes.get_mut(position.wrapping_sub(self.first_position) as usize)?.take();
        self.drop_empty_front();
        envelope
    }

    pub fn drop_empty_front(&mut self) {
        while self.envelopes.pop_front_if(|envelope| envelope.is_none()).is_some() {
            self.first_position = self.first_position.wrapping_add(1);
        }
    }
}
