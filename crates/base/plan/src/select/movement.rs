//! The collectives that only move data.

use super::Planner;
use crate::algorithm::pipelined_tree::{self, Shape, Tree};
use crate::algorithm::through_leaders::{self, Direction};
use crate::algorithm::{bruck, direct, dissemination, ring};
use crate::{NodeStep, Span};

impl Planner<'_> {
    fn few_on_one_node(&self) -> bool {
        self.nodes.count() == 1 && self.nodes.ranks() <= self.thresholds.few_ranks
    }

    fn worth_bundling(&self, size: usize) -> bool {
        let is_spread = self.nodes.count() > 1
            && (self.nodes.count() < self.nodes.ranks() || self.nodes.count() > self.thresholds.window);
        is_spread && (1..=self.thresholds.bundled_block).contains(&size)
    }

    pub fn barrier(self) {
        let local = self.nodes.by_node().local(self.me);
        if self.few_on_one_node() {
            return dissemination::barrier(self.plan, local);
        }
        if self.has_segment {
            self.plan.on_node(NodeStep::Barrier);
            if local.me == 0 {
                dissemination::barrier(self.plan, self.nodes.by_node().leaders(self.me));
            }
            self.plan.on_node(NodeStep::Barrier);
        } else if local.me == 0 {
            local.others().for_each(|member| self.plan.expect_signal(local.ranks[member]));
            self.plan.wait();
            dissemination::barrier(self.plan, self.nodes.by_node().leaders(self.me));
            local.others().for_each(|member| self.plan.signal(local.ranks[member]));
        } else {
            self.plan.signal(local.ranks[0]);
            self.plan.expect_signal(local.ranks[0]);
        }
        self.plan.wait();
    }

    /// The data is output block 0 at every rank. One tree joins the nodes, and one more hangs in each.
    pub fn broadcast(self, root: usize, bytes: usize) {
        let nodes = self.nodes.by_node();
        let (local, home) = (nodes.local(self.me), nodes.part_of(self.me));
        let piece = if self.nodes.ranks() > 2 { self.thresholds.broadcast_piece } else { bytes.max(1) };
        let shape = if bytes > piece { Shape::Binary } else { Shape::Binomial };
        let outer = Tree { shape, size: nodes.count(), root: nodes.part_of(root), me: home };
        let delegate = nodes.delegate(home, root);
        let inner = Tree { shape, ..Tree::binomial(local, nodes.local(delegate).me) };
        let of_node = |node| nodes.delegate(node, root);
        let of_member = |member: usize| local.ranks[member];
        let on_node = self.has_segment.then_some((inner.root, self.me == delegate));
        let near_parent = inner.parent().filter(|_| on_node.is_none()).map(of_member);
        let parent = near_parent.or(outer.parent().filter(|_| self.me == delegate).map(of_node));
        let far_children = outer.children().filter(|_| self.me == delegate).map(of_node);
        let children = far_children.chain(inner.children().filter(|_| on_node.is_none()).map(of_member));
        pipelined_tree::relay(self.plan, parent, children, on_node, Span::output(0, bytes), piece);
    }

    /// Every rank sends `size` bytes, and the root has `room` for each.
    pub fn gather(self, root: usize, size: usize, room: usize) {
        if self.worth_bundling(size.min(room)) {
            through_leaders::rooted(self.plan, self.nodes.by_node(), self.me, root, size.min(room), Direction::ToRoot);
        } else {
            self.gatherv(root, size, |_| room);
        }
    }

    /// Only the root is asked for `output_size`.
    #[inline]
    pub fn gatherv(self, root: usize, input_size: usize, output_size: impl Fn(usize) -> usize) {
        let everyone = self.nodes.by_run().everyone(self.me);
        let block = |rank| Span::output(rank, output_size(rank));
        direct::gather(self.plan, everyone, root, Span::input(0, input_size), block);
    }

    /// The root sends every rank `size` bytes, and this one has `room`.
    pub fn scatter(self, root: usize, size: usize, room: usize) {
        if self.worth_bundling(size) {
            through_leaders::rooted(self.plan, self.nodes.by_node(), self.me, root, size, Direction::FromRoot);
        } else {
            self.scatterv(root, |_| size, room);
        }
    }

    /// Only the root is asked for `input_size`.
    #[inline]
    pub fn scatterv(self, root: usize, input_size: impl Fn(usize) -> usize, output_size: usize) {
        let everyone = self.nodes.by_run().everyone(self.me);
        let block = |rank| Span::input(rank, input_size(rank));
        direct::scatter(self.plan, everyone, root, block, Span::output(0, output_size));
    }

    /// With or without equal blocks: all ranks know every `size`.
    pub fn allgather(self, size: impl Fn(usize) -> usize) {
        let nodes = self.nodes.by_node();
        let everyone = nodes.everyone(self.me);
        let mine = Span::input(0, size(self.me));
        let block = |member: usize| Span::output(everyone.ranks[member], size(everyone.ranks[member]));
        let few = self.few_on_one_node() || everyone.len() == 2;
        let total: usize = (0..everyone.len()).map(&size).sum();
        let has_short_blocks = nodes.count() > 1 && total / everyone.len() <= self.thresholds.ring_block;
        if !few && (total <= self.thresholds.bundled_total || has_short_blocks) {
            through_leaders::allgather(self.plan, nodes, self.me, self.has_segment, &size);
        } else if nodes.count() == 1 {
            direct::exchange(self.plan, everyone, self.thresholds.window, |_| mine, block);
        } else {
            ring::allgather(self.plan, everyone, mine, block);
        }
    }

    /// Every block has `size` bytes, and this rank has `room` for each.
    pub fn alltoall(self, size: usize, room: usize) {
        let (nodes, ranks, window) = (self.nodes.count(), self.nodes.ranks(), self.thresholds.window);
        if !self.worth_bundling(size) {
            self.exchange(window, |_| size, |_| room);
        } else if nodes <= window && ranks.div_ceil(nodes) * ranks * size <= self.thresholds.leader_total {
            through_leaders::alltoall(self.plan, self.nodes.by_node(), self.me, size, window);
        } else {
            let team = self.nodes.by_node().everyone(self.me);
            let input = |member: usize| Span::input(team.ranks[member], size);
            let output = |member: usize| Span::output(team.ranks[member], size);
            self.plan.bundle(size);
            bruck::alltoall(self.plan, team, window.min(ranks) + 1, |_, _| size, input, output);
        }
    }

    /// Nobody knows whether all the blocks are short, so the window widens to keep the rounds logarithmic.
    pub fn alltoallv(self, input_size: impl Fn(usize) -> usize, output_size: impl Fn(usize) -> usize) {
        let ranks = self.nodes.ranks();
        let window = self.thresholds.window.max(ranks.div_ceil(ranks.ilog2().max(1) as usize));
        self.exchange(window, input_size, output_size);
    }

    fn exchange(self, window: usize, input_size: impl Fn(usize) -> usize, output_size: impl Fn(usize) -> usize) {
        direct::exchange(
            self.plan,
            self.nodes.by_run().everyone(self.me),
            window,
            |rank| Span::input(rank, input_size(rank)),
            |rank| Span::output(rank, output_size(rank)),
        );
    }
}
