//! The collectives that only move data. With `equal`, a side's blocks have one size, which both groups therefore know.
//!
//! Cost: short equal blocks take logarithmically many rounds and messages. Other blocks of a gather, a scatter or an
//! alltoall go straight to their ranks, in one round.

use super::{InterPlanner, Root};
use crate::Span;
use crate::algorithm::pipelined_tree::{self, Shape, Tree};
use crate::algorithm::{bruck, dissemination};

impl InterPlanner<'_> {
    pub fn barrier(mut self) {
        self.among(self.both(), dissemination::barrier);
    }

    /// The size of the group that has no root.
    fn leaves(&self, root: Root) -> usize {
        if root == Root::Me { self.remote_size } else { self.local_size }
    }

    /// The data is output block 0 at every rank. One tree holds the root and the other group.
    pub fn broadcast(self, root: Root, bytes: usize) {
        let (me, root_rank, first) = match root {
            Root::Me => (0, self.own(), 0),
            Root::Rank(root) => (self.me + 1, root, self.remote_size),
            Root::Idle => return,
        };
        let piece = if self.leaves(root) > 1 { self.thresholds.broadcast_piece } else { bytes.max(1) };
        let shape = if bytes > piece { Shape::Binary } else { Shape::Binomial };
        let tree = Tree { shape, size: self.leaves(root) + 1, root: 0, me };
        let rank = |member: usize| if member == 0 { root_rank } else { first + member - 1 };
        let data = Span::output(0, bytes);
        pipelined_tree::relay(self.plan, tree.parent().map(rank), tree.children().map(rank), None, data, piece);
    }

    /// Only the root is asked for `output_size`.
    pub fn gather(mut self, root: Root, equal: bool, input_size: usize, output_size: impl Fn(usize) -> usize) {
        let size = |rank| if root == Root::Me { output_size(rank) } else { input_size };
        let Some((ranks, hub, bundled)) = self.with_root(root, equal.then_some(size)) else { return };
        let (input, output) = (|_| Span::input(0, input_size), |rank| Span::output(rank, size(rank)));
        self.exchange(ranks, bundled, |from, to| if to == hub && from != hub { size(from) } else { 0 }, input, output);
    }

    /// Only the root is asked for `input_size`.
    pub fn scatter(mut self, root: Root, equal: bool, input_size: impl Fn(usize) -> usize, output_size: usize) {
        let size = |rank| if root == Root::Me { input_size(rank) } else { output_size };
        let Some((ranks, hub, bundled)) = self.with_root(root, equal.then_some(size)) else { return };
        let (input, output) = (|rank| Span::input(rank, size(rank)), |_| Span::output(0, output_size));
        self.exchange(ranks, bundled, |from, to| if from == hub && to != hub { size(to) } else { 0 }, input, output);
    }

    /// The ranks that this one may deal with in a gather or a scatter, the root among them, and whether to bundle.
    fn with_root<F: Fn(usize) -> usize>(
        &self,
        root: Root,
        equal_size: Option<F>,
    ) -> Option<(impl Iterator<Item = usize> + use<F>, usize, bool)> {
        let alone = self.own()..self.own() + 1;
        let bundled =
            root != Root::Idle && equal_size.is_some_and(|size| self.worth_bundling(self.leaves(root), size(0)));
        match root {
            Root::Me => Some(((0..self.remote_size).chain(alone), self.own(), bundled)),
            Root::Rank(root) => {
                Some(((root..root + 1).chain(if bundled { self.local() } else { alone }), root, bundled))
            }
            Root::Idle => None,
        }
    }

    /// Each block crosses once, to a rank that is its own as far as there are enough. The group then shares them.
    pub fn allgather(mut self, equal: bool, input_size: usize, output_size: impl Fn(usize) -> usize) {
        let (local, remote, thresholds) = (self.local_size, self.remote_size, self.thresholds);
        let (input, output) = (Span::input(0, input_size), |rank| Span::output(rank, output_size(rank)));
        let size = |from: usize| if from < remote { output_size(from) } else { input_size };
        if local.max(remote) <= thresholds.few_ranks {
            let size = |from, to| if (from < remote) == (to < remote) { 0 } else { size(from) };
            return self.exchange(self.both(), false, size, |_| input, output);
        }
        let mut starts = vec![0];
        (0..remote).for_each(|rank| starts.push(starts[rank] + output_size(rank)));
        let is_short = starts[remote] <= thresholds.bundled_total || starts[remote] / remote <= thresholds.ring_block;
        let all = is_short.then(|| self.plan.reserve(starts[remote]));
        let block = |rank: usize| all.map_or(output(rank), |all| all.part(starts[rank]..starts[rank + 1]));

        let holder =
            |from: usize| if from < remote { remote + from * local / remote } else { (from - remote) * remote / local };
        let bundled =
            equal && self.worth_bundling(local.max(remote) / local.min(remote), input_size.max(output_size(0)));
        self.exchange(
            self.both(),
            bundled,
            |from, to| if to == holder(from) { size(from) } else { 0 },
            |_| input,
            block,
        );

        let first_held = |member: usize| (member * remote).div_ceil(local);
        self.among(self.local(), |plan, team| match all {
            Some(all) => bruck::allgather(plan, team, all, |member| starts[first_held(member)]),
            None => bruck::allgather_spans(plan, team, |run| (first_held(run.start)..first_held(run.end)).map(output)),
        });
        (0..remote).for_each(|rank| self.plan.copy(block(rank), output(rank)));
        self.plan.wait();
    }

    pub fn alltoall(mut self, equal: bool, input_size: impl Fn(usize) -> usize, output_size: impl Fn(usize) -> usize) {
        let remote = self.remote_size;
        let bundled = equal && self.worth_bundling(remote.max(self.local_size), input_size(0).max(output_size(0)));
        let size = |from, to| match (from < remote, to < remote) {
            (false, true) => input_size(to),
            (true, false) => output_size(from),
            _ => 0,
        };
        let (input, output) = (|to| Span::input(to, input_size(to)), |from| Span::output(from, output_size(from)));
        self.exchange(self.both(), bundled, size, input, output);
    }
}
