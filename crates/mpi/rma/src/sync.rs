//! Synchronisation: fences, post and start, locks and flushes.
//!
//! An origin completes its own operations at their targets before it tells anyone that its epoch has ended.
//!
//! A server never waits for its rank's GPU work, which may itself be waiting for an origin. The owner of GPU memory does
//! instead, in the calls by which it hands that memory to others.

use crate::client::Client;
use crate::data::Data;
use crate::epoch::{Fence, describe, out_of_order};
use crate::lock::LockKind;
use crate::window::{Few, Window, select};
use crate::wire;
use rankwire_engine::{Call, Engine, Error, ErrorClass, Group, Rank, RequestId, Result, Status, Step};
use std::sync::atomic::{Ordering, fence};

impl Window {
    /// Completes all ranks' operations. `opens` is false if the program promises to start none after it.
    pub fn fence(&self, call: &mut Call, opens: bool) -> Result<()> {
        self.check_closed()?;
        let flushed = self.flush_and_barrier(call)?;
        self.epochs.borrow().fence.set(if opens { Fence::Undecided } else { Fence::Closed });
        flushed
    }

    /// Refuses while an epoch other than that of a fence is open.
    pub fn check_closed(&self) -> Result<()> {
        self.epochs.borrow().check_no_access(None)?;
        self.epochs.borrow().check_not_posted()
    }

    /// Completes this rank's operations and waits for all ranks. The inner result is that of the operations: one that
    /// has failed must not keep the others waiting.
    pub(crate) fn flush_and_barrier(&self, call: &mut Call) -> Result<Result<()>> {
        let clients = self.begin_flush(call, None, true)?;
        let flushed = clients.iter().map(|client| client.wait(call, false)).fold(Ok(()), Result::and);
        let flushed = flushed.and(self.wait_for_own_gpus(call));
        fence(Ordering::SeqCst);
        self.takes_offers.then(|| call.expect_offers(true));
        let met = self.comm.collectives().barrier(call);
        self.takes_offers.then(|| call.expect_offers(false));
        met.map(|()| flushed)
    }

    /// Exposes this rank's memory to `origins`. `checked` is false if they are known to start only afterwards.
    pub fn post(&self, call: &mut Call, origins: &Group, checked: bool) -> Result<()> {
        self.epochs.borrow().check_not_posted()?;
        self.epochs.borrow().check_no_fence()?;
        let origins = self.ranks_of(origins)?;
        let expect = |&origin| Data::EMPTY.receive(call, self.comm_context(), Some(origin), wire::COMPLETED);
        let mut notifications = origins.iter().map(expect).collect::<Result<Vec<_>>>()?;
        let told = if checked { self.tell_posted(call, origins) } else { self.wait_for_own_gpus(call).map(|()| None) };
        notifications.extend(told.iter().flatten());
        self.epochs.borrow_mut().posted = Some(notifications);
        told.map(drop)
    }

    /// Lets the origins start. If that must wait for this rank's GPUs, it goes on in the background, under a request.
    fn tell_posted(&self, engine: &mut Engine, origins: Vec<Rank>) -> Result<Option<RequestId>> {
        let comm_context = self.comm_context().clone();
        let ready = engine.after_default_stream(&self.local.exposed.on_gpus(), comm_context.gpu_order.get())?;
        let tell = move |engine: &mut Engine| {
            let ordered = engine.requests.finish(ready).into_result();
            origins
                .iter()
                .try_for_each(|&origin| engine.send_copy(comm_context.point_to_point(), origin, wire::POSTED, &[]))?;
            ordered.map(drop)
        };
        if engine.requests.is_complete(ready) {
            return tell(engine).map(|()| None);
        }
        let told = engine.requests.manual(self.comm_context().owner.get())?;
        engine.tasks.spawn(move |engine, task| {
            if !engine.requests.is_complete(ready) {
                engine.wake_on(ready, task);
                return Step::Parked;
            }
            let outcome = tell(engine);
            engine.complete(told, outcome.map(|()| Status::default()));
            Step::Finished
        });
        Ok(Some(told))
    }

    /// Waits until `targets` have posted, unless they are known to have.
    pub fn start(&self, call: &mut Call, targets: &Group, checked: bool) -> Result<()> {
        let mut targets = self.ranks_of(targets)?;
        self.epochs.borrow().begin_access(None)?;
        targets.sort_unstable();
        for &target in targets.iter().filter(|_| checked) {
            let notification = Data::EMPTY.receive(call, self.comm_context(), Some(target), wire::POSTED)?;
            call.wait(notification).into_result()?;
        }
        self.epochs.borrow_mut().started = Some(targets);
        Ok(())
    }

    pub fn complete(&self, call: &mut Call) -> Result<()> {
        let targets = self.epochs.borrow_mut().started.take();
        let targets = targets.ok_or_else(|| out_of_order("there is no epoch to complete: call MPI_Win_start first"))?;
        let flushed = self.flush_clients(call, None, true);
        for target in targets {
            let notification = Data::EMPTY.send(call, self.comm_context(), target, wire::COMPLETED)?;
            call.wait(notification).into_result()?;
        }
        call.progress_others();
        flushed
    }

    /// Ends the epoch of `post` once all its origins have completed.
    pub fn wait(&self, call: &mut Call) -> Result<()> {
        let notifications = self.epochs.borrow_mut().posted.take().ok_or_else(not_posted)?;
        let ended = notifications
            .into_iter()
            .map(|notification| call.wait(notification).into_result().map(drop))
            .fold(Ok(()), Result::and);
        call.progress_others();
        ended
    }

    /// As `wait`, if that would not block.
    pub fn test(&self, call: &mut Call) -> Result<bool> {
        call.poll();
        let done = self
            .epochs
            .borrow()
            .posted
            .as_ref()
            .ok_or_else(not_posted)?
            .iter()
            .all(|&id| call.requests.is_complete(id));
        if done { self.wait(call).map(|()| true) } else { Ok(false) }
    }

    /// Begins a passive epoch. With no `kind`, the program promises that no lock conflicts with it.
    pub fn lock(&self, call: &mut Call, rank: Rank, kind: Option<LockKind>) -> Result<()> {
        self.member(rank)?;
        self.epochs.borrow().begin_access(Some(rank))?;
        if rank == self.comm_context().rank() {
            self.wait_for_own_gpus(call)?;
        }
        let hold = kind.map(|kind| self.acquire(call, rank, kind)).transpose()?;
        self.epochs.borrow_mut().locked.insert(rank, hold);
        Ok(())
    }

    pub fn unlock(&self, call: &mut Call, rank: Rank) -> Result<()> {
        let taken = self.epochs.borrow_mut().locked.remove(&rank).ok_or_else(|| not_locked(Some(rank)))?;
        let ordered = if rank == self.comm_context().rank() { self.wait_for_own_gpus(call) } else { Ok(()) };
        ordered.and(self.release(call, Some(rank), taken.map(|hold| (rank, hold)).into_iter()))?;
        call.poll();
        Ok(())
    }

    /// Takes a shared lock on every rank.
    pub fn lock_all(&self, call: &mut Call, checked: bool) -> Result<()> {
        self.epochs.borrow().begin_access(None)?;
        self.wait_for_own_gpus(call)?;
        let holds = if checked { self.acquire_all(call)? } else { Vec::new() };
        self.epochs.borrow_mut().all_locked = Some(holds);
        Ok(())
    }

    pub fn unlock_all(&self, call: &mut Call) -> Result<()> {
        let taken = self.epochs.borrow_mut().all_locked.take();
        let taken = taken.ok_or_else(|| out_of_order("there is no epoch to end: call MPI_Win_lock_all first"))?;
        let ordered = self.wait_for_own_gpus(call);
        ordered.and(self.release(call, None, (0..).map(Rank).zip(taken.iter().copied())))?;
        call.poll();
        Ok(())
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
        self.wait_for_own_gpus(call)?;
        fence(Ordering::SeqCst);
        call.poll();
        Ok(())
    }

    /// Waits for what the program has put in the default stream of each GPU on which this rank exposes memory.
    fn wait_for_own_gpus(&self, call: &mut Call) -> Result<()> {
        call.wait_for_default_stream(&self.local.exposed.on_gpus(), self.comm_context().gpu_order.get())
    }

    fn flush_passive(&self, call: &mut Call, rank: Option<Rank>, at_target: bool) -> Result<()> {
        // A rank that is not locked has nothing to flush, so any lock will do.
        rank.map(|rank| self.member(rank)).transpose()?;
        if !self.epochs.borrow().is_locked(None) {
            return Err(not_locked(rank));
        }
        self.flush_clients(call, rank, at_target)?;
        call.poll();
        Ok(())
    }

    pub(crate) fn flush_clients(&self, call: &mut Call, rank: Option<Rank>, at_target: bool) -> Result<()> {
        let clients = self.begin_flush(call, rank, at_target)?;
        clients.iter().map(|client| client.wait(call, true)).fold(Ok(()), Result::and)
    }

    /// Gives the clients that must then be waited for.
    fn begin_flush(&self, call: &mut Call, rank: Option<Rank>, at_target: bool) -> Result<Few<Client>> {
        self.adapter_updates.set(0);
        let neighbours = select(&self.neighbours, rank, |neighbour| !neighbour.move_on(call));
        neighbours.iter().for_each(|neighbour| neighbour.drain(call));
        let clients = select(&self.clients, rank, |client| !client.is_idle());
        clients.iter().for_each(|client| client.wait_for_deferred(call));
        fence(Ordering::SeqCst);
        clients.iter().filter(|_| at_target).try_for_each(|client| client.start_flush(call))?;
        Ok(clients)
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<Rank>> {
        let rank_of = |(index, peer)| {
            self.comm_context().local().rank_of(peer).ok_or_else(|| {
                Error::new(ErrorClass::Group, format!("rank {index} of the group is not one of the window's processes"))
            })
        };
        group.peers().enumerate().map(rank_of).collect()
    }
}

fn not_posted() -> Error {
    out_of_order("there is no epoch to wait for: call MPI_Win_post first")
}

fn not_locked(rank: Option<Rank>) -> Error {
    out_of_order(format!("{} is not locked by this rank: call MPI_Win_lock first", describe(rank)))
}
