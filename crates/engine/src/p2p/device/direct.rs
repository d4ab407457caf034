//! Choosing the path of an offered message with a device end, and the one-copy path through IPC.

use super::Then;
use super::exposure::Mapped;
use crate::p2p::RequestId;
use crate::p2p::request::Request;
use crate::p2p::wire::{Offer, method};
use crate::report::Path;
use crate::{Engine, Result};
use rankwire_gpu::{Place, Ticket};
use std::ops::Range;

/// On a shared GPU, a relay through a device buffer costs a context switch; below this the host is quicker.
const SHORTEST_DEVICE_RELAY: u64 = 6 << 20;

/// A copy between a request's buffer and the other end's.
pub(super) struct Copy {
    request: RequestId,
    other: Mapped,
    len: u64,
}

impl Engine {
    /// Adds to an offer what the receiver needs to know of a device buffer: the tail, and when it may leave.
    pub(crate) fn offer_device(&mut self, id: RequestId, offer: &mut Offer) -> Result<(Vec<u8>, Option<Ticket>)> {
        let (buffer, peer) = (self.p2p.requests[id].buffer.clone(), self.p2p.requests[id].peer);
        if let Place::Device(device) = buffer.place() {
            (offer.flags, offer.gpu) = (offer.flags | Offer::ON_DEVICE, self.gpus.uuid(device));
        }
        let exposure = (self.is_local(peer) && peer != self.me()).then(|| self.expose(&buffer)).flatten();
        offer.flags |= if exposure.is_some() { Offer::EXPOSED } else { 0 };
        let is_shared = offer.flags & (Offer::EXPOSED | Offer::BULK) != 0;
        Ok((exposure.unwrap_or_default(), if is_shared { self.settle(buffer.place())? } else { None }))
    }

    pub(crate) fn accept_device(&mut self, id: RequestId, offer: &Offer, exposure: &[u8]) -> Result<()> {
        let Request { peer, remaining: len, ref buffer, .. } = self.p2p.requests[id];
        let (buffer, place) = (buffer.clone(), buffer.place());
        let (Place::Device(device), true) = (place, offer.flags & Offer::ON_DEVICE != 0) else {
            return self.ask(id, method::HOST_RELAY, 0..len);
        };
        let shares_gpu = self.gpus.uuid(device) == offer.gpu;
        let sender_should_copy = shares_gpu && self.name_of(peer) < self.name_of(self.me());
        let is_exposed = offer.flags & Offer::EXPOSED != 0;
        if sender_should_copy && let Some(ours) = self.expose(&buffer) {
            return self.ask_for_write(id, place, &ours);
        }
        if is_exposed && let Some(other) = self.map_exposed(peer, exposure, device) {
            self.p2p.device.copies.push(Copy { request: id, other, len });
            return Ok(());
        }
        // Mapping can work one way only.
        if !sender_should_copy && let Some(ours) = self.expose(&buffer) {
            return self.ask_for_write(id, place, &ours);
        }
        let through_device = !is_exposed && (!shares_gpu || len >= SHORTEST_DEVICE_RELAY);
        self.ask(id, if through_device { method::DEVICE_RELAY } else { method::HOST_RELAY }, 0..len)
    }

    fn ask_for_write(&mut self, id: RequestId, place: Place, exposure: &[u8]) -> Result<()> {
        let Request { peer, remaining, .. } = self.p2p.requests[id];
        let note = self.question(id, method::DEVICE_WRITE, 0..remaining).with_tail(exposure);
        let Some(ticket) = self.settle(place)? else { return self.tell(peer, note) };
        self.after(ticket, id, Then::Advance(0, Some((peer, note))), None);
        Ok(())
    }

    pub(crate) fn write_to_device(&mut self, id: RequestId, range: Range<u64>, exposure: &[u8]) {
        let Request { peer, ref buffer, .. } = self.p2p.requests[id];
        let mapped =
            if let Place::Device(device) = buffer.place() { self.map_exposed(peer, exposure, device) } else { None };
        match mapped {
            Some(other) => self.p2p.device.copies.push(Copy { request: id, other, len: range.end }),
            None => self.relay(id, range, false),
        }
    }

    #[inline(always)]
    pub(crate) fn launch_copies(&mut self) -> Result<()> {
        if self.p2p.device.copies.is_empty() { Ok(()) } else { self.launch_gathered() }
    }

    #[inline(never)]
    fn launch_gathered(&mut self) -> Result<()> {
        let mut copies = std::mem::take(&mut self.p2p.device.copies);
        copies.retain(|copy| self.p2p.requests.pending(copy.request).is_some());
        while let Some(place) = copies.first().map(|copy| copy.other.span().place) {
            let batch: Vec<_> = copies.extract_if(.., |copy| copy.other.span().place == place).collect();
            let spans = batch.iter().map(|Copy { request, other, len }| {
                let Request { buffer, is_send, .. } = &self.p2p.requests[*request];
                if *is_send { (other.span(), buffer.span(0), *len) } else { (buffer.span(0), other.span(), *len) }
            });
            // SAFETY: both requests stay pending, and the mappings held, until the ticket is done.
            let launched = unsafe { self.gpus.copy_many(&spans.collect::<Vec<_>>()) };
            for Copy { request, other, len } in batch {
                match &launched {
                    Ok(ticket) => self.report_after(*ticket, request, len, Path::GpuIpc, Some(Box::new(other))),
                    Err(error) => self.fail(request, error.clone().into())?,
                }
            }
        }
        Ok(())
    }
}
