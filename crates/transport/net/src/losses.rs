//! What becomes of a peer that cannot be reached.
//!
//! The network stays open until the process exits, and ranks exit at times of their own, so packets for one that has
//! exited are dropped. Any other loss ends the job: an error would leave the ranks that wait for this one waiting.

use crate::connection::{Backoff, Connection};
use crate::network::JobNetwork;
use std::time::Duration;

/// A broken connection usually means that a rank has died. The launcher gets this long to say so first, and better.
const FAILURE_GRACE: Duration = Duration::from_secs(2);

impl JobNetwork {
    #[cold]
    pub(crate) fn lose(&mut self, peer: u32, reason: &str) {
        let connection = self.connection(peer);
        connection.endpoint = None;
        connection.loss.get_or_insert_with(|| reason.into());
        self.connecting.remove(&peer);
        self.investigate(peer);
    }

    pub(crate) fn investigate(&mut self, peer: u32) {
        if !self.oob.counters(peer).has_exited && self.losses.iter().all(|&(lost, _)| lost != peer) {
            self.losses.push((peer, Backoff::new()));
        }
    }

    /// Takes the endpoints that UCX has given up, and looks again at the earlier losses.
    pub(crate) fn review_losses(&mut self) {
        while let Some((endpoint, reason)) = self.worker.next_failure() {
            let has_it = |it: &Option<Box<Connection>>| it.as_ref().is_some_and(|it| it.endpoint == Some(endpoint));
            self.connections.iter().position(has_it).into_iter().for_each(|peer| self.lose(peer as u32, &reason));
        }
        let mut losses = std::mem::take(&mut self.losses);
        losses.retain_mut(|(peer, backoff)| !backoff.is_due() || !self.judge_loss(*peer, backoff.since.elapsed()));
        self.losses = losses;
    }

    /// Decides whether a lost peer has exited or ends the job. False while the launcher may yet say that it has exited.
    fn judge_loss(&self, peer: u32, age: Duration) -> bool {
        let counters = self.oob.counters(peer);
        // No launcher speaks for another job. A rank that waits for its process is ended by the stall detector.
        let has_exited = || match self.peers.is_of_this_job(peer) {
            true => self.job.has_exited(peer),
            false => {
                counters.is_confirmed() || self.connections[peer as usize].as_ref().is_some_and(|it| it.is_connected)
            }
        };
        if counters.close_count().is_closed() || has_exited() {
            self.oob.counters_mut(peer).has_exited = true;
            return true;
        }
        // A peer that has acknowledged everything matters again only when there is a new packet for it.
        if age >= FAILURE_GRACE && !counters.is_confirmed() {
            self.end_job(&self.describe_loss(peer));
        }
        age >= FAILURE_GRACE
    }

    fn describe_loss(&self, peer: u32) -> String {
        let (name, connection) = (self.peers.describe(peer), self.connections[peer as usize].as_deref());
        let reason = connection.and_then(|connection| connection.loss.as_deref()).unwrap_or_default();
        if connection.is_some_and(|connection| connection.is_connected) {
            return format!("lost the connection to {name}: {reason}");
        }
        format!(
            "cannot reach {name}: {reason}; UCX_NET_DEVICES chooses the interfaces, and a firewall must allow any port between the hosts"
        )
    }
}
