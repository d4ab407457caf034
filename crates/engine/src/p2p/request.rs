//! The slab of requests.

use super::device::Landing;
use crate::memory::Buffer;
use crate::naming::{ContextId, Pattern, Peer, Rank, Tag};
use crate::task::TaskId;
use crate::{Engine, Error, ErrorClass, Result};
use bytemuck::{Pod, Zeroable};
use std::any::Any;
use std::ops::{Index, IndexMut};

const INDEX_BITS: u32 = 24;

/// An index (24 bits) and a generation (8), so that a late packet about a failed request finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct RequestId(u32);

impl RequestId {
    /// An operation that finished well before its call returned. It takes no slot, and every call accepts it.
    pub const DONE: Self = Self(u32::MAX);
    /// Indices are below this.
    pub const LIMIT: u32 = (1 << INDEX_BITS) - 1;

    /// For a handle. `Engine::request_at` turns it back.
    #[inline(always)]
    pub fn index(self) -> u32 {
        self.0 & Self::LIMIT
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub source: Rank,
    pub tag: Tag,
    /// Packed bytes received.
    pub len: u64,
    pub cancelled: bool,
}

/// How a request ended. A truncated receive has both a status and an error.
#[derive(Clone, Debug, Default)]
pub struct Completion {
    pub status: Status,
    pub error: Option<Error>,
    /// The channel's `owner` when the request was made.
    pub owner: u32,
}

impl Completion {
    #[inline(always)]
    pub fn into_result(self) -> Result<Status> {
        self.error.map_or(Ok(self.status), Err)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Free,
    /// A send whose envelope has not left.
    Queued,
    /// A send that has been offered and not heard of since.
    Offered,
    /// A receive that has not matched.
    Posted,
    /// Matched, or a local copy: done when `remaining` reaches 0.
    Moving,
    /// Whoever made it completes it.
    Manual,
    Persistent,
    Done,
}

pub(crate) type Starter = Box<dyn FnMut(&mut Engine) -> Result<RequestId>>;

/// What few requests need.
#[derive(Default)]
pub(crate) struct Extra {
    /// Dropped when the request is freed.
    pub keep: Option<Box<dyn Any>>,
    pub wakes: Option<TaskId>,
    /// A manual request that completes with this one.
    pub follower: Option<RequestId>,
    /// Whose evidence holds the burst that this receive is part of.
    pub burst: Option<Peer>,
    pub has_head_start: bool,
    pub landing: Option<Landing>,
    pub starter: Option<Starter>,
    /// A persistent request's operation in flight.
    pub active: Option<RequestId>,
}

pub(crate) struct Request {
    pub id: RequestId,
    pub phase: Phase,
    /// Nobody will ask for the result, so completing frees it.
    pub released: bool,
    pub is_send: bool,
    pub owner: u32,
    pub peer: Peer,
    /// The request at the other end.
    pub partner: RequestId,
    /// The receiver's context.
    pub context: ContextId,
    /// What a receive wants, or a send's envelope.
    pub pattern: Pattern,
    pub remaining: u64,
    pub buffer: Buffer,
    pub status: Status,
    pub error: Option<Error>,
    pub extra: Option<Box<Extra>>,
}

impl Request {
    #[inline(never)]
    fn let_go(&mut self) {
        (self.buffer, self.error, self.extra) = (Buffer::EMPTY, None, None);
    }

    /// Whether completing it takes more than changing its phase.
    #[inline(always)]
    pub fn is_followed_up(&self) -> bool {
        self.released || self.extra.is_some()
    }

    pub fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }
}

#[derive(Default)]
pub(crate) struct Requests {
    slots: Vec<Request>,
    free: Vec<u32>,
}

impl Requests {
    #[inline(always)]
    pub fn open(&mut self, phase: Phase, owner: u32, buffer: Buffer) -> Result<&mut Request> {
        let request = self.open_bare(phase, owner)?;
        request.buffer = buffer;
        Ok(request)
    }

    /// Leaves the slot's last buffer, which is one run, for the caller to replace.
    #[inline(always)]
    pub fn open_bare(&mut self, phase: Phase, owner: u32) -> Result<&mut Request> {
        let index = match self.free.pop() {
            Some(index) => index,
            None => self.grow()?,
        };
        let request = &mut self.slots[index as usize];
        (request.phase, request.owner) = (phase, owner);
        (request.released, request.is_send, request.status) = (false, false, Status::default());
        Ok(request)
    }

    #[cold]
    fn grow(&mut self) -> Result<u32> {
        let index = self.slots.len() as u32;
        if index == RequestId::LIMIT {
            return Err(Error::new(ErrorClass::NoMem, format!("{index} requests are pending: complete some first")));
        }
        self.slots.push(Request {
            id: RequestId(index),
            phase: Phase::Free,
            released: false,
            is_send: false,
            owner: 0,
            peer: Peer(0),
            partner: RequestId::DONE,
            context: ContextId(0),
            pattern: Pattern::ANY,
            remaining: 0,
            buffer: Buffer::EMPTY,
            status: Status::default(),
            error: None,
            extra: None,
        });
        Ok(index)
    }

    #[inline(always)]
    pub fn close(&mut self, id: RequestId) {
        let request = &mut self[id];
        debug_assert!(request.id == id && request.phase != Phase::Free);
        (request.id, request.phase) = (RequestId(id.0.wrapping_add(1 << INDEX_BITS)), Phase::Free);
        if request.buffer.contiguous().is_none() || request.error.is_some() || request.extra.is_some() {
            request.let_go();
        }
        self.free.push(id.index());
    }

    #[inline(always)]
    pub fn at(&self, index: u32) -> Option<&Request> {
        self.slots.get(index as usize).filter(|request| request.phase != Phase::Free)
    }

    /// The request, unless it has ended. For ids that come from a peer or have waited in a queue.
    #[inline(always)]
    pub fn pending(&mut self, id: RequestId) -> Option<&mut Request> {
        let request = self.slots.get_mut(id.index() as usize)?;
        (request.id == id && !matches!(request.phase, Phase::Free | Phase::Done)).then_some(request)
    }

    pub fn count(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Request> {
        self.slots.iter().filter(|request| request.phase != Phase::Free)
    }
}

impl Index<RequestId> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, id: RequestId) -> &Request {
        &self.slots[id.index() as usize]
    }
}

impl IndexMut<RequestId> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, id: RequestId) -> &mut Request {
        &mut self.slots[id.index() as usize]
    }
}

const _: () = assert!(size_of::<Request>() <= 128);
