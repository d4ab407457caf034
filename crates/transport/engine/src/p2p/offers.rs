//! Offers: work on a neighbour's memory that this rank could do by cross-process copy, and that the neighbour does
//! sooner if it happens to be polling.
//!
//! The offer is a packet in the pair's ring. Whichever end claims it first does the work, so a neighbour that is outside
//! MPI is never waited for: this rank takes the offer back, and the packet is skipped when it is read at last.

use super::state::endpoint::Offer;
use super::wire::kind;
use crate::engine::Engine;
use crate::naming::Peer;
use rankwire_copy::StorePolicy;
use rankwire_ring::Header;
use std::time::{Duration, Instant};

/// After each miss in a row, twice as many offers are left unmade, up to this power of two.
const MOST_MISSES: u8 = 6;
/// A peer that has taken many in a row is likely to be back soon, so an offer to it stands up to this many times longer.
const MOST_HITS: u8 = 8;
/// An exchange of such packets is worth bounce buffers.
const SHORTEST_BOUNCED: usize = 4 << 10;

/// Does the work that `offer` describes and writes its answer, or does nothing and returns false. It must not wait.
pub type Performer = unsafe fn(offer: &[u8], answer: *mut u8) -> bool;

pub enum OfferOutcome {
    Pending,
    /// The peer has done nothing, and never will.
    Untaken,
    Done,
}

impl Engine {
    /// Until this is called, offers are left alone.
    pub fn take_offers_with(&mut self, performer: Performer) {
        self.p2p.performer = Some(performer);
    }

    /// Makes an offer that stands for `patience`, unless that is unlikely to pay or another to this peer is open.
    ///
    /// # Safety
    /// Until `poll_offer` says that it is over, the peer's performer may be run on `offer` and `answer_len` bytes.
    pub unsafe fn offer(&mut self, peer: Peer, offer: &[u8], answer_len: usize, patience: Duration) -> bool {
        let is_oversubscribed = self.is_oversubscribed();
        let offers = &mut self.p2p.endpoints.entry(peer).offers;
        if is_oversubscribed || !matches!(offers.latest, Offer::Over) {
            return false;
        }
        if offers.to_skip > 0 {
            offers.to_skip -= 1;
            return false;
        }
        // Offers that were taken back must not fill the ring of a peer that stays away.
        if offers.misses > 0 && !self.transport.has_read_all(peer) {
            return false;
        }
        let header =
            Header { kind: kind::OFFER, context: offers.number, source: answer_len as u32, ..Header::default() };
        // SAFETY: the packet has room for the offer.
        let is_made =
            push(self, peer, header, offer.len(), |to, stores| unsafe { stores.copy(offer.as_ptr(), to, offer.len()) });
        if is_made {
            let offers = &mut self.p2p.endpoints.entry(peer).offers;
            offers.latest = Offer::Made(patience * u32::from(offers.hits.max(1)));
        }
        is_made
    }

    /// Whether `poll_offer` has an answer. Unlike that, it does not read the clock.
    #[inline]
    pub fn is_offer_answered(&self, peer: Peer) -> bool {
        self.p2p.endpoints.get(peer).is_some_and(|endpoint| matches!(endpoint.offers.latest, Offer::Answered { .. }))
    }

    /// While any caller has said so, waits on shared memory poll the rings from the start.
    pub fn expect_offers(&mut self, expects: bool) {
        self.p2p.expecting_offers = self.p2p.expecting_offers.wrapping_add_signed(if expects { 1 } else { -1 });
    }

    /// Call this after `offer`, between rounds of progress, until it is not pending. It fills `answer` when done.
    pub fn poll_offer(&mut self, peer: Peer, answer: &mut Vec<u8>) -> OfferOutcome {
        let offers = &mut self.p2p.endpoints.entry(peer).offers;
        let is_done = match offers.latest {
            Offer::Answered { is_done } => is_done,
            Offer::Made(patience) => {
                offers.latest = Offer::Open(Instant::now() + patience);
                return OfferOutcome::Pending;
            }
            Offer::Open(until) if until <= Instant::now() => {
                if !self.transport.send_ring(peer).is_none_or(|ring| ring.writer.ring().claim_offer(offers.number)) {
                    offers.latest = Offer::Claimed;
                    return OfferOutcome::Pending;
                }
                false
            }
            _ => return OfferOutcome::Pending,
        };
        (offers.latest, offers.number) = (Offer::Over, offers.number.wrapping_add(1));
        offers.misses = if is_done { 0 } else { MOST_MISSES.min(offers.misses + 1) };
        offers.hits = if is_done { MOST_HITS.min(offers.hits + 1) } else { 0 };
        offers.to_skip = (1 << offers.misses) / 2;
        std::mem::swap(answer, &mut offers.answer);
        if is_done { OfferOutcome::Done } else { OfferOutcome::Untaken }
    }
}

fn push(
    engine: &mut Engine,
    peer: Peer,
    header: Header,
    len: usize,
    fill: impl FnMut(*mut u8, &mut StorePolicy),
) -> bool {
    let is_long = len >= engine.transport.shm.bulk.shortest_eager;
    if len >= SHORTEST_BOUNCED {
        engine.transport.add_bounce_buffers(peer);
    }
    engine.transport.room(peer, is_long).is_some() && engine.transport.push(peer, is_long, header, len, fill)
}

/// The offer is claimed only once there is room for its answer. That ends with a byte which says whether it was done.
#[inline(never)]
pub(super) fn on_offer(engine: &mut Engine, peer: Peer, header: Header, offer: &[u8]) {
    let (number, len) = (header.context, header.source as usize);
    let ring = engine.transport.receive_ring(peer).map(|(ring, _)| ring.ring());
    let Some((ring, perform)) = ring.filter(|ring| ring.is_open_offer(number)).zip(engine.p2p.performer) else {
        return;
    };
    // SAFETY: the maker of an offer vouches for it until it has its answer, and the packet has `len + 1` bytes.
    let fill =
        |to: *mut u8, _: &mut _| unsafe { to.add(len).write((ring.claim_offer(number) && perform(offer, to)).into()) };
    push(engine, peer, Header { kind: kind::ANSWER, ..header }, len + 1, fill);
}

#[inline(never)]
pub(super) fn on_answer(engine: &mut Engine, peer: Peer, header: Header, answer: &[u8]) {
    let offers = &mut engine.p2p.endpoints.entry(peer).offers;
    // The peer may have lost the claim at the last moment.
    if let Some((&is_done, answer)) = answer.split_last().filter(|_| header.context == offers.number) {
        offers.latest = Offer::Answered { is_done: is_done != 0 };
        offers.answer.clear();
        offers.answer.extend_from_slice(answer);
    }
}
