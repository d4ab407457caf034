//! A window, and what each rank knows of the others' parts.

use crate::control::Control;
use crate::epoch::Epochs;
use crate::link::Link;
use crate::memory::{Exposed, Guard, Region};
use rankwire_comm::Communicator;
use rankwire_engine::{Channel, Error, ErrorClass, Peer, Rank, Result};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// Where a window's memory came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Created,
    Allocated,
    Shared,
    Dynamic,
}

/// A rank's memory as this process sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    pub address: usize,
    pub size: u64,
    /// The bytes in one step of a displacement.
    pub unit: u64,
}

/// This rank's own part, which its server and its links share with the window.
pub(crate) struct Home {
    pub channel: Rc<Channel>,
    pub guard: Guard,
    pub exposed: Exposed,
}

impl Home {
    pub fn peer(&self, rank: Rank) -> Peer {
        self.channel.local().peer(rank)
    }
}

pub(crate) struct Member {
    pub size: u64,
    pub unit: u64,
    /// Its memory, if this process can load and store there.
    pub direct: Option<Region>,
    /// Its control block, if it is another rank and has one that is mapped here.
    pub guard: Option<Guard>,
}

/// Methods that take a `Rank` refuse one that is not a member's.
pub struct Window {
    pub(crate) comm: Communicator,
    pub(crate) flavor: Flavor,
    pub(crate) home: Rc<Home>,
    pub(crate) members: Vec<Member>,
    /// Whether every rank runs a server.
    pub(crate) is_served: bool,
    /// Whether a request can fail at its target although the origin has checked it.
    pub(crate) can_fail_remotely: bool,
    pub(crate) links: RefCell<BTreeMap<Rank, Rc<Link>>>,
    pub(crate) epochs: RefCell<Epochs>,
}

impl Window {
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// The window's own communicator, which has its group. It carries no messages of the caller's.
    pub fn communicator(&self) -> &Communicator {
        &self.comm
    }

    #[inline]
    pub(crate) fn channel(&self) -> &Rc<Channel> {
        &self.home.channel
    }

    /// This rank's memory. A dynamic window has none.
    pub fn own_segment(&self) -> Segment {
        let Member { size, unit, .. } = self.members[self.channel().rank().0 as usize];
        let address = if let Exposed::Fixed(region) = &self.home.exposed { region.start() } else { 0 };
        Segment { address, size, unit }
    }

    /// The memory of `rank`, or else of the first rank that has any. It is empty if this process cannot reach it.
    pub fn shared_segment(&self, rank: Option<Rank>) -> Result<Segment> {
        if self.flavor == Flavor::Dynamic {
            let message = "a dynamic window has no memory to share: use MPI_Win_allocate_shared";
            return Err(Error::new(ErrorClass::RmaFlavor, message));
        }
        let &Member { size, unit, direct, .. } = match rank {
            Some(rank) => self.member(rank)?,
            None => self.members.iter().find(|member| member.size > 0).unwrap_or(&self.members[0]),
        };
        Ok(direct.map_or(Segment { unit, ..Segment::default() }, |it| Segment { address: it.start(), size, unit }))
    }

    pub fn detach(&self, address: usize) -> Result<()> {
        self.home.exposed.detach(address)
    }

    #[inline]
    pub(crate) fn member(&self, rank: Rank) -> Result<&Member> {
        self.members.get(rank.0 as usize).ok_or_else(|| {
            Error::new(ErrorClass::Rank, format!("rank {} is not in a window of {} ranks", rank.0, self.members.len()))
        })
    }

    /// A member's control block, if this process can reach it.
    #[inline]
    pub(crate) fn control(&self, rank: Rank) -> Option<&Control> {
        let own = (rank == self.channel().rank()).then_some(&self.home.guard);
        own.or(self.members[rank.0 as usize].guard.as_ref()).map(Guard::control)
    }

    pub(crate) fn link(&self, rank: Rank) -> Rc<Link> {
        let new = || Rc::new(Link::new(self.home.clone(), rank, self.can_fail_remotely));
        self.links.borrow_mut().entry(rank).or_insert_with(new).clone()
    }

    /// The links that have been used: the one to `rank`, or all.
    pub(crate) fn used_links(&self, rank: Option<Rank>) -> Vec<Rc<Link>> {
        let links = self.links.borrow();
        rank.map_or(links.range(..), |rank| links.range(rank..=rank)).map(|(_, link)| link.clone()).collect()
    }
}
