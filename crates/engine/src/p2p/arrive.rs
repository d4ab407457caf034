//! Acting on packets as they arrive. Rings are always drained, whether or not a receive is posted.

use super::message::{Body, Bytes};
use super::request::Phase;
use super::wire::{self, Moved, kind};
use super::{Message, RequestId, Status};
use crate::memory::{Piece, copy_bytes};
use crate::naming::{ContextId, Peer, Rank, Tag};
use crate::report::Path;
use crate::transport::Polled;
use crate::transport::shm::Ready;
use crate::{Engine, Error, ErrorClass, Result};
use rankwire_ring::{Header, Packet};

/// Payload bytes, or packets at 2 KiB each, taken from one ring before turning to the others and to sending.
const TURN: usize = 128 << 10;
const PACKET_COST: usize = 2 << 10;

/// An eager message of which more packets are due. No other envelope from its sender comes between them.
pub(crate) enum Assembly {
    Matched { request: RequestId, at: u64 },
    Unmatched { envelope: Header, bytes: Bytes },
}

impl Engine {
    #[inline(always)]
    pub(crate) fn poll_rings(&mut self) -> Result<()> {
        let mut ready = Ready::new();
        self.transport.poll(&mut ready)?;
        ready.iter().try_for_each(|&inlet| self.drain(inlet))
    }

    /// Acts on what `peer` has sent.
    #[inline]
    pub(super) fn hear_from(&mut self, peer: Peer) -> Result<()> {
        match self.transport.inlet_from(peer) {
            Some((inlet, _)) if inlet.peek().is_none() => Ok(()),
            _ => self.poll_rings().and_then(|()| self.poll_network()).and_then(|()| self.launch_copies()),
        }
    }

    #[inline(never)]
    fn drain(&mut self, index: u32) -> Result<()> {
        let mut spent = self.drain_expected(index);
        while spent < TURN {
            let inlet = &self.transport.shm.inlets.all[index as usize];
            let Some(packet) = inlet.peek() else { return Ok(()) };
            // SAFETY: the payload stays until it is consumed.
            let handled = unsafe { self.handle(inlet.peer, packet.header, Piece::of(&packet)) };
            self.transport.shm.inlets.all[index as usize].consume(&packet);
            spent += packet.len.max(PACKET_COST);
            handled?;
        }
        self.transport.shm.inlets.put_back(index, &self.transport.shm.me);
        Ok(())
    }

    /// The usual case, with nothing else in its loop: whole messages, each for the oldest receive, which is a plain
    /// one. Returns how much of a turn that took.
    #[inline(always)]
    fn drain_expected(&mut self, index: u32) -> usize {
        let (inlet, mut spent) = (&mut self.transport.shm.inlets.all[index as usize], 0);
        while spent < TURN
            && let Some(packet @ Packet { header: Header { kind: kind::EAGER, following: 0, .. }, .. }) = inlet.peek()
            && let (source, tag, len) = (Rank(packet.header.source), Tag(packet.header.tag), packet.len as u64)
            && let Some(queues) = self.p2p.contexts.named(ContextId(packet.header.context))
            && let Some(id) = queues.posted.oldest_if_it_takes(source, tag)
            && let receive = &mut self.p2p.requests[id]
            && len <= receive.buffer.len()
            && receive.buffer.is_on_host()
            && !receive.is_followed_up()
        {
            if spent != 0 {
                inlet.fetch_ahead();
            }
            queues.posted.remove_oldest();
            (receive.phase, receive.peer) = (Phase::Done, inlet.peer);
            receive.status = Status { source, tag, len, cancelled: false };
            // SAFETY: the buffer is on the host and long enough, and the payload stays until it is consumed.
            unsafe { receive.buffer.write_piece(0, Piece::of(&packet), 0) };
            inlet.consume(&packet);
            spent += packet.len.max(PACKET_COST);
        }
        self.events += u64::from(spent != 0);
        spent
    }

    #[inline(always)]
    pub(crate) fn poll_network(&mut self) -> Result<()> {
        let Some(network) = &mut self.transport.network else { return Ok(()) };
        let polled = network.progress()?;
        self.events += u64::from(polled.bulk_moved);
        if polled.arrivals > 0 || polled.bulk_finished { self.drain_network(polled) } else { Ok(()) }
    }

    #[inline(never)]
    fn drain_network(&mut self, polled: Polled) -> Result<()> {
        for _ in 0..polled.arrivals {
            let Some(arrival) = self.transport.network.as_mut().and_then(|network| network.receive()) else { break };
            let peer = self.transport.directory.peer(arrival.from);
            self.transport.heard_from(peer);
            // SAFETY: the pointer and the length are the vector's.
            unsafe { self.handle(peer, arrival.header, Piece::new(arrival.payload.as_ptr(), arrival.payload.len())) }?;
            if let Some(network) = &mut self.transport.network {
                network.recycle(arrival.payload);
            }
        }
        while polled.bulk_finished
            && let Some(token) = self.transport.network.as_mut().and_then(|network| network.finished_bulk())
        {
            self.events += 1;
            self.advance(bytemuck::cast(token), u64::MAX);
        }
        Ok(())
    }

    /// # Safety
    /// `payload` is readable, and nobody writes it meanwhile.
    #[inline(always)]
    unsafe fn handle(&mut self, peer: Peer, header: Header, payload: Piece) -> Result<()> {
        self.events += 1;
        // SAFETY: the caller's promise.
        unsafe {
            match header.kind {
                kind::EAGER => self.on_eager(peer, header, payload),
                kind::MORE => self.on_more(peer, header, payload),
                kind::DATA => self.counting_work(peer, payload.len as u64, |engine| {
                    engine.land(wire::addressee(header), wire::offset(header), payload)
                }),
                _ => self.on_note(peer, header, &append(Bytes::new(), payload)),
            }
        }
    }

    #[inline(always)]
    unsafe fn on_eager(&mut self, peer: Peer, header: Header, payload: Piece) -> Result<()> {
        let (source, tag, total) = (Rank(header.source), Tag(header.tag), payload.len + header.following as usize);
        let queues = self.p2p.contexts.named(ContextId(header.context));
        let Some(request) = queues.and_then(|queues| queues.posted.take(source, tag)) else {
            // SAFETY: `handle`'s promise.
            return self.assemble(
                peer,
                header,
                unsafe { append(Bytes::with_capacity(total), payload) },
                header.following,
            );
        };
        self.bind(request, peer, Status { source, tag, len: total as u64, cancelled: false });
        if header.following != 0 {
            self.p2p.conversations.entry(peer).assembly = Some(Assembly::Matched { request, at: payload.len as u64 });
        }
        // SAFETY: `handle`'s promise.
        unsafe { self.land(request, 0, payload) }
    }

    unsafe fn on_more(&mut self, peer: Peer, header: Header, payload: Piece) -> Result<()> {
        let assembly = &mut self.p2p.conversations.entry(peer).assembly;
        match assembly.take() {
            Some(Assembly::Matched { request, at }) => {
                // A truncated receive ends early, and its id must not linger until it is reused.
                let wants_more =
                    self.p2p.requests.pending(request).is_some_and(|r| r.status.len > at + payload.len as u64);
                *assembly = wants_more.then_some(Assembly::Matched { request, at: at + payload.len as u64 });
                // SAFETY: `handle`'s promise.
                unsafe { self.land(request, at, payload) }
            }
            Some(Assembly::Unmatched { envelope, bytes }) => {
                // SAFETY: `handle`'s promise.
                self.assemble(peer, envelope, unsafe { append(bytes, payload) }, header.following)
            }
            None => Ok(()),
        }
    }

    #[inline(never)]
    fn assemble(&mut self, peer: Peer, envelope: Header, bytes: Bytes, following: u32) -> Result<()> {
        if following == 0 {
            return self.on_message(peer, envelope, Body::Eager(bytes));
        }
        self.p2p.conversations.entry(peer).assembly = Some(Assembly::Unmatched { envelope, bytes });
        Ok(())
    }

    #[inline]
    fn on_message(&mut self, peer: Peer, envelope: Header, body: Body) -> Result<()> {
        let message = Message { peer, source: Rank(envelope.source), tag: Tag(envelope.tag), body };
        let context = ContextId(envelope.context);
        let Some(queues) = self.p2p.contexts.named(context) else { return Ok(()) };
        if let Some(request) = queues.posted.take(message.source, message.tag) {
            return self.deliver(request, message);
        }
        let taken = self.take_credit(&message);
        self.p2p.contexts.own(context).unmatched.push(message);
        taken
    }

    #[inline(never)]
    fn on_note(&mut self, peer: Peer, header: Header, payload: &[u8]) -> Result<()> {
        let (id, text) = (wire::addressee(header), || String::from_utf8_lossy(payload));
        match header.kind {
            kind::OFFER => {
                let (offer, tail) = wire::split(payload)?;
                self.on_message(peer, header, Body::Offered(offer, tail.into()))
            }
            kind::SPOILED => self.on_message(peer, header, Body::Spoiled(text().into())),
            kind::ASK => wire::split(payload).and_then(|(ask, tail)| self.on_ask(peer, id, &ask, tail)),
            kind::MOVED => wire::split(payload).map(|(Moved { bytes, path }, _)| {
                if let Some(&path) = Path::ALL.get(path as usize) {
                    self.count_sent(peer, path, bytes);
                }
                self.advance(id, bytes);
            }),
            kind::BLOCK => wire::split(payload).and_then(|(block, tail)| self.on_block(peer, id, &block, tail)),
            kind::FREED => {
                self.p2p.conversations.entry(peer).relay.free(header.source);
                Ok(())
            }
            kind::FAILED => {
                self.complete(id, Err(Error::new(ErrorClass::Other, format!("the other end failed: {}", text()))));
                Ok(())
            }
            kind::CANCEL => wire::split(payload).and_then(|(send, _)| self.on_cancel(peer, header, send)),
            kind::CANCELLED => {
                self.complete(id, Ok(Status { cancelled: true, ..Status::default() }));
                Ok(())
            }
            kind::PAUSE | kind::RESUME => {
                self.set_paused(peer, header.kind == kind::PAUSE);
                Ok(())
            }
            other => Err(Error::new(ErrorClass::Intern, format!("a peer sent a packet of unknown kind {other}"))),
        }
    }
}

/// # Safety
/// The piece is readable.
#[inline(always)]
unsafe fn append(mut bytes: Bytes, Piece { start, len, .. }: Piece) -> Bytes {
    bytes.reserve(len);
    // SAFETY: the room was just reserved, and is filled before it counts.
    unsafe {
        copy_bytes(start, bytes.as_mut_ptr().add(bytes.len()), len);
        bytes.set_len(bytes.len() + len);
    }
    bytes
}
