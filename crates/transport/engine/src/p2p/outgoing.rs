//! Turning sends, and what waits in the outboxes, into packets.
//!
//! A send completes only when its last packet has left this process, so that its receive needs nothing more from here.

use super::completion::advance;
use super::gpu::staging;
use super::state::outbox::{Envelope, Flow, Via};
use super::state::request::{HeldSend, Phase};
use super::wire::{Control, Placeholder, about, envelope, kind};
use super::{cma, control, rendezvous};
use crate::engine::Engine;
use crate::error::Error;
use crate::naming::{ContextId, Peer, Rank, RequestId, Tag};
use crate::report::Path;
use rankwire_ring::{BOUNCE_BYTES, Header};

/// Bytes of a matched message sent in one round, before turning to what arrives.
const BYTES_PER_ROUND: u64 = 128 << 10;
/// A message is cut into pieces so that both ends copy at once. Shorter ones cost more than that saves.
const SHORTEST_PIECE: u64 = 8 << 10;

/// What starts a send whose buffer is ready.
#[inline]
pub(super) fn envelope_for(engine: &mut Engine, id: RequestId, header: Header, is_eager: bool) -> Envelope {
    if !is_eager {
        return rendezvous::rts_for(engine, id, header);
    }
    let mut flow = Flow::new(id, 0..engine.requests[id].remaining, Via::Packets);
    match staging::stage_ahead(engine, &mut flow) {
        Ok(()) => Envelope::Eager(header, flow),
        Err(error) => fail_unsent(engine, id, header, error),
    }
}

/// Holds a send back until `release_body`, and gives what goes in its place.
pub(super) fn placeholder_for(engine: &mut Engine, id: RequestId, header: Header, is_eager: bool) -> Envelope {
    let request = &mut engine.requests[id];
    let sent = &mut engine.p2p.endpoints.entry(request.peer).placeholders_sent;
    let serial = std::mem::replace(sent, sent.wrapping_add(1));
    request.extra().held = Some(HeldSend { serial, is_eager, is_matched: false });
    let placeholder = Placeholder { len: request.buffer.len(), request: id, serial };
    Envelope::Control(Control::new(Header { kind: kind::PLACEHOLDER, ..header }, &placeholder), id)
}

/// Fails a send that has not left, and gives what to send instead so that its receive fails too.
pub(super) fn fail_unsent(engine: &mut Engine, id: RequestId, header: Header, error: Error) -> Envelope {
    let envelope = Envelope::failed(header, &format!("the sender failed: {error}"));
    control::end_early(engine, id, Err(error), None);
    envelope
}

/// Posts a held send's body, unless something still holds it back.
pub(super) fn release_body(engine: &mut Engine, id: RequestId) {
    let Some(request) = engine.requests.pending(id).filter(|request| request.phase == Phase::Announced) else { return };
    let (peer, failure) = (request.peer, request.error.clone());
    let Some(extra) = request.extra.as_mut().filter(|extra| extra.fences.is_empty()) else { return };
    let endpoint = engine.p2p.endpoints.entry(peer);
    let Some(held) = extra.held.take_if(|held| !(held.is_eager && endpoint.is_paused) || held.is_matched) else {
        return endpoint.held_back.extend(extra.held.as_ref().map(|_| id));
    };
    if held.is_eager {
        request.phase = Phase::Moving;
    }
    let header = envelope(kind::EAGER, ContextId::BODIES, Rank(0), Tag(held.serial as i32));
    let body = match failure {
        Some(error) => fail_unsent(engine, id, header, error),
        None => envelope_for(engine, id, header, held.is_eager),
    };
    post(engine, peer, body);
}

/// Sends an envelope now, or queues it.
pub(super) fn post(engine: &mut Engine, peer: Peer, mut envelope: Envelope) {
    // A copy from the GPU has only just started, and asking about it costs as much as starting the next.
    let is_staging = matches!(&envelope, Envelope::Eager(_, flow) if !flow.staged.is_empty());
    let is_first = !engine.p2p.endpoints.entry(peer).outbox.has_envelopes();
    if !is_staging && is_first && push_envelope(engine, peer, &mut envelope) {
        return after_leaving(engine, envelope);
    }
    let (Envelope::Eager(_, Flow { request: id, .. }) | Envelope::Control(_, id)) = envelope;
    let position = engine.p2p.outbox(peer).queue(envelope);
    engine.requests.pending(id).into_iter().for_each(|request| request.position = position);
}

#[inline(always)]
fn after_leaving(engine: &mut Engine, envelope: Envelope) {
    if let Envelope::Control(Control { header: Header { kind: kind::PLACEHOLDER, .. }, .. }, id) = envelope {
        release_body(engine, id);
    }
}

pub(crate) fn flush_outboxes(engine: &mut Engine) {
    let mut at = 0;
    while let Some(&peer) = engine.p2p.busy.get(at) {
        flush_outbox(engine, peer);
        let outbox = &mut engine.p2p.endpoints.entry(peer).outbox;
        outbox.is_listed = !outbox.is_empty();
        if outbox.is_listed {
            at += 1;
        } else {
            engine.p2p.busy.swap_remove(at);
        }
    }
}

fn flush_outbox(engine: &mut Engine, peer: Peer) {
    complete_departed(engine, peer);
    while let Some((packet, owed)) = engine.p2p.outbox(peer).control.pop_front() {
        if !control::push(engine, peer, &packet) {
            return engine.p2p.outbox(peer).control.push_front((packet, owed));
        }
        owed.into_iter().for_each(|(id, bytes)| advance(engine, id, bytes));
    }
    while let Some(mut envelope) = engine.p2p.outbox(peer).envelopes.front_mut().and_then(Option::take) {
        if !push_envelope(engine, peer, &mut envelope) {
            engine.p2p.outbox(peer).envelopes[0] = Some(envelope);
            break;
        }
        engine.p2p.outbox(peer).drop_empty_front();
        after_leaving(engine, envelope);
    }
    cma::copy_next_piece(engine, peer);
    while let Some(mut flow) = engine.p2p.outbox(peer).flows.pop_front() {
        if !push_flow(engine, peer, &mut flow) {
            engine.p2p.outbox(peer).flows.push_front(flow);
            return staging::stage_later_flows(engine, peer);
        }
        let has_used_round = flow.via == Via::Packets;
        staging::drop_flow(engine, peer, flow);
        if has_used_round {
            break;
        }
    }
}

fn complete_departed(engine: &mut Engine, peer: Peer) {
    if !engine.p2p.outbox(peer).departing.is_empty() {
        let oldest_unsent = engine.transport.unsent(peer).start;
        while let Some((_, (id, bytes))) = engine.p2p.outbox(peer).departing.pop_front_if(|it| it.0 <= oldest_unsent) {
            engine.events += 1;
            advance(engine, id, bytes);
        }
    }
}

/// True once the envelope has left entirely.
fn push_envelope(engine: &mut Engine, peer: Peer, envelope: &mut Envelope) -> bool {
    match envelope {
        Envelope::Eager(header, flow) => match staging::is_ready(engine, flow) {
            Ok(is_ready) => is_ready && push_eager(engine, peer, header, flow),
            Err(error) => {
                *envelope = fail_unsent(engine, flow.request, *header, error);
                false
            }
        },
        Envelope::Control(packet, id) => {
            let pushed = control::push(engine, peer, packet);
            if let Some(request) = engine.requests.pending(*id).filter(|_| pushed) {
                request.phase = Phase::Announced;
            }
            pushed
        }
    }
}

fn push_eager(engine: &mut Engine, peer: Peer, header: &mut Header, flow: &mut Flow) -> bool {
    let is_long = flow.range.end >= engine.transport.shm.bulk.shortest_eager as u64;
    let Some(room) = engine.transport.room(peer, is_long) else { return false };
    if flow.range.end >= SHORTEST_PIECE / 2 {
        engine.transport.add_bounce_buffers(peer);
    }
    let piece = if engine.transport.is_local(peer) { room.min(SHORTEST_PIECE) } else { room };
    loop {
        let len = piece.min(flow.range.end - flow.range.start);
        header.following = (flow.range.end - flow.range.start - len) as u32;
        if !push_piece(engine, peer, is_long, *header, flow, len) {
            return false;
        }
        header.kind = kind::MORE;
        if flow.range.is_empty() {
            return true;
        }
    }
}

/// Sends some bytes of a matched message. True once the flow is over.
fn push_flow(engine: &mut Engine, peer: Peer, flow: &mut Flow) -> bool {
    let round_ends = flow.range.start + BYTES_PER_ROUND;
    while !flow.range.is_empty() && engine.requests.pending(flow.request).is_some() {
        let pushed = staging::is_ready(engine, flow).map(|is_ready| match flow.via {
            Via::Packets => is_ready && flow.range.start < round_ends && push_data(engine, peer, flow),
            _ => is_ready && staging::push_chunk(engine, peer, flow),
        });
        match pushed {
            Ok(true) => {}
            Ok(false) => return false,
            Err(error) => control::fail(engine, flow.request, error),
        }
    }
    true
}

fn push_data(engine: &mut Engine, peer: Peer, flow: &mut Flow) -> bool {
    let request = &engine.requests[flow.request];
    let (header, total) = (about(kind::DATA, request.partner, flow.range.start), request.buffer.len());
    let Some(mut piece) = engine.transport.room(peer, true) else { return false };
    if engine.transport.is_local(peer) {
        engine.transport.add_bounce_buffers(peer);
        // The receiver idles during the first piece and the sender during the last, so short messages take small ones.
        piece = piece.min((total / 8).next_power_of_two().clamp(SHORTEST_PIECE, BOUNCE_BYTES as u64));
    }
    let end = flow.staged.front().map_or(flow.range.end, |chunk| chunk.range.end);
    push_piece(engine, peer, true, header, flow, piece.min(end - flow.range.start))
}

#[inline]
fn push_piece(engine: &mut Engine, peer: Peer, is_long: bool, header: Header, flow: &mut Flow, len: u64) -> bool {
    let staged = staging::pinned_front(flow);
    let (source, at) = match &staged {
        Some((copy, start)) => (copy, flow.range.start - start),
        None => (&engine.requests[flow.request].buffer, flow.range.start),
    };
    // SAFETY: the source is on the host and holds the range, and the transport gives `len` bytes.
    let fill = |to, stores: &mut _| unsafe { source.read_for_peer(at, to, len as usize, stores) };
    // Only a matched send can end early, so an eager one's buffer stays until its last packet has left.
    let may_lend = !engine.transport.is_local(peer) && staged.is_none() && header.kind != kind::DATA;
    let pushed = match source.contiguous().filter(|_| may_lend) {
        None => engine.transport.push(peer, is_long, header, len as usize, fill),
        Some(start) => {
            let (to, start) = (engine.transport.name_of(peer), (start + at as usize) as *const u8);
            // SAFETY: the request completes only once `unsent` has passed its last packet.
            engine.transport.use_network(|network| unsafe { network.send_in_place(to, header, start, len as usize) })
        }
    };
    if !pushed {
        return false;
    }
    let path = match (engine.transport.is_local(peer), staged) {
        (false, _) => Path::Network,
        (true, Some(_)) => Path::GpuHostStaging,
        (true, None) => Path::SharedMemory,
    };
    engine.transport.count_sent(peer, path, len);
    flow.range.start += len;
    engine.background.has_helped = true;
    engine.events += 1;
    let unsent = if path == Path::Network && flow.range.is_empty() { engine.transport.unsent(peer) } else { 0..0 };
    if unsent.is_empty() {
        advance(engine, flow.request, len);
    } else {
        engine.requests[flow.request].phase = Phase::Moving;
        engine.p2p.outbox(peer).departing.push_back((unsent.end, (flow.request, len)));
    }
    true
}
