//! Letting go of adopted jobs that have ended.
//!
//! Nothing is forgotten of a process that lives, since it would go on writing to the ring that it has.

use super::Transport;
use crate::naming::Peer;
use crate::{Activity, Engine};

impl Engine {
    /// Releases the file and the rings of each adopted job that is over. `is_over` must hold only for a process that
    /// has died and that no channel includes.
    pub fn forget_jobs(&mut self, is_over: impl Fn(&Self, Peer) -> bool) {
        for (job, peers) in self.transport.directory.other_jobs() {
            if peers.iter().all(|&peer| is_over(self, peer) && !self.has_business_with(peer)) {
                self.transport.forget(job, &peers);
            }
        }
    }

    fn has_business_with(&mut self, other: Peer) -> bool {
        let involves_it = |id| matches!(self.activity(id), Some(Activity::Send { peer, .. } | Activity::Transfer { peer, .. }) if peer == other);
        self.pending_requests().any(involves_it)
            || self.p2p.busy_peers().contains(&other)
            || self.paused_senders().contains(&other)
            || self.transport.inlet_from(other).is_some_and(|(inlet, _)| inlet.peek().is_some())
    }
}

impl Transport {
    fn forget(&mut self, job: u64, peers: &[Peer]) {
        for &peer in peers {
            let link = self.links.entry(peer);
            link.inlet = None;
            if let Some(outlet) = link.outlet.take() {
                outlet.free();
            }
            self.directory.forget(peer);
        }
        self.shm.forget(job, peers);
        for (index, inlet) in (0..).zip(&self.shm.inlets.all) {
            self.links.entry(inlet.peer).inlet = Some(index);
        }
    }
}
