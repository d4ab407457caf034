//! Synchronisation: fences, post and start, locks and flushes.
//!
//! An origin completes its own operations at their targets before it tells anyone that its epoch has ended.

use crate::control::LockKind;
use crate::data::Data;
use crate::window::Window;
use crate::wire::{self, Action};
use rankwire_engine::{Awaited, Call, Error, ErrorClass, Group, Rank, RequestId, Result};
use std::collections::BTreeMap;
use std::sync::atomic::{Ordering, fence};

/// The lock that an epoch took, or `None` if the program promised that it needs none.
type Taken = Option<LockKind>;

/// The epochs that are open on this rank.
#[derive(Default)]
pub(crate) struct Epochs {
    /// A fence may have begun an epoch; the program shows that by what it does next.
    fenced: bool,
    /// The targets of `start`, sorted.
    started: Option<Vec<Rank>>,
    /// The notices that `wait` waits for.
    posted: Option<Vec<RequestId>>,
    locked: BTreeMap<Rank, Taken>,
    all_locked: Option<Taken>,
}

impl Epochs {
    /// Refuses an operation outside an epoch. True if the epoch ends with a fence, so that the target needs no waking.
    #[inline]
    pub fn check_access(&self, target: Rank) -> Result<bool> {
        if self.is_locked(Some(target)) || self.started.as_ref().is_some_and(|it| it.binary_search(&target).is_ok()) {
            return Ok(false);
        }
        let remedy = "call MPI_Win_fence, MPI_Win_start or MPI_Win_lock first";
        self.fenced
            .then_some(true)
            .ok_or_else(|| out_of_order(format!("no epoch gives access to rank {}: {remedy}", target.0)))
    }

    #[inline]
    fn is_locked(&self, rank: Option<Rank>) -> bool {
        self.all_locked.is_some() || rank.map_or(!self.locked.is_empty(), |rank| self.locked.contains_key(&rank))
    }

    /// Refuses if an access epoch to `rank`, or to any rank, is open.
    fn check_no_access(&self, rank: Option<Rank>) -> Result<()> {
        if self.is_locked(rank) {
            return Err(out_of_order(format!("{} is still locked by this rank: unlock it first", describe(rank))));
        }
        match self.started {
            Some(_) => Err(out_of_order("the epoch of MPI_Win_start is still open: call MPI_Win_complete first")),
            None => Ok(()),
        }
    }

    fn check_not_posted(&self) -> Result<()> {
        match self.posted {
            Some(_) => Err(out_of_order("the epoch of MPI_Win_post is still open: call MPI_Win_wait first")),
            None => Ok(()),
        }
    }
}

impl Window {
    /// Completes all ranks' operations. `opens` is false if the program promises to start none after it.
    pub fn fence(&self, call: &mut Call, opens: bool) -> Result<()> {
        self.check_closed()?;
        let flushed = self.meet(call)?;
        self.epochs.borrow_mut().fenced = opens;
        flushed
    }

    /// Refuses while an epoch other than that of a fence is open.
    pub fn check_closed(&self) -> Result<()> {
        self.epochs.borrow().check_no_access(None)?;
        self.epochs.borrow().check_not_posted()
    }

    /// Completes this rank's operations and waits for all ranks. The inner result is that of the operations: one that
    /// has failed must not keep the others waiting.
    pub(crate) fn meet(&self, call: &mut Call) -> Result<Result<()>> {
        let links = self.used_links(None);
        links.iter().try_for_each(|link| link.start_flush(call))?;
        let flushed = links.iter().map(|link| link.wait(call, false)).fold(Ok(()), Result::and);
        fence(Ordering::SeqCst);
        self.comm.collectives().barrier(call)?;
        Ok(flushed)
    }

    /// Exposes this rank's memory to `origins`. `checked` is false if they are known to start only afterwards.
    pub fn post(&self, call: &mut Call, origins: &Group, checked: bool) -> Result<()> {
        self.epochs.borrow().check_not_posted()?;
        let mut notices = Vec::new();
        for origin in self.ranks_of(origins)? {
            notices.push(Data::EMPTY.receive(call, self.channel(), Some(origin), wire::COMPLETED)?);
            if checked {
                call.send_copy(self.channel().user(), origin, wire::POSTED, &[])?;
            }
        }
        self.epochs.borrow_mut().posted = Some(notices);
        Ok(())
    }

    /// Waits until `targets` have posted, unless they are known to have.
    pub fn start(&self, call: &mut Call, targets: &Group, checked: bool) -> Result<()> {
        self.epochs.borrow().check_no_access(None)?;
        let mut targets = self.ranks_of(targets)?;
        targets.sort_unstable();
        for &target in targets.iter().filter(|_| checked) {
            let notice = Data::EMPTY.receive(call, self.channel(), Some(target), wire::POSTED)?;
            call.wait(notice)?.into_result()?;
        }
        self.epochs.borrow_mut().started = Some(targets);
        Ok(())
    }

    pub fn complete(&self, call: &mut Call) -> Result<()> {
        let targets = self.epochs.borrow_mut().started.take();
        let targets = targets.ok_or_else(|| out_of_order("there is no epoch to complete: call MPI_Win_start first"))?;
        let flushed = self.flush_links(call, None, true);
        for target in targets {
            let notice = Data::EMPTY.send(call, self.channel(), target, wire::COMPLETED)?;
            call.wait(notice)?.into_result()?;
        }
        flushed
    }

    /// Ends the epoch of `post` once all its origins have completed.
    pub fn wait(&self, call: &mut Call) -> Result<()> {
        let notices = self.epochs.borrow_mut().posted.take().ok_or_else(not_posted)?;
        notices.into_iter().try_for_each(|notice| call.wait(notice)?.into_result().map(drop))
    }

    /// As `wait`, if that would not block.
    pub fn test(&self, call: &mut Call) -> Result<bool> {
        call.poll()?;
        let done = self.epochs.borrow().posted.as_ref().ok_or_else(not_posted)?.iter().all(|&id| call.is_complete(id));
        if done { self.wait(call).map(|()| true) } else { Ok(false) }
    }

    /// Begins a passive epoch. With no `kind`, the program promises that no lock conflicts with it.
    pub fn lock(&self, call: &mut Call, rank: Rank, kind: Option<LockKind>) -> Result<()> {
        self.member(rank)?;
        self.epochs.borrow().check_no_access(Some(rank))?;
        kind.map_or(Ok(()), |kind| self.acquire(call, rank, kind))?;
        self.epochs.borrow_mut().locked.insert(rank, kind);
        Ok(())
    }

    pub fn unlock(&self, call: &mut Call, rank: Rank) -> Result<()> {
        let taken = self.epochs.borrow_mut().locked.remove(&rank).ok_or_else(|| not_locked(Some(rank)))?;
        taken.map_or(Ok(()), |kind| self.start_release(call, rank, kind))?;
        self.flush_links(call, Some(rank), true)?;
        call.poll()
    }

    /// Takes a shared lock on every rank, in order, so that two callers cannot wait on each other.
    pub fn lock_all(&self, call: &mut Call, checked: bool) -> Result<()> {
        self.epochs.borrow().check_no_access(None)?;
        if checked {
            self.ranks().try_for_each(|rank| self.acquire(call, rank, LockKind::Shared))?;
        }
        self.epochs.borrow_mut().all_locked = Some(checked.then_some(LockKind::Shared));
        Ok(())
    }

    pub fn unlock_all(&self, call: &mut Call) -> Result<()> {
        let taken = self.epochs.borrow_mut().all_locked.take();
        let taken = taken.ok_or_else(|| out_of_order("there is no epoch to end: call MPI_Win_lock_all first"))?;
        let released =
            self.ranks().filter_map(|rank| Some(self.start_release(call, rank, taken?))).fold(Ok(()), Result::and);
        released.and(self.flush_links(call, None, true))?;
        call.poll()
    }

    /// Completes the operations on `rank`, or on all ranks, at both ends.
    pub fn flush(&self, call: &mut Call, rank: Option<Rank>) -> Result<()> {
        self.flush_passive(call, rank, true)
    }

    /// Frees the buffers of the operations on `rank`, or on all ranks.
    pub fn flush_local(&self, call: &mut Call, rank: Option<Rank>) -> Result<()> {
        self.flush_passive(call, rank, false)
    }

    /// Orders this process's loads and stores. Programs call it in polling loops, so it makes progress too.
    pub fn sync(&self, call: &mut Call) -> Result<()> {
        fence(Ordering::SeqCst);
        call.poll()
    }

    fn flush_passive(&self, call: &mut Call, rank: Option<Rank>, at_target: bool) -> Result<()> {
        if !self.epochs.borrow().is_locked(rank) {
            return Err(not_locked(rank));
        }
        self.flush_links(call, rank, at_target)?;
        call.poll()
    }

    pub(crate) fn flush_links(&self, call: &mut Call, rank: Option<Rank>, at_target: bool) -> Result<()> {
        fence(Ordering::SeqCst);
        let links = self.used_links(rank);
        links.iter().filter(|_| at_target).try_for_each(|link| link.start_flush(call))?;
        links.iter().map(|link| link.wait(call, true)).fold(Ok(()), Result::and)
    }

    fn acquire(&self, call: &mut Call, rank: Rank, kind: LockKind) -> Result<()> {
        let Some(control) = self.control(rank) else {
            self.link(rank).ask(call, Action::Lock(kind))?;
            return self.flush_links(call, Some(rank), false);
        };
        let ticket = control.queue(kind);
        call.wait_until(Awaited::Members(self.channel(), None), |_| control.admits(ticket))
    }

    /// A lock that a server holds for us is free once its link has been flushed.
    fn start_release(&self, call: &mut Call, rank: Rank, kind: LockKind) -> Result<()> {
        let Some(control) = self.control(rank) else { return self.link(rank).ask(call, Action::Unlock(kind)) };
        let flushed = self.flush_links(call, Some(rank), true);
        if control.release(kind) {
            call.nudge(self.channel().local().peers());
            if self.is_served {
                call.summon(self.home.peer(rank));
            }
        }
        flushed
    }

    fn ranks(&self) -> impl Iterator<Item = Rank> + use<> {
        (0..self.channel().local().size()).map(Rank)
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<Rank>> {
        let rank_of = |(index, peer)| {
            self.channel().local().rank_of(peer).ok_or_else(|| {
                Error::new(ErrorClass::Group, format!("rank {index} of the group is not one of the window's processes"))
            })
        };
        group.peers().enumerate().map(rank_of).collect()
    }
}

#[cold]
fn out_of_order(message: impl Into<String>) -> Error {
    Error::new(ErrorClass::RmaSync, message)
}

fn not_posted() -> Error {
    out_of_order("there is no epoch to wait for: call MPI_Win_post first")
}

fn not_locked(rank: Option<Rank>) -> Error {
    out_of_order(format!("{} is not locked by this rank: call MPI_Win_lock first", describe(rank)))
}

fn describe(rank: Option<Rank>) -> String {
    rank.map_or("the window".into(), |rank| format!("rank {}", rank.0))
}
