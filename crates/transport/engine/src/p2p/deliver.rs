//! Giving a message to its receive, or holding it until one is posted.

use super::completion::conclude;
use super::gpu::staging;
use super::state::endpoint::BodySlot;
use super::state::message::{Body, Message};
use super::wire::{Control, Placeholder, kind};
use super::{control, credit, rendezvous};
use crate::engine::Engine;
use crate::error::{Error, ErrorClass};
use crate::memory::{Buffer, Piece};
use crate::naming::{ContextId, Peer, Rank, RequestId, Status, Tag};
use crate::transport::shm::ReceiveRing;
use rankwire_ring::Packet;

/// The shortcut for the usual message: whole in one packet, for a host buffer that holds it. It does what `bind` and
/// `store` would, with no request. `None` means that it does not apply, and nothing has been done.
#[inline(always)]
pub(super) fn take_whole(ring: &mut ReceiveRing, packet: &Packet, buffer: &Buffer) -> Option<Status> {
    let (header, len) = (packet.header, packet.len as u64);
    if header.kind != kind::EAGER || header.following != 0 || len > buffer.len() || !buffer.is_on_host() {
        return None;
    }
    // SAFETY: the buffer is on the host and long enough, and the payload stays until it is consumed.
    unsafe { buffer.write_piece(0, Piece::of(packet), 0) };
    ring.consume(packet);
    Some(Status { source: Rank(header.source), tag: Tag(header.tag), len, cancelled: false })
}

/// Matches a message that has arrived in `context`, or else adds it to the unexpected queue.
#[inline]
pub(super) fn match_or_hold(engine: &mut Engine, context: ContextId, message: Message) {
    let Some(queues) = engine.p2p.contexts.named(context) else {
        return if context == ContextId::BODIES { on_body(engine, message) } else { discard(engine, message) };
    };
    if let Some(request) = queues.posted.take(message.source, message.matched) {
        return deliver(engine, request, message);
    }
    credit::charge(engine, &message);
    engine.p2p.contexts.own(context).unexpected.push(message);
}

#[inline]
pub(super) fn deliver(engine: &mut Engine, id: RequestId, message: Message) {
    let request = &mut engine.requests[id];
    if request.is_fenced() {
        request.set_matched(message.peer);
        request.extra().message = Some(message);
        return;
    }
    let (peer, status) = (message.peer, message.status());
    match message.body {
        Body::Eager(bytes) => {
            bind(engine, id, peer, status);
            // SAFETY: the pointer and the length are the vector's.
            unsafe { store(engine, id, 0, Piece::new(bytes.as_ptr(), bytes.len())) }
        }
        Body::Rts(rts, handle) => {
            bind(engine, id, peer, status);
            rendezvous::accept(engine, id, &rts, &handle)
        }
        Body::Failed(text) => {
            (request.status, request.error) = (status, Some(Error::new(ErrorClass::Other, text)));
            conclude(engine, id)
        }
        Body::Placeholder(placeholder) => await_body(engine, id, peer, status, &placeholder),
    }
}

/// Records that a message has matched. What does not fit the buffer is left out of `remaining`.
#[inline(always)]
pub(super) fn bind(engine: &mut Engine, id: RequestId, peer: Peer, message: Status) {
    let request = &mut engine.requests[id];
    let len = message.len.min(request.buffer.len());
    if len < message.len {
        request.error.get_or_insert_with(|| truncated(message, len, request.context));
    }
    request.set_matched(peer);
    (request.status, request.remaining) = (Status { len, ..message }, len);
}

#[cold]
fn truncated(Status { source: Rank(source), tag: Tag(tag), len, .. }: Status, room: u64, context: ContextId) -> Error {
    let message = if context.is_collective() {
        format!("rank {source} sent {len} bytes where this rank has room for {room}: give both the same count")
    } else {
        let problem = format!("the message from rank {source} with tag {tag} has {len} bytes");
        format!("{problem}, but the receive buffer holds {room}: post a larger receive")
    };
    Error::new(ErrorClass::Truncate, message)
}

/// Stores bytes of a matched message that start at `at`, dropping those past the buffer's end.
///
/// # Safety
/// The piece is readable.
#[inline(always)]
pub(super) unsafe fn store(engine: &mut Engine, id: RequestId, at: u64, piece: Piece) {
    let Some(request) = engine.requests.pending(id) else { return };
    let total = request.status.len;
    let volume = if request.partner == RequestId::DONE { total } else { engine.p2p.load.volume(total) };
    let piece = piece.first(total.saturating_sub(at) as usize);
    if piece.len != 0 && !request.buffer.is_on_host() {
        // SAFETY: shortening the piece has kept it readable.
        let stored = unsafe { staging::store_on_device(engine, id, at, piece) };
        return stored.unwrap_or_else(|error| control::fail(engine, id, error));
    }
    if piece.len != 0 {
        // SAFETY: the buffer is on the host, and `status.len` is within it.
        unsafe { request.buffer.write_piece(at, piece, volume) };
    }
    request.remaining -= piece.len as u64;
    if request.remaining == 0 {
        conclude(engine, id);
    }
}

/// A body with no placeholder belongs to a send that has been cancelled.
fn on_body(engine: &mut Engine, body: Message) {
    let (peer, serial) = (body.peer, body.tag.0 as u32);
    match engine.p2p.endpoints.entry(peer).bodies.remove(&serial) {
        Some(BodySlot::Awaited(receive, source, tag)) => deliver(engine, receive, Message { source, tag, ..body }),
        Some(_) => {
            credit::charge(engine, &body);
            engine.p2p.endpoints.entry(peer).bodies.insert(serial, BodySlot::Arrived(body));
        }
        None => {}
    }
}

/// Gives receive `id` the body of the placeholder that it has matched, now or when that comes.
fn await_body(engine: &mut Engine, id: RequestId, peer: Peer, status: Status, placeholder: &Placeholder) {
    let Status { source, tag, .. } = status;
    if let Some(body) = take_body(engine, peer, placeholder) {
        return deliver(engine, id, Message { source, tag, ..body });
    }
    engine.p2p.endpoints.entry(peer).bodies.insert(placeholder.serial, BodySlot::Awaited(id, source, tag));
    engine.requests[id].set_matched(peer);
    control::send(engine, peer, Control::about(kind::MATCHED, placeholder.request, &()));
}

fn take_body(engine: &mut Engine, peer: Peer, placeholder: &Placeholder) -> Option<Message> {
    let BodySlot::Arrived(body) = engine.p2p.endpoints.entry(peer).bodies.remove(&placeholder.serial)? else {
        return None;
    };
    credit::refund(engine, &body);
    Some(body)
}

/// Forgets a message that nobody will receive.
pub(super) fn discard(engine: &mut Engine, message: Message) {
    if let Body::Placeholder(placeholder) = &message.body {
        drop(take_body(engine, message.peer, placeholder));
    }
}
