//! One round of progress, and what is still under way.

use crate::engine::Engine;
use crate::naming::{Activity, Peer};
use crate::p2p;
use crate::tasks::Tasks;
use std::rc::Rc;

/// While one exists, a thread is at work without the global lock, on something that ends by itself.
pub struct Working {
    _count: Rc<()>,
}

impl Engine {
    /// True if anything happened.
    #[inline]
    pub fn progress(&mut self) -> bool {
        let before = self.events;
        p2p::poll_rings(self);
        if self.transport.network.is_some() {
            p2p::poll_network(self);
            self.tasks.count_activity();
        }
        if !self.p2p.is_passive() {
            p2p::poll_gpus(self);
            p2p::flush_outboxes(self);
        }
        if !self.tasks.is_idle() && Tasks::run(self, |engine| &mut engine.tasks) {
            self.events += 1;
            self.background.has_helped = true;
        }
        if !self.paused_senders().is_empty() {
            p2p::grant_credit_if_stuck(self);
        }
        if !self.transport.faults.is_empty() {
            self.retry_connections();
        }
        self.events != before
    }

    /// A fault that lasts ends the job, since the peer cannot be told and would wait for ever.
    #[cold]
    fn retry_connections(&mut self) {
        if self.transport.faults.begin_retry() {
            self.transport.call_attention(self.me());
            p2p::poll_rings(self);
            p2p::flush_outboxes(self);
            if let Some(error) = self.transport.faults.end_retry() {
                self.end_job(&error);
            }
        }
    }

    /// Whether work is in flight that no rank need help: on a GPU, on a thread, or in the network's queues.
    pub fn has_work_in_flight(&self) -> bool {
        self.waker.as_ref().is_some_and(|waker| waker.has_clones())
            || self.is_working()
            || self.waits_for_gpu_copies()
            || !self.transport.faults.is_empty()
            || self.transport.network.as_ref().is_some_and(|network| !network.is_flushed())
    }

    pub fn begin_work(&self) -> Working {
        Working { _count: self.working.clone() }
    }

    pub fn is_working(&self) -> bool {
        Rc::strong_count(&self.working) > 1
    }

    pub fn waits_for_gpu_copies(&self) -> bool {
        self.p2p.waits_for_gpu()
    }

    pub fn peers_with_unsent_packets(&self) -> &[Peer] {
        &self.p2p.busy
    }

    /// Whether this rank may yet send a peer something with no further call: a step of a nonblocking collective, the
    /// rest of a message, or a window's lock that it has been asked for.
    pub fn has_operations_under_way(&self) -> bool {
        let is_under_way = |id| {
            matches!(self.requests.activity(id), Some(Activity::Transfer { .. } | Activity::Manual { owner: 1.. }))
        };
        !self.tasks.is_idle() || self.requests.all_pending().any(is_under_way)
    }

    /// Releases the file and the rings of each adopted job that is over. `is_over` must hold only for a process that no
    /// communicator includes, and that has died: a live one would go on writing to the ring that it has.
    pub fn forget_jobs(&mut self, is_over: impl Fn(&Self, Peer) -> bool) {
        for (job, peers) in self.transport.directory.other_jobs() {
            if peers.iter().all(|&peer| is_over(self, peer) && !self.has_traffic_with(peer)) {
                self.transport.forget_job(job, &peers);
            }
        }
    }

    fn has_traffic_with(&mut self, other: Peer) -> bool {
        let involves_it = |id| match self.requests.activity(id) {
            Some(Activity::Send { peer, .. } | Activity::Transfer { peer, .. }) => peer == other,
            _ => false,
        };
        self.requests.all_pending().any(involves_it)
            || self.p2p.busy.contains(&other)
            || self.paused_senders().contains(&other)
            || self.transport.receive_ring(other).is_some_and(|(ring, _)| ring.peek().is_some())
    }
}
