//! Long and synchronous messages: the sender offers, and the receiver picks the path.
//!
//! Each end counts down the bytes that remain, whoever moves them and in whatever order, so a path that fails
//! half way is simply replaced by asking for that range again.

use super::RequestId;
use super::outbox::{Envelope, Outflow};
use super::request::{Phase, Request};
use super::single_copy::Write;
use super::wire::{Ask, Moved, Note, Offer, kind, method};
use crate::memory::one_way_room;
use crate::naming::Peer;
use crate::report::Path;
use crate::transport::Bulk;
use crate::{Engine, Result};
use bytemuck::Zeroable;
use rankwire_ring::Header;
use std::ops::Range;

/// What else this rank is moving, as far as the latest offers each way show.
#[derive(Default)]
pub(crate) struct Load {
    offered: Option<RequestId>,
    accepted: Option<RequestId>,
    /// The receive that was started together with an offer.
    paired: Option<RequestId>,
    /// The bytes accepted since a moment when none were in flight. Together they may exceed the cache.
    incoming: u64,
    /// Whether they are all that this rank moves, and fit [`one_way_room`].
    stays_cached: bool,
}

impl Load {
    /// How many bytes compete for the cache while an offered message of `len` lands.
    #[inline(always)]
    pub fn volume(&self, len: u64) -> u64 {
        if self.stays_cached { 0 } else { self.incoming.max(len) }
    }
}

impl Engine {
    /// The other end of a request that has not ended.
    fn pending_peer(&mut self, id: Option<RequestId>) -> Option<Peer> {
        Some(self.p2p.requests.pending(id?)?.peer)
    }

    /// Whether this rank has a long message of its own under way, or had one in a send-and-receive that has not ended.
    ///
    /// A late message must go the way of the others. Else its bytes change caches, which makes its sender late again.
    pub(super) fn is_in_exchange(&mut self) -> bool {
        [self.p2p.load.offered, self.p2p.load.paired].into_iter().any(|id| self.pending_peer(id).is_some())
    }

    /// Notes that one call has started both requests.
    #[inline]
    pub(crate) fn pair(&mut self, send: RequestId, receive: RequestId) {
        if self.p2p.load.offered == Some(send) {
            self.p2p.load.paired = Some(receive);
        }
    }

    pub(super) fn offer(&mut self, id: RequestId, envelope: Header) -> Result<Envelope> {
        let earlier = self.p2p.load.offered.replace(id);
        let is_busy = self.pending_peer(earlier).is_some_and(|peer| peer != self.p2p.requests[id].peer);
        let Request { buffer, .. } = &self.p2p.requests[id];
        let address = buffer.contiguous().filter(|_| buffer.is_on_host()).unwrap_or(0) as u64;
        let flags = if self.bulk(id, id).is_some() { Offer::BULK } else { 0 } | if is_busy { Offer::BUSY } else { 0 };
        let mut offer = Offer { len: buffer.len(), address, request: id, flags, ..Offer::zeroed() };
        let (exposure, ticket) =
            if buffer.is_on_host() { (Vec::new(), None) } else { self.offer_device(id, &mut offer)? };
        let note = Note::new(Header { kind: kind::OFFER, ..envelope }, &offer).with_tail(&exposure);
        Ok(Envelope::Note(note, id, ticket))
    }

    /// Starts moving a message that has been bound to receive `id`.
    pub(super) fn accept(&mut self, id: RequestId, offer: &Offer, tail: &[u8]) -> Result<()> {
        let request = &mut self.p2p.requests[id];
        request.partner = offer.request;
        let (peer, len, on_host) = (request.peer, request.remaining, request.buffer.is_on_host());
        let earlier = self.p2p.load.accepted.replace(id);
        let also_from = self.pending_peer(earlier);
        self.p2p.load.incoming = len + also_from.map_or(0, |_| self.p2p.load.incoming);
        let on_all_ranks = self.p2p.load.incoming.saturating_mul(self.neighbours().len() as u64);
        self.p2p.load.stays_cached = on_all_ranks <= one_way_room() as u64 && !self.is_in_exchange();
        if len < offer.len || len == 0 {
            self.tell(
                peer,
                Note::about(kind::MOVED, offer.request, &Moved { bytes: offer.len - len, path: u64::MAX }),
            )?;
        }
        if len == 0 {
            self.conclude(id);
            Ok(())
        } else if peer == self.me() {
            self.accept_own(id, offer.request, len)
        } else if !self.transport.is_local(peer) {
            self.accept_remote(id, offer, len)
        } else if !on_host || offer.flags & Offer::ON_DEVICE != 0 {
            self.accept_device(id, offer, tail).or_else(|error| self.fail(id, error))
        } else if self.prefers_single_copy(id, offer) {
            self.single_copy(id, offer, also_from)
        } else {
            self.ask(id, method::STREAM, 0..len)
        }
    }

    fn accept_own(&mut self, id: RequestId, send: RequestId, len: u64) -> Result<()> {
        let (to, from) = (self.p2p.requests[id].buffer.clone(), self.p2p.requests[send].buffer.part(0..len));
        match self.copy_buffer(&to, &from) {
            Ok(None) => self.moved(id, len, Path::WithinProcess),
            Ok(Some(ticket)) => {
                self.report_after(ticket, id, len, Path::WithinProcess, None);
                Ok(())
            }
            Err(error) => self.fail(id, error),
        }
    }

    fn accept_remote(&mut self, id: RequestId, offer: &Offer, len: u64) -> Result<()> {
        let usable = offer.flags & Offer::BULK != 0 && len == offer.len;
        let Some(bulk) = self.bulk(id, id).filter(|bulk| usable && matches!(self.settle(bulk.place), Ok(None))) else {
            return self.ask(id, method::STREAM, 0..len);
        };
        self.transport
            .network
            .as_mut()
            .map_or(Ok(()), |network| network.receive_bulk(Bulk { len: len as usize, ..bulk }))?;
        self.ask(id, method::BULK, 0..len)
    }

    /// The request's buffer as the network would take it, if it can.
    fn bulk(&self, id: RequestId, receive: RequestId) -> Option<Bulk> {
        let Request { buffer, peer, .. } = &self.p2p.requests[id];
        let (network, place) = (self.transport.network.as_ref()?, buffer.place());
        let address = buffer.contiguous().filter(|_| !self.transport.is_local(*peer) && network.carries(place))?;
        let (cookie, token) = (bytemuck::cast(receive), bytemuck::cast(id));
        Some(Bulk { process: self.name_of(*peer), cookie, token, address, len: buffer.len() as usize, place })
    }

    pub(super) fn ask(&mut self, id: RequestId, method: u32, range: Range<u64>) -> Result<()> {
        let Request { buffer, peer, .. } = &self.p2p.requests[id];
        self.tell(*peer, self.question(id, method, range, buffer.contiguous().unwrap_or(0) as u64))
    }

    pub(super) fn question(&self, id: RequestId, method: u32, range: Range<u64>, detail: u64) -> Note {
        let ask = Ask { start: range.start, end: range.end, detail, request: id, method };
        Note::about(kind::ASK, self.p2p.requests[id].partner, &ask)
    }

    pub(super) fn on_ask(&mut self, peer: Peer, id: RequestId, ask: &Ask, tail: &[u8]) -> Result<()> {
        let claimed = ask.method == method::DEVICE_WRITE_UNLESS_CLAIMED
            && self.transport.inlet_from(peer).is_some_and(|(inlet, _)| inlet.claim(ask.detail as u32));
        let Some(request) = self.p2p.requests.pending(id) else { return Ok(()) };
        (request.phase, request.partner) = (Phase::Moving, ask.request);
        let range = ask.start..ask.end.min(request.buffer.len());
        match ask.method {
            method::WRITE => {
                self.outbox(peer).writes.push_back(Write { request: id, range, address: ask.detail });
                Ok(())
            }
            method::BULK => {
                self.count_sent(peer, Path::Network, range.end);
                let bulk = self.bulk(id, ask.request);
                self.transport.network.as_mut().zip(bulk).map_or(Ok(()), |(network, bulk)| network.send_bulk(bulk))
            }
            method::DEVICE_WRITE_UNLESS_CLAIMED if !claimed => Ok(()),
            method::DEVICE_WRITE | method::DEVICE_WRITE_UNLESS_CLAIMED => {
                self.write_to_device(id, range, tail);
                Ok(())
            }
            method::DEVICE_RELAY | method::HOST_RELAY => {
                self.p2p.conversations.entry(peer).relay.note_ask(ask);
                self.relay(id, range, ask.method == method::DEVICE_RELAY);
                Ok(())
            }
            _ => {
                self.outbox(peer).streams.push_back(Outflow::new(id, range));
                Ok(())
            }
        }
    }
}
