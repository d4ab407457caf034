//! Choosing between two paths for offered messages by timing them, for each peer and range of lengths.
//!
//! Transfers that overlap delay each other, so what is timed is a burst: from a start with none in flight until
//! there are none again. All of a burst takes one path.

use super::RequestId;
use crate::Engine;
use crate::memory::Race;
use crate::naming::Peer;
use crate::report::{Finding, Path};
use std::time::Instant;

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
    burst: Option<Burst>,
}

struct Burst {
    contest: Contest,
    class: usize,
    challenger: bool,
    started: Option<Instant>,
    bytes: u64,
    in_flight: u32,
}

impl Engine {
    /// Whether receive `id`, just matched, should take the contest's challenger.
    pub(super) fn takes_challenger(&mut self, id: RequestId, contest: Contest) -> bool {
        let request = &mut self.p2p.requests[id];
        let (len, class) = (request.remaining, ((request.remaining >> 13).max(1).ilog(8) as usize).min(CLASSES - 1));
        let Evidence { races, burst } = &mut self.p2p.conversations.entry(request.peer).evidence;
        let race = races[contest as usize][class].get_or_insert_with(|| {
            let lap = if contest == Contest::SingleCopy { self.transport.shm.pipes.bytes as u64 / len } else { 0 };
            Box::new(Race::new(1.1, 1..1024).with_warm_up(lap as u32))
        });
        if burst.as_ref().is_some_and(|burst| burst.contest != contest) {
            return race.challenger_leads();
        }
        let burst = burst.get_or_insert_with(|| {
            let turn = race.turn();
            let started = turn.is_timed.then(Instant::now);
            Burst { contest, class, challenger: turn.challenger, started, bytes: 0, in_flight: 0 }
        });
        (burst.bytes, burst.in_flight) = (burst.bytes + len, burst.in_flight + 1);
        request.extra().is_in_burst = true;
        burst.challenger
    }

    pub(super) fn leave_burst(&mut self, peer: Peer) {
        let Evidence { races, burst } = &mut self.p2p.conversations.entry(peer).evidence;
        let ended = burst.take_if(|burst| {
            burst.in_flight -= 1;
            burst.in_flight == 0
        });
        let Some(Burst { contest, class, started: Some(started), bytes, .. }) = ended else { return };
        let Some(race) = &mut races[contest as usize][class] else { return };
        let Some(ratio) = race.record(started.elapsed(), bytes) else { return };
        let (name, usual) = contest.paths();
        let reason = format!("last timed at {ratio:.2} times the time of {}", usual.name());
        let finding = match race.challenger_leads() {
            true => Finding::works(name, Some(peer), reason),
            false => Finding::fails(name, Some(peer), reason, usual.name()),
        };
        self.record(finding);
    }
}
