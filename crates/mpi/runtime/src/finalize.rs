//! What the end of the world model or of a session waits for. Every wait here makes progress, so messages, cancels and
//! windows are served throughout.
//!
//! `MPI_Finalize` waits until the job's ranks, and the connected processes of other jobs, have reached it. The last
//! user of either kind then *closes*: it finishes the transfers that have begun, and says that it receives no more.
//! It *leaves* once each of its own sends has been received, or is to a rank that has closed. Nothing is owed to a
//! process that has died.

use crate::explain;
use crate::jobs::liveness::has_died;
use crate::jobs::names::withdraw_from_other_hosts;
use crate::jobs::ports::close_all_ports;
use crate::network::job_spans_nodes;
use crate::node_events::{ask_to_be_woken, has_a_rank_exited, wake_those_who_asked};
use crate::process::{self, job};
use crate::stall::wait_state::WaitState;
use crate::state::{Model, Runtime};
use rankwire_comm::{Registry, Subgroup};
use rankwire_engine::{Activity, Awaited, Call, CommContext, ControlBlock, Engine, Peer, Rank, RequestId, Result};
use rankwire_net::{CloseCount, OutOfBand};
use rankwire_os::process::thread_token;
use rankwire_os::signal_safe::say;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Release};

/// Removes a user, once no peer needs anything more from this rank. After the last, the global lock has no engine.
pub fn end(call: &mut Call, model: Model) -> Result<()> {
    if process::is_a_fork() {
        return Ok(());
    }
    let runtime = call.extension::<Runtime>();
    let finalizer = Finalizer::new(call, &runtime);
    if runtime.has_one_user() {
        close_all_ports(call);
        // A probe reads another rank's memory, so it must end before that rank may.
        if call.settings().explain {
            call.gpus.finish_probes();
        }
    }
    if model == Model::World {
        finalizer.wait_in_finalize(call)?;
    }
    // Other threads may start and end sessions during any wait, so the users are counted again after each.
    if runtime.has_one_user() {
        finalizer.leave(call)?;
    }
    if runtime.has_one_user() {
        call.stop_progress_thread();
    }
    runtime.users.update(|users| users - 1);
    if runtime.users.get() != 0 {
        reopen(call);
        // A rank for which this was the last user need then not wait for this one's next call.
        finalizer.send_acks();
        call.progress();
        return Ok(());
    }
    if let Some(job) = job().filter(|_| call.settings().explain) {
        rankwire_coll::count_traffic(call);
        say(&explain::explanation(call, job, runtime.oob.get().and_then(|oob| oob.transports())));
    }
    withdraw_from_other_hosts(call);
    runtime.threads.take();
    call.transport.set_left(true);
    wake_those_who_asked(call);
    WaitState::finalized(finalizer.oob.map_or(0, |oob| oob.in_flight())).publish(call.transport.own_control_block());
    process::park(call, runtime.has_finalized.get());
    Ok(())
}

pub fn reopen(engine: &mut Engine) {
    change_close_count(engine, CloseCount::reopened);
}

fn close_count_at(control_block: &ControlBlock) -> CloseCount {
    CloseCount(control_block.closings().load(Acquire))
}

fn change_close_count(engine: &mut Engine, change: fn(CloseCount) -> CloseCount) {
    let close_count = change(close_count_at(engine.transport.own_control_block()));
    engine.transport.own_control_block().closings().store(close_count.0, Release);
    engine.extension::<Runtime>().oob.get().inspect(|oob| oob.close_count.set(close_count));
}

/// Acts on the packets that have come. A peer that goes on sending does not keep this rank here.
fn drain(call: &mut Call) -> Result<()> {
    const MOST_ROUNDS: u32 = 1000;
    for _ in 0..MOST_ROUNDS {
        if !call.progress() {
            break;
        }
    }
    Ok(())
}

fn receiver_of(engine: &Engine, id: RequestId) -> Option<Peer> {
    match engine.requests.activity(id)? {
        Activity::Send { peer, .. } => Some(peer),
        _ => None,
    }
}

struct Finalizer<'a> {
    runtime: &'a Runtime,
    oob: Option<Rc<OutOfBand>>,
    /// Of the job's ranks, to say whom a wait is for.
    everyone: CommContext,
    /// The receivers of pending sends, and how often each had closed when this end began.
    receivers: HashMap<Peer, u32>,
}

impl<'a> Finalizer<'a> {
    fn new(engine: &Engine, runtime: &'a Runtime) -> Self {
        let everyone = CommContext::bootstrap(Rank(engine.me().0), engine.transport.world());
        let mut made = Self { runtime, oob: runtime.oob.get().cloned(), everyone, receivers: HashMap::new() };
        let receivers = engine.requests.all_pending().filter_map(|id| receiver_of(engine, id));
        made.receivers = receivers.map(|peer| (peer, made.close_count(engine, peer).count())).collect();
        made
    }

    fn wait_in_finalize(&self, call: &mut Call) -> Result<()> {
        // So that a rank which has seen all arrive has also had the first packet of every message.
        self.send_packets(call)?;
        self.confirm(
            call,
            self.receivers.keys().filter(|&&peer| !call.transport.is_local(peer)).map(|peer| peer.0).collect(),
        )?;
        let other_jobs_peers = call.extension::<Registry>().other_jobs_peers(call);
        call.transport.node().reach_finalize(call.transport.own_control_block());
        call.transport.wake(other_jobs_peers.iter().copied());
        self.runtime.finalizing_thread.set(Some(thread_token()));
        let met = self.wait_for_own_job(call).and_then(|()| {
            other_jobs_peers.into_iter().try_for_each(|peer| {
                self.wait_for(call, peer, |engine| {
                    engine.transport.with_control_block(peer, ControlBlock::has_reached_finalize).unwrap_or(true)
                })
            })
        });
        self.runtime.finalizing_thread.set(None);
        self.runtime.has_finalized.set(true);
        met?;
        if !self.runtime.has_one_user() {
            self.finish_transfers(call)?;
            self.send_acks();
            self.flush_acks(call)?;
        }
        Ok(())
    }

    fn wait_for_own_job(&self, call: &mut Call) -> Result<()> {
        let awaited = Awaited::Members(&self.everyone, None);
        if job_spans_nodes(call) {
            // A rank exits either after all have come, or without passing on what the others wait for.
            let barrier =
                Subgroup::of_group(call, call.transport.world(), "finalize")?.start_allgather(call, 0u8, |_| Ok(()))?;
            call.wait_until(awaited, |engine| engine.requests.is_complete(barrier) || has_a_rank_exited(engine));
            call.requests.release(barrier);
        }
        call.wait_until(awaited, |engine| engine.transport.node().have_all_reached_finalize());
        Ok(())
    }

    fn leave(&self, call: &mut Call) -> Result<()> {
        self.finish_transfers(call)?;
        change_close_count(call, CloseCount::closed);
        wake_those_who_asked(call);
        self.send_acks();
        self.wait_for_requests(call, |engine, id| match engine.requests.activity(id) {
            Some(Activity::Send { peer, .. }) => self.may_receive(engine, peer, id),
            Some(Activity::Transfer { peer, .. }) => !self.is_gone(engine, peer),
            _ => false,
        })?;
        self.send_packets(call)?;
        self.confirm(call, self.partners())?;
        self.send_acks();
        self.flush_acks(call)
    }

    /// Takes in what has come, for receives that nobody waits for.
    fn finish_transfers(&self, call: &mut Call) -> Result<()> {
        drain(call)?;
        self.wait_for_requests(call, |engine, id| {
            matches!(engine.requests.activity(id), Some(Activity::Transfer { peer, .. }) if !self.is_gone(engine, peer))
        })?;
        // A sender leaves as soon as its last bytes are in the ring.
        drain(call)
    }

    /// Waits for one request at a time, so that a poll costs the same however many there are.
    fn wait_for_requests(&self, call: &mut Call, is_owed: impl Fn(&Engine, RequestId) -> bool) -> Result<()> {
        loop {
            let owed: Vec<_> = call.requests.all_pending().filter(|&id| is_owed(call, id)).collect();
            if owed.is_empty() {
                return Ok(());
            }
            ask_to_be_woken(call);
            for id in owed {
                call.wait_until(Awaited::AllOf(&[id]), |engine| !is_owed(engine, id));
            }
        }
    }

    fn send_packets(&self, call: &mut Call) -> Result<()> {
        for peer in call.peers_with_unsent_packets().to_vec() {
            ask_to_be_woken(call);
            self.wait_for(call, peer, |engine| !engine.peers_with_unsent_packets().contains(&peer))?;
        }
        call.wait_until(Awaited::Other("copies on a GPU"), |engine| !engine.waits_for_gpu_copies());
        Ok(())
    }

    fn partners(&self) -> Vec<u32> {
        self.oob.as_ref().map_or(Vec::new(), |oob| oob.partners())
    }

    fn send_acks(&self) {
        self.oob.iter().for_each(|oob| self.partners().into_iter().for_each(|rank| oob.send_ack(rank)));
    }

    /// Waits until these ranks on other nodes have had all that was sent to them, or want none of it.
    fn confirm(&self, call: &mut Call, ranks: Vec<u32>) -> Result<()> {
        let Some(oob) = &self.oob else { return Ok(()) };
        ranks.iter().for_each(|&rank| oob.send_ack(rank));
        ranks.into_iter().try_for_each(|rank| {
            self.wait_for(call, Peer(rank), |_| {
                oob.send_ack(rank);
                let counters = oob.counters(rank);
                counters.is_confirmed() || counters.close_count().is_closed()
            })
        })
    }

    fn flush_acks(&self, call: &mut Call) -> Result<()> {
        let Some(oob) = &self.oob else { return Ok(()) };
        self.partners().into_iter().try_for_each(|rank| self.wait_for(call, Peer(rank), |_| oob.has_sent_all_to(rank)))
    }

    /// Waits until `done`, or until `peer` is gone.
    fn wait_for(&self, call: &mut Call, peer: Peer, done: impl Fn(&Engine) -> bool) -> Result<()> {
        call.wait_until(Awaited::Members(&self.everyone, Some(peer)), |engine| {
            done(engine) || self.is_gone(engine, peer)
        });
        Ok(())
    }

    fn is_gone(&self, engine: &Engine, peer: Peer) -> bool {
        match &self.oob {
            Some(oob) if !engine.transport.is_local(peer) => oob.counters(peer.0).has_exited,
            _ => {
                engine.transport.has_left(peer)
                    || !engine.transport.world().contains(peer) && has_died(engine, self.runtime, peer)
            }
        }
    }

    fn close_count(&self, engine: &Engine, peer: Peer) -> CloseCount {
        match &self.oob {
            Some(oob) if !engine.transport.is_local(peer) => oob.counters(peer.0).close_count(),
            _ => engine.transport.with_control_block(peer, close_count_at).unwrap_or_default(),
        }
    }

    /// Whether `peer` may yet receive a send that it has not matched. It may have closed and started again unseen.
    fn may_receive(&self, engine: &Engine, peer: Peer, send: RequestId) -> bool {
        let close_count = self.close_count(engine, peer);
        let has_closed =
            close_count.is_closed() || self.receivers.get(&peer).is_some_and(|&then| then != close_count.count());
        // If it did so before this end began, only the counts suggest it, and ranks need not have as many sessions as
        // each other. That is good enough for a send that the program neither completed nor freed, to a rank that waits.
        let has_gone_ahead = || {
            !engine.requests.is_released(send)
                && close_count.count() >= close_count_at(engine.transport.own_control_block()).count()
                && engine
                    .transport
                    .with_control_block(peer, |control_block| WaitState::at(control_block).is_waiting())
                    .unwrap_or(true)
        };
        !has_closed && !self.is_gone(engine, peer) && !has_gone_ahead()
    }
}
