//! The collectives that combine data. Each reads input block 0 and writes output block 0.

use super::{Planner, Thresholds, Vector};
use crate::algorithm::node_fold::{self, even_slice};
use crate::algorithm::{direct, node_tree, pipelined_tree, prefix};
use crate::nodes::{Partition, Team};
use crate::{NodeStep, Plan, Span};

/// One rank's view of a reduction; its methods plan one piece.
struct Reduction<'a> {
    /// Nodes, or runs if the operator does not commute.
    parts: &'a Partition,
    local: Team<'a>,
    me: usize,
    /// Whether `local` has a segment, which takes all of its node's ranks.
    has_segment: bool,
    element: usize,
    thresholds: &'a Thresholds,
}

impl<'a> Planner<'a> {
    fn reduction(&self, vector: Vector) -> Reduction<'a> {
        let parts = if vector.commutative { self.nodes.by_node() } else { self.nodes.by_run() };
        Reduction {
            parts,
            local: parts.local(self.me),
            me: self.me,
            has_segment: self.has_segment && parts.local(self.me).len() == self.nodes.on_node_of(self.me).len(),
            element: vector.element,
            thresholds: self.thresholds,
        }
    }

    pub fn reduce(self, root: usize, vector: Vector) {
        let reduction = self.reduction(vector);
        by_piece(self.plan, vector, self.thresholds, |plan, input, output| reduction.reduce(plan, root, input, output));
    }

    pub fn allreduce(self, vector: Vector) {
        let reduction = self.reduction(vector);
        by_piece(self.plan, vector, self.thresholds, |plan, input, output| reduction.allreduce(plan, input, output));
    }

    pub fn scan(self, vector: Vector, inclusive: bool) {
        let (runs, me) = (self.nodes.by_run(), self.me);
        by_piece(self.plan, vector, self.thresholds, |plan, input, output| {
            prefix::scan(plan, runs, me, inclusive, input, output)
        });
    }

    /// Rank `r` gets bytes `starts[r]..starts[r + 1]` of the result.
    pub fn reduce_scatter(self, vector: Vector, starts: &[usize]) {
        let reduction = self.reduction(vector);
        let everyone = self.nodes.by_run().everyone(self.me);
        let input = Span::input(0, vector.bytes);
        let output = Span::output(0, starts[self.me + 1] - starts[self.me]);
        let longest = starts.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0);
        self.plan.in_pieces(longest, vector.piece(self.thresholds.reduction_piece / everyone.len()), |plan, range| {
            let slice = |rank: usize| input.part(starts[rank]..starts[rank + 1]).clip(range.clone());
            match reduction.parts.count() {
                1 => node_fold::in_slices(plan, everyone, slice, output.clip(range.clone())),
                _ => reduction.reduce_scatter(plan, slice, output.clip(range.clone())),
            }
        });
    }
}

impl Reduction<'_> {
    /// Whether each rank of the node should fold a slice of `len` bytes. Two ranks gain nothing by it.
    fn sliced(&self, len: usize) -> bool {
        self.local.len() > 2 && len >= self.thresholds.sliced_fold
    }

    fn slice(&self, span: Span, member: usize) -> Span {
        span.part(even_slice(span.len, self.element, self.local.len(), member))
    }

    /// Folds the node's inputs at member `owner`, and returns where the owner then has the value.
    fn fold_node(&self, plan: &mut Plan, owner: usize, input: Span, into: Span) -> Span {
        let local = self.local;
        if local.len() == 1 && self.parts.count() > 1 {
            return input;
        }
        if self.has_segment {
            let output = if local.me == owner { into } else { Span::SIGNAL };
            plan.on_node(NodeStep::Reduce { root: owner, input, output });
        } else if self.sliced(input.len) {
            let mine = self.slice(if local.me == owner { into } else { input }, local.me);
            let mine = if local.me == owner { mine } else { plan.reserve(mine.len) };
            node_fold::in_slices(plan, local, |member| self.slice(input, member), mine);
            direct::gather(plan, local, owner, mine, |member| self.slice(into, member));
        } else {
            node_fold::at_owner(plan, local, owner, input, into);
        }
        into
    }

    fn reduce(&self, plan: &mut Plan, root: usize, input: Span, output: Span) {
        let home = self.parts.part_of(self.me);
        let delegate = self.parts.delegate(home, root);
        let into = if self.me == delegate && self.me != root { plan.reserve(input.len) } else { output };
        let value = self.fold_node(plan, self.parts.local(delegate).me, input, into);
        if self.me == delegate && self.parts.count() > 1 {
            let delegates: Vec<usize> = (0..self.parts.count()).map(|part| self.parts.delegate(part, root)).collect();
            node_tree::reduce(plan, Team { ranks: &delegates, me: home }, self.parts.part_of(root), value, into);
        }
    }

    /// Across nodes. Rank `r` gets the fold of every rank's `slice(r)`.
    fn reduce_scatter(&self, plan: &mut Plan, slice: impl Fn(usize) -> Span, output: Span) {
        let (parts, local) = (self.parts, self.local);
        let (mut starts, mut end) = (vec![0; parts.everyone(self.me).len()], 0);
        for &rank in node_tree::scatter_order(parts.count()).flat_map(|part| parts.members(part)) {
            starts[rank] = end;
            end += slice(rank).len;
        }
        let (arranged, range) = (plan.reserve(end), |rank: usize| starts[rank]..starts[rank] + slice(rank).len);
        (0..starts.len()).for_each(|rank| plan.copy(slice(rank), arranged.part(range(rank))));
        plan.wait();
        self.fold_node(plan, 0, arranged, arranged);
        if local.me == 0 {
            let share =
                |part| starts[parts.members(part)[0]]..range(parts.members(part)[parts.members(part).len() - 1]).end;
            node_tree::reduce_scatter(plan, parts.leaders(self.me), arranged, share);
        }
        direct::scatter(plan, local, 0, |member| arranged.part(range(local.ranks[member])), output);
    }

    fn between_nodes(&self, plan: &mut Plan, team: Team, value: Span, output: Span) {
        if value.len >= self.thresholds.halving && team.len() > 3 {
            node_tree::allreduce_halving(plan, team, self.element, value, output);
        } else {
            node_tree::allreduce_doubling(plan, team, value, output);
        }
    }

    /// Each of a node's first `lanes` ranks folds a slice, and combines it with its counterparts on the other nodes.
    fn allreduce_in_lanes(&self, plan: &mut Plan, lanes: usize, input: Span, output: Span) {
        let (local, each) = (self.local, even_slice(input.len, self.element, lanes, 0).len());
        let slice = |span: Span, member| span.part(NodeStep::slice(span.len, each, member));
        let mine = slice(output, local.me);
        match self.has_segment {
            true => plan.on_node(NodeStep::ReduceScatter { input, slice: each, output: mine }),
            false => node_fold::in_slices(plan, local, |member| slice(input, member), mine),
        }
        if mine.len > 0 {
            let ranks: Vec<usize> = (0..self.parts.count()).map(|part| self.parts.members(part)[local.me]).collect();
            self.between_nodes(plan, Team { ranks: &ranks, me: self.parts.part_of(self.me) }, mine, mine);
        }
        match self.has_segment {
            true => plan.on_node(NodeStep::Allgather { span: output, slice: each }),
            false => direct::exchange(plan, local, self.thresholds.window, |_| mine, |member| slice(output, member)),
        }
    }

    fn allreduce(&self, plan: &mut Plan, input: Span, output: Span) {
        let (local, lanes) = (self.local, self.parts.smallest.min(input.len / self.thresholds.sliced_fold));
        if self.parts.count() > 1 && lanes > 1 {
            return self.allreduce_in_lanes(plan, lanes, input, output);
        }
        if self.parts.count() == 1 {
            if self.sliced(input.len) {
                let mine = self.slice(output, local.me);
                node_fold::in_slices(plan, local, |member| self.slice(input, member), mine);
                let slice = |member| self.slice(output, member);
                return direct::exchange(plan, local, self.thresholds.window, |_| mine, slice);
            } else if local.len() <= self.thresholds.few_ranks {
                return node_fold::everywhere(plan, local, input, output);
            }
        }
        let value = self.fold_node(plan, 0, input, output);
        if local.me == 0 && self.parts.count() > 1 {
            self.between_nodes(plan, self.parts.leaders(self.me), value, output);
        }
        pipelined_tree::from_leader(plan, local, self.has_segment, output);
    }
}

/// `MPI_Reduce_local`: `output = input op output`.
pub fn reduce_local(plan: &mut Plan, vector: Vector, thresholds: &Thresholds) {
    by_piece(plan, vector, thresholds, |plan, input, output| plan.fold([input, output], output));
}

/// Calls `piece` with each matching part of the input and the output.
fn by_piece(plan: &mut Plan, vector: Vector, thresholds: &Thresholds, mut piece: impl FnMut(&mut Plan, Span, Span)) {
    let (input, output) = (Span::input(0, vector.bytes), Span::output(0, vector.bytes));
    plan.in_pieces(vector.bytes, vector.piece(thresholds.reduction_piece), |plan, range| {
        piece(plan, input.part(range.clone()), output.part(range));
    });
}
