//! Choosing the path of an offered message with a device end, and the one-copy path through IPC.

use super::Then;
use super::exposure::Mapped;
use crate::p2p::RequestId;
use crate::p2p::evidence::Contest;
use crate::p2p::request::Request;
use crate::p2p::wire::{Ask, Offer, method};
use crate::report::Path;
use crate::{Engine, Result};
use rankwire_gpu::{Place, Ticket};
use std::ops::Range;
use std::time::{Duration, Instant};

/// On a shared GPU, a relay through a device buffer costs a context switch; below this the host is quicker.
const SHORTEST_DEVICE_RELAY: u64 = 6 << 20;

/// Above this, staging costs more than a context switch.
const LONGEST_CONTESTED: u64 = 2 << 20;
/// About two context switches, which is what taking over may cost.
const PATIENCE: Duration = Duration::from_micros(300);

/// A copy that the sender has been asked to do.
pub(super) struct Delegated {
    request: RequestId,
    job: u32,
    since: Instant,
    /// Of the send buffer.
    exposure: Box<[u8]>,
}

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
        let is_neighbour = self.is_local(peer) && peer != self.me();
        if is_neighbour {
            self.give_head_start(id)?;
        }
        let exposure = is_neighbour.then(|| self.expose(&buffer)).flatten();
        offer.flags |= if exposure.is_some() { Offer::EXPOSED } else { 0 };
        let is_shared = offer.flags & (Offer::EXPOSED | Offer::BULK) != 0;
        Ok((exposure.unwrap_or_default(), if is_shared { self.settle(buffer.place())? } else { None }))
    }

    pub(crate) fn accept_device(&mut self, id: RequestId, offer: &Offer, exposure: &[u8]) -> Result<()> {
        let Request { peer, remaining: len, ref buffer, .. } = self.p2p.requests[id];
        let (buffer, place) = (buffer.clone(), buffer.place());
        let (Place::Device(device), true) = (place, offer.flags & Offer::ON_DEVICE != 0) else {
            return self.ask_for_relay(id, method::HOST_RELAY, 0..len);
        };
        let shares_gpu = self.gpus.uuid(device) == offer.gpu;
        let sender_should_copy = shares_gpu && self.name_of(peer) < self.name_of(self.me());
        let is_exposed = offer.flags & Offer::EXPOSED != 0;
        let is_contested = shares_gpu && is_exposed && len <= LONGEST_CONTESTED;
        if is_contested && self.takes_challenger(id, Contest::HostRelay) {
            return self.tell(peer, self.question(id, method::HOST_RELAY, 0..len, Ask::ON_DEVICE | Ask::CONTESTED));
        }
        if sender_should_copy && let Some(ours) = self.expose(&buffer) {
            if !is_exposed {
                return self.ask_for_write(id, place, &ours);
            }
            if self.settle(place)?.is_none() {
                return self.delegate(id, &ours, exposure);
            }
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
        self.ask_for_relay(id, if through_device { method::DEVICE_RELAY } else { method::HOST_RELAY }, 0..len)
    }

    fn ask_for_write(&mut self, id: RequestId, place: Place, exposure: &[u8]) -> Result<()> {
        let Request { peer, remaining, .. } = self.p2p.requests[id];
        let note = self.question(id, method::DEVICE_WRITE, 0..remaining, 0).with_tail(exposure);
        let Some(ticket) = self.settle(place)? else { return self.tell(peer, note) };
        self.after(ticket, id, Then::Advance(0, Some((peer, note))), None);
        Ok(())
    }

    fn delegate(&mut self, id: RequestId, ours: &[u8], theirs: &[u8]) -> Result<()> {
        let Request { peer, remaining, .. } = self.p2p.requests[id];
        let count = &mut self.p2p.conversations.entry(peer).delegations;
        let job = std::mem::replace(count, count.wrapping_add(1));
        let delegated = Delegated { request: id, job, since: Instant::now(), exposure: theirs.into() };
        self.p2p.device.delegated.push_back(delegated);
        self.tell(
            peer,
            self.question(id, method::DEVICE_WRITE_UNLESS_CLAIMED, 0..remaining, job.into()).with_tail(ours),
        )
    }

    /// Does the copies that a sender has left unclaimed, being outside MPI.
    pub(super) fn take_over_copies(&mut self) {
        let requests = &mut self.p2p.requests;
        self.p2p.device.delegated.retain(|it| requests.pending(it.request).is_some());
        while let Some(late) = self.p2p.device.delegated.pop_front_if(|it| it.since.elapsed() > PATIENCE) {
            let Request { peer, remaining: len, ref buffer, .. } = self.p2p.requests[late.request];
            if let Place::Device(device) = buffer.place()
                && self.transport.outlet_to(peer).is_some_and(|outlet| outlet.writer.is_next_job(late.job))
                && let Some(other) = self.map_exposed(peer, &late.exposure, device)
                && self.transport.outlet_to(peer).is_some_and(|outlet| outlet.writer.claim(late.job))
            {
                self.p2p.device.copies.push(Copy { request: late.request, other, len });
            }
        }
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
