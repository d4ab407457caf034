//! A channel is what a communicator, a window or a file sends on: two groups and a private matching space.
//!
//! Each receiver picks its own context, and the members only tell each other. Nothing is agreed, so
//! communicators can be made from many threads at once.

use super::{Group, Peer, Rank};
use bytemuck::{Pod, Zeroable};
use rankwire_settings::GpuOrder;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

/// Names a matching space at one receiver: generation (11 bits), index (20) and lane (1).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct ContextId(pub u32);

/// Contexts whose last channel has gone, for the engine to take back.
pub(crate) type Closed = Rc<RefCell<Vec<ContextId>>>;

/// A matching space of this process. It closes when dropped, once its posted receives have matched.
#[derive(Debug)]
pub struct Context {
    id: ContextId,
    closed: Option<Closed>,
}

impl Context {
    pub(crate) fn new(id: ContextId, closed: Closed) -> Self {
        Self { id, closed: Some(closed) }
    }

    pub fn id(&self) -> ContextId {
        self.id
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(closed) = &self.closed {
            closed.borrow_mut().push(self.id);
        }
    }
}

#[derive(Debug)]
pub struct Channel {
    rank: Rank,
    local: Group,
    remote: Group,
    context: Context,
    /// By remote rank. Unset when every one equals our own, as is usual.
    remote_contexts: OnceCell<Box<[ContextId]>>,
    /// The binding's word for the object that owns this channel. Requests carry it, to find an error handler.
    pub owner: Cell<u32>,
    pub gpu_order: Cell<GpuOrder>,
    /// How a stall report names this channel.
    pub label: RefCell<String>,
}

impl Channel {
    /// `remote` is whom ranks in sends and receives name: `local` again, except in an intercommunicator.
    /// `remote_contexts` has an entry for each of them, or is empty if all chose the same id as `context`.
    pub fn new(rank: Rank, local: Group, remote: Group, context: Context, remote_contexts: &[ContextId]) -> Self {
        let channel = Self {
            rank,
            local,
            remote,
            remote_contexts: OnceCell::new(),
            context,
            owner: Cell::new(0),
            gpu_order: Cell::new(GpuOrder::None),
            label: RefCell::default(),
        };
        channel.learn_contexts(remote_contexts);
        channel
    }

    /// For a channel made before its members had told each other their contexts. Nothing may be sent until then.
    pub fn learn_contexts(&self, remote_contexts: &[ContextId]) {
        if remote_contexts.iter().any(|&id| id != self.context.id) {
            assert!(remote_contexts.len() == self.remote.size() as usize);
            self.remote_contexts.get_or_init(|| remote_contexts.into());
        }
    }

    /// A channel on the one context that every process always has, for a group that has no communicator yet.
    /// All such channels share it, so tags must keep them apart.
    pub fn bootstrap(rank: Rank, group: Group) -> Self {
        Self::new(rank, group.clone(), group, Context { id: ContextId(0), closed: None }, &[])
    }

    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    #[inline]
    pub fn local(&self) -> &Group {
        &self.local
    }

    #[inline]
    pub fn remote(&self) -> &Group {
        &self.remote
    }

    /// The lane for the program's own messages.
    #[inline]
    pub fn user(&self) -> Route<'_> {
        Route { channel: self, lane: 0 }
    }

    /// The lane for collectives and other traffic that the program's wildcards must not see.
    #[inline]
    pub fn library(&self) -> Route<'_> {
        Route { channel: self, lane: 1 }
    }
}

/// One lane of a channel.
#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    pub channel: &'a Channel,
    lane: u32,
}

impl Route<'_> {
    #[inline]
    pub(crate) fn own_context(self) -> ContextId {
        ContextId(self.channel.context.id.0 | self.lane)
    }

    #[inline(always)]
    pub(crate) fn destination(self, to: Rank) -> (Peer, ContextId) {
        let context = self.channel.remote_contexts.get().map_or(self.channel.context.id, |ids| ids[to.0 as usize]);
        (self.channel.remote.peer(to), ContextId(context.0 | self.lane))
    }
}
