//! Collectives between the two groups of an intercommunicator. Every rank in a step is in the remote group, so no
//! second channel is needed: what a group must share goes by way of the remote group's first rank.
//!
//! Cost: linear in the group size, at a root or a first rank. A reduction is a left fold over a whole group.

use crate::{Plan, Span, Thresholds, Vector};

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
    pub fn barrier(self) {
        let Self { plan, remote_size, .. } = self;
        plan.signal(0);
        if self.me == 0 {
            (0..remote_size).for_each(|rank| plan.expect_signal(rank));
            plan.wait();
            plan.signal(0);
            plan.expect_signal(0);
            plan.wait();
            (0..remote_size).for_each(|rank| plan.signal(rank));
        }
        plan.expect_signal(0);
        plan.wait();
    }

    /// The data is output block 0 at every rank.
    pub fn broadcast(self, root: Root, bytes: usize) {
        let data = Span::output(0, bytes);
        match root {
            Root::Me => (0..self.remote_size).for_each(|rank| self.plan.send(rank, data)),
            Root::Rank(root) => self.plan.receive(root, data),
            Root::Idle => {}
        }
        self.plan.wait();
    }

    pub fn gather(mut self, root: Root, input_size: usize, output_size: impl Fn(usize) -> usize) {
        match root {
            Root::Me => self.receive_blocks(output_size),
            Root::Rank(root) => self.plan.send(root, Span::input(0, input_size)),
            Root::Idle => {}
        }
        self.plan.wait();
    }

    pub fn scatter(mut self, root: Root, input_size: impl Fn(usize) -> usize, output_size: usize) {
        match root {
            Root::Me => self.send_blocks(input_size),
            Root::Rank(root) => self.plan.receive(root, Span::output(0, output_size)),
            Root::Idle => {}
        }
        self.plan.wait();
    }

    pub fn allgather(mut self, input_size: usize, output_size: impl Fn(usize) -> usize) {
        self.receive_blocks(output_size);
        (0..self.remote_size).for_each(|rank| self.plan.send(rank, Span::input(0, input_size)));
        self.plan.wait();
    }

    pub fn alltoall(mut self, input_size: impl Fn(usize) -> usize, output_size: impl Fn(usize) -> usize) {
        self.receive_blocks(output_size);
        self.send_blocks(input_size);
        self.plan.wait();
    }

    pub fn reduce(self, root: Root, vector: Vector) {
        let (input, output) = (Span::input(0, vector.bytes), Span::output(0, vector.bytes));
        let folded_ranks = if root == Root::Me { self.remote_size } else { self.local_size };
        let piece = vector.piece(self.thresholds.reduction_piece / folded_ranks);
        self.plan.in_pieces(vector.bytes, piece, |plan, range| match root {
            Root::Me => fold_remote(plan, self.remote_size, output.part(range)),
            Root::Rank(root) => plan.send(root, input.part(range)),
            Root::Idle => {}
        });
    }

    /// Each group gets the reduction of the other's inputs.
    pub fn allreduce(self, vector: Vector) {
        let (input, output) = (Span::input(0, vector.bytes), Span::output(0, vector.bytes));
        self.plan.in_pieces(vector.bytes, self.piece(vector), |plan, range| {
            allreduce_piece(plan, self.me, self.remote_size, input.part(range.clone()), output.part(range));
        });
    }

    /// Local rank `r` gets bytes `starts[r]..starts[r + 1]` of the reduction of the remote inputs. Neither group
    /// knows how the other divides its result, so this is an allreduce of which each rank keeps its share.
    pub fn reduce_scatter(self, vector: Vector, starts: &[usize]) {
        let share = starts[self.me]..starts[self.me + 1];
        let (input, output) = (Span::input(0, vector.bytes), Span::output(0, share.len()));
        self.plan.in_pieces(vector.bytes, self.piece(vector), |plan, range| {
            let result = plan.reserve(range.len());
            allreduce_piece(plan, self.me, self.remote_size, input.part(range.clone()), result);
            plan.copy(result.overlap(range.start, share.clone()), output.overlap(share.start, range));
        });
    }

    fn piece(&self, vector: Vector) -> usize {
        vector.piece(self.thresholds.reduction_piece / self.local_size.max(self.remote_size))
    }

    fn send_blocks(&mut self, size: impl Fn(usize) -> usize) {
        (0..self.remote_size).for_each(|rank| self.plan.send(rank, Span::input(rank, size(rank))));
    }

    fn receive_blocks(&mut self, size: impl Fn(usize) -> usize) {
        (0..self.remote_size).for_each(|rank| self.plan.receive(rank, Span::output(rank, size(rank))));
    }
}

fn fold_remote(plan: &mut Plan, remote_size: usize, into: Span) {
    let arrivals = plan.reserve(remote_size * into.len);
    let arrival = |rank| arrivals.nth(rank, into.len);
    (0..remote_size).for_each(|rank| plan.receive(rank, arrival(rank)));
    plan.fold((0..remote_size).map(arrival), into);
}

fn allreduce_piece(plan: &mut Plan, me: usize, remote_size: usize, input: Span, into: Span) {
    plan.send(0, input);
    if me == 0 {
        // What I fold is for my group, which only the remote group can reach: the first ranks swap their results.
        let for_remote = plan.reserve(into.len);
        fold_remote(plan, remote_size, into);
        plan.send(0, into);
        plan.receive(0, for_remote);
        plan.wait();
        (1..remote_size).for_each(|rank| plan.send(rank, for_remote));
    } else {
        plan.receive(0, into);
    }
    plan.wait();
}
