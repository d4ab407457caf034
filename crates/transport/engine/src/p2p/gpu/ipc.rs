//! Choosing the path of a rendezvous message with a device end, and the one-copy path through IPC.
//!
//! Where ranks take turns on a GPU, the same process of a pair makes all copies, in both directions, which spares context
//! switches. So the other one *delegates* the copies of its receives, and claims one back only if the sender is slow to
//! start it. Across PCIe both do, since writes are much faster than reads there.

use super::short;
use crate::engine::Engine;
use crate::memory::Buffer;
use crate::naming::{Peer, RequestId};
use crate::p2p::control::{self, send_cts, send_cts_with};
use crate::p2p::state::gpu::{Delegated, IpcCopy, Mapped, Then};
use crate::p2p::state::request::Request;
use crate::p2p::wire::{LONGEST_TAIL, Rts, method, split};
use crate::report::{Finding, Path};
use bytemuck::{Pod, Zeroable};
use rankwire_copy::Autotuner;
use rankwire_datatype::Layout;
use rankwire_gpu::{Export, Gpus, Place, Span, WorkToken};
use smallvec::SmallVec;
use std::time::{Duration, Instant};

/// On a shared GPU, staging through a device buffer costs a context switch; below this the host is quicker.
const SHORTEST_THROUGH_DEVICE: u64 = 6 << 20;
/// About two context switches, which is what claiming a copy back may cost.
const PATIENCE: Duration = Duration::from_micros(300);

/// What another process needs to map a buffer. The layout's bytes follow, unless the buffer is one run.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Handle {
    export: Export,
    offset: u64,
}

/// `None` if the memory cannot be exported, or its layout is too long for a packet.
pub fn export(gpus: &mut Gpus, buffer: &Buffer) -> Option<Vec<u8>> {
    let Span { address, layout, offset, .. } = buffer.span(0);
    let layout = layout.map_or(&[][..], Layout::as_bytes);
    let export = (layout.len() <= LONGEST_TAIL).then(|| gpus.export(address, buffer.byte_range()))??;
    Some([bytemuck::bytes_of(&Handle { export, offset }), layout].concat())
}

/// `None`, with the reason recorded, if that memory cannot be used from `place`.
pub fn import(engine: &mut Engine, owner: Peer, handle: &[u8], place: Place) -> Option<Mapped> {
    let ((Handle { export, offset }, layout), onto) = (split(handle)?, place.device()?);
    let layout = if layout.is_empty() { None } else { Some(Layout::from_bytes(layout).ok()?) };
    let imported = engine.gpus.import(owner.0.into(), &export, onto);
    if let Some(refusal) = imported.as_ref().err().filter(|refusal| refusal.is_lasting()) {
        engine.findings.record(Finding::fails("GPU IPC", Some(owner), refusal.to_string(), "staging through the host"));
    }
    Some(Mapped {
        memory: imported.ok()?,
        layout,
        offset,
        onto,
        is_on_other_gpu: export.uuid() != engine.gpus.uuid(onto),
    })
}

/// Adds to an RTS what the receiver needs to know of a device buffer, and gives its handle if it has one.
pub fn describe_send(engine: &mut Engine, id: RequestId, rts: &mut Rts) -> Vec<u8> {
    let Request { peer, ref buffer, .. } = engine.requests[id];
    let Place::Device(device) = buffer.place() else { return Vec::new() };
    (rts.flags, rts.gpu) = (rts.flags | Rts::ON_DEVICE, engine.gpus.uuid(device));
    let is_short = buffer.len() <= short::LONGEST && engine.gpus.copies_by_kernel(device);
    let is_neighbour = engine.transport.is_local(peer) && peer != engine.me();
    (is_neighbour && !is_short).then(|| export(&mut engine.gpus, buffer)).flatten().unwrap_or_default()
}

/// `theirs` is the send buffer's handle, or empty.
pub fn accept(engine: &mut Engine, id: RequestId, rts: &Rts, theirs: &[u8]) {
    let Request { peer, remaining: len, ref buffer, .. } = engine.requests[id];
    let (Place::Device(device), true) = (buffer.place(), rts.flags & Rts::ON_DEVICE != 0) else {
        return send_cts(engine, id, method::HOST_CELLS, 0..len);
    };
    let shares_gpu = engine.gpus.uuid(device) == rts.gpu;
    let takes_turns = shares_gpu && peer != engine.me() && engine.gpus.takes_turns(device);
    if takes_turns && !theirs.is_empty() && should_stage(engine, id) {
        return send_cts(engine, id, method::HOST_CELLS, 0..len);
    }
    let sender_should_copy = match shares_gpu {
        true => takes_turns && engine.transport.name_of(peer) < engine.transport.name_of(engine.me()),
        false => !engine.gpus.is_linked_directly(device, rts.gpu),
    };
    // Mapping can work one way only, so the other end is tried too.
    let is_settled = match sender_should_copy {
        true => ask_for_write(engine, id, theirs) || queue_copy(engine, id, len, theirs),
        false => queue_copy(engine, id, len, theirs) || ask_for_write(engine, id, &[]),
    };
    if !is_settled {
        let through_device =
            theirs.is_empty() && len > short::LONGEST && (!shares_gpu || len >= SHORTEST_THROUGH_DEVICE);
        send_cts(engine, id, if through_device { method::DEVICE_CELLS } else { method::HOST_CELLS }, 0..len);
    }
}

/// A copy within the GPU needs a turn on it, and staging does not. Whether that matters depends on the program's own
/// kernels, so both are timed.
fn should_stage(engine: &mut Engine, id: RequestId) -> bool {
    const LONGEST: u64 = 2 << 20;
    let Request { peer, remaining: len, ref buffer, .. } = engine.requests[id];
    if len > LONGEST || buffer.contiguous().is_none() {
        return false;
    }
    engine.requests[id].extra().times_staging = true;
    let tuner = engine.p2p.endpoints.entry(peer).staging_tuner.get_or_insert_default();
    tuner.begin(len, false, || Autotuner::new(1.1, 16..1024).starting_after(4).with_warm_up(1))
}

/// Asks the sender to copy; with its buffer's handle, unless this rank claims the copy first. False if the receive
/// buffer cannot be exported.
fn ask_for_write(engine: &mut Engine, id: RequestId, theirs: &[u8]) -> bool {
    let Request { peer, remaining, ref buffer, .. } = engine.requests[id];
    let Some(ours) = export(&mut engine.gpus, buffer) else { return false };
    let job = (!theirs.is_empty()).then(|| {
        let job = engine.p2p.endpoints.entry(peer).next_job();
        engine.p2p.gpu.delegated.push_back(Delegated {
            request: id,
            job,
            since: Instant::now(),
            handle: theirs.into(),
        });
        job
    });
    send_cts_with(engine, id, method::DEVICE_WRITE, 0..remaining, job, &ours);
    true
}

/// Queues a copy between the request's buffer and the one that `handle` names. False if that cannot be mapped.
pub fn queue_copy(engine: &mut Engine, request: RequestId, len: u64, handle: &[u8]) -> bool {
    let Request { peer, ref buffer, .. } = engine.requests[request];
    let mapped = import(engine, peer, handle, buffer.place());
    mapped.map(|other| engine.p2p.gpu.copies.push(IpcCopy { request, other, len })).is_some()
}

/// Takes over the delegated copies that a sender has left unclaimed, being outside MPI.
#[inline(always)]
pub fn claim_late_copies(engine: &mut Engine) {
    if !engine.p2p.gpu.delegated.is_empty() {
        claim_if_late(engine);
    }
}

#[inline(never)]
fn claim_if_late(engine: &mut Engine) {
    engine.p2p.gpu.delegated.retain(|it| engine.requests.pending(it.request).is_some());
    while let Some(late) = engine.p2p.gpu.delegated.pop_front_if(|it| it.since.elapsed() > PATIENCE) {
        let Request { peer, remaining: len, ref buffer, .. } = engine.requests[late.request];
        if engine.transport.send_ring(peer).is_some_and(|ring| ring.writer.is_next_job(late.job))
            && let Some(other) = import(engine, peer, &late.handle, buffer.place())
            && engine.transport.send_ring(peer).is_some_and(|ring| ring.writer.claim(late.job))
        {
            engine.p2p.gpu.copies.push(IpcCopy { request: late.request, other, len });
        }
    }
}

#[inline(always)]
pub fn launch_copies(engine: &mut Engine) {
    if !engine.p2p.gpu.copies.is_empty() {
        launch_queued(engine);
    }
}

#[inline(never)]
fn launch_queued(engine: &mut Engine) {
    let (mut queued, mut copies) = (std::mem::take(&mut engine.p2p.gpu.copies), SmallVec::<[IpcCopy; 2]>::new());
    queued.retain(|copy| engine.requests.pending(copy.request).is_some());
    for copy in queued.drain(..) {
        let ((to, from), peer) =
            (ends(&engine.requests[copy.request], &copy.other), engine.requests[copy.request].peer);
        // SAFETY: both ends' requests stay pending, and the mapping held, until the token is done.
        let alone = copy
            .other
            .is_on_other_gpu
            .then(|| unsafe { engine.gpus.copy_with_peer(peer.0 as usize, to, from, copy.len) });
        match alone.flatten() {
            Some(launched) => await_copy(engine, copy, launched),
            None => copies.push(copy),
        }
    }
    while let Some(device) = copies.first().map(|copy| copy.other.onto) {
        copies.sort_by_key(|copy| copy.other.onto != device);
        let batch = &copies[..copies.partition_point(|copy| copy.other.onto == device)];
        let spans = batch.iter().map(|IpcCopy { request, other, len }| {
            let (to, from) = ends(&engine.requests[*request], other);
            (to, from, *len)
        });
        // SAFETY: both ends' requests stay pending, and the mappings held, until the token is done.
        let (launched, count) = (unsafe { engine.gpus.copy_many(&spans.collect::<SmallVec<[_; 2]>>()) }, batch.len());
        copies.drain(..count).for_each(|copy| await_copy(engine, copy, launched.clone()));
    }
    // Reuses the allocation.
    queued.append(&mut engine.p2p.gpu.copies);
    engine.p2p.gpu.copies = queued;
}

/// The target and the source.
fn ends<'a>(request: &'a Request, other: &'a Mapped) -> (Span<'a>, Span<'a>) {
    if request.is_send { (other.span(), request.buffer.span(0)) } else { (request.buffer.span(0), other.span()) }
}

fn await_copy(
    engine: &mut Engine,
    IpcCopy { request, other, len }: IpcCopy,
    launched: rankwire_gpu::Result<WorkToken>,
) {
    match launched {
        Ok(token) => engine.p2p.gpu.after(token, request, Then::Fin(len, Path::GpuIpc)).holds = Some(Box::new(other)),
        Err(error) => control::fail(engine, request, error.into()),
    }
}
