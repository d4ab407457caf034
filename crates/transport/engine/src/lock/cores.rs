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
const BETWEEN_LOOKS: Duration = Duration::from_millis(1);
/// A yield that takes this long has given away a time slice.
const COSTLY: Duration = Duration::from_millis(1);
/// How long yields are then avoided: briefly after one, which may have met a rank at work, and longer if it repeats.
const SHORTEST_AVOIDANCE: Duration = Duration::from_micros(500);
const LONGEST_AVOIDANCE: Duration = Duration::from_millis(32);

pub(super) struct Core {
    pub is_shared: bool,
    /// Until when yields are avoided, and for how long that was.
    avoided: Option<(Instant, Duration)>,
    /// When `spread` may next count the ranks on each CPU.
    next_look: Option<Instant>,
    /// When this rank last yielded or slept, and `Node::returns` as it last saw it.
    last_idle: Option<Instant>,
    returns: u32,
}

impl Core {
    pub const fn new() -> Self {
        Self { is_shared: false, avoided: None, next_look: None, last_idle: None, returns: 0 }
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

    /// For a rank that has a core of its own. If the yield went to another of the node's ranks, moves this thread away.
    pub fn keep_apart(&mut self, took: Duration, node: &Node, own: &ControlBlock) {
        let cpu = publish_cpu(own, cpus::current());
        let has_company = || last_cpus(node).filter(|&other| other == cpu).count() > 1;
        self.is_shared = took > HANDED_OVER && has_company() && !self.spread(Instant::now(), node, own);
    }

    /// Moves this thread to the CPU with the fewest of the node's ranks, if that evens them out. The kernel would too,
    /// but only after many milliseconds, since ranks that yield to each other always seem to have warm caches.
    pub fn spread(&mut self, now: Instant, node: &Node, own: &ControlBlock) -> bool {
        let cpu = publish_cpu(own, cpus::current());
        if self.next_look.is_some_and(|next| now < next) {
            return false;
        }
        let allowed = cpus::allowed();
        let better = emptier_cpu(cpu, &allowed, last_cpus(node));
        self.next_look = Some(now + if better.is_some() { BETWEEN_MOVES } else { BETWEEN_LOOKS });
        better.is_some_and(|other| cpus::bind(&[publish_cpu(own, other)]).and_then(|()| cpus::bind(&allowed)).is_ok())
    }
}

/// Where each of the node's ranks last waited.
fn last_cpus(node: &Node) -> impl Iterator<Item = usize> {
    node.control_blocks().filter_map(|control_block| (control_block.cpu.load(Relaxed) as usize).checked_sub(1))
}

/// The allowed CPU with the fewest ranks, if it has at least two fewer than `own`. Ties go to the next after `own`, so
/// that ranks on different CPUs choose differently.
fn emptier_cpu(own: usize, allowed: &[usize], ranks: impl Iterator<Item = usize>) -> Option<usize> {
    let mut ranks_on = [0_u16; cpus::MAX_CPUS];
    ranks.filter(|&cpu| cpu < cpus::MAX_CPUS).for_each(|cpu| ranks_on[cpu] += 1);
    let (below, above) = allowed.split_at(allowed.partition_point(|&other| other < own));
    let emptiest = above.iter().chain(below).copied().min_by_key(|&other| ranks_on[other])?;
    (ranks_on[emptiest] + 1 < *ranks_on.get(own)?).then_some(emptiest)
}

/// Others read this cache line, so it is written only to change it.
fn publish_cpu(control_block: &ControlBlock, cpu: usize) -> usize {
    if control_block.cpu.load(Relaxed) as usize != cpu + 1 {
        control_block.cpu.store(cpu as u32 + 1, Relaxed);
    }
    cpu
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_moves_only_to_even_the_cpus_out() {
        let choice = |own, allowed: &[usize], ranks: &[usize]| emptier_cpu(own, allowed, ranks.iter().copied());
        assert_eq!(choice(0, &[0, 1], &[0, 0, 0, 1]), Some(1));
        assert_eq!(choice(0, &[0, 1], &[0, 0, 1]), None);
        assert_eq!(choice(2, &[0, 1, 2, 3], &[2, 2, 0]), Some(3));
        assert_eq!(choice(2, &[2], &[2, 2, 2]), None);
    }
}
