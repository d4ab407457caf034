//! A communicator: its matching contexts, the state of its collectives, a topology and hints.

use crate::contexts::{CommContexts, NewContexts};
use crate::registry;
use crate::subgroup::{Purpose, Subgroup};
use crate::topology::{Shape, Topology};
use bytemuck::Pod;
use rankwire_coll::Collectives;
use rankwire_engine::{Call, CommContext, Engine, Error, ErrorClass, Group, Rank, Result};
use rankwire_settings::GpuOrder;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// How alike two communicators or groups are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Unequal,
    /// The same members in another order.
    Similar,
    /// The same members in the same order.
    Congruent,
    Identical,
}

impl Likeness {
    /// Groups with the same members in the same order are identical.
    pub fn of_groups(one: &Group, other: &Group) -> Self {
        match () {
            () if one == other => Self::Identical,
            () if one.is_similar_to(other) => Self::Similar,
            () => Self::Unequal,
        }
    }
}

/// Dropping one frees it, with no communication. Operations in flight still finish.
pub struct Communicator {
    pub(crate) contexts: CommContexts,
    collectives: Collectives,
    pub(crate) topology: Option<Rc<Shape>>,
    pub(crate) hints: RefCell<Vec<(String, String)>>,
    subgroups: Cell<u32>,
    _entry: registry::Entry,
}

impl Communicator {
    /// It has yet to learn the other members' context ids.
    pub(crate) fn new(engine: &mut Engine, contexts: NewContexts, local: &Group, remote: &Group) -> Self {
        let contexts = CommContexts::new(engine, contexts, local, remote);
        let entry = registry::Entry::new(engine, &contexts.main);
        let owner = entry.owner();
        let collectives = match contexts.both.clone() {
            Some(both) => Collectives::between_groups(&contexts.main, both),
            None => Collectives::new(contexts.main.clone()),
        };
        let made = Self {
            contexts,
            collectives,
            topology: None,
            hints: RefCell::default(),
            subgroups: Cell::new(0),
            _entry: entry,
        };
        made.set_owner(owner);
        made.set_gpu_order(engine.settings().gpu_order);
        made
    }

    /// Over a group whose members all open this context as their n-th, so that nothing need be exchanged.
    pub fn predefined(engine: &mut Engine, group: &Group, name: &str) -> Result<Self> {
        let contexts = NewContexts::open(engine, false)?;
        let made = Self::new(engine, contexts, group, group);
        made.set_name(name);
        Ok(made)
    }

    /// The communicator of this process alone.
    pub fn alone(engine: &mut Engine) -> Result<Self> {
        Self::predefined(engine, &Group::consecutive(engine.me(), 1), "MPI_COMM_SELF")
    }

    #[inline(always)]
    pub fn comm_context(&self) -> &Rc<CommContext> {
        &self.contexts.main
    }

    #[inline(always)]
    pub fn collectives(&self) -> &Collectives {
        &self.collectives
    }

    #[inline(always)]
    pub fn rank(&self) -> Rank {
        self.comm_context().rank()
    }

    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.group().size()
    }

    #[inline(always)]
    pub fn group(&self) -> &Group {
        self.comm_context().local()
    }

    /// Whom ranks in sends and receives name: `group`, except in an intercommunicator.
    #[inline(always)]
    pub fn remote_group(&self) -> &Group {
        self.comm_context().remote()
    }

    #[inline(always)]
    pub fn is_inter(&self) -> bool {
        self.contexts.both.is_some()
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_ref().map(|shape| &shape.topology)
    }

    /// Names it in stall reports.
    pub fn set_name(&self, name: &str) {
        self.contexts.all().for_each(|comm_context| name.clone_into(&mut comm_context.label.borrow_mut()));
    }

    /// Sets the word that its requests carry. At first no other live communicator has the same.
    pub fn set_owner(&self, owner: u32) {
        self.contexts.all().for_each(|comm_context| comm_context.owner.set(owner));
    }

    pub(crate) fn set_gpu_order(&self, order: GpuOrder) {
        self.contexts.all().for_each(|comm_context| comm_context.gpu_order.set(order));
    }

    pub fn compare(&self, other: &Self) -> Likeness {
        let local = Likeness::of_groups(self.group(), other.group());
        match std::ptr::eq(self, other) {
            true => Likeness::Identical,
            false if self.is_inter() != other.is_inter() => Likeness::Unequal,
            false => local.min(Likeness::of_groups(self.remote_group(), other.remote_group())).min(Likeness::Congruent),
        }
    }

    /// Collective: every rank's record, in rank order; in an intercommunicator, those of both groups.
    pub fn gather_all<T: Pod>(&self, call: &mut Call, mine: T) -> Result<Vec<T>> {
        self.next_subgroup().allgather(call, mine)
    }

    /// As [`agree`](crate::agree()), over all members.
    pub fn agree<T, R: Pod>(
        &self,
        call: &mut Call,
        outcome: Result<T>,
        record: impl FnOnce(&T) -> R,
    ) -> Result<(T, Vec<R>)> {
        crate::agree(call, self.next_subgroup().collectives(), outcome, record)
    }

    pub fn check_inter(&self) -> Result<()> {
        let problem = "the communicator has one group, and this call needs an intercommunicator";
        if self.is_inter() { Ok(()) } else { Err(Error::new(ErrorClass::Comm, problem)) }
    }

    pub fn check_intra(&self) -> Result<()> {
        let problem = "this call does not take an intercommunicator: merge its groups first";
        if self.is_inter() { Err(Error::new(ErrorClass::Comm, problem)) } else { Ok(()) }
    }

    /// The context over every member, of both groups if there are two.
    pub fn everyone(&self) -> &Rc<CommContext> {
        self.contexts.both.as_ref().unwrap_or(&self.contexts.main)
    }

    /// All members, with a tag of their own for the next exchange.
    pub fn next_subgroup(&self) -> Subgroup {
        let number = self.subgroups.replace(self.subgroups.get().wrapping_add(1));
        Subgroup::new(self.everyone().clone(), self.everyone().local().clone(), Purpose::Numbered(number))
    }
}
