//! Opening a context, starting a receive, and probing.

use super::credit;
use super::deliver::{deliver, discard, take_whole};
use super::gpu::{ipc, order};
use super::state::contexts::Queues;
use super::state::message::Message;
use super::state::request::{ANY_PEER, Phase, Request};
use crate::engine::Engine;
use crate::error::Result;
use crate::memory::Buffer;
use crate::naming::{Context, ContextId, Pattern, Rank, RequestId, Status, Subcontext, Tag};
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
    /// Opens a matching context, which takes messages from now on. The first ones that a fresh engine opens have
    /// the same ids in every process.
    pub fn open_context(&mut self) -> Result<Context> {
        for message in self.p2p.contexts.reclaim() {
            credit::refund(self, &message);
            discard(self, message);
        }
        self.p2p.contexts.open()
    }

    /// Takes a short host message straight from its ring, with no request, looking up to `looks` times.
    /// It stops early when something else needs attention. A source must be a rank of the remote group.
    #[inline(always)]
    pub fn try_receive(&mut self, subcontext: Subcontext, pattern: Pattern, buffer: &Buffer, looks: u32) -> Attempt {
        let context = subcontext.own_context();
        let queues = self.p2p.contexts.own(context);
        let is_first = queues.posted.is_empty() && queues.unexpected.is_empty() && buffer.is_on_host();
        let Some(source) = pattern.source().filter(|_| is_first) else { return Attempt::NeedsRequest };
        let Some((ring, bell)) = self.transport.receive_ring(subcontext.comm_context.remote().peer(source)) else {
            return Attempt::NeedsRequest;
        };
        for _ in 0..looks {
            let Some(packet) = ring.peek() else {
                if bell.is_rung() {
                    break;
                }
                std::hint::spin_loop();
                continue;
            };
            let header = packet.header;
            if header.context == context.0
                && pattern.matches(Rank(header.source), Tag(header.tag))
                && let Some(status) = take_whole(ring, &packet, buffer)
            {
                self.events += 1;
                return Attempt::Received(status);
            }
            return Attempt::NeedsRequest;
        }
        Attempt::Nothing
    }

    /// Takes a message from the unexpected queue with no request, if the first that matches is whole and fits a host buffer.
    #[inline]
    pub fn try_receive_unexpected(
        &mut self,
        subcontext: Subcontext,
        pattern: Pattern,
        buffer: &Buffer,
    ) -> Option<Status> {
        let unexpected = &mut self.p2p.contexts.own(subcontext.own_context()).unexpected;
        let message = unexpected.take_if(pattern, |message| message.copy_to(buffer))?;
        credit::refund(self, &message);
        self.events += 1;
        Some(message.status())
    }

    /// Starts a receive. A source must be a rank of the remote group.
    #[inline]
    pub fn start_receive(&mut self, subcontext: Subcontext, pattern: Pattern, buffer: Buffer) -> Result<RequestId> {
        let (context, owner) = (subcontext.own_context(), subcontext.comm_context.owner.get());
        if !subcontext.is_attended() {
            self.tasks.need_progress_thread();
        }
        let is_needed_now =
            buffer.is_on_host() || subcontext.is_attended() || !self.p2p.contexts.own(context).unexpected.is_empty();
        let id = open_receive(self, context, buffer, owner, subcontext.gpu_order(), is_needed_now)?;
        if self.p2p.contexts.own(context).unexpected.is_empty() || !receive_unexpected(self, subcontext, pattern, id) {
            post(self.p2p.contexts.own(context), &mut self.requests[id], subcontext, pattern);
        }
        Ok(id)
    }

    /// As `start_receive` if the buffer is one run on the host and no message waits; else it does nothing.
    #[inline(always)]
    pub fn try_post(&mut self, subcontext: Subcontext, pattern: Pattern, buffer: &Buffer) -> Option<RequestId> {
        let queues = self.p2p.contexts.own(subcontext.own_context());
        if !(buffer.is_on_host() && buffer.contiguous().is_some() && queues.unexpected.is_empty()) {
            return None;
        }
        let request = self.requests.open_bare(Phase::Posted, subcontext.comm_context.owner.get()).ok()?;
        request.buffer.copy_run(buffer);
        request.context = subcontext.own_context();
        post(queues, request, subcontext, pattern);
        self.tasks.need_progress_thread();
        Some(request.id)
    }

    /// The message that a receive posted now would take, among those that progress has seen.
    pub fn probe(&mut self, subcontext: Subcontext, pattern: Pattern) -> Option<Status> {
        self.p2p.contexts.own(subcontext.own_context()).unexpected.peek(pattern).map(Message::status)
    }

    /// As `probe`, but no other receive can take the message afterwards.
    #[inline]
    pub fn take_message(&mut self, subcontext: Subcontext, pattern: Pattern) -> Option<Message> {
        let message = self.p2p.contexts.own(subcontext.own_context()).unexpected.take(pattern);
        message.inspect(|message| credit::refund(self, message))
    }

    /// `owner` and `order` are those of the communicator context that the message came in.
    pub fn receive_message(
        &mut self,
        message: Message,
        buffer: Buffer,
        owner: u32,
        order: GpuOrder,
    ) -> Result<RequestId> {
        self.tasks.need_progress_thread();
        let id = open_receive(self, message.context, buffer, owner, Some(order), true)?;
        deliver(self, id, message);
        ipc::launch_copies(self);
        Ok(id)
    }
}

#[inline(never)]
fn receive_unexpected(engine: &mut Engine, subcontext: Subcontext, pattern: Pattern, id: RequestId) -> bool {
    let Some(message) = engine.take_message(subcontext, pattern) else { return false };
    let len = message.status().len;
    engine.p2p.load.leaves_copy_to_sender = !subcontext.is_attended() && engine.should_offload(len);
    deliver(engine, id, message);
    ipc::launch_copies(engine);
    if std::mem::take(&mut engine.p2p.load.leaves_copy_to_sender) {
        engine.offload(len);
    }
    true
}

/// A GPU error here does not stop the receive, which must still take its message or the sender would hang.
#[inline(always)]
fn open_receive(
    engine: &mut Engine,
    context: ContextId,
    buffer: Buffer,
    owner: u32,
    order: Option<GpuOrder>,
    is_needed_now: bool,
) -> Result<RequestId> {
    let fence = order::fence(engine, &buffer, order, is_needed_now);
    let request = engine.requests.open(Phase::Posted, owner, buffer)?;
    request.context = context;
    let id = request.id;
    match fence {
        Ok(None) => {}
        Ok(Some(fence)) => order::hold_until(engine, id, fence),
        Err(error) => (request.error, request.buffer) = (Some(error), Buffer::EMPTY),
    }
    Ok(id)
}

#[inline(always)]
fn post(queues: &mut Queues, request: &mut Request, subcontext: Subcontext, pattern: Pattern) {
    request.pattern = pattern;
    request.peer = match pattern.source() {
        Some(source) => subcontext.comm_context.remote().peer(source),
        None => ANY_PEER,
    };
    queues.posted.push(pattern, request.id);
}
