//! Long and synchronous messages: the sender sends an RTS, and the receiver picks the path.
//!
//! Each end counts down the bytes that remain, whoever moves them and in whatever order, so a path that fails
//! half way is simply replaced by a CTS for that range again.

use super::completion::conclude;
use super::control::{self, send_cts};
use super::state::gpu::Then;
use super::state::outbox::{CmaCopy, Envelope, Flow, Via};
use super::state::request::{Phase, Request};
use super::wire::{Control, Cts, Fin, LONGEST_TAIL, Rts, kind, method};
use super::{cma, gpu, shared_buffer};
use crate::engine::Engine;
use crate::memory::Buffer;
use crate::naming::{Peer, RequestId};
use crate::report::Path;
use crate::transport::{Bulk, Exposed};
use bytemuck::Zeroable;
use rankwire_copy::one_way_room;
use rankwire_ring::Header;

/// The other end of a request that has not ended.
fn pending_peer(engine: &mut Engine, id: Option<RequestId>) -> Option<Peer> {
    Some(engine.requests.pending(id?)?.peer)
}

pub(super) fn rts_for(engine: &mut Engine, id: RequestId, envelope: Header) -> Envelope {
    if engine.requests[id].buffer.len() <= LONGEST_TAIL as u64 && engine.requests[id].buffer.is_on_host() {
        return whole_rts(id, &engine.requests[id].buffer, envelope);
    }
    let earlier = engine.p2p.load.last_send.replace(id);
    let is_busy = pending_peer(engine, earlier).is_some_and(|peer| peer != engine.requests[id].peer);
    let buffer = &engine.requests[id].buffer;
    let address = buffer.contiguous().filter(|_| buffer.is_on_host()).unwrap_or(0) as u64;
    let flags = bulk(engine, id, id).map_or(0, |_| Rts::BULK) | if is_busy { Rts::BUSY } else { 0 };
    let mut rts = Rts { len: buffer.len(), address, request: id, flags, ..Rts::zeroed() };
    if let Some(run) = shared_buffer::describe_send(engine, id) {
        let packet = Control::new(Header { kind: kind::RTS, ..envelope }, &Rts { flags: flags | Rts::SHARED, ..rts });
        return Envelope::Control(packet.with_tail(bytemuck::bytes_of(&run)), id);
    }
    let handle = gpu::ipc::describe_send(engine, id, &mut rts);
    let key = if rts.flags & Rts::BULK != 0 { expose(engine, id, &mut rts) } else { None };
    Envelope::Control(
        Control::new(Header { kind: kind::RTS, ..envelope }, &rts).with_tail(key.as_deref().unwrap_or(&handle)),
        id,
    )
}

fn whole_rts(id: RequestId, buffer: &Buffer, envelope: Header) -> Envelope {
    let rts = Rts { len: buffer.len(), request: id, flags: Rts::WHOLE, ..Rts::zeroed() };
    let mut packet = Control::new(Header { kind: kind::RTS, ..envelope }, &rts);
    packet.payload.resize(size_of::<Rts>() + buffer.len() as usize, 0);
    buffer.copy_to_slice(&mut packet.payload[size_of::<Rts>()..]);
    Envelope::Control(packet, id)
}

/// Lets the receiver read a send's bytes over the network, and gives the key for that.
fn expose(engine: &mut Engine, id: RequestId, rts: &mut Rts) -> Option<Vec<u8>> {
    let bulk = bulk(engine, id, id)?;
    let Exposed { key, registration } =
        engine.transport.network.as_mut()?.expose(bulk).filter(|it| it.key.len() <= LONGEST_TAIL)?;
    engine.requests[id].extra().registration = Some(registration);
    (rts.address, rts.flags) = (bulk.address as u64, rts.flags | Rts::READABLE);
    Some(key)
}

/// Starts moving a message that has matched receive `id`. `handle` is the tail of its RTS.
pub(super) fn accept(engine: &mut Engine, id: RequestId, rts: &Rts, handle: &[u8]) {
    let request = &mut engine.requests[id];
    request.partner = rts.request;
    let (peer, len, on_host) = (request.peer, request.remaining, request.buffer.is_on_host());
    let is_whole = rts.flags & Rts::WHOLE != 0;
    if is_whole && len > 0 && request.buffer.try_fill(handle) {
        let path = if engine.transport.is_local(peer) { Path::SharedMemory } else { Path::Network };
        return control::send_fin(engine, id, len, path);
    }
    let shared = bytemuck::try_pod_read_unaligned(handle).ok().filter(|_| rts.flags & Rts::SHARED != 0);
    let handle = if is_whole || shared.is_some() { &[] } else { handle };
    let earlier = engine.p2p.load.last_receive.replace(id);
    let also_from = pending_peer(engine, earlier);
    let load = &mut engine.p2p.load;
    load.incoming = len + also_from.map_or(0, |_| load.incoming);
    let on_all_ranks = load.incoming.saturating_mul(engine.transport.neighbours().len() as u64);
    load.stays_cached = on_all_ranks <= one_way_room() as u64 && !load.is_exchanging(&mut engine.requests);
    if len < rts.len || len == 0 {
        let unwanted = Fin { bytes: rts.len - len, path: Fin::UNCOUNTED };
        control::send(engine, peer, Control::about(kind::FIN, rts.request, &unwanted));
    }
    if len == 0 {
        conclude(engine, id)
    } else if peer == engine.me() {
        accept_own(engine, id, rts.request, len)
    } else if !engine.transport.is_local(peer) {
        accept_remote(engine, id, rts, handle, len)
    } else if !on_host || rts.flags & Rts::ON_DEVICE != 0 {
        gpu::ipc::accept(engine, id, rts, handle)
    } else if let Some(from) = shared.and_then(|run| shared_buffer::map(engine, &run, len)) {
        shared_buffer::receive(engine, id, rts, &from)
    } else if cma::is_preferred(engine, id, rts) {
        cma::receive(engine, id, rts, also_from)
    } else {
        cma::ask_sender(engine, id, rts, method::STREAM, 0..len)
    }
}

fn accept_own(engine: &mut Engine, id: RequestId, send: RequestId, len: u64) {
    let (to, from) = (engine.requests[id].buffer.clone(), engine.requests[send].buffer.part(0..len));
    match gpu::local::start_copy(&mut engine.gpus, &to, &from) {
        Ok(None) => control::send_fin(engine, id, len, Path::WithinProcess),
        Ok(Some(token)) => _ = engine.p2p.gpu.after(token, id, Then::Fin(len, Path::WithinProcess)),
        Err(error) => control::fail(engine, id, error),
    }
}

fn accept_remote(engine: &mut Engine, id: RequestId, rts: &Rts, key: &[u8], len: u64) {
    if let Some(bulk) = bulk(engine, id, id).filter(|_| rts.flags & Rts::READABLE != 0)
        && engine
            .transport
            .use_network(|network| Ok(network.read(Bulk { len: len as usize, ..bulk }, rts.address, key)))
    {
        return;
    }
    let usable = rts.flags & Rts::BULK != 0 && len == rts.len;
    let Some(bulk) = bulk(engine, id, id).filter(|_| usable) else {
        return send_cts(engine, id, method::STREAM, 0..len);
    };
    engine.transport.use_network(|network| network.receive_bulk(Bulk { len: len as usize, ..bulk }));
    send_cts(engine, id, method::BULK, 0..len)
}

/// The request's buffer as the network would take it, if it can.
fn bulk(engine: &Engine, id: RequestId, receive: RequestId) -> Option<Bulk> {
    let (Request { buffer, peer, .. }, transport) = (&engine.requests[id], &engine.transport);
    let (network, place, len) = (transport.network.as_ref()?, buffer.place(), buffer.len() as usize);
    let address = buffer.contiguous().filter(|_| !transport.is_local(*peer) && network.carries(place))?;
    Some(Bulk { process: transport.name_of(*peer), cookie: receive.0, token: id.0, address, len, place })
}

/// `handle` is the packet's tail.
pub(super) fn on_cts(engine: &mut Engine, peer: Peer, id: RequestId, cts: &Cts, handle: &[u8]) {
    // Claim numbers are consecutive, so claim this one even if the send has ended, or later claims would fail.
    let is_ours = cts.flags & Cts::CLAIMABLE == 0
        || engine.transport.receive_ring(peer).is_some_and(|(ring, _)| ring.claim(cts.job));
    let Some(request) = engine.requests.pending(id) else { return };
    (request.phase, request.partner) = (Phase::Moving, cts.request);
    let range = cts.start..cts.end.min(request.buffer.len());
    let via = match cts.method {
        _ if !is_ours => return,
        method::CMA_WRITE => {
            return engine.p2p.outbox(peer).cma_copies.push_back(CmaCopy { request: id, range, address: cts.address });
        }
        method::BULK => {
            engine.transport.count_sent(peer, Path::Network, range.end);
            let Some(bulk) = bulk(engine, id, cts.request) else { return };
            return engine.transport.use_network(|network| network.send_bulk(bulk));
        }
        method::DEVICE_WRITE if gpu::ipc::queue_copy(engine, id, range.end, handle) => return,
        method::DEVICE_CELLS => Via::DeviceCells,
        method::DEVICE_WRITE | method::HOST_CELLS => Via::HostCells { to_device: cts.flags & Cts::ON_DEVICE != 0 },
        _ => Via::Packets,
    };
    if range.end <= gpu::short::LONGEST {
        gpu::short::note_miss(engine, peer);
    }
    engine.p2p.outbox(peer).flows.push_back(Flow::new(id, range, via));
}
