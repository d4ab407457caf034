//! Waiting: spin briefly, then yield, then sleep on the bell.
//!
//! Senders and signallers do not fence, so one that acts just as a rank goes to sleep may miss it. Every sleep
//! therefore has a limit, short at first, and is followed by another look.

use super::absent_peers::{self, Attempts};
use super::awaited::{Awaited, Stall};
use super::call::Call;
use crate::engine::{CpuShare, Engine};
use crate::naming::{Activity, Peer};
use crate::p2p;
use crate::transport::shm::ring;
use rankwire_os::futex;
use rankwire_ring::Bell;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Polls before the first yield, when each rank has a core: some tens of microseconds.
const SPINS: u32 = 1000;
/// How long a rank keeps yielding before it sleeps.
const YIELDING: Duration = Duration::from_millis(2);
const SHORTEST_SLEEP: Duration = Duration::from_micros(100);
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// GPUs and some networks ring no bell, so a sleep is at most this, and a sixteenth of the wait so far.
const LONGEST_POLLING_SLEEP: Duration = Duration::from_millis(8);

/// While other operations are pending, one in this many blocking calls that had no need to wait makes progress.
const CALLS_BETWEEN_PROGRESS: u8 = 4;

/// A wait that other traffic never leaves idle still looks for absent peers, after this many rounds.
const BUSY_ROUNDS: u32 = 4096;

thread_local! {
    static IDLE_TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// How long this thread has waited with nothing moving since it last asked. The spinning that starts a wait is left out.
#[inline]
pub fn take_idle_time() -> Duration {
    IDLE_TIME.take()
}

#[derive(Default)]
struct Backoff {
    spins: u32,
    idle_since: Option<(Instant, Attempts)>,
    armed_at: Option<Instant>,
    is_behind_fence: bool,
}

impl Call {
    /// Makes progress until `done`. Other threads get their turns meanwhile.
    #[inline(always)]
    pub fn wait_until(&mut self, awaited: Awaited, mut done: impl FnMut(&mut Engine) -> bool) {
        if !done(self) {
            self.block(awaited, &mut done)
        }
    }

    #[inline(never)]
    fn block(&mut self, awaited: Awaited, done: &mut dyn FnMut(&mut Engine) -> bool) {
        let mut backoff = Backoff::default();
        self.background.record_wait();
        loop {
            let moved = self.progress();
            if done(self) {
                break;
            }
            if moved {
                self.reset_backoff(&mut backoff);
                self.count_busy_round(Some(awaited));
            } else if backoff.spins < SPINS && self.has_own_core() && !self.is_wanted() {
                if self.transport.network.is_some() {
                    // Polling a network is pause enough, and its answers take longer too.
                    backoff.spins += 4;
                } else {
                    backoff.spins += 1;
                    std::hint::spin_loop();
                }
            } else {
                self.idle(awaited, &mut backoff);
                // Others may have gone on meanwhile, and what they sent is better left until its receive is posted.
                if done(self) {
                    break;
                }
            }
            if self.is_wanted() {
                self.as_waiter(Self::let_another_in);
            }
        }
        self.reset_backoff(&mut backoff);
    }

    /// Runs something that releases the lock. The progress thread leaves the engine to this thread meanwhile.
    fn as_waiter(&mut self, pause: impl FnOnce(&mut Self)) {
        let waiters = &self.global_lock().waiters;
        waiters.store(waiters.load(Relaxed) + 1, Relaxed);
        pause(self);
        waiters.store(waiters.load(Relaxed) - 1, Relaxed);
    }

    #[inline]
    pub(super) fn count_busy_round(&mut self, awaited: Option<Awaited>) {
        self.inside().busy_rounds += 1;
        let rounds = self.inside().busy_rounds;
        if rounds >= BUSY_ROUNDS && rounds >= self.requests.capacity() {
            self.inside().busy_rounds = 0;
            absent_peers::help(self, awaited, absent_peers::MOST_PATIENCE);
        }
    }

    #[inline(always)]
    fn reset_backoff(&mut self, backoff: &mut Backoff) {
        if let Some((since, _)) = backoff.idle_since {
            let idle = since.elapsed();
            IDLE_TIME.set(IDLE_TIME.get() + idle);
            if backoff.is_behind_fence {
                self.p2p.gpu.fenced_time += idle;
            }
        }
        if std::mem::take(backoff).armed_at.is_some() || self.transport.shm.is_sleeping {
            self.end_sleep();
        }
    }

    #[cold]
    fn end_sleep(&mut self) {
        self.transport.shm.end_sleep();
        let inside = self.inside();
        if let Some((watch, engine)) = inside.watch.as_mut().zip(inside.engine.as_mut()) {
            watch.resumed(engine);
        }
    }

    #[inline(never)]
    fn idle(&mut self, awaited: Awaited, backoff: &mut Backoff) {
        let now = Instant::now();
        backoff.is_behind_fence = self.waits_for_default_stream();
        let (idle_since, attempts) = backoff.idle_since.get_or_insert((now, Attempts::new()));
        let (idle_since, idle) = (*idle_since, now - *idle_since);
        if attempts.help(self, Some(awaited), idle) {
            return self.reset_backoff(backoff);
        }
        if self.cpu_share() == CpuShare::Oversubscribed {
            let me = self.transport.shm.me.clone();
            self.inside().core.record_returns(now, &me.node);
            self.inside().core.spread(now, &me.node, me.control_block());
        }
        let yields_cost = self.inside().core.avoids_yields(now);
        if backoff.armed_at.is_none() && idle < YIELDING && !yields_cost && self.cpu_share() != CpuShare::QuotaLimited {
            self.as_waiter(|call| call.with_lock_released(std::thread::yield_now));
            let took = now.elapsed();
            self.check_core(took);
            self.inside().core.record_cost(now, took);
            return;
        }
        if let Some(limit) = self.prepare_to_sleep(&mut backoff.armed_at, idle) {
            self.sleep(awaited, idle_since, limit);
        }
    }

    /// How long this thread may sleep on the bell, or `None` if it must first make another round of progress.
    pub(super) fn prepare_to_sleep(&mut self, armed_at: &mut Option<Instant>, idle: Duration) -> Option<Duration> {
        let Some(armed_at) = armed_at.filter(|_| self.transport.own_control_block().bell.is_armed()) else {
            self.transport.shm.begin_sleep();
            self.p2p.busy.iter().for_each(|&peer| self.transport.ask_for_room(peer));
            *armed_at = Some(Instant::now());
            return None;
        };
        let unread = self.transport.shm.rings.unread();
        if unread != 0 {
            ring(&self.transport.own_control_block().bell, unread);
            return None;
        }
        self.watch_network();
        Some(
            match self.waits_for_gpu_copies() || self.transport.network.is_some() || !self.transport.faults.is_empty() {
                true => (idle / 16).clamp(SHORTEST_SLEEP / 4, LONGEST_POLLING_SLEEP),
                false => armed_at.elapsed().clamp(SHORTEST_SLEEP, LONGEST_SLEEP),
            },
        )
    }

    /// True if the network's next event will wake this rank.
    pub(super) fn watch_network(&mut self) -> bool {
        let inside = self.inside();
        let Some((watcher, engine)) = inside.network_watcher.as_ref().zip(inside.engine.as_mut()) else { return false };
        let is_armed = engine.transport.use_network(|network| network.arm());
        if is_armed {
            watcher.watch();
        }
        is_armed
    }

    #[inline(always)]
    pub(super) fn has_own_core(&mut self) -> bool {
        self.cpu_share() == CpuShare::Dedicated && !self.inside().core.is_shared
    }

    pub(super) fn check_core(&mut self, yield_took: Duration) {
        if self.cpu_share() == CpuShare::Dedicated {
            let me = self.transport.shm.me.clone();
            self.inside().core.keep_apart(yield_took, &me.node, me.control_block());
        }
    }

    fn sleep(&mut self, awaited: Awaited, idle_since: Instant, limit: Duration) {
        let idle = idle_since.elapsed();
        if self.awaits_paused_sender(awaited) {
            self.grant_credit();
            return;
        }
        // A fault from before this wait may have passed.
        if !self.transport.faults.is_empty()
            && self.transport.faults.were_tried_after(idle_since)
            && let Awaited::AllOf(requests) | Awaited::AnyOf(requests) = awaited
        {
            p2p::fail_unreachable_receives(self, requests);
        }
        let (call, inside) = (self.name(), self.inside());
        if let Some((watch, engine)) = inside.watch.as_mut().zip(inside.engine.as_mut()) {
            watch.stalled(engine, &Stall { call, awaited, idle }).unwrap_or_else(|error| engine.end_job(&error));
        }
        let me = self.transport.shm.me.clone();
        let word = me.control_block().bell.futex_word();
        self.inside().sleepers += 1;
        self.as_waiter(|call| call.with_lock_released(|| futex::wait(word, Bell::ARMED, limit)));
        self.inside().sleepers -= 1;
        self.inside().core.record_waking(Instant::now());
    }

    /// Whether the wait can end only after a sender that we have paused goes on.
    fn awaits_paused_sender(&self, awaited: Awaited) -> bool {
        let paused = self.paused_senders();
        let is_paused = |peer: Option<Peer>| peer.is_some_and(|peer| paused.contains(&peer));
        !paused.is_empty()
            && match awaited {
                Awaited::AllOf(requests) | Awaited::AnyOf(requests) => {
                    requests.iter().any(|&id| match self.requests.activity(id) {
                        Some(Activity::Receive { peer, .. }) => is_paused(peer),
                        Some(Activity::Send { peer, .. }) => is_paused(Some(peer)),
                        _ => false,
                    })
                }
                Awaited::Message(comm_context, pattern) => {
                    is_paused(pattern.source().map(|rank| comm_context.remote().peer(rank)))
                }
                Awaited::Members(comm_context, _) => paused.iter().any(|&peer| comm_context.remote().contains(peer)),
                Awaited::Other(_) => false,
            }
    }

    /// Makes progress until `done`, or until things stop moving, for a caller that has other work to fill a wait with.
    pub fn progress_while_moving(&mut self, mut done: impl FnMut(&mut Engine) -> bool) {
        let (patience, mut fruitless) = (if self.has_own_core() { SPINS / 16 } else { 0 }, 0);
        while fruitless <= patience && !done(self) && !self.is_wanted() {
            fruitless = if self.progress() { 0 } else { fruitless + 1 };
            std::hint::spin_loop();
        }
    }

    /// Makes progress now and then at the end of a blocking call that did not wait. A rank that never waits would
    /// otherwise starve its nonblocking operations.
    #[inline(always)]
    pub fn progress_others(&mut self) {
        if self.requests.count() != 0 || self.transport.own_control_block().bell.is_rung() {
            self.count_call_without_progress();
        }
    }

    #[inline(never)]
    fn count_call_without_progress(&mut self) {
        if self.calls_until_progress > 0 {
            self.calls_until_progress -= 1;
            return;
        }
        let moved = self.progress();
        self.calls_until_progress = if moved { 0 } else { CALLS_BETWEEN_PROGRESS - 1 };
    }

    /// How many times a caller may look at shared memory in a tight loop before it must use `wait_until`.
    #[inline(always)]
    pub fn spin_allowance(&mut self) -> u32 {
        let is_alone =
            self.p2p.is_passive() && self.p2p.expecting_offers == 0 && self.tasks.is_idle() && !self.is_wanted();
        if is_alone && self.has_own_core() { SPINS / 2 } else { 1 }
    }
}
