//! A communicator: channels, the state of its collectives, a topology and hints.

mod bridge;
mod channels;
mod derive;
mod hardware;
mod hints;
mod register;

pub(crate) use bridge::{Swap, swap_with};
pub use hardware::{Resource, Sharing};
pub(crate) use register::Register;

use crate::meeting::{Meeting, Topic};
use crate::topology::{Shape, Topology};
use bytemuck::Pod;
use channels::{Channels, Contexts};
use rankwire_coll::Collectives;
use rankwire_engine::{Call, Channel, Engine, Error, ErrorClass, Group, Rank, Result};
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
    channels: Channels,
    collectives: Collectives,
    pub(crate) topology: Option<Rc<Shape>>,
    hints: RefCell<Vec<(String, String)>>,
    meetings: Cell<u32>,
    _entry: register::Entry,
}

impl Communicator {
    /// Its channels have yet to learn the other members' contexts.
    fn new(engine: &mut Engine, contexts: Contexts, local: &Group, remote: &Group) -> Self {
        let channels = Channels::new(engine, contexts, local, remote);
        let entry = register::Entry::new(engine, &channels.main);
        let owner = entry.owner();
        let collectives =
            if channels.both.is_some() { Collectives::between_groups } else { Collectives::new }(channels.main.clone());
        let made = Self {
            channels,
            collectives,
            topology: None,
            hints: RefCell::default(),
            meetings: Cell::new(0),
            _entry: entry,
        };
        made.set_owner(owner);
        made.set_gpu_order(engine.settings().gpu_order);
        made
    }

    /// Over a group whose members all open this context as their n-th, so that nothing need be exchanged.
    pub(crate) fn predefined(engine: &mut Engine, group: &Group, name: &str) -> Result<Self> {
        let contexts = Contexts::open(engine, false)?;
        let made = Self::new(engine, contexts, group, group);
        made.set_name(name);
        Ok(made)
    }

    /// The communicator of this process alone.
    pub fn alone(engine: &mut Engine) -> Result<Self> {
        Self::predefined(engine, &Group::consecutive(engine.me(), 1), "MPI_COMM_SELF")
    }

    #[inline(always)]
    pub fn channel(&self) -> &Rc<Channel> {
        &self.channels.main
    }

    #[inline(always)]
    pub fn collectives(&self) -> &Collectives {
        &self.collectives
    }

    #[inline(always)]
    pub fn rank(&self) -> Rank {
        self.channel().rank()
    }

    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.group().size()
    }

    #[inline(always)]
    pub fn group(&self) -> &Group {
        self.channel().local()
    }

    /// Whom ranks in sends and receives name: `group`, except in an intercommunicator.
    #[inline(always)]
    pub fn remote_group(&self) -> &Group {
        self.channel().remote()
    }

    #[inline(always)]
    pub fn is_inter(&self) -> bool {
        self.channels.both.is_some()
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_ref().map(|shape| &shape.topology)
    }

    /// Names it in stall reports.
    pub fn set_name(&self, name: &str) {
        self.channels.all().for_each(|channel| name.clone_into(&mut channel.label.borrow_mut()));
    }

    /// Sets the word that its requests carry. At first no other live communicator has the same.
    pub fn set_owner(&self, owner: u32) {
        self.channels.all().for_each(|channel| channel.owner.set(owner));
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
        self.meet().gather(call, mine)
    }

    pub fn check_inter(&self) -> Result<()> {
        let problem = "the communicator has one group, and this call needs an intercommunicator";
        if self.is_inter() { Ok(()) } else { Err(Error::new(ErrorClass::Comm, problem)) }
    }

    pub fn check_intra(&self) -> Result<()> {
        let problem = "this call does not take an intercommunicator: merge its groups first";
        if self.is_inter() { Err(Error::new(ErrorClass::Comm, problem)) } else { Ok(()) }
    }

    /// The channel over every member, of both groups if there are two.
    fn everyone(&self) -> &Rc<Channel> {
        self.channels.both.as_ref().unwrap_or(&self.channels.main)
    }

    /// The next meeting of every member.
    pub(crate) fn meet(&self) -> Meeting {
        let number = self.meetings.replace(self.meetings.get().wrapping_add(1));
        Meeting::new(self.everyone().clone(), self.everyone().local().clone(), Topic::Numbered(number))
    }
}
