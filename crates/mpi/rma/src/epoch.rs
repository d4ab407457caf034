//! Which epochs are open on this rank, and which calls they allow.

use crate::locking::Hold;
use rankwire_engine::{Error, ErrorClass, Rank, RequestId, Result};
use std::cell::Cell;
use std::collections::BTreeMap;

/// A fence may have begun an epoch; the program shows that by what it does next.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fence {
    #[default]
    Closed,
    Undecided,
    Open,
}

/// The epochs that are open on this rank.
#[derive(Default)]
pub(crate) struct Epochs {
    pub fence: Cell<Fence>,
    /// The targets of `start`, sorted.
    pub started: Option<Vec<Rank>>,
    /// The notifications that `wait` waits for.
    pub posted: Option<Vec<RequestId>>,
    /// These have no holds if the program promised that it needs no lock.
    pub locked: BTreeMap<Rank, Option<Hold>>,
    pub all_locked: Option<Vec<Hold>>,
}

impl Epochs {
    /// Refuses an operation outside an epoch. True if the epoch ends with a fence, so that the target needs no waking.
    #[inline]
    pub fn check_access(&self, target: Rank) -> Result<bool> {
        if self.is_locked(Some(target)) || self.started.as_ref().is_some_and(|it| it.binary_search(&target).is_ok()) {
            return Ok(false);
        }
        if self.fence.get() == Fence::Closed {
            let remedy = "call MPI_Win_fence, MPI_Win_start or MPI_Win_lock first";
            return Err(out_of_order(format!("no epoch gives access to rank {}: {remedy}", target.0)));
        }
        self.fence.set(Fence::Open);
        Ok(true)
    }

    #[inline]
    pub fn is_locked(&self, rank: Option<Rank>) -> bool {
        self.all_locked.is_some() || rank.map_or(!self.locked.is_empty(), |rank| self.locked.contains_key(&rank))
    }

    /// Refuses if an access epoch to `rank`, or to any rank, is open.
    pub fn check_no_access(&self, rank: Option<Rank>) -> Result<()> {
        if self.is_locked(rank) {
            return Err(out_of_order(format!("{} is still locked by this rank: unlock it first", describe(rank))));
        }
        match self.started {
            Some(_) => Err(out_of_order("the epoch of MPI_Win_start is still open: call MPI_Win_complete first")),
            None => Ok(()),
        }
    }

    pub fn check_no_fence(&self) -> Result<()> {
        match self.fence.get() {
            Fence::Open => {
                Err(out_of_order("operations have followed MPI_Win_fence: call it again to end their epoch"))
            }
            _ => Ok(()),
        }
    }

    /// For an access epoch to `rank`, or to any rank, which shows that the last fence began none.
    pub fn begin_access(&self, rank: Option<Rank>) -> Result<()> {
        self.check_no_access(rank)?;
        self.check_no_fence().map(|()| self.fence.set(Fence::Closed))
    }

    pub fn check_not_posted(&self) -> Result<()> {
        match self.posted {
            Some(_) => Err(out_of_order("the epoch of MPI_Win_post is still open: call MPI_Win_wait first")),
            None => Ok(()),
        }
    }
}

#[cold]
pub fn out_of_order(message: impl Into<String>) -> Error {
    Error::new(ErrorClass::RmaSync, message)
}

pub fn describe(rank: Option<Rank>) -> String {
    rank.map_or("the window".into(), |rank| format!("rank {}", rank.0))
}
