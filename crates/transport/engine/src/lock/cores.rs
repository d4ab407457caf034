//! What the time of a yield tells about who else is on this core.
//!
//! Ranks are not bound, so the kernel may put two together although there is a core for each: at the start, when one
//! wakes the other, or because another job has the other cores. Spinning would then only keep the awaited rank from
//! running. And beside a process that never waits, each yield loses a time slice, whereas a sleeper is woken at once.
//! If that process was a rank at work, yields are cheap again as soon as it too waits.

use crate::transport::shm::{ControlBlock, Node};
use rankwire_os::cpus;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A yield that takes this long has let something else run.
const HANDED_OVER: Duration = Duration::from_nanos(1500);
/// The kernel may have its reasons, so it is not contradicted often.
const BETWEEN_MOVES: Duration = Duration::from_millis(50);
/// A yield that takes this long has given away a time slice.
const COSTLY: Duration = Duration::from_millis(1);
/// How long yields are then avoided: briefly after one, which may have met a rank at work, and longer if it repeats.
const SHORTEST_AVOIDANCE: Duration = Duration::from_micros(500);
const LONGEST_AVOIDANCE: Duration = Duration::from_millis(32);

pub(super) struct Core {
    pub is_shared: bool,
    /// Until when yields are avoided, and for how long that was.
    avoided: Option<(Instant, Duration)>,
    moved: Option<Instant>,
    /// When this rank last yielded or slept, and `Node::returns` as it last saw it.
    last_idle: Option<Instant>,
    returns: u32,
}

impl Core {
    pub const fn new() -> Self {
        Self { is_shared: false, avoided: None, moved: None, last_idle: None, returns: 0 }
    }

    pub fn avoids_yields(&self, now: Instant) -> bool {
        self.avoided.is_some_and(|(until, _)| now < until)
    }

    /// For a rank on an oversubscribed node that is about to yield or sleep.
    pub fn record_returns(&mut self, now: Instant, node: &Node) {
        if self.last_idle.replace(now).is_some_and(|last| now - last > COSTLY) {
            node.returns().fetch_add(1, Relaxed);
        }
        let returns = node.returns().load(Relaxed);
        if std::mem::replace(&mut self.returns, returns) != returns {
            self.avoided = self.avoided.map(|(until, span)| (until.min(now), span));
        }
    }

    pub fn record_waking(&mut self, now: Instant) {
        self.last_idle = Some(now);
    }

    pub fn record_cost(&mut self, start: Instant, took: Duration) {
        self.record_waking(start + took);
        if took > COSTLY {
            let repeated = self.avoided.filter(|&(until, _)| start < until + took);
            let span = repeated.map_or(SHORTEST_AVOIDANCE, |(_, span)| LONGEST_AVOIDANCE.min(4 * span));
            self.avoided = Some((start + took + span, span));
        }
    }

    /// If the yield went to another of the node's ranks, moves this thread to a CPU that none of them uses.
    pub fn keep_apart(&mut self, took: Duration, node: &Node, own: &ControlBlock) {
        let cpu = cpus::current();
        publish_cpu(own, cpu);
        let users = |cpu: usize| {
            node.control_blocks().filter(|control_block| control_block.cpu.load(Relaxed) as usize == cpu + 1).count()
        };
        self.is_shared = took > HANDED_OVER && users(cpu) > 1;
        if !self.is_shared || self.moved.is_some_and(|moved| moved.elapsed() < BETWEEN_MOVES) {
            return;
        }
        self.moved = Some(Instant::now());
        let allowed = cpus::allowed();
        let (below, above) = allowed.split_at(allowed.partition_point(|&other| other < cpu));
        if let Some(&free) = above.iter().chain(below).find(|&&other| users(other) == 0) {
            publish_cpu(own, free);
            self.is_shared = cpus::bind(&[free]).and_then(|()| cpus::bind(&allowed)).is_err();
        }
    }
}

/// Others read this cache line, so it is written only to change it.
fn publish_cpu(control_block: &ControlBlock, cpu: usize) {
    if control_block.cpu.load(Relaxed) as usize != cpu + 1 {
        control_block.cpu.store(cpu as u32 + 1, Relaxed);
    }
}
