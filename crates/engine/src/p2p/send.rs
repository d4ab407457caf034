//! Starting a send.

use super::RequestId;
use super::outbox::{Envelope, Outflow};
use super::request::Phase;
use super::wire::{envelope, kind};
use crate::memory::Buffer;
use crate::naming::{Pattern, Rank, Route, Tag};
use crate::report::Path;
use crate::{Engine, Result};
use rankwire_gpu::Place;

/// The longest message that goes with no request.
const LONGEST_WHOLE: u64 = 4 << 10;

/// The longest message that does not wait for its receive. A network's round trip is worth more bytes, and a GPU
/// has a quicker way than two copies.
fn longest_eager(is_local: bool, on_host: bool) -> u64 {
    match (is_local, on_host) {
        (false, _) => 256 << 10,
        (true, true) => 32 << 10,
        (true, false) => 8 << 10,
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
    /// Sends a short host message at once, with no request, allocation or system call; or does nothing and
    /// returns false. `to` must be a rank of the remote group.
    #[inline(always)]
    pub fn try_send(&mut self, route: Route, to: Rank, tag: Tag, buffer: &Buffer) -> bool {
        let (peer, context) = route.destination(to);
        let must_queue = |talk: &super::Conversation| talk.credit.paused || talk.outbox.has_envelopes();
        if buffer.len() > LONGEST_WHOLE
            || !buffer.is_on_host()
            || self.p2p.conversations.get(peer).is_some_and(must_queue)
        {
            return false;
        }
        let (header, len) = (envelope(kind::EAGER, context, route.channel.rank(), tag), buffer.len() as usize);
        // SAFETY: the buffer is on the host, and the ring gives `len` bytes.
        self.transport.try_push(
            peer,
            header,
            len,
            #[inline(always)]
            |to, handoff| unsafe { buffer.hand_over(0, to, len, handoff) },
        )
    }

    /// Starts a send. `to` must be a rank of the remote group.
    #[inline(always)]
    pub fn start_send(&mut self, route: Route, to: Rank, tag: Tag, buffer: Buffer, mode: Mode) -> Result<RequestId> {
        if mode == Mode::Standard && self.try_send(route, to, tag, &buffer) {
            return Ok(RequestId::DONE);
        }
        self.queue_send(route, to, tag, buffer, mode)
    }

    /// Sends a copy of `bytes`, with nothing to wait for.
    pub fn send_copy(&mut self, route: Route, to: Rank, tag: Tag, bytes: &[u8]) -> Result<()> {
        // SAFETY: `try_send` has finished with the bytes when it returns.
        if self.try_send(route, to, tag, &unsafe {
            Buffer::bytes(bytes.as_ptr() as usize, bytes.len() as u64, Place::Host)
        }) {
            return Ok(());
        }
        self.send_owned(route, to, tag, bytes.into(), Mode::Standard).map(|id| self.release(id))
    }

    /// Starts a send that owns its bytes.
    pub fn send_owned(&mut self, route: Route, to: Rank, tag: Tag, bytes: Vec<u8>, mode: Mode) -> Result<RequestId> {
        // SAFETY: the request keeps the vector, whose bytes do not move with it.
        let buffer = unsafe { Buffer::bytes(bytes.as_ptr() as usize, bytes.len() as u64, Place::Host) };
        let id = self.start_send(route, to, tag, buffer, mode)?;
        self.keep_with(id, Box::new(bytes));
        Ok(id)
    }

    #[inline(never)]
    fn queue_send(&mut self, route: Route, to: Rank, tag: Tag, buffer: Buffer, mode: Mode) -> Result<RequestId> {
        let (peer, context) = route.destination(to);
        let is_local = self.is_local(peer);
        if is_local || self.transport.network.is_none() {
            self.transport.prepare(peer, false)?;
        }
        let short = mode == Mode::Standard && buffer.len() <= longest_eager(is_local, buffer.is_on_host());
        if short && self.transport.count_slow_send(peer) {
            // A sender that never waits would otherwise never hear that it must pause. Not every time,
            // since in an exchange what has come is better left in the ring until its receive is posted.
            self.hear_from(peer)?;
        }
        let paused = self.p2p.conversations.entry(peer).credit.paused;
        if short && paused && buffer.is_on_host() {
            return self.send_without_credit(route, to, tag, &buffer);
        }
        if short && !is_local && self.send_to_network(route, to, tag, &buffer)? {
            return Ok(RequestId::DONE);
        }
        let admitted = self.admit(&buffer, route.channel.gpu_order.get());
        let (len, source) = (buffer.len(), route.channel.rank());
        let request = self.p2p.requests.open(Phase::Queued, route.channel.owner.get(), buffer)?;
        (request.is_send, request.peer, request.partner, request.remaining) = (true, peer, RequestId::DONE, len);
        (request.context, request.pattern) = (context, Pattern::exactly(source, tag));
        let (id, header) = (request.id, envelope(kind::EAGER, context, source, tag));
        let prepared = admitted.and_then(|()| match short && !paused {
            true => self.prefetched(Outflow::new(id, 0..len)).map(|flow| Envelope::Eager(header, flow)),
            false => self.offer(id, header),
        });
        let envelope = prepared.unwrap_or_else(|error| self.spoil(id, header, error));
        self.post(peer, envelope)?;
        Ok(id)
    }

    /// What `try_send` is for a ring: a short host message leaves with no request, or not at all.
    fn send_to_network(&mut self, route: Route, to: Rank, tag: Tag, buffer: &Buffer) -> Result<bool> {
        let ((peer, context), len) = (route.destination(to), buffer.len());
        if len > LONGEST_WHOLE || !buffer.is_on_host() || self.p2p.conversations.entry(peer).outbox.has_envelopes() {
            return Ok(false);
        }
        let header = envelope(kind::EAGER, context, route.channel.rank(), tag);
        // SAFETY: the buffer is on the host, and the transport gives `len` bytes.
        let fill = |to, _: &mut _| unsafe { buffer.read(0, to, len as usize) };
        let sent = self.transport.push(peer, false, header, len as usize, fill)?;
        self.events += u64::from(sent);
        self.count_sent(peer, Path::Network, if sent { len } else { 0 });
        Ok(sent)
    }

    /// Offers a private copy, so that the program's send can complete as soon as credit comes.
    fn send_without_credit(&mut self, route: Route, to: Rank, tag: Tag, buffer: &Buffer) -> Result<RequestId> {
        let mut bytes = vec![0; buffer.len() as usize];
        // SAFETY: the buffer is on the host, and the vector is as long.
        unsafe { buffer.read(0, bytes.as_mut_ptr(), bytes.len()) };
        let offered = self.send_owned(route, to, tag, bytes, Mode::Synchronous)?;
        let (peer, pattern) = (self.p2p.requests[offered].peer, self.p2p.requests[offered].pattern);
        let visible = self.p2p.requests.open(Phase::Manual, route.channel.owner.get(), Buffer::EMPTY)?;
        (visible.is_send, visible.peer, visible.pattern) = (true, peer, pattern);
        let visible = visible.id;
        self.p2p.requests[offered].extra().follower = Some(visible);
        self.p2p.conversations.entry(peer).credit.held_back.push(offered);
        self.release(offered);
        Ok(visible)
    }
}
