//! Short sends from a GPU with one kernel, where staging through the host would take two copies, one after the other.
//!
//! The RTS names no buffer, so the receiver asks the sender to write. Programs count on a short send to end without its
//! receive, so if no answer comes soon the bytes are copied to the host, the program's request is completed, and the
//! message goes on from that copy.

use super::local::start_copy;
use crate::engine::Engine;
use crate::error::Result;
use crate::memory::Buffer;
use crate::naming::{Peer, RequestId, Status};
use crate::p2p::state::gpu::ShortSend;
use crate::p2p::state::request::Phase;
use rankwire_gpu::Place;
use std::time::{Duration, Instant};

/// Past this, a send from a GPU waits for its receive.
pub const LONGEST: u64 = 8 << 10;
const PATIENCE: Duration = Duration::from_micros(50);
/// Each is looked at in every round of progress.
const MOST_PENDING: usize = 64;
/// After a receiver was late or had no device buffer to map, this many short sends to it are staged.
const STAGED_AFTER_MISS: u32 = 64;

/// Whether a short send to a peer on this node should go this way.
#[inline(never)]
pub fn is_suited(engine: &mut Engine, peer: Peer, buffer: &Buffer) -> bool {
    let staged = &mut engine.p2p.endpoints.entry(peer).short_sends_to_stage;
    let is_due = std::mem::replace(staged, staged.saturating_sub(1)) == 0;
    is_due
        && engine.p2p.gpu.short_sends.len() < MOST_PENDING
        && peer != engine.me()
        && buffer.place().device().is_some_and(|device| engine.gpus.copies_by_kernel(device))
}

pub fn note_miss(engine: &mut Engine, peer: Peer) {
    engine.p2p.endpoints.entry(peer).short_sends_to_stage = STAGED_AFTER_MISS;
}

/// Gives the program's request for the rendezvous send `inner`.
pub fn wrap(engine: &mut Engine, inner: RequestId) -> Result<RequestId> {
    let outer = engine.requests.manual(engine.requests[inner].owner)?;
    engine.p2p.gpu.short_sends.push(ShortSend { inner, outer, since: None, copy: None, is_cancelled: false });
    Ok(outer)
}

/// The send to cancel for the program's request `id`. It then completes the request itself, one way or the other.
pub fn to_cancel(engine: &mut Engine, id: RequestId) -> RequestId {
    let working = engine.requests.working(id).map(|request| request.id);
    let Some(send) = engine.p2p.gpu.short_sends.iter_mut().find(|send| Some(send.outer) == working) else { return id };
    send.is_cancelled = true;
    send.inner
}

pub fn poll(engine: &mut Engine) {
    if !engine.p2p.gpu.short_sends.is_empty() {
        let (mut sends, now) = (std::mem::take(&mut engine.p2p.gpu.short_sends), Instant::now());
        sends.retain_mut(|send| match advance(engine, send, now) {
            Some(result) => {
                engine.events += 1;
                engine.complete(send.outer, result);
                false
            }
            None => true,
        });
        engine.p2p.gpu.short_sends = sends;
    }
}

/// The result for the program, once its buffer is no longer needed.
fn advance(engine: &mut Engine, send: &mut ShortSend, now: Instant) -> Option<Result<Status>> {
    let is_copied = send.copy.as_ref().map(|(_, token)| engine.gpus.done(*token));
    if is_copied == Some(Ok(false)) {
        return None;
    }
    if engine.requests.is_complete(send.inner) {
        return Some(engine.requests.finish(send.inner).into_result());
    }
    let request = &mut engine.requests[send.inner];
    let (Place::Device(device), peer) = (request.buffer.place(), request.peer) else { return None };
    if request.phase == Phase::Moving || send.is_cancelled || now - *send.since.get_or_insert(now) < PATIENCE {
        return None;
    }
    let (from, started) = (request.buffer.clone(), send.copy.take());
    let block = match started {
        Some((block, _)) => Ok(block),
        None => engine.gpus.pinned(device, from.len() as usize),
    };
    let copied = block.map_err(Into::into).and_then(|block| {
        // SAFETY: the block is that long, and is kept with the copy and then with the request.
        let to = unsafe { Buffer::bytes(block.address(), from.len(), Place::Host) };
        match is_copied.transpose()? {
            Some(_) => return Ok(Some((to, block))),
            None => send.copy = start_copy(&mut engine.gpus, &to, &from)?.map(|token| (block, token)),
        }
        Ok(None)
    });
    note_miss(engine, peer);
    Some(match copied.transpose()? {
        Ok((to, block)) => {
            engine.requests[send.inner].buffer = to;
            engine.tasks.need_progress_thread();
            engine.requests.release_with(send.inner, Box::new(block));
            Ok(Status::default())
        }
        Err(error) => {
            engine.requests.release(send.inner);
            Err(error)
        }
    })
}
