//! Copying a host message straight between the two processes, by cross-memory attach.
//!
//! The kernel must pin every page, which on some machines costs more than the second copy that it saves.

use super::control::{send_cts, send_cts_with, send_fin};
use super::state::endpoint::CmaAccess;
use super::state::outbox::{CmaCopy, Flow, Via};
use super::state::request::Request;
use super::wire::{Rts, method};
use crate::engine::Engine;
use crate::naming::{Peer, RequestId};
use crate::report::{Finding, Path};
use rankwire_copy::Autotuner;
use rankwire_os::{cma, cpus};
use rankwire_settings::Choice;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

const CAPABILITY: &str = "cross-process copy";
/// Below this, the system calls cost more than a copy.
const SHORTEST: u64 = 64 << 10;
/// A sender writes about this much before it turns to what arrives, so that it keeps no other sender waiting for long.
const WRITTEN: u64 = 256 << 10;

impl Engine {
    /// The PID by which `peer`'s memory can be copied, if that is allowed.
    pub fn cma_pid(&mut self, peer: Peer) -> Option<u32> {
        if let CmaAccess::Untried = self.p2p.endpoints.entry(peer).cma {
            match probe(self, peer) {
                Ok(pid) => {
                    self.p2p.endpoints.entry(peer).cma = CmaAccess::Allowed { pid };
                    self.findings.record(Finding::works(
                        CAPABILITY,
                        Some(peer),
                        "the peer's secret word was read back",
                    ));
                }
                Err(reason) => deny(self, peer, reason),
            }
        }
        if let CmaAccess::Allowed { pid } = self.p2p.endpoints.entry(peer).cma { Some(pid) } else { None }
    }
}

/// Reads the peer's secret word, which proves that its PID names it in this namespace too.
fn probe(engine: &Engine, peer: Peer) -> Result<u32, String> {
    if engine.settings().single_copy == Choice::Off {
        return Err("RANKWIRE_SINGLE_COPY is off".into());
    }
    let local = engine.transport.local_rank(peer).ok_or("the peer is on another node")?;
    let (pid, [secret, address]) = (local.control_block().pid.load(Relaxed), &local.control_block().secret);
    let mut word = 0u64;
    // SAFETY: `word` is as long as the read.
    unsafe { cma::read(pid, address.load(Relaxed), (&raw mut word).cast(), size_of_val(&word)) }
        .map_err(|error| format!("process_vm_readv: {error}"))?;
    if word == secret.load(Relaxed) { Ok(pid) } else { Err("the peer is in another PID namespace".into()) }
}

fn deny(engine: &mut Engine, peer: Peer, reason: String) {
    engine.p2p.endpoints.entry(peer).cma = CmaAccess::Denied;
    let remedy = reason.contains("process_vm").then_some("allow it, in Docker with --cap-add SYS_PTRACE");
    let finding = Finding::fails(CAPABILITY, Some(peer), reason, "pipelined copy through shared memory");
    engine.findings.record(Finding { remedy, ..finding });
}

/// Whether receive `id`, which has just matched, should take the cross-process copy.
pub(super) fn is_preferred(engine: &mut Engine, id: RequestId, rts: &Rts) -> bool {
    let request = &engine.requests[id];
    let (peer, len) = (request.peer, request.remaining);
    let is_possible = rts.address != 0 && len >= SHORTEST && request.buffer.contiguous().is_some();
    is_possible && engine.cma_pid(peer).is_some() && is_one_copy_faster(engine, id)
}

/// Asks the autotuner. One copy can be slower than two, since it moves the program's own cache lines between cores.
pub(super) fn is_one_copy_faster(engine: &mut Engine, id: RequestId) -> bool {
    let Request { peer, remaining: len, .. } = engine.requests[id];
    // Where ranks share a core, each bulk buffer's worth of a message would cost a context switch.
    let shares_core = engine.is_oversubscribed();
    if engine.settings().single_copy == Choice::On || shares_core && !engine.transport.shm.bulk.would_hold(len) {
        return true;
    }
    if is_in_background(engine) {
        return true;
    }
    // The transfers of an exchange delay each other whoever the peers are, so they are timed together.
    let is_exchange = !shares_core && engine.p2p.load.is_exchanging(&mut engine.requests);
    let holder = if is_exchange { engine.me() } else { peer };
    engine.requests[id].extra().tuned_by = Some(holder);
    engine.p2p.endpoints.entry(holder).tuner.begin(len, shares_core, || {
        // When many ranks exchange, a receive's time understates what two copies cost the senders. So start with CMA,
        // and switch only for a clear gain. Bulk buffers are tried late, since making them takes milliseconds.
        let tuner = match is_exchange && engine.transport.neighbours().len() > 4 {
            true => Autotuner::new(0.9, 64..4096).led_by_candidate(),
            false => Autotuner::new(1.1, 8..1024).starting_after(1),
        };
        tuner.with_warm_up((engine.transport.shm.bulk.bytes as u64 / len) as u32)
    })
}

/// Whether this rank's program has other work to do, so that the sender should make the whole copy.
pub(super) fn is_in_background(engine: &Engine) -> bool {
    engine.background.is_in_thread || engine.p2p.load.leaves_copy_to_sender
}

/// How many of the first bytes the receiver copies. `also_from` is the sender of another message in flight.
///
/// Whichever end has less to do copies, except that a sender which shares a core would only delay its part. In an
/// exchange both are equally busy, and the bytes are in the sender's cache; but a page that the sender is first to write
/// would land on its NUMA node.
fn receivers_part(engine: &mut Engine, peer: Peer, len: u64, rts: &Rts, also_from: Option<Peer>) -> u64 {
    if is_in_background(engine) && cma::sees_writes() {
        0
    } else if rts.flags & Rts::BUSY != 0 || engine.is_oversubscribed() || !cma::sees_writes() {
        len
    } else if engine.p2p.load.is_exchanging(&mut engine.requests) {
        if cpus::has_uniform_memory() { 0 } else { len }
    } else if also_from.is_some_and(|other| other != peer) {
        0
    } else {
        (len / 2) & !4095
    }
}

/// Reads the first bytes of receive `id`, and asks the sender to write the rest.
pub(super) fn receive(engine: &mut Engine, id: RequestId, rts: &Rts, also_from: Option<Peer>) {
    let (peer, len) = (engine.requests[id].peer, engine.requests[id].remaining);
    let mine = receivers_part(engine, peer, len, rts, also_from);
    if mine < len {
        ask_sender(engine, id, rts, method::CMA_WRITE, mine..len);
    }
    if mine != 0 {
        read(engine, CmaCopy { request: id, range: 0..mine, address: rts.address });
    }
}

fn read(engine: &mut Engine, CmaCopy { request: id, range, address }: CmaCopy) {
    let (peer, len) = (engine.requests[id].peer, range.end - range.start);
    let to = engine.requests[id].buffer.part(range.clone()).contiguous().expect("only one run is copied so");
    let start = engine.p2p.endpoints.entry(peer).tuner.start_copy();
    // SAFETY: that part of the receive buffer is one host run of `len` bytes.
    if !try_copy(engine, peer, |pid| unsafe { cma::read(pid, address + range.start, to as *mut u8, len as usize) }) {
        return send_cts(engine, id, method::STREAM, range);
    }
    start.into_iter().for_each(|start| engine.p2p.endpoints.entry(peer).tuner.end_copy(start, len));
    send_fin(engine, id, len, Path::SingleCopy)
}

/// Sends a CTS for a host message. If this rank could make the copy itself, the sender must claim it first.
pub(super) fn ask_sender(engine: &mut Engine, id: RequestId, rts: &Rts, method: u32, range: Range<u64>) {
    let (request, claimable) = (&engine.requests[id], &mut engine.p2p.claimable);
    let endpoint = engine.p2p.endpoints.entry(request.peer);
    let can_read =
        rts.address != 0 && request.buffer.contiguous().is_some() && !matches!(endpoint.cma, CmaAccess::Denied);
    let job = can_read.then(|| endpoint.next_job());
    // All that are left are looked at only now and then, in case the oldest stays.
    if claimable.len() == claimable.capacity() {
        claimable.retain(|(_, copy)| engine.requests.pending(copy.request).is_some());
        claimable.reserve(claimable.len());
    }
    while claimable.pop_front_if(|(_, copy)| engine.requests.pending(copy.request).is_none()).is_some() {}
    claimable.extend(job.map(|job| (job, CmaCopy { request: id, range: range.clone(), address: rts.address })));
    send_cts_with(engine, id, method, range, job, &[]);
}

/// For a rank that has nothing else to do: makes the oldest copy that its sender has not begun. False if there is none.
pub(crate) fn claim_late_copy(engine: &mut Engine) -> bool {
    while let Some((job, copy)) = engine.p2p.claimable.pop_front() {
        if let Some(&mut Request { peer, .. }) = engine.requests.pending(copy.request)
            && engine.transport.send_ring(peer).is_some_and(|ring| ring.writer.is_next_job(job))
            && engine.cma_pid(peer).is_some()
            && engine.transport.send_ring(peer).is_some_and(|ring| ring.writer.claim(job))
        {
            read(engine, copy);
            engine.events += 1;
            return true;
        }
    }
    false
}

/// Writes one piece of what `peer` has asked for. It goes from the end, which the program wrote last.
pub(super) fn copy_next_piece(engine: &mut Engine, peer: Peer) {
    let Some(CmaCopy { request: id, range, address }) = engine.p2p.outbox(peer).cma_copies.pop_front() else { return };
    let Some(request) = engine.requests.pending(id).filter(|_| !range.is_empty()) else { return };
    let start = if range.end - range.start < 2 * WRITTEN { range.start } else { range.end - WRITTEN };
    let len = range.end - start;
    let written = request.buffer.contiguous().is_some_and(|from| {
        let from = (from + start as usize) as *const u8;
        // SAFETY: the receiver has asked for this range of its buffer to be written, and waits for the FIN.
        try_copy(engine, peer, |pid| unsafe { cma::write(pid, address + start, from, len as usize) })
    });
    if !written {
        return engine.p2p.outbox(peer).flows.push_back(Flow::new(id, range, Via::Packets));
    }
    if start > range.start {
        engine.p2p.outbox(peer).cma_copies.push_front(CmaCopy { request: id, range: range.start..start, address });
    }
    engine.events += 1;
    send_fin(engine, id, len, Path::SingleCopy)
}

fn try_copy(engine: &mut Engine, peer: Peer, copy: impl FnOnce(u32) -> std::io::Result<()>) -> bool {
    let stopped = |error| format!("process_vm_readv or process_vm_writev stopped working: {error}");
    engine.cma_pid(peer).is_some_and(|pid| copy(pid).map_err(|error| deny(engine, peer, stopped(error))).is_ok())
}
