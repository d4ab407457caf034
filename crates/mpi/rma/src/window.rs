//! A window, and what each rank knows of the others' parts.

use crate::block::Block;
use crate::client::Client;
use crate::epoch::Epochs;
use crate::ipc::GpuMemory;
use crate::local::LocalWindow;
use crate::lock::WindowLock;
use crate::memory::{Exposed, LockMemory};
use crate::neighbour::{Location, Neighbour};
use crate::rdma::Rdma;
use crate::region::Region;
use rankwire_comm::Communicator;
use rankwire_engine::{CommContext, Error, ErrorClass, Rank, Result};
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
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

pub(crate) struct Member {
    pub size: u64,
    pub unit: u64,
    /// Its memory, if this process can load and store there.
    pub direct: Option<Region>,
    /// How else this process may reach its memory without its help.
    pub access: Access,
    /// Its lock, if this process can reach it.
    pub lock_memory: Option<Rc<LockMemory>>,
}

pub(crate) enum Access {
    None,
    /// `direct` lies in this block, which the window keeps mapped.
    Mapped {
        _block: Box<Block>,
    },
    /// Host memory in a process on this node.
    Cma(Location),
    Gpu(Box<GpuMemory>),
}

/// Methods that take a `Rank` refuse one that is not a member's.
pub struct Window {
    pub(crate) comm: Communicator,
    pub(crate) flavor: Flavor,
    pub(crate) local: Rc<LocalWindow>,
    pub(crate) members: Vec<Member>,
    /// Whether every rank runs a server.
    pub(crate) is_served: bool,
    /// Whether a request can fail at its target although the origin has checked it.
    pub(crate) can_fail_remotely: bool,
    /// Whether neighbours may offer this rank their batches.
    pub(crate) takes_offers: bool,
    /// What `rdma::register` gave each rank on another node. Empty if none has registered anything.
    pub(crate) rdma_records: Vec<Vec<u8>>,
    pub(crate) _registrations: Vec<rankwire_engine::Exposed>,
    /// How many accumulates an adapter has performed since the last flush.
    pub(crate) adapter_updates: Cell<u32>,
    pub(crate) neighbours: RefCell<BTreeMap<Rank, Rc<Neighbour>>>,
    pub(crate) clients: RefCell<BTreeMap<Rank, Rc<Client>>>,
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
    pub(crate) fn comm_context(&self) -> &Rc<CommContext> {
        &self.local.comm_context
    }

    /// This rank's memory. A dynamic window has none.
    pub fn own_segment(&self) -> Segment {
        let Member { size, unit, .. } = self.members[self.comm_context().rank().0 as usize];
        let address = if let Exposed::Fixed(region) = &self.local.exposed { region.start() } else { 0 };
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

    /// Does nothing if no region starts at `address`.
    pub fn detach(&self, address: usize) -> Result<()> {
        self.local.exposed.attached().map(|regions| regions.borrow_mut().remove(address))
    }

    #[inline]
    pub(crate) fn member(&self, rank: Rank) -> Result<&Member> {
        self.members.get(rank.0 as usize).ok_or_else(|| {
            Error::new(ErrorClass::Rank, format!("rank {} is not in a window of {} ranks", rank.0, self.members.len()))
        })
    }

    /// A member's lock, if this process can reach it.
    #[inline]
    pub(crate) fn lock_of(&self, rank: Rank) -> Option<&WindowLock> {
        self.members[rank.0 as usize].lock_memory.as_deref().map(LockMemory::lock)
    }

    pub(crate) fn client(&self, rank: Rank) -> Rc<Client> {
        let new = || {
            let record = self.rdma_records.get(rank.0 as usize).map_or(&[][..], Vec::as_slice);
            let rdma = Rdma::new(self.local.peer(rank), self.comm_context().owner.get(), record);
            Rc::new(Client::new(self.local.clone(), rank, rdma, self.can_fail_remotely))
        };
        self.clients.borrow_mut().entry(rank).or_insert_with(new).clone()
    }
}

pub(crate) type Few<T> = SmallVec<[Rc<T>; 4]>;

/// Those that are `wanted`, of the one for `rank` or of all.
#[inline]
pub(crate) fn select<T>(
    all: &RefCell<BTreeMap<Rank, Rc<T>>>,
    rank: Option<Rank>,
    mut wanted: impl FnMut(&T) -> bool,
) -> Few<T> {
    let (all, mut few) = (all.borrow(), Few::new());
    let keep = |it: &Rc<T>| {
        if wanted(it) {
            few.push(it.clone());
        }
    };
    match rank {
        Some(rank) => all.get(&rank).into_iter().for_each(keep),
        None => all.values().for_each(keep),
    }
    few
}
