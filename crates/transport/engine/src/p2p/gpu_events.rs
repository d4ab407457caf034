//! Acting on GPU work that has finished: the program's, behind a fence, and the library's own copies.

use super::completion::advance;
use super::gpu::{ipc, short, staging};
use super::state::gpu::Then;
use super::state::request::Phase;
use super::{control, deliver, outgoing};
use crate::engine::Engine;
use crate::error::Error;
use crate::memory::Buffer;
use crate::naming::{RequestId, Status};

/// Asking about a token costs a driver call, so only the oldest is asked about.
#[inline(never)]
pub(crate) fn poll_gpus(engine: &mut Engine) {
    poll_fences(engine);
    ipc::claim_late_copies(engine);
    ipc::launch_copies(engine);
    while let Some(token) = engine.p2p.gpu.pending.front().map(|work| work.token) {
        let done = engine.gpus.done(token);
        let Some(work) = engine.p2p.gpu.pending.pop_front_if(|_| done != Ok(false)) else { break };
        engine.events += 1;
        if let Some((peer, cell)) = work.frees {
            staging::free_peers_cell(engine, peer, cell);
        }
        match (work.then, done) {
            (Then::End(packet), _) => control::end_now(engine, work.request, packet),
            (Then::Reuse(peer, cell), _) => engine.p2p.endpoints.entry(peer).cells.free(cell),
            (_, Err(error)) => control::fail(engine, work.request, error.into()),
            (Then::Advance(bytes), _) => advance(engine, work.request, bytes),
            (Then::Fin(bytes, path), _) => control::send_fin(engine, work.request, bytes, path),
        }
    }
    short::poll(engine);
}

fn poll_fences(engine: &mut Engine) {
    for index in 0..engine.p2p.gpu.fenced.len() {
        while let Some(&(fence, id)) = engine.p2p.gpu.fenced[index].front() {
            let extra = engine.requests.pending(id).and_then(|request| request.extra.as_mut());
            // A request that has been cancelled waits for nothing.
            if let Some(fences) = extra.map(|extra| &mut extra.fences).filter(|fences| fences.contains(&fence)) {
                let passed = engine.gpus.has_passed(fence);
                if passed == Ok(false) {
                    break;
                }
                fences.retain(|other| *other != fence);
                on_fence(engine, id, passed.err().map(Into::into));
            }
            engine.p2p.gpu.fenced[index].pop_front();
        }
    }
    engine.p2p.gpu.fenced.retain(|queue| !queue.is_empty());
}

fn on_fence(engine: &mut Engine, id: RequestId, failure: Option<Error>) {
    engine.events += 1;
    let request = &mut engine.requests[id];
    request.error = request.error.take().or(failure);
    if request.is_fenced() {
        return;
    }
    if request.is_send {
        outgoing::release_body(engine, id);
    } else if request.phase == Phase::Manual {
        let result = request.error.take().map_or(Ok(Status::default()), Err);
        engine.complete(id, result);
    } else {
        // A receive that has failed must still take its message, or the sender would hang.
        if request.error.is_some() {
            request.buffer = Buffer::EMPTY;
        }
        request.extra().message.take().into_iter().for_each(|message| deliver::deliver(engine, id, message));
    }
}
