//! Choosing between two paths for offered messages by timing them, for each peer and range of lengths.
//!
//! Transfers that overlap delay each other, so what is timed is a burst: from a start with none in flight until
//! there are none again. All of a burst takes one path. When ranks take turns on a core, that time is mostly other
//! ranks', and what counts is the work: the time that this rank spends copying, for each copy that the path makes.
//!
//! Host exchanges are raced together, whoever the peers are, in the rank's evidence about itself. See `pacesetter`.

use super::RequestId;
use super::pacesetter::{Follower, announce};
use crate::Engine;
use crate::memory::{Race, Turn};
use crate::naming::Peer;
use crate::report::{Finding, Path};
use std::time::{Duration, Instant};

/// Each class of lengths is eight times the last, from 8 KiB.
const CLASSES: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Contest {
    /// The kernel's copy against the pipelined one. It saves a copy, but must pin every page.
    SingleCopy,
    /// The host relay against IPC, on a shared GPU. It wins when the program's own work keeps switching contexts.
    HostRelay,
}

impl Contest {
    /// `lap` is how many of the messages fill a pipe. Where many ranks exchange, one rank's time for its receive leaves
    /// out much of what the pipes cost, so there they must win clearly. They are also tried late, since making
    /// them takes milliseconds.
    fn race(self, lap: u32, among_many: bool) -> Race<2> {
        match self {
            Self::SingleCopy if among_many => Race::new(0.9, 64..4096).led_by_challenger().with_warm_up(lap),
            Self::SingleCopy => Race::new(1.1, 8..1024).starting_after(1).with_warm_up(lap),
            Self::HostRelay => Race::new(1.1, 1..1024),
        }
    }

    /// The challenger, and the usual path.
    fn paths(self) -> (&'static str, Path) {
        match self {
            Self::SingleCopy => ("cross-process copy speed", Path::SharedMemory),
            Self::HostRelay => ("host staging speed on a shared GPU", Path::GpuIpc),
        }
    }
}

#[derive(Default)]
pub(crate) struct Evidence {
    races: [[Option<Box<Race<2>>>; CLASSES]; 2],
    followers: [Follower; CLASSES],
    burst: Option<Burst>,
}

struct Burst {
    contest: Contest,
    class: usize,
    challenger: bool,
    /// `None` if the burst is not timed.
    clock: Option<Clock>,
    bytes: u64,
    in_flight: u32,
}

enum Clock {
    Since(Instant),
    /// The time that this many bytes took to copy.
    Work(Duration, u64),
}

impl Burst {
    /// How long how many bytes took, if that was measured.
    fn timing(&self) -> Option<(Duration, u64)> {
        match *self.clock.as_ref()? {
            Clock::Since(start) => Some((start.elapsed(), self.bytes)),
            Clock::Work(_, 0) => None,
            Clock::Work(time, bytes) => Some((if self.challenger { time } else { 2 * time }, bytes)),
        }
    }
}

impl Engine {
    /// Whether receive `id`, just matched, should take the contest's challenger.
    pub(super) fn takes_challenger(&mut self, id: RequestId, contest: Contest) -> bool {
        let counts_work = contest == Contest::SingleCopy && self.is_crowded();
        let is_paced = contest == Contest::SingleCopy && !counts_work && self.is_in_exchange();
        let holder = if is_paced { self.me() } else { self.p2p.requests[id].peer };
        let (request, me) = (&mut self.p2p.requests[id], &self.transport.shm.me);
        let (len, class) = (request.remaining, ((request.remaining >> 13).max(1).ilog(8) as usize).min(CLASSES - 1));
        let Evidence { races, followers, burst } = &mut self.p2p.conversations.entry(holder).evidence;
        let race = races[contest as usize][class].get_or_insert_with(|| {
            let lap = self.transport.shm.pipes.bytes as u64 / len;
            Box::new(contest.race(lap as u32, is_paced && me.node.desks().len() > 4))
        });
        if burst.as_ref().is_some_and(|burst| burst.contest != contest) {
            return race.challenger_leads();
        }
        let burst = burst.get_or_insert_with(|| {
            let given = is_paced.then(|| followers[class].follow(me.node.announcement(class), me.number)).flatten();
            let turn = given.map_or_else(|| race.turn(), |challenger| Turn { challenger, is_timed: false });
            let start = || if counts_work { Clock::Work(Duration::ZERO, 0) } else { Clock::Since(Instant::now()) };
            Burst {
                contest,
                class,
                challenger: turn.challenger,
                clock: turn.is_timed.then(start),
                bytes: 0,
                in_flight: 0,
            }
        });
        (burst.bytes, burst.in_flight) = (burst.bytes + len, burst.in_flight + 1);
        request.extra().burst = Some(holder);
        burst.challenger
    }

    fn work_clock(&mut self, peer: Peer) -> Option<(&mut Duration, &mut u64)> {
        match self.p2p.conversations.entry(peer).evidence.burst.as_mut()?.clock.as_mut()? {
            Clock::Work(time, bytes) => Some((time, bytes)),
            Clock::Since(_) => None,
        }
    }

    /// Runs a copy of `len` bytes from `peer`, and times it if a burst wants that.
    #[inline(always)]
    pub(super) fn counting_work<T>(&mut self, peer: Peer, len: u64, copy: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.work_clock(peer).map(|_| Instant::now());
        let result = copy(self);
        if let Some(start) = start
            && let Some((time, bytes)) = self.work_clock(peer)
        {
            (*time, *bytes) = (*time + start.elapsed(), *bytes + len);
        }
        result
    }

    pub(super) fn leave_burst(&mut self, holder: Peer) {
        let is_paced = holder == self.me();
        let Evidence { races, burst, .. } = &mut self.p2p.conversations.entry(holder).evidence;
        let ended = burst.take_if(|burst| {
            burst.in_flight -= 1;
            burst.in_flight == 0
        });
        let Some(burst) = ended else { return };
        let Some(race) = &mut races[burst.contest as usize][burst.class] else { return };
        let ratio = burst.timing().and_then(|(took, bytes)| race.record(took, bytes));
        if is_paced {
            let me = &self.transport.shm.me;
            announce(me.node.announcement(burst.class), me.number, race.challenger_is_next());
        }
        let Some(ratio) = ratio else { return };
        let (name, usual) = burst.contest.paths();
        let (peer, scope) = if is_paced { (None, ", for all this node's exchanges") } else { (Some(holder), "") };
        let reason = format!("last timed at {ratio:.2} times the time of {}{scope}", usual.name());
        let finding = match race.challenger_leads() {
            true => Finding::works(name, peer, reason),
            false => Finding::fails(name, peer, reason, usual.name()),
        };
        self.record(finding);
    }
}
