//! What a rank does when it has waited in vain for a while, since a peer may be computing outside MPI.
//!
//! It makes the copies that it has left to such a peer, if it can reach the memory. Otherwise it wakes the progress
//! threads of the peers that it waits for. Each peer publishes how long to wait before that: the time doubles whenever
//! its thread finds nothing to do, so a program that is merely out of balance is soon left alone.

use super::awaited::Awaited;
use crate::engine::Engine;
use crate::naming::{Activity, Peer, RequestId};
use crate::p2p;
use crate::transport::shm::Reason;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// About what it costs to wake a thread, so that a peer which is inside MPI has usually answered by then.
pub(super) const LEAST_PATIENCE: Duration = Duration::from_micros(50);
pub(super) const MOST_PATIENCE: Duration = Duration::from_millis(8);
/// Where ranks share cores, a peer that is inside MPI may be waiting this long for its turn.
const OVERSUBSCRIBED_PATIENCE: Duration = Duration::from_millis(4);
const LONGEST_INTERVAL: Duration = Duration::from_millis(100);
/// Looking at one request takes about this long.
const SCAN: Duration = Duration::from_nanos(10);

/// Spaces out the attempts during one stretch of idleness.
#[derive(Clone, Copy, Default)]
pub(super) struct Attempts {
    /// How long the rank had been idle at the last.
    last: Duration,
}

impl Attempts {
    pub const fn new() -> Self {
        Self { last: Duration::ZERO }
    }

    /// For a rank that has been `idle` so long. True if it has made a copy itself.
    pub fn help(&mut self, engine: &mut Engine, awaited: Option<Awaited>, idle: Duration) -> bool {
        if idle < LEAST_PATIENCE {
            return false;
        }
        let least = if engine.is_oversubscribed() { OVERSUBSCRIBED_PATIENCE } else { LEAST_PATIENCE };
        let interval = self.last.clamp(least, LONGEST_INTERVAL).max(4 * SCAN * engine.requests.capacity());
        if idle < self.last + interval {
            return false;
        }
        self.last = idle;
        help(engine, awaited, idle)
    }
}

/// `awaited` is `None` for a rank that polls, and so may be waiting for anything.
#[cold]
pub(super) fn help(engine: &mut Engine, awaited: Option<Awaited>, idle: Duration) -> bool {
    if !engine.background.is_in_thread && p2p::claim_late_copy(engine) {
        while p2p::claim_late_copy(engine) {}
        return true;
    }
    // These cannot go on until the peer has made room in its ring.
    for &peer in &engine.p2p.busy {
        wake(engine, peer, Duration::MAX, Reason::Work);
    }
    for peer in awaited_peers(engine, awaited) {
        wake(engine, peer, idle, Reason::Awaited);
    }
    false
}

/// Operations that the call does not name count too, since a task's or a peer's progress may depend on them.
fn awaited_peers(engine: &Engine, awaited: Option<Awaited>) -> Vec<Peer> {
    let is_wildcard =
        |id: RequestId| matches!(engine.requests.activity(id), Some(Activity::Receive { peer: None, .. }));
    let (named, awaits_anyone) = match awaited {
        Some(Awaited::AllOf(requests) | Awaited::AnyOf(requests)) => (None, requests.iter().copied().any(is_wildcard)),
        Some(Awaited::Message(context, pattern)) => {
            (pattern.source().map(|rank| context.remote().peer(rank)), pattern.source().is_none())
        }
        Some(Awaited::Members(_, peer)) => (peer, peer.is_none()),
        Some(Awaited::Other(_)) => (None, false),
        None => (None, true),
    };
    let peer_of = |id| match engine.requests.activity(id)? {
        Activity::Receive { peer, .. } => peer,
        Activity::Send { peer, .. } | Activity::Transfer { peer, .. } => Some(peer),
        Activity::Manual { .. } => None,
    };
    let mut peers: Vec<_> = engine.requests.all_pending().filter_map(peer_of).chain(named).collect();
    // A peer that has started to send has made its ring.
    peers.extend(engine.transport.shm.rings.all.iter().filter(|_| awaits_anyone).map(|ring| ring.peer));
    peers.sort_unstable();
    peers.dedup();
    peers
}

/// A peer whose bell is armed is in a wait, or its thread is at work already.
fn wake(engine: &Engine, peer: Peer, idle: Duration, reason: Reason) {
    engine.transport.with_control_block(peer, |theirs| {
        let patience = Duration::from_micros(theirs.patience.load(Relaxed).into());
        if peer != engine.me() && !patience.is_zero() && idle >= patience && !theirs.bell.is_armed() {
            theirs.wake_progress_thread(reason);
        }
    });
}
