//! Collectives between the two groups of an intercommunicator.
//!
//! A step names a remote rank by its own number, and local rank `r` by `remote_size + r`. The two groups so number
//! the same ring from different places, which is all that Bruck's algorithms and dissemination need.

mod movement;
mod reduction;

use std::ops::Range;

use crate::algorithm::{bruck, direct};
use crate::nodes::Team;
use crate::{Plan, Span, Thresholds};

/// The root argument of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// A rank of the remote group, which in an intracommunicator is the only one.
    Rank(usize),
    /// `MPI_ROOT`.
    Me,
    /// `MPI_PROC_NULL`: this rank is in the root's group, and takes no part.
    Idle,
}

/// Appends the part of local rank `me` to `plan`. Blocks are indexed by remote rank.
pub struct InterPlanner<'a> {
    pub plan: &'a mut Plan,
    pub me: usize,
    pub remote_size: usize,
    pub local_size: usize,
    pub thresholds: &'a Thresholds,
}

impl InterPlanner<'_> {
    fn own(&self) -> usize {
        self.remote_size + self.me
    }

    fn local(&self) -> Range<usize> {
        self.remote_size..self.remote_size + self.local_size
    }

    fn both(&self) -> Range<usize> {
        0..self.local().end
    }

    /// Runs `algorithm` among `ranks`, which are in order and include this one.
    fn among(&mut self, ranks: impl Iterator<Item = usize>, algorithm: impl FnOnce(&mut Plan, Team)) {
        let (ranks, own): (Vec<usize>, _) = (ranks.collect(), self.own());
        algorithm(self.plan, Team { ranks: &ranks, me: ranks.partition_point(|&rank| rank < own) });
    }

    /// Whether `count` blocks of `size` bytes that meet at one rank should travel in bundles.
    fn worth_bundling(&self, count: usize, size: usize) -> bool {
        count > self.thresholds.window && size <= self.thresholds.bundled_block
    }

    /// Moves a block of `size(from, to)` bytes between every two of `ranks`. Unless they are `bundled`, that takes one
    /// round, and only the sizes of this rank's own blocks are asked for. Empty blocks need no span.
    fn exchange(
        &mut self,
        ranks: impl Iterator<Item = usize>,
        bundled: bool,
        size: impl Fn(usize, usize) -> usize,
        outgoing: impl Fn(usize) -> Span,
        incoming: impl Fn(usize) -> Span,
    ) {
        let window = self.thresholds.window;
        self.among(ranks, |plan, team| {
            let size = |from: usize, to: usize| size(team.ranks[from], team.ranks[to]);
            let outgoing = |to| if size(team.me, to) > 0 { outgoing(team.ranks[to]) } else { Span::SIGNAL };
            let incoming = |from| if size(from, team.me) > 0 { incoming(team.ranks[from]) } else { Span::SIGNAL };
            if bundled {
                plan.bundle(0);
                bruck::alltoall(plan, team, window + 1, size, outgoing, incoming);
            } else {
                direct::exchange(plan, team, team.len(), outgoing, incoming);
            }
        });
    }
}
