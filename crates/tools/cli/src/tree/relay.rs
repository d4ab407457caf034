//! An inner node of the tree. It passes messages on, and reports a child that it has lost as a failure.

use super::children::Children;
use crate::control::{Assignment, ControlChannel, Failure, HEARTBEAT, NodePlan, Remote, ToDaemon, ToLauncher};
use crate::poll::Poll;
use crate::system::Signals;
use std::time::Instant;

/// Runs until the nodes from here down have ended, or the parent is lost. Then they all see their channels close.
pub fn serve(mut parent: ControlChannel, signals: &Signals, mut job: Assignment, remote: &Remote) {
    let (node, host, ranks, slots) = (job.node, job.host.clone(), job.ranks.clone(), job.slots.clone());
    let own = NodePlan { node, host, ranks, slots, is_forked: true, address: None };
    let nodes = [vec![own], std::mem::take(&mut job.below)].concat();
    let mut children = match Children::start(&job, remote, nodes, signals) {
        Ok(children) => children,
        Err(error) => {
            parent.send(&ToLauncher::Failed(Failure { code: 1, message: format!("on host {}: {error}", job.host) }));
            return parent.finish(remote.timeout);
        }
    };
    let (mut heartbeat_at, mut is_suspended) = (Instant::now(), false);
    while !children.all_closed() {
        while let Some(message) = parent.receive() {
            // While the launcher is stopped, as by Ctrl-Z, its silence means nothing.
            if let ToDaemon::Signal { number: number @ (libc::SIGTSTP | libc::SIGCONT), .. } = message {
                is_suspended = number == libc::SIGTSTP;
            }
            if !matches!(message, ToDaemon::Heartbeat) {
                children.send(&message);
            }
        }
        if parent.closed || !is_suspended && parent.last_heard.elapsed() > remote.timeout {
            return;
        }
        if heartbeat_at <= Instant::now() {
            parent.send(&ToLauncher::Heartbeat);
            heartbeat_at = Instant::now() + HEARTBEAT;
        }
        parent.flush();
        children.flush();
        let mut poll = Poll::new();
        parent.watch(&mut poll, None);
        let deadline = children.watch(&mut poll, Some);
        for ready in poll.until([deadline, Some(heartbeat_at)]) {
            match ready {
                None => parent.fill(),
                Some(child) => children.receive(child).iter().for_each(|message| parent.send(message)),
            }
        }
        children.lost().iter().for_each(|failure| parent.send(failure));
    }
    parent.finish(remote.timeout);
}
