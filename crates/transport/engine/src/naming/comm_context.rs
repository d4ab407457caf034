//! What a communicator, a window or a file sends on: two groups and a private matching context.
//!
//! Each receiver picks its own context, and the members only tell each other. Nothing is agreed, so
//! communicators can be made from many threads at once.

use super::envelope::{Rank, Tag};
use super::group::Group;
use super::process::Peer;
use bytemuck::{Pod, Zeroable};
use rankwire_settings::GpuOrder;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

/// Names a matching context at one receiver: generation (11 bits), index (20), and whether it is collective (1).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct ContextId(pub u32);

impl ContextId {
    /// No communicator's: it carries the bodies of messages that a placeholder has announced.
    pub(crate) const BODIES: Self = Self(u32::MAX);

    #[inline(always)]
    pub(crate) fn is_collective(self) -> bool {
        self.0 & COLLECTIVE != 0
    }

    /// The part of a message's tag that receives in this context compare.
    #[inline(always)]
    pub(crate) fn matched(self, tag: Tag) -> Tag {
        if tag.0 >= Tag::FIRST_MARKED && self.is_collective() { Tag(tag.0 & !Tag::MARK) } else { tag }
    }
}

/// Contexts whose `CommContext` has gone, for the engine to take back.
pub(crate) type Closed = Rc<RefCell<Vec<ContextId>>>;

/// A matching context of this process. It closes when dropped, once its posted receives have matched.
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
pub struct CommContext {
    rank: Rank,
    local: Group,
    remote: Group,
    context: Context,
    /// By remote rank. Unset when every one equals our own, as is usual.
    remote_contexts: OnceCell<Box<[ContextId]>>,
    /// The binding's word for the object that owns this. Requests carry it, to find an error handler.
    pub owner: Cell<u32>,
    pub gpu_order: Cell<GpuOrder>,
    /// How a stall report names it.
    pub label: RefCell<String>,
    /// The remote group's size, or 0 while there is a hook.
    unhooked_ranks: Cell<u32>,
    hook: Hook,
}

#[derive(Default)]
struct Hook(Cell<Option<Box<dyn FnOnce()>>>);

impl std::fmt::Debug for Hook {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Hook")
    }
}

impl CommContext {
    /// `remote` is whom ranks in sends and receives name: `local` again, except in an intercommunicator.
    /// `remote_contexts` has an entry for each of them, or is empty if all chose the same id as `context`.
    pub fn new(rank: Rank, local: Group, remote: Group, context: Context, remote_contexts: &[ContextId]) -> Self {
        let comm_context = Self {
            unhooked_ranks: Cell::new(remote.size()),
            hook: Hook::default(),
            rank,
            local,
            remote,
            remote_contexts: OnceCell::new(),
            context,
            owner: Cell::new(0),
            gpu_order: Cell::new(GpuOrder::DefaultStream),
            label: RefCell::default(),
        };
        comm_context.learn_contexts(remote_contexts);
        comm_context
    }

    /// For one that was made before its members had told each other their contexts. Nothing may be sent until then.
    pub fn learn_contexts(&self, remote_contexts: &[ContextId]) {
        if remote_contexts.iter().any(|&id| id != self.context.id) {
            assert!(remote_contexts.len() == self.remote.size() as usize);
            self.remote_contexts.get_or_init(|| remote_contexts.into());
        }
    }

    /// The one context that every process always has, for a group that has no communicator yet.
    /// All such groups share it, so tags must keep them apart.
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

    /// The context for the program's own messages.
    #[inline]
    pub fn point_to_point(&self) -> Subcontext<'_> {
        if self.unhooked_ranks.get() == 0 {
            self.run_hook();
        }
        self.unhooked()
    }

    /// The same with no check, for a caller that has seen that [`is_unhooked_rank`](Self::is_unhooked_rank).
    #[inline(always)]
    pub fn unhooked(&self) -> Subcontext<'_> {
        Subcontext { comm_context: self, flags: 0 }
    }

    /// Whether `rank` is in range and there is no hook to run, in one comparison.
    #[inline(always)]
    pub fn is_unhooked_rank(&self, rank: Rank) -> bool {
        rank.0 < self.unhooked_ranks.get()
    }

    /// The same space for calls in a GPU stream, which their stream orders.
    pub fn enqueued(&self) -> Subcontext<'_> {
        self.unhooked().unordered()
    }

    /// Has the next [`point_to_point`](Self::point_to_point) run `hook`. Kernels that match messages learn so that
    /// the engine does too.
    pub fn on_first_message(&self, hook: Box<dyn FnOnce()>) {
        self.hook.0.set(Some(hook));
        self.unhooked_ranks.set(0);
    }

    #[cold]
    fn run_hook(&self) {
        self.unhooked_ranks.set(self.remote.size());
        self.hook.0.take().into_iter().for_each(|hook| hook());
    }

    /// The context for collectives and other traffic that the program's wildcards must not see. It is
    /// [unordered](Subcontext::unordered).
    #[inline]
    pub fn collective(&self) -> Subcontext<'_> {
        Subcontext { comm_context: self, flags: COLLECTIVE | UNORDERED | ATTENDED }
    }
}

const COLLECTIVE: u32 = 1;
const UNORDERED: u32 = 2;
const ATTENDED: u32 = 4;

/// A communicator's point-to-point or collective context.
#[derive(Clone, Copy, Debug)]
pub struct Subcontext<'a> {
    pub comm_context: &'a CommContext,
    /// One word, so that this fits two registers.
    flags: u32,
}

impl Subcontext<'_> {
    /// For buffers that are known to be ready, so that the GPU's default stream is not waited for.
    #[inline]
    pub fn unordered(self) -> Self {
        Self { flags: self.flags | UNORDERED, ..self }
    }

    /// For an operation that its call waits for, so that it needs no progress thread. A collective's messages are
    /// always so: its call or its task attends to them.
    #[inline]
    pub(crate) fn attended(self) -> Self {
        Self { flags: self.flags | ATTENDED, ..self }
    }

    #[inline(always)]
    pub(crate) fn is_attended(self) -> bool {
        self.flags & ATTENDED != 0
    }

    #[inline]
    pub(crate) fn gpu_order(self) -> Option<GpuOrder> {
        (self.flags & UNORDERED == 0).then(|| self.comm_context.gpu_order.get())
    }

    #[inline]
    pub(crate) fn own_context(self) -> ContextId {
        ContextId(self.comm_context.context.id.0 | self.flags & COLLECTIVE)
    }

    #[inline(always)]
    pub(crate) fn destination(self, to: Rank) -> (Peer, ContextId) {
        let context =
            self.comm_context.remote_contexts.get().map_or(self.comm_context.context.id, |ids| ids[to.0 as usize]);
        (self.comm_context.remote.peer(to), ContextId(context.0 | self.flags & COLLECTIVE))
    }
}
