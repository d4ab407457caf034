//! Sending control packets, and ending a transfer, well or badly, at both of its ends.
//!
//! A request that fails completes only when nothing is using its buffer.

use super::completion::{advance, conclude};
use super::state::gpu::Then;
use super::state::request::{Phase, Request};
use super::wire::{Control, Cts, Fin, kind};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::naming::{Peer, RequestId, Status};
use crate::report::Path;
use rankwire_gpu::Place;
use std::ops::Range;

/// Sends the packet now, or queues it.
pub(super) fn send(engine: &mut Engine, peer: Peer, packet: Control) {
    if !try_send(engine, peer, &packet) {
        engine.p2p.outbox(peer).control.push_back((packet, None));
    }
}

/// False if it would have to wait.
pub(super) fn try_send(engine: &mut Engine, peer: Peer, packet: &Control) -> bool {
    engine.p2p.endpoints.entry(peer).outbox.control.is_empty() && push(engine, peer, packet)
}

/// Gives the packet to the transport, whatever is queued. False for lack of room.
pub(super) fn push(engine: &mut Engine, peer: Peer, packet: &Control) -> bool {
    let pushed = engine.transport.push_bytes(peer, packet.header, &packet.payload);
    engine.events += u64::from(pushed);
    engine.background.has_helped |= pushed;
    pushed
}

/// Asks the sender of receive `id` for a range of its message.
pub(super) fn send_cts(engine: &mut Engine, id: RequestId, method: u32, range: Range<u64>) {
    send_cts_with(engine, id, method, range, None, &[]);
}

/// With a `job`, the sender must claim the copy first.
pub(super) fn send_cts_with(
    engine: &mut Engine,
    id: RequestId,
    method: u32,
    Range { start, end }: Range<u64>,
    job: Option<u32>,
    tail: &[u8],
) {
    let Request { peer, partner, ref buffer, .. } = engine.requests[id];
    let flags = if buffer.is_on_host() { 0 } else { Cts::ON_DEVICE } | job.map_or(0, |_| Cts::CLAIMABLE);
    let address = buffer.contiguous().unwrap_or(0) as u64;
    let cts = Cts { start, end, address, request: id, method, flags, job: job.unwrap_or(0) };
    send(engine, peer, Control::about(kind::CTS, partner, &cts).with_tail(tail));
}

/// Tells the other end that this one has dealt with `bytes`, and counts them here too. A send counts them only once
/// the packet has left, so that its receive needs nothing more from a rank whose send has completed.
pub(super) fn send_fin(engine: &mut Engine, id: RequestId, bytes: u64, path: Path) {
    let Some(&mut Request { peer, partner, is_send, .. }) = engine.requests.pending(id) else { return };
    let fin =
        Control::about(kind::FIN, partner, &Fin { bytes, path: if is_send { Fin::UNCOUNTED } else { path as u64 } });
    if !is_send {
        advance(engine, id, bytes);
        if !try_send(engine, peer, &fin) {
            // The program may now leave MPI, and the sender waits for this.
            engine.tasks.need_progress_thread();
            engine.p2p.outbox(peer).control.push_back((fin, None));
        }
        return;
    }
    engine.transport.count_sent(peer, path, bytes);
    match try_send(engine, peer, &fin) {
        true => advance(engine, id, bytes),
        false => engine.p2p.outbox(peer).control.push_back((fin, Some((id, bytes)))),
    }
}

/// Ends a transfer at both ends with `error`.
pub(super) fn fail(engine: &mut Engine, id: RequestId, error: Error) {
    let Some(&mut Request { partner, .. }) = engine.requests.pending(id) else { return };
    let packet = || Control::about(kind::TRANSFER_FAILED, partner, &()).with_text(error.message());
    let packet = (partner != RequestId::DONE).then(packet);
    end_early(engine, id, Err(error), packet);
}

/// Starts no more work for a request. When that under way has stopped, it completes and its peer gets `packet`.
pub(super) fn end_early(engine: &mut Engine, id: RequestId, result: Result<Status>, packet: Option<Control>) {
    let Some(request) = engine.requests.pending(id) else { return };
    request.set_result(result);
    request.phase = Phase::Ending;
    match request.buffer.place() {
        Place::Host => end_now(engine, id, packet),
        Place::Device(device) => _ = engine.p2p.gpu.after(engine.gpus.all_work(device), id, Then::End(packet)),
    }
}

pub(super) fn end_now(engine: &mut Engine, id: RequestId, packet: Option<Control>) {
    if let Some(packet) = packet {
        send(engine, engine.requests[id].peer, packet);
    }
    conclude(engine, id);
}
