//! Taking and releasing the locks of passive epochs: in shared memory, by the adapter, or through a target's server.

use crate::client::Client;
use crate::lock::{CpuWords, Entry, LockKind, WindowLock};
use crate::window::Window;
use crate::wire::Action;
use rankwire_engine::{Awaited, Call, Engine, Rank, Result};
use std::rc::Rc;

/// How this rank holds a lock, which is how it must release it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hold {
    Cpu(Entry),
    Adapter(LockKind),
}

impl Window {
    pub(crate) fn acquire(&self, call: &mut Call, rank: Rank, kind: LockKind) -> Result<Hold> {
        if let Some(lock) = self.lock_of(rank) {
            let ticket = lock.queue(kind);
            call.wait_until(Awaited::Members(self.comm_context(), None), |_| lock.admits(ticket));
            return Ok(Hold::Cpu(Entry::Queued(kind)));
        }
        let client = self.client(rank);
        if client.adapter_locks(call) && try_by_adapter(call, std::slice::from_ref(&client), kind)? == [true] {
            return Ok(Hold::Adapter(kind));
        }
        client.request_ack(call, Action::Lock(Entry::Queued(kind)))?;
        client.wait(call, true).map(|()| Hold::Cpu(Entry::Queued(kind)))
    }

    /// Takes a shared lock on every rank. It tries all at once, and waits for one only while it holds none on a higher
    /// rank, so that lockers cannot wait for each other in a ring.
    pub(crate) fn acquire_all(&self, call: &mut Call) -> Result<Vec<Hold>> {
        let mut holds = Vec::with_capacity(self.members.len());
        loop {
            let first = holds.len();
            let tried = self.try_from(call, first)?;
            holds.extend(tried.iter().map_while(|&hold| hold));
            if holds.len() == self.members.len() {
                return Ok(holds);
            }
            let ranked = (first as u32..).map(Rank).zip(&tried).skip(holds.len() - first);
            self.release(call, None, ranked.filter_map(|(rank, &hold)| Some((rank, hold?))))?;
            holds.push(self.acquire(call, Rank(holds.len() as u32), LockKind::Shared)?);
        }
    }

    /// Takes the shared locks that are to be had at once, on the ranks from `first`.
    fn try_from(&self, call: &mut Call, first: usize) -> Result<Vec<Option<Hold>>> {
        let (mut holds, mut by_adapter, mut asked) = (Vec::new(), Vec::new(), Vec::new());
        for rank in (first as u32..self.members.len() as u32).map(Rank) {
            let Some(lock) = self.lock_of(rank) else {
                let client = self.client(rank);
                if client.adapter_locks(call) {
                    by_adapter.push(client);
                } else {
                    client.request_ack(call, Action::Lock(Entry::Unqueued))?;
                    asked.push(client);
                }
                holds.push(None);
                continue;
            };
            let is_taken = lock.try_share();
            if !is_taken {
                self.release_directly(call, rank, lock, Entry::Unqueued);
            }
            holds.push(is_taken.then_some(Hold::Cpu(Entry::Unqueued)));
        }
        for (client, is_taken) in by_adapter.iter().zip(try_by_adapter(call, &by_adapter, LockKind::Shared)?) {
            holds[client.target.0 as usize - first] = is_taken.then_some(Hold::Adapter(LockKind::Shared));
        }
        for client in asked {
            client.wait(call, true)?;
            holds[client.target.0 as usize - first] = (!client.take_refusal()).then_some(Hold::Cpu(Entry::Unqueued));
        }
        Ok(holds)
    }

    /// Completes the operations on `scope`, or on all ranks, and releases these of its locks.
    pub(crate) fn release(
        &self,
        call: &mut Call,
        scope: Option<Rank>,
        holds: impl Iterator<Item = (Rank, Hold)> + Clone,
    ) -> Result<()> {
        // Where all goes by messages, a server finishes the operations before it sees the release.
        let is_in_line = |&(rank, _): &(Rank, Hold)| self.lock_of(rank).is_none() && self.client(rank).rdma.is_none();
        let start = |call: &mut Call, (rank, hold)| self.start_release(call, rank, hold);
        let mut outcome = holds.clone().filter(is_in_line).map(|hold| start(call, hold)).fold(Ok(()), Result::and);
        outcome = outcome.and(self.flush_clients(call, scope, true));
        let mut any_is_remote = false;
        for (rank, hold) in holds.filter(|hold| !is_in_line(hold)) {
            outcome = outcome.and(start(call, (rank, hold)));
            any_is_remote |= self.lock_of(rank).is_none();
        }
        if any_is_remote { outcome.and(self.flush_clients(call, scope, true)) } else { outcome }
    }

    /// A lock that is not in reach is free once its client has been flushed.
    fn start_release(&self, call: &mut Call, rank: Rank, hold: Hold) -> Result<()> {
        match (hold, self.lock_of(rank)) {
            (Hold::Cpu(entry), Some(lock)) => self.release_directly(call, rank, lock, entry),
            (Hold::Cpu(entry), None) => {
                let client = self.client(rank);
                client.wait_for_deferred(call);
                client.request_ack(call, Action::Unlock(entry))?;
            }
            (Hold::Adapter(kind), _) => _ = self.client(rank).add_to_lockers(call, kind.unit().wrapping_neg())?,
        }
        Ok(())
    }

    fn release_directly(&self, engine: &Engine, rank: Rank, lock: &WindowLock, entry: Entry) {
        if lock.release(entry) {
            engine.transport.wake(self.comm_context().local().peers());
            if self.is_served {
                engine.transport.wake_progress_thread(self.local.peer(rank));
            }
        }
    }
}

/// Takes each of these targets' locks that nobody contends for, in two round trips, and says which.
fn try_by_adapter(call: &mut Call, clients: &[Rc<Client>], kind: LockKind) -> Result<Vec<bool>> {
    let wait = |call: &mut Call| clients.iter().try_for_each(|client| client.wait(call, true));
    let others = clients.iter().map(|client| client.add_to_lockers(call, kind.unit())).collect::<Result<Vec<_>>>()?;
    wait(call)?;
    let words = clients.iter().map(|client| client.read_cpu_words(call)).collect::<Result<Vec<_>>>()?;
    wait(call)?;
    let mut taken = Vec::new();
    for ((client, others), words) in clients.iter().zip(others).zip(words) {
        let is_free = kind.suits(others.value()) && words.value::<CpuWords>().leave_room_for(kind);
        if !is_free {
            client.add_to_lockers(call, kind.unit().wrapping_neg())?;
        }
        taken.push(is_free);
    }
    wait(call).map(|()| taken)
}
