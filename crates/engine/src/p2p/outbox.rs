//! What waits to go to one peer, for lack of room or because a GPU has yet to deliver it.
//!
//! Envelopes leave in the order of their sends. Notes and the bytes of matched messages may overtake them.

use super::RequestId;
use super::device::{RelayFlow, Staging};
use super::request::Phase;
use super::single_copy::Write;
use super::wire::{Note, about, kind};
use crate::memory::copy_bytes;
use crate::naming::Peer;
use crate::report::Path;
use crate::{Engine, Error, Result};
use rankwire_gpu::Ticket;
use rankwire_ring::{Header, TRAY_BYTES};
use std::collections::VecDeque;
use std::ops::Range;

/// Bytes of a matched message sent in one round, before turning to what arrives.
const TURN: u64 = 128 << 10;
/// A message is cut into pieces so that both ends copy at once. Shorter ones cost more than that saves.
const SHORTEST_PIECE: u64 = 8 << 10;

/// A range of a send buffer on its way into packets.
pub(crate) struct Outflow {
    pub request: RequestId,
    pub range: Range<u64>,
    /// Host copies of the next bytes, if the buffer is on a device.
    pub staging: Option<Box<Staging>>,
}

impl Outflow {
    pub fn new(request: RequestId, range: Range<u64>) -> Self {
        Self { request, range, staging: None }
    }
}

pub(crate) enum Envelope {
    Eager(Header, Outflow),
    /// An offer, which leaves once the ticket is done; or a spoiled message, which has no request.
    Note(Note, RequestId, Option<Ticket>),
}

#[derive(Default)]
pub(crate) struct Outbox {
    notes: VecDeque<Note>,
    envelopes: VecDeque<Envelope>,
    pub streams: VecDeque<Outflow>,
    pub writes: VecDeque<Write>,
    pub relays: VecDeque<RelayFlow>,
    listed: bool,
}

impl Outbox {
    #[inline(always)]
    pub fn has_envelopes(&self) -> bool {
        !self.envelopes.is_empty()
    }

    fn is_empty(&self) -> bool {
        self.notes.is_empty()
            && self.envelopes.is_empty()
            && self.streams.is_empty()
            && self.writes.is_empty()
            && self.relays.is_empty()
    }

    pub fn waits_for_gpu(&self) -> bool {
        let staged = |flow: &Outflow| flow.staging.is_some();
        self.streams.front().is_some_and(staged)
            || self.envelopes.front().is_some_and(|envelope| match envelope {
                Envelope::Eager(_, flow) => staged(flow),
                Envelope::Note(_, _, ticket) => ticket.is_some(),
            })
    }

    /// Takes back a send that has not begun to leave.
    pub fn withdraw(&mut self, id: RequestId) {
        self.envelopes
            .retain(|(Envelope::Eager(_, Outflow { request, .. }) | Envelope::Note(_, request, _))| *request != id);
    }
}

impl Engine {
    /// The outbox for `peer`, which progress will now visit.
    pub(super) fn outbox(&mut self, peer: Peer) -> &mut Outbox {
        let outbox = &mut self.p2p.conversations.entry(peer).outbox;
        if !std::mem::replace(&mut outbox.listed, true) {
            self.p2p.busy.push(peer);
        }
        outbox
    }

    pub(super) fn tell(&mut self, peer: Peer, note: Note) -> Result<()> {
        if !(self.p2p.conversations.entry(peer).outbox.notes.is_empty() && self.push_note(peer, &note)?) {
            self.outbox(peer).notes.push_back(note);
        }
        Ok(())
    }

    pub(super) fn post(&mut self, peer: Peer, mut envelope: Envelope) -> Result<()> {
        // A copy from the GPU has only just started, and asking about it costs as much as starting the next.
        let fetching = matches!(&envelope, Envelope::Eager(_, flow) if flow.staging.is_some());
        if fetching
            || self.p2p.conversations.entry(peer).outbox.has_envelopes()
            || !self.push_envelope(peer, &mut envelope)?
        {
            self.outbox(peer).envelopes.push_back(envelope);
        }
        Ok(())
    }

    /// Fails a send that has not left, and gives what to send instead so that its receive fails too.
    pub(super) fn spoil(&mut self, id: RequestId, header: Header, error: Error) -> Envelope {
        let note = Note::new(Header { kind: kind::SPOILED, ..header }, &()).with_text(error.message());
        self.complete(id, Err(error));
        Envelope::Note(note, RequestId::DONE, None)
    }

    pub(crate) fn flush_outboxes(&mut self) -> Result<()> {
        let mut at = 0;
        while let Some(&peer) = self.p2p.busy.get(at) {
            self.flush_outbox(peer)?;
            let outbox = &mut self.p2p.conversations.entry(peer).outbox;
            outbox.listed = !outbox.is_empty();
            if outbox.listed {
                at += 1;
            } else {
                self.p2p.busy.swap_remove(at);
            }
        }
        Ok(())
    }

    fn flush_outbox(&mut self, peer: Peer) -> Result<()> {
        while let Some(note) = self.outbox(peer).notes.pop_front() {
            if !self.push_note(peer, &note)? {
                self.outbox(peer).notes.push_front(note);
                return Ok(());
            }
        }
        while let Some(mut envelope) = self.outbox(peer).envelopes.pop_front() {
            if !self.push_envelope(peer, &mut envelope)? {
                self.outbox(peer).envelopes.push_front(envelope);
                break;
            }
        }
        self.write_to_peer(peer)?;
        if let Some(mut flow) = self.outbox(peer).streams.pop_front()
            && !self.push_stream(peer, &mut flow)?
        {
            self.outbox(peer).streams.push_front(flow);
        }
        self.fill_relay(peer)
    }

    fn push_note(&mut self, peer: Peer, note: &Note) -> Result<bool> {
        let (from, len) = (note.payload.as_ptr(), note.payload.len());
        self.transport.prepare(peer, false)?;
        // SAFETY: the transport gives `len` bytes.
        let pushed =
            self.transport.push(peer, false, note.header, len, |to, _| unsafe { copy_bytes(from, to, len) })?;
        self.events += u64::from(pushed);
        Ok(pushed)
    }

    /// True once the envelope has left entirely.
    fn push_envelope(&mut self, peer: Peer, envelope: &mut Envelope) -> Result<bool> {
        let (id, header, ready) = match envelope {
            Envelope::Eager(header, flow) => (flow.request, *header, self.is_fetched(flow)),
            Envelope::Note(note, id, ticket) => {
                (*id, note.header, ticket.map_or(Ok(true), |ticket| self.is_done(ticket)))
            }
        };
        match ready {
            Ok(true) => {}
            Ok(false) => return Ok(false),
            Err(error) => *envelope = self.spoil(id, header, error),
        }
        match envelope {
            Envelope::Eager(header, flow) => self.push_eager(peer, header, flow),
            Envelope::Note(note, id, _) => {
                let pushed = self.push_note(peer, note)?;
                if let Some(request) = self.p2p.requests.pending(*id).filter(|_| pushed) {
                    request.phase = Phase::Offered;
                }
                Ok(pushed)
            }
        }
    }

    fn push_eager(&mut self, peer: Peer, header: &mut Header, flow: &mut Outflow) -> Result<bool> {
        let bulk = flow.range.end >= self.transport.shm.pipes.shortest as u64;
        let room = self.transport.prepare(peer, bulk)? as u64;
        if flow.range.end >= SHORTEST_PIECE / 2 {
            self.transport.bring_trays(peer);
        }
        let piece = if self.transport.is_local(peer) { room.min(SHORTEST_PIECE) } else { room };
        loop {
            let len = piece.min(flow.range.end - flow.range.start);
            header.following = (flow.range.end - flow.range.start - len) as u32;
            if !self.push_piece(peer, bulk, *header, flow, len)? {
                return Ok(false);
            }
            header.kind = kind::MORE;
            if flow.range.is_empty() {
                return Ok(true);
            }
        }
    }

    /// True once the flow needs no more turns.
    fn push_stream(&mut self, peer: Peer, flow: &mut Outflow) -> Result<bool> {
        let Some(request) = self.p2p.requests.pending(flow.request) else { return Ok(true) };
        let (partner, total) = (request.partner, request.buffer.len());
        let room = self.transport.prepare(peer, true)? as u64;
        self.transport.bring_trays(peer);
        // The receiver idles during the first piece and the sender during the last, so short messages take small ones.
        let piece = if self.transport.is_local(peer) {
            room.min((total / 8).next_power_of_two().clamp(SHORTEST_PIECE, TRAY_BYTES as u64))
        } else {
            room
        };
        let turn_ends = flow.range.start + TURN;
        while !flow.range.is_empty() && flow.range.start < turn_ends {
            match self.is_fetched(flow) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => return self.fail(flow.request, error).map(|()| true),
            }
            let end = flow.staging.as_ref().map_or(flow.range.end, |staging| staging.front().1.end);
            let len = piece.min(end - flow.range.start);
            if !self.push_piece(peer, true, about(kind::DATA, partner, flow.range.start), flow, len)? {
                break;
            }
        }
        Ok(flow.range.is_empty())
    }

    #[inline]
    fn push_piece(&mut self, peer: Peer, bulk: bool, header: Header, flow: &mut Outflow, len: u64) -> Result<bool> {
        let staged = flow.staging.as_ref().map(|staging| staging.front());
        let (source, at) = match &staged {
            Some((copy, range)) => (copy, flow.range.start - range.start),
            None => (&self.p2p.requests[flow.request].buffer, flow.range.start),
        };
        // SAFETY: the source is on the host and holds the range, and the transport gives `len` bytes.
        let fill = |to, handoff: &mut _| unsafe { source.hand_over(at, to, len as usize, handoff) };
        if !self.transport.push(peer, bulk, header, len as usize, fill)? {
            return Ok(false);
        }
        let path = self.transport.packet_path(peer);
        self.count_sent(peer, if staged.is_some() && path != Path::Network { Path::GpuHostStaging } else { path }, len);
        flow.range.start += len;
        self.events += 1;
        self.advance(flow.request, len);
        Ok(true)
    }
}
