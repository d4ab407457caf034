//! Starting a send.

use super::gpu::{ipc, order, short};
use super::state::endpoint::Endpoint;
use super::state::outbox::Envelope;
use super::state::request::Phase;
use super::wire::{envelope, kind};
use super::{incoming, outgoing};
use crate::engine::Engine;
use crate::error::Result;
use crate::memory::{Buffer, Piece};
use crate::naming::{Pattern, Peer, Rank, RequestId, Subcontext, Tag};
use crate::report::Path;
use rankwire_gpu::Place;

/// The longest message that goes with no request.
const LONGEST_WHOLE: u64 = 4 << 10;

/// The eager limit. It is higher where a handshake costs a round trip over TCP, and lower on a GPU, where IPC beats
/// staging.
fn longest_eager(is_direct: bool, on_host: bool) -> u64 {
    match (is_direct, on_host) {
        (false, _) => 256 << 10,
        (true, true) => 32 << 10,
        (true, false) => short::LONGEST,
    }
}

/// A ready send is a standard one, and a buffered send is `send_copy` or a send from the binding's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Standard,
    /// Completes only once a receive has matched it.
    Synchronous,
}

impl Engine {
    /// Puts a short host message in its ring at once, with no request, allocation or system call; or does nothing and
    /// returns false. `to` must be a rank of the remote group.
    #[inline(always)]
    pub fn try_send(&mut self, subcontext: Subcontext, to: Rank, tag: Tag, buffer: &Buffer) -> bool {
        let (peer, context) = subcontext.destination(to);
        if buffer.len() > LONGEST_WHOLE
            || !buffer.is_on_host()
            || self.p2p.endpoints.get(peer).is_some_and(Endpoint::must_queue)
        {
            return false;
        }
        let (header, len) =
            (envelope(kind::EAGER, context, subcontext.comm_context.rank(), tag), buffer.len() as usize);
        // SAFETY: the buffer is on the host, and the ring gives `len` bytes.
        self.transport.try_push(
            peer,
            header,
            len,
            #[inline(always)]
            |to, stores| unsafe { buffer.read_for_peer(0, to, len, stores) },
        )
    }

    /// Starts a send. `to` must be a rank of the remote group.
    #[inline(always)]
    pub fn start_send(
        &mut self,
        subcontext: Subcontext,
        to: Rank,
        tag: Tag,
        buffer: Buffer,
        mode: Mode,
    ) -> Result<RequestId> {
        if mode == Mode::Standard && self.try_send(subcontext, to, tag, &buffer) {
            return Ok(RequestId::DONE);
        }
        send_with_request(self, subcontext, to, tag, buffer, mode)
    }

    /// Sends a copy of `bytes`, with nothing to wait for.
    pub fn send_copy(&mut self, subcontext: Subcontext, to: Rank, tag: Tag, bytes: &[u8]) -> Result<()> {
        // SAFETY: `try_send` has finished with the bytes when it returns.
        let borrowed = unsafe { Buffer::bytes(bytes.as_ptr() as usize, bytes.len() as u64, Place::Host) };
        if self.try_send(subcontext, to, tag, &borrowed) {
            return Ok(());
        }
        self.send_owned(subcontext, to, tag, bytes.into(), Mode::Standard).map(|id| self.requests.release(id))
    }

    /// Sends an empty message whose receive fails with this text.
    pub fn send_error(&mut self, subcontext: Subcontext, to: Rank, tag: Tag, text: &str) {
        let (peer, context) = subcontext.destination(to);
        let header = envelope(kind::EAGER, context, subcontext.comm_context.rank(), tag);
        outgoing::post(self, peer, Envelope::failed(header, text));
    }

    /// Starts a send that owns its bytes.
    pub fn send_owned(
        &mut self,
        subcontext: Subcontext,
        to: Rank,
        tag: Tag,
        bytes: Vec<u8>,
        mode: Mode,
    ) -> Result<RequestId> {
        // SAFETY: the request keeps the vector, whose bytes do not move with it.
        let buffer = unsafe { Buffer::bytes(bytes.as_ptr() as usize, bytes.len() as u64, Place::Host) };
        let id = self.start_send(subcontext, to, tag, buffer, mode)?;
        self.requests.keep_with(id, Box::new(bytes));
        Ok(id)
    }
}

#[inline(never)]
fn send_with_request(
    engine: &mut Engine,
    subcontext: Subcontext,
    to: Rank,
    tag: Tag,
    buffer: Buffer,
    mode: Mode,
) -> Result<RequestId> {
    let (peer, context) = subcontext.destination(to);
    let is_local = engine.transport.is_local(peer);
    if is_local || engine.transport.network.is_none() {
        engine.transport.prepare(peer, false)?;
    }
    let is_direct = is_local || engine.transport.network.as_ref().is_some_and(|network| network.reads(buffer.place()));
    let is_eager = mode == Mode::Standard && buffer.len() <= longest_eager(is_direct, buffer.is_on_host());
    if is_eager && engine.transport.count_slow_send(peer) {
        // Poll now and then, to see a PAUSE. Polling at each send would make an exchange's messages unexpected.
        hear_from(engine, peer);
    }
    let lacks_credit = is_eager && engine.p2p.endpoints.entry(peer).is_paused;
    if peer == engine.me() && is_eager && !lacks_credit && copy_to_self(engine, subcontext, to, tag, &buffer) {
        return Ok(RequestId::DONE);
    }
    let fence = order::fence(engine, &buffer, subcontext.gpu_order(), true);
    let is_short = is_eager
        && !buffer.is_on_host()
        && is_local
        && !lacks_credit
        && fence == Ok(None)
        && short::is_suited(engine, peer, &buffer);
    let (len, source) = (buffer.len(), subcontext.comm_context.rank());
    let request = engine.requests.open(Phase::Queued, subcontext.comm_context.owner.get(), buffer)?;
    (request.is_send, request.peer, request.partner, request.remaining) = (true, peer, RequestId::DONE, len);
    (request.context, request.pattern) = (context, Pattern::exactly(source, tag));
    let (id, header) = (request.id, envelope(kind::EAGER, context, source, tag));
    let envelope = match fence {
        Ok(None) if !lacks_credit => outgoing::envelope_for(engine, id, header, is_eager && !is_short),
        Ok(fence) => {
            fence.into_iter().for_each(|fence| order::hold_until(engine, id, fence));
            outgoing::placeholder_for(engine, id, header, is_eager)
        }
        Err(error) => outgoing::fail_unsent(engine, id, header, error),
    };
    outgoing::post(engine, peer, envelope);
    if engine.requests.has_succeeded(id) == Some(true) {
        engine.requests.close(id);
        return Ok(RequestId::DONE);
    }
    if !subcontext.is_attended() {
        engine.tasks.need_progress_thread();
        engine.offload(len);
    }
    if is_short { short::wrap(engine, id) } else { Ok(id) }
}

/// Gives a host message to this rank's own receive in one copy, if no earlier one is still on its way.
fn copy_to_self(engine: &mut Engine, subcontext: Subcontext, to: Rank, tag: Tag, buffer: &Buffer) -> bool {
    let (me, context) = subcontext.destination(to);
    let Some(start) = buffer.contiguous().filter(|_| buffer.is_on_host() && buffer.len() > LONGEST_WHOLE) else {
        return false;
    };
    hear_from(engine, me);
    if engine.p2p.endpoints.entry(me).must_queue()
        || engine.transport.receive_ring(me).is_none_or(|(ring, _)| ring.peek().is_some())
    {
        return false;
    }
    let header = envelope(kind::EAGER, context, subcontext.comm_context.rank(), tag);
    engine.transport.count_sent(me, Path::WithinProcess, buffer.len());
    // SAFETY: the buffer is one run on the host, and is read before this returns.
    unsafe { incoming::on_packet(engine, me, header, Piece::new(start as *const u8, buffer.len() as usize)) };
    true
}

/// Acts on what `peer` has sent.
#[inline]
fn hear_from(engine: &mut Engine, peer: Peer) {
    if engine.transport.receive_ring(peer).is_none_or(|(ring, _)| ring.peek().is_some()) {
        incoming::poll_rings(engine);
        incoming::poll_network(engine);
        ipc::launch_copies(engine);
    }
}
