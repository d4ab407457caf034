//! Waiting: spin briefly, then yield, then sleep on the bell.
//!
//! Senders and signallers do not fence, so one that acts just as a rank goes to sleep may miss it. Every nap
//! therefore has a limit, short at first, and is followed by another look.

use super::Call;
use crate::engine::Pace;
use crate::naming::{Channel, Pattern, Peer};
use crate::transport::shm::ring;
use crate::{Activity, Engine, RequestId, Result};
use rankwire_os::futex;
use rankwire_ring::Bell;
use std::time::{Duration, Instant};

/// Polls before the first yield, when each rank has a core: some tens of microseconds.
const SPINS: u32 = 1000;
/// How long a rank keeps yielding before it sleeps.
const YIELDING: Duration = Duration::from_millis(2);
const SHORTEST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(100);
/// GPUs and networks ring no bell, so a nap is at most this, and a sixteenth of the wait so far.
const LONGEST_POLLING_NAP: Duration = Duration::from_millis(8);

/// What a blocked call waits for.
#[derive(Clone, Copy, Debug)]
pub enum Awaited<'a> {
    AllOf(&'a [RequestId]),
    AnyOf(&'a [RequestId]),
    /// A probe.
    Message(&'a Channel, Pattern),
    /// Something that the channel's members do in shared memory: these members if known, else any.
    Members(&'a Channel, Option<Peer>),
    /// Something outside the engine's view, which may come without any rank's help.
    Other(&'static str),
}

/// A wait during which nothing has happened for a while.
pub struct Stall<'a> {
    pub call: &'static str,
    pub awaited: Awaited<'a>,
    pub idle: Duration,
}

/// Looks at long waits, to report them or to end a job that cannot go on.
pub trait Watch {
    /// Called before each nap, after a look at every ring that found nothing. An error ends the wait.
    fn stalled(&mut self, engine: &mut Engine, stall: &Stall) -> Result<()>;

    /// Something has happened, or the wait has ended, since `stalled` was last called.
    fn resumed(&mut self, engine: &mut Engine);
}

#[derive(Default)]
struct Patience {
    spins: u32,
    idle_since: Option<Instant>,
    armed_at: Option<Instant>,
}

impl Call {
    /// Makes progress until `done`. Other threads get their turns meanwhile.
    #[inline(always)]
    pub fn wait_until(&mut self, awaited: Awaited, mut done: impl FnMut(&mut Engine) -> bool) -> Result<()> {
        if done(self) { Ok(()) } else { self.block(awaited, &mut done) }
    }

    #[inline(never)]
    fn block(&mut self, awaited: Awaited, done: &mut dyn FnMut(&mut Engine) -> bool) -> Result<()> {
        let mut patience = Patience::default();
        let result = loop {
            let moved = match self.progress() {
                Ok(_) if done(self) => break Ok(()),
                Ok(moved) => moved,
                Err(error) => break Err(error),
            };
            if moved {
                self.revive(&mut patience);
            } else if patience.spins < SPINS && self.has_own_core() && !self.is_wanted() {
                if self.transport.network.is_some() {
                    // Polling a network is pause enough, and its answers take longer too.
                    patience.spins += 4;
                } else {
                    patience.spins += 1;
                    std::hint::spin_loop();
                }
            } else if let Err(error) = self.idle(awaited, &mut patience) {
                break Err(error);
            } else if done(self) {
                // Others may have gone on meanwhile, and what they sent is better left until its receive is posted.
                break Ok(());
            }
            if self.is_wanted() {
                self.let_another_in();
            }
        };
        self.revive(&mut patience);
        result
    }

    #[inline(always)]
    fn revive(&mut self, patience: &mut Patience) {
        if std::mem::take(patience).armed_at.is_some() || self.transport.shm.resting {
            self.rouse();
        }
    }

    #[cold]
    fn rouse(&mut self) {
        self.transport.shm.rouse();
        let inside = self.inside();
        if let Some((watch, engine)) = inside.watch.as_mut().zip(inside.engine.as_mut()) {
            watch.resumed(engine);
        }
    }

    #[inline(never)]
    fn idle(&mut self, awaited: Awaited, patience: &mut Patience) -> Result<()> {
        let now = Instant::now();
        let idle = now - *patience.idle_since.get_or_insert(now);
        if self.pace() == Pace::Crowded {
            let node = self.node().clone();
            self.inside().core.note_returns(now, &node);
        }
        let yields_cost = self.inside().core.shuns_yields(now);
        if patience.armed_at.is_none() && idle < YIELDING && !yields_cost && self.pace() != Pace::Throttled {
            self.with_gate_open(std::thread::yield_now);
            let took = now.elapsed();
            self.check_core(took);
            self.inside().core.note_cost(now, took);
            return Ok(());
        }
        match patience.armed_at.filter(|_| self.own_desk().bell.is_armed()) {
            Some(armed_at) => self.nap(awaited, idle, now - armed_at),
            None => {
                self.transport.shm.rest();
                self.p2p.busy_peers().iter().for_each(|&peer| self.transport.ask_for_room(peer));
                patience.armed_at = Some(now);
                Ok(())
            }
        }
    }

    #[inline(always)]
    fn has_own_core(&mut self) -> bool {
        self.pace() == Pace::Roomy && !self.inside().core.is_shared
    }

    fn check_core(&mut self, yield_took: Duration) {
        if self.pace() == Pace::Roomy {
            let me = self.transport.shm.me.clone();
            self.inside().core.keep_apart(yield_took, &me.node, me.desk());
        }
    }

    fn nap(&mut self, awaited: Awaited, idle: Duration, armed_for: Duration) -> Result<()> {
        let unread = self.transport.shm.inlets.unread();
        if unread != 0 {
            ring(&self.own_desk().bell, unread);
            return Ok(());
        }
        if self.awaits_paused_sender(awaited) {
            return self.grant_credit();
        }
        let (call, inside) = (self.name(), self.inside());
        if let Some((watch, engine)) = inside.watch.as_mut().zip(inside.engine.as_mut()) {
            watch.stalled(engine, &Stall { call, awaited, idle })?;
        }
        let limit = match self.p2p.uses_gpu_now() || self.transport.network.is_some() {
            true => (idle / 16).clamp(SHORTEST_NAP / 4, LONGEST_POLLING_NAP),
            false => armed_for.clamp(SHORTEST_NAP, LONGEST_NAP),
        };
        let me = self.transport.shm.me.clone();
        let word = me.desk().bell.futex_word();
        self.inside().sleepers += 1;
        self.with_gate_open(|| futex::wait(word, Bell::ARMED, limit));
        self.inside().sleepers -= 1;
        self.inside().core.note_waking(Instant::now());
        Ok(())
    }

    /// Whether the wait can end only after a sender that we have paused goes on.
    fn awaits_paused_sender(&self, awaited: Awaited) -> bool {
        let paused = self.paused_senders();
        let is_paused = |peer: Option<Peer>| peer.is_some_and(|peer| paused.contains(&peer));
        !paused.is_empty()
            && match awaited {
                Awaited::AllOf(requests) | Awaited::AnyOf(requests) => {
                    requests.iter().any(|&id| match self.activity(id) {
                        Some(Activity::Receive { peer, .. }) => is_paused(peer),
                        Some(Activity::Send { peer, .. }) => is_paused(Some(peer)),
                        _ => false,
                    })
                }
                Awaited::Message(channel, pattern) => {
                    is_paused(pattern.source().map(|rank| channel.remote().peer(rank)))
                }
                Awaited::Members(channel, _) => paused.iter().any(|&peer| channel.remote().contains(peer)),
                Awaited::Other(_) => false,
            }
    }

    /// Progress for a call that must not block, such as a test. A program that keeps polling in vain yields its core
    /// when others need it.
    #[inline]
    pub fn poll(&mut self) -> Result<()> {
        let moved = self.progress()?;
        let patience = if self.has_own_core() { SPINS } else { 8 };
        let fruitless = &mut self.inside().fruitless_polls;
        *fruitless = if moved { 0 } else { *fruitless + 1 };
        if *fruitless > patience {
            *fruitless = 0;
            let start = Instant::now();
            self.outside(std::thread::yield_now);
            self.check_core(start.elapsed());
        }
        if self.is_wanted() {
            self.let_another_in();
        }
        Ok(())
    }

    /// Makes progress until `done`, or until things stop moving, for a caller that has other work to fill a wait with.
    pub fn progress_while_moving(&mut self, mut done: impl FnMut(&mut Engine) -> bool) -> Result<()> {
        let (patience, mut fruitless) = (if self.has_own_core() { SPINS / 16 } else { 0 }, 0);
        while fruitless <= patience && !done(self) && !self.is_wanted() {
            fruitless = if self.progress()? { 0 } else { fruitless + 1 };
            std::hint::spin_loop();
        }
        Ok(())
    }

    /// How many times a caller may look at shared memory in a tight loop before it must use `wait_until`.
    #[inline(always)]
    pub fn spin_allowance(&mut self) -> u32 {
        let is_alone = self.p2p.is_passive() && self.tasks.is_idle() && !self.is_wanted();
        if is_alone && self.has_own_core() { SPINS / 2 } else { 1 }
    }
}
