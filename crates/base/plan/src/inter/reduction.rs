//! The collectives that combine data: the left fold over a whole group.
//!
//! A left fold cannot be a tree, so each byte's operands must meet at one rank. The group cuts the vector in slices,
//! and as many of its ranks as the length calls for fold one each. The results cross, and the other group shares them.
//!
//! Cost: logarithmically many rounds for each piece. A rank that folds receives `b`, or `leader_total`, or one element
//! from every rank, whichever is most.

use std::ops::Range;

use super::{InterPlanner, Root};
use crate::algorithm::bruck;
use crate::algorithm::node_fold::even_slice;
use crate::{Plan, Span, Vector};

/// A vector of `len` bytes in `count` slices, whose holders are spread evenly over a group of `ranks`.
#[derive(Clone, Copy)]
struct Slices {
    len: usize,
    each: usize,
    count: usize,
    ranks: usize,
}

impl Slices {
    fn new(piece: Vector, count: usize, ranks: usize) -> Self {
        let count = count.clamp(1, ranks);
        Self { len: piece.bytes, each: even_slice(piece.bytes, piece.element.max(1), count, 0).len(), count, ranks }
    }

    fn start(self, rank: usize) -> usize {
        self.len.min(self.each * (rank * self.count).div_ceil(self.ranks))
    }

    fn of(self, rank: usize) -> Range<usize> {
        self.start(rank)..self.start(rank + 1)
    }
}

impl InterPlanner<'_> {
    pub fn reduce(self, root: Root, vector: Vector) {
        self.by_piece(vector, |this, piece, range| match root {
            Root::Me => this.receive_result(piece, Span::output(0, vector.bytes).part(range), 0),
            Root::Rank(root) => {
                let folded = this.fold_locally(piece, Span::input(0, vector.bytes).part(range));
                this.plan.send(root, folded);
            }
            Root::Idle => {}
        });
    }

    /// Each group gets the reduction of the other's inputs.
    pub fn allreduce(self, vector: Vector) {
        self.by_piece(vector, |this, piece, range| {
            let (input, output) = (Span::input(0, vector.bytes), Span::output(0, vector.bytes));
            let (shares, output) = (this.shares(piece, this.remote_size, this.local_size), output.part(range.clone()));
            this.swap_results(piece, input.part(range), output.part(shares.of(this.me)));
            this.among(this.local(), |plan, team| bruck::allgather(plan, team, output, |rank| shares.start(rank)));
        });
    }

    /// Local rank `r` gets bytes `starts[r]..starts[r + 1]` of the reduction of the remote inputs. Neither group
    /// knows how the other divides its result, so that arrives in even shares, which the group deals out again.
    pub fn reduce_scatter(self, vector: Vector, starts: &[usize]) {
        let (me, first) = (self.me, self.remote_size);
        let bundled = self.worth_bundling(self.local_size, vector.bytes / self.local_size);
        let wanted = |rank: usize| starts[rank - first]..starts[rank - first + 1];
        let output = Span::output(0, starts[me + 1] - starts[me]);
        self.by_piece(vector, |this, piece, range| {
            let shares = this.shares(piece, this.remote_size, this.local_size);
            let held =
                |rank: usize| range.start + shares.start(rank - first)..range.start + shares.start(rank - first + 1);
            let share = this.plan.reserve(shares.of(me).len());
            this.swap_results(piece, Span::input(0, vector.bytes).part(range.clone()), share);
            this.exchange(
                this.local(),
                bundled,
                |from, to| held(from).end.min(wanted(to).end).saturating_sub(held(from).start.max(wanted(to).start)),
                |to| share.overlap(held(first + me).start, wanted(to)),
                |from| output.overlap(starts[me], held(from)),
            );
        });
    }

    /// Calls `each` with every piece, and its place in the vector.
    fn by_piece(self, vector: Vector, mut each: impl FnMut(&mut InterPlanner, Vector, Range<usize>)) {
        let Self { plan, me, remote_size, local_size, thresholds } = self;
        plan.in_pieces(vector.bytes, vector.piece(thresholds.reduction_piece), |plan: &mut Plan, range| {
            let piece = Vector { bytes: range.len(), ..vector };
            each(&mut InterPlanner { plan, me, remote_size, local_size, thresholds }, piece, range)
        });
    }

    /// What each rank folds in a group of `ranks`.
    fn slices(&self, piece: Vector, ranks: usize) -> Slices {
        Slices::new(piece, (ranks * piece.bytes).div_ceil(self.thresholds.leader_total), ranks)
    }

    /// What each rank in a group of `receivers` is sent of the result that a group of `senders` has folded.
    fn shares(&self, piece: Vector, senders: usize, receivers: usize) -> Slices {
        Slices::new(piece, self.slices(piece, senders).count.max(piece.bytes / self.thresholds.sliced_fold), receivers)
    }

    /// Returns where this rank has its slice of the group's result.
    fn fold_locally(&mut self, piece: Vector, input: Span) -> Span {
        let (ranks, first) = (self.local_size, self.remote_size);
        if ranks == 1 {
            return input;
        }
        let slices = self.slices(piece, ranks);
        let len = slices.of(self.me).len();
        let arrivals = self.plan.reserve(ranks * len);
        self.exchange(
            self.local(),
            self.worth_bundling(ranks, slices.each),
            |_, to| slices.of(to - first).len(),
            |to| input.part(slices.of(to - first)),
            |from| arrivals.nth(from - first, len),
        );
        if len > 0 {
            self.plan.fold((0..ranks).map(|rank| arrivals.nth(rank, len)), arrivals.nth(0, len));
        }
        arrivals.nth(0, len)
    }

    /// Fills `into` with the bytes of the remote group's result from `start` on.
    fn receive_result(&mut self, piece: Vector, into: Span, start: usize) {
        let slices = self.slices(piece, self.remote_size);
        (0..self.remote_size).for_each(|rank| self.plan.receive(rank, into.overlap(start, slices.of(rank))));
    }

    /// Folds the group's `input` for the other group, and gets this rank's `share` of that one's result.
    fn swap_results(&mut self, piece: Vector, input: Span, share: Span) {
        let (me, local, remote) = (self.me, self.local_size, self.remote_size);
        let (folded, start) = (self.fold_locally(piece, input), self.slices(piece, local).start(me));
        let theirs = self.shares(piece, local, remote);
        (0..remote).for_each(|rank| self.plan.send(rank, folded.overlap(start, theirs.of(rank))));
        self.receive_result(piece, share, self.shares(piece, remote, local).start(me));
        self.plan.wait();
    }
}
