//! Starting a receive, probing, and binding a message to its receive.

use super::completion::ANY_PEER;
use super::contexts::Queues;
use super::message::Body;
use super::request::{Phase, Request};
use super::wire::kind;
use super::{Message, RequestId, Status};
use crate::memory::{Buffer, Piece};
use crate::naming::{Pattern, Peer, Rank, Route, Tag};
use crate::{Engine, Error, ErrorClass, Result};
use rankwire_settings::GpuOrder;

/// What `Engine::try_receive` found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    Received(Status),
    /// Nothing has come from that rank.
    Nothing,
    /// Only `start_receive` can tell.
    NeedsRequest,
}

impl Engine {
    /// Takes a short host message straight from its ring, with no request, looking up to `looks` times.
    /// It stops early when something else needs attention. A source must be a rank of the remote group.
    #[inline(always)]
    pub fn try_receive(&mut self, route: Route, pattern: Pattern, buffer: &Buffer, looks: u32) -> Attempt {
        let context = route.own_context();
        let queues = self.p2p.contexts.own(context);
        let is_first_in_line = queues.posted.is_empty() && queues.unmatched.is_empty() && buffer.is_on_host();
        let Some(source) = pattern.source().filter(|_| is_first_in_line) else { return Attempt::NeedsRequest };
        let Some((inlet, bell)) = self.transport.inlet_from(route.channel.remote().peer(source)) else {
            return Attempt::NeedsRequest;
        };
        for _ in 0..looks {
            let Some(packet) = inlet.peek() else {
                if bell.is_rung() {
                    break;
                }
                std::hint::spin_loop();
                continue;
            };
            let (header, len) = (packet.header, packet.len as u64);
            let is_whole = header.kind == kind::EAGER && header.following == 0 && len <= buffer.len();
            if !(is_whole && header.context == context.0 && pattern.matches(Rank(header.source), Tag(header.tag))) {
                return Attempt::NeedsRequest;
            }
            // SAFETY: the buffer is on the host and long enough, and the payload stays until it is consumed.
            unsafe { buffer.write_piece(0, Piece::of(&packet), 0) };
            inlet.consume(&packet);
            self.events += 1;
            return Attempt::Received(Status { source, tag: Tag(header.tag), len, cancelled: false });
        }
        Attempt::Nothing
    }

    /// Starts a receive. A source must be a rank of the remote group.
    #[inline]
    pub fn start_receive(&mut self, route: Route, pattern: Pattern, buffer: Buffer) -> Result<RequestId> {
        let id = self.open_receive(buffer, route.channel.owner.get(), route.channel.gpu_order.get())?;
        let queues = self.p2p.contexts.own(route.own_context());
        if queues.unmatched.is_empty() || !self.receive_unmatched(route, pattern, id)? {
            enlist(self.p2p.contexts.own(route.own_context()), &mut self.p2p.requests[id], route, pattern);
        }
        Ok(id)
    }

    /// As `start_receive` if the buffer is one run on the host and no message waits; else it does nothing.
    #[inline(always)]
    pub fn try_post(&mut self, route: Route, pattern: Pattern, buffer: &Buffer) -> Option<RequestId> {
        let queues = self.p2p.contexts.own(route.own_context());
        if !(buffer.is_on_host() && buffer.contiguous().is_some() && queues.unmatched.is_empty()) {
            return None;
        }
        let request = self.p2p.requests.open_bare(Phase::Posted, route.channel.owner.get()).ok()?;
        request.buffer.copy_run(buffer);
        enlist(queues, request, route, pattern);
        Some(request.id)
    }

    #[inline(never)]
    fn receive_unmatched(&mut self, route: Route, pattern: Pattern, id: RequestId) -> Result<bool> {
        let Some(message) = self.take_message(route, pattern)? else { return Ok(false) };
        self.deliver(id, message)?;
        self.launch_copies().map(|()| true)
    }

    /// A GPU error here does not stop the receive, which must still take its message or the sender would hang.
    #[inline(always)]
    fn open_receive(&mut self, buffer: Buffer, owner: u32, order: GpuOrder) -> Result<RequestId> {
        let error = self.admit(&buffer, order).err();
        let request = self.p2p.requests.open(Phase::Posted, owner, buffer)?;
        if error.is_some() {
            (request.error, request.buffer) = (error, Buffer::EMPTY);
        }
        Ok(request.id)
    }

    /// The message that a receive posted now would take, among those that progress has seen.
    pub fn probe(&mut self, route: Route, pattern: Pattern) -> Option<Status> {
        self.p2p.contexts.own(route.own_context()).unmatched.peek(pattern).map(Message::status)
    }

    /// As `probe`, but no other receive can take the message afterwards.
    #[inline]
    pub fn take_message(&mut self, route: Route, pattern: Pattern) -> Result<Option<Message>> {
        let message = self.p2p.contexts.own(route.own_context()).unmatched.take(pattern);
        message.map(|message| self.give_credit(&message).map(|()| message)).transpose()
    }

    /// `owner` and `order` are those of the channel that the message came on.
    pub fn receive_message(
        &mut self,
        message: Message,
        buffer: Buffer,
        owner: u32,
        order: GpuOrder,
    ) -> Result<RequestId> {
        let id = self.open_receive(buffer, owner, order)?;
        self.deliver(id, message)?;
        self.launch_copies().map(|()| id)
    }

    #[inline]
    pub(super) fn deliver(&mut self, id: RequestId, message: Message) -> Result<()> {
        self.bind(id, message.peer, message.status());
        match message.body {
            // SAFETY: the pointer and the length are the vector's.
            Body::Eager(bytes) => unsafe { self.land(id, 0, Piece::new(bytes.as_ptr(), bytes.len())) },
            Body::Offered(offer, tail) => self.accept(id, &offer, &tail),
            Body::Spoiled(text) => self.fail(id, Error::new(ErrorClass::Other, format!("the sender failed: {text}"))),
        }
    }

    /// Records that a message has matched. What does not fit the buffer is left out of `remaining`.
    #[inline(always)]
    pub(super) fn bind(&mut self, id: RequestId, peer: Peer, message: Status) {
        let request = &mut self.p2p.requests[id];
        let len = message.len.min(request.buffer.len());
        if len < message.len {
            request.error.get_or_insert_with(|| truncated(message, len));
        }
        (request.phase, request.peer, request.partner) = (Phase::Moving, peer, RequestId::DONE);
        (request.status, request.remaining) = (Status { len, ..message }, len);
    }

    /// Stores bytes of a matched message that start at `at`, dropping those past the buffer's end.
    ///
    /// # Safety
    /// The piece is readable.
    #[inline(always)]
    pub(crate) unsafe fn land(&mut self, id: RequestId, at: u64, piece: Piece) -> Result<()> {
        let Some(request) = self.p2p.requests.pending(id) else { return Ok(()) };
        let total = request.status.len;
        let volume = if request.partner == RequestId::DONE { total } else { self.p2p.load.volume(total) };
        let len = total.saturating_sub(at).min(piece.len as u64) as usize;
        if len != 0 && !request.buffer.is_on_host() {
            // SAFETY: the caller's promise.
            return unsafe { self.land_on_device(id, at, piece.start, len) }.or_else(|error| self.fail(id, error));
        }
        if len != 0 {
            // SAFETY: the buffer is on the host, and `status.len` is within it.
            unsafe { request.buffer.write_piece(at, piece.first(len), volume) };
        }
        request.remaining -= len as u64;
        if request.remaining == 0 {
            self.conclude(id);
        }
        Ok(())
    }
}

#[inline(always)]
fn enlist(queues: &mut Queues, request: &mut Request, route: Route, pattern: Pattern) {
    (request.context, request.pattern) = (route.own_context(), pattern);
    request.peer = match pattern.source() {
        Some(source) => route.channel.remote().peer(source),
        None => ANY_PEER,
    };
    queues.posted.push(pattern, request.id);
}

#[cold]
fn truncated(Status { source, tag, len, .. }: Status, room: u64) -> Error {
    let message = format!("the message from rank {} with tag {} has {len} bytes", source.0, tag.0);
    Error::new(ErrorClass::Truncate, format!("{message}, but the receive buffer holds {room}: post a larger receive"))
}
