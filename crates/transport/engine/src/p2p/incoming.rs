//! Acting on packets as they arrive. Rings are always drained, whether or not a receive is posted.

use super::completion::advance;
use super::deliver::{bind, deliver, match_or_hold, store, take_whole};
use super::gpu::staging;
use super::state::endpoint::{Assembly, BodySlot};
use super::state::message::{Body, Bytes, Message};
use super::state::request::Phase;
use super::wire::{self, Fin, Placeholder, kind};
use super::{cancel, control, offers, outgoing, remote_access, rendezvous};
use crate::engine::Engine;
use crate::error::{Error, ErrorClass};
use crate::memory::Piece;
use crate::naming::{ContextId, Peer, ProcessName, Rank, RequestId, Status, Tag};
use crate::report::Path;
use crate::transport::Polled;
use crate::transport::shm::Ready;
use rankwire_copy::copy_bytes;
use rankwire_ring::{Header, Packet};
use std::slice::from_raw_parts;

/// Payload bytes, or packets at 2 KiB each, taken from one ring before turning to the others and to sending.
const BYTES_PER_ROUND: usize = 128 << 10;
const PACKET_COST: usize = 2 << 10;

#[inline(always)]
pub(crate) fn poll_rings(engine: &mut Engine) {
    let mut ready = Ready::new();
    engine.transport.poll(&mut ready);
    ready.iter().for_each(|&ring| drain(engine, ring));
}

#[inline(never)]
fn drain(engine: &mut Engine, index: u32) {
    let mut spent = drain_expected(engine, index);
    while spent < BYTES_PER_ROUND {
        let ring = &engine.transport.shm.rings.all[index as usize];
        let (Some(packet), peer) = (ring.peek(), ring.peer) else { return };
        // SAFETY: the payload stays until it is consumed.
        unsafe { on_packet(engine, peer, packet.header, Piece::of(&packet)) };
        engine.transport.shm.rings.all[index as usize].consume(&packet);
        spent += packet.len.max(PACKET_COST);
    }
    engine.transport.shm.rings.put_back(index, &engine.transport.shm.me);
}

/// The usual case, with nothing else in its loop: whole messages, each for the oldest receive, which is a plain one.
/// Returns how much of a round that took.
#[inline(always)]
fn drain_expected(engine: &mut Engine, index: u32) -> usize {
    let (ring, mut spent) = (&mut engine.transport.shm.rings.all[index as usize], 0);
    while spent < BYTES_PER_ROUND
        && let Some(packet @ Packet { header: Header { kind: kind::EAGER, following: 0, .. }, .. }) = ring.peek()
        && let (context, source) = (ContextId(packet.header.context), Rank(packet.header.source))
        && let Some(queues) = engine.p2p.contexts.named(context)
        && let Some(id) = queues.posted.oldest_if_it_takes(source, context.matched(Tag(packet.header.tag)))
        && let receive = &mut engine.requests[id]
        && !receive.is_followed_up()
    {
        if spent != 0 {
            ring.prefetch();
        }
        let Some(status) = take_whole(ring, &packet, &receive.buffer) else { break };
        queues.posted.remove_oldest();
        (receive.phase, receive.peer, receive.status) = (Phase::Done, ring.peer, status);
        spent += packet.len.max(PACKET_COST);
    }
    engine.events += u64::from(spent != 0);
    spent
}

#[inline(always)]
pub(crate) fn poll_network(engine: &mut Engine) {
    let Some(mut network) = engine.transport.network.take() else { return };
    let polled = network.progress_with(&mut |from, header, payload| take_expected(engine, from, header, payload));
    engine.transport.network = Some(network);
    let polled = polled.unwrap_or_else(|error| engine.end_job(&error));
    engine.events += u64::from(polled.bulk_moved);
    if polled.arrivals > 0 || polled.bulk_finished {
        drain_network(engine, polled);
    }
}

/// Takes bytes that only need copying to a receive on the host. It runs inside the network, so it must send nothing.
fn take_expected(engine: &mut Engine, from: ProcessName, header: Header, payload: &[u8]) -> bool {
    let (peer, context) = (engine.transport.peer_named(from), ContextId(header.context));
    let receive = match (header.kind, &engine.p2p.endpoints.entry(peer).assembly) {
        (kind::EAGER, _) => {
            let (source, tag) = (Rank(header.source), context.matched(Tag(header.tag)));
            engine.p2p.contexts.named(context).and_then(|queues| queues.posted.peek(source, tag))
        }
        (kind::MORE, &Some(Assembly::Matched { request, .. })) => Some(request),
        (kind::DATA, _) => Some(wire::addressee(header)),
        _ => None,
    };
    let receive = receive.and_then(|id| engine.requests.pending(id));
    let is_plain = receive.is_some_and(|receive| receive.buffer.is_on_host() && !receive.is_fenced());
    if is_plain {
        engine.transport.heard_from(peer);
        // SAFETY: the payload is a slice.
        unsafe { on_packet(engine, peer, header, Piece::new(payload.as_ptr(), payload.len())) };
    }
    is_plain
}

#[inline(never)]
fn drain_network(engine: &mut Engine, polled: Polled) {
    for _ in 0..polled.arrivals {
        let Some(arrival) = engine.transport.network.as_mut().and_then(|network| network.receive()) else { break };
        let peer = engine.transport.peer_named(arrival.from);
        engine.transport.heard_from(peer);
        let (start, len) = arrival.payload.as_raw();
        // SAFETY: the payload stays until it is recycled.
        unsafe { on_packet(engine, peer, arrival.header, Piece::new(start, len)) };
        if let Some(network) = &mut engine.transport.network {
            network.recycle(arrival.payload);
        }
    }
    while polled.bulk_finished
        && let Some(token) = engine.transport.network.as_mut().and_then(|network| network.finished_bulk())
    {
        engine.events += 1;
        advance(engine, RequestId(token), u64::MAX);
    }
    while polled.bulk_finished
        && let Some(token) = engine.transport.network.as_mut().and_then(|network| network.finished_read())
    {
        engine.events += 1;
        let bytes = engine.requests.pending(RequestId(token)).map_or(0, |request| request.remaining);
        control::send_fin(engine, RequestId(token), bytes, Path::Network);
    }
    if polled.bulk_finished {
        remote_access::finish_remote_accesses(engine);
    }
}

/// # Safety
/// `payload` is readable, and nobody writes it meanwhile. The same holds for the functions that this calls.
#[inline(always)]
pub(super) unsafe fn on_packet(engine: &mut Engine, peer: Peer, header: Header, payload: Piece) {
    engine.events += 1;
    // SAFETY: each of these only reads the payload, and before it returns.
    unsafe {
        match header.kind {
            kind::EAGER => on_eager(engine, peer, header, payload),
            kind::MORE => on_more(engine, peer, header, payload),
            kind::DATA => {
                let start = engine.p2p.endpoints.entry(peer).tuner.start_copy();
                store(engine, wire::addressee(header), wire::offset(header), payload);
                if let Some(start) = start {
                    engine.p2p.endpoints.entry(peer).tuner.end_copy(start, payload.len as u64);
                }
            }
            kind::OFFER => offers::on_offer(engine, peer, header, from_raw_parts(payload.start, payload.len)),
            kind::ANSWER => offers::on_answer(engine, peer, header, from_raw_parts(payload.start, payload.len)),
            _ if on_control(engine, peer, header, &append(Bytes::new(), payload)).is_some() => {}
            _ => malformed(engine, header),
        }
    }
}

#[cold]
fn malformed(engine: &Engine, header: Header) -> ! {
    engine.end_job(&Error::new(ErrorClass::Intern, format!("a peer sent a malformed packet of kind {}", header.kind)))
}

/// With a receive posted, the bytes go straight from the packet to its buffer.
#[inline(always)]
unsafe fn on_eager(engine: &mut Engine, peer: Peer, header: Header, payload: Piece) {
    let (context, source, tag) = (ContextId(header.context), Rank(header.source), Tag(header.tag));
    let total = payload.len + header.following as usize;
    let receive =
        engine.p2p.contexts.named(context).and_then(|queues| queues.posted.take(source, context.matched(tag)));
    let Some(request) = receive.filter(|&id| !engine.requests[id].is_fenced()) else {
        receive.into_iter().for_each(|id| engine.requests[id].set_matched(peer));
        // SAFETY: the payload is readable, as `on_packet` requires.
        let bytes = unsafe { append(Bytes::with_capacity(total), payload) };
        return assemble(engine, peer, header, bytes, receive, header.following);
    };
    bind(engine, request, peer, Status { source, tag, len: total as u64, cancelled: false });
    if header.following != 0 {
        engine.p2p.endpoints.entry(peer).assembly = Some(Assembly::Matched { request, at: payload.len as u64 });
    }
    // SAFETY: the payload is readable, as `on_packet` requires.
    unsafe { store(engine, request, 0, payload) }
}

unsafe fn on_more(engine: &mut Engine, peer: Peer, header: Header, payload: Piece) {
    let assembly = &mut engine.p2p.endpoints.entry(peer).assembly;
    match assembly.take() {
        Some(Assembly::Matched { request, at }) => {
            // A truncated receive ends early, and its id must not linger until it is reused.
            let end = at + payload.len as u64;
            let wants_more = engine.requests.pending(request).is_some_and(|request| request.status.len > end);
            *assembly = wants_more.then_some(Assembly::Matched { request, at: end });
            // SAFETY: the payload is readable, as `on_packet` requires.
            unsafe { store(engine, request, at, payload) }
        }
        Some(Assembly::Buffered { envelope, bytes, receive }) => {
            // SAFETY: the payload is readable, as `on_packet` requires.
            assemble(engine, peer, envelope, unsafe { append(bytes, payload) }, receive, header.following)
        }
        None => {}
    }
}

#[inline(never)]
fn assemble(engine: &mut Engine, peer: Peer, envelope: Header, bytes: Bytes, receive: Option<RequestId>, due: u32) {
    if due != 0 {
        engine.p2p.endpoints.entry(peer).assembly = Some(Assembly::Buffered { envelope, bytes, receive });
        return;
    }
    let message = Message::new(peer, envelope, Body::Eager(bytes));
    match receive {
        Some(id) => deliver(engine, id, message),
        None => match_or_hold(engine, ContextId(envelope.context), message),
    }
}

/// `None` if the packet is malformed.
#[inline(never)]
fn on_control(engine: &mut Engine, peer: Peer, header: Header, payload: &[u8]) -> Option<()> {
    let (id, context, text) = (wire::addressee(header), ContextId(header.context), || String::from_utf8_lossy(payload));
    let arrive = |engine: &mut Engine, body| match_or_hold(engine, context, Message::new(peer, header, body));
    match header.kind {
        kind::RTS => arrive(engine, wire::split(payload).map(|(rts, handle)| Body::Rts(rts, handle.into()))?),
        kind::CTS => wire::split(payload).map(|(cts, handle)| rendezvous::on_cts(engine, peer, id, &cts, handle))?,
        kind::FIN => {
            let (Fin { bytes, path }, _) = wire::split(payload)?;
            if let Some(&path) = Path::ALL.get(path as usize) {
                engine.transport.count_sent(peer, path, bytes);
            }
            advance(engine, id, bytes);
        }
        kind::CHUNK => {
            wire::split(payload).map(|(chunk, handle)| staging::on_chunk(engine, peer, id, &chunk, handle))?
        }
        kind::CELL_FREED => engine.p2p.endpoints.entry(peer).cells.free(header.source),
        kind::PLACEHOLDER => {
            let (placeholder, _) = wire::split::<Placeholder>(payload)?;
            engine.p2p.endpoints.entry(peer).bodies.insert(placeholder.serial, BodySlot::Expected);
            arrive(engine, Body::Placeholder(placeholder));
        }
        kind::MATCHED => {
            if let Some(held) = engine.requests.pending(id).and_then(|request| request.held()) {
                held.is_matched = true;
                outgoing::release_body(engine, id);
            }
        }
        kind::PAUSE | kind::RESUME => {
            let endpoint = engine.p2p.endpoints.entry(peer);
            endpoint.is_paused = header.kind == kind::PAUSE;
            std::mem::take(&mut endpoint.held_back).into_iter().for_each(|id| outgoing::release_body(engine, id));
        }
        kind::SEND_FAILED => arrive(engine, Body::Failed(text().into())),
        kind::TRANSFER_FAILED => {
            let error = Error::new(ErrorClass::Other, format!("the other end failed: {}", text()));
            control::end_early(engine, id, Err(error), None);
        }
        kind::CANCEL => cancel::on_cancel(engine, peer, context, wire::split(payload)?.0),
        kind::CANCELLED => control::end_early(engine, id, Ok(Status::CANCELLED), None),
        _ => return None,
    }
    Some(())
}

/// # Safety
/// The piece is readable.
#[inline(always)]
unsafe fn append(mut bytes: Bytes, Piece { start, len }: Piece) -> Bytes {
    bytes.reserve(len);
    // SAFETY: the room was just reserved, and is filled before it counts.
    unsafe {
        copy_bytes(start, bytes.as_mut_ptr().add(bytes.len()), len);
        bytes.set_len(bytes.len() + len);
    }
    bytes
}
