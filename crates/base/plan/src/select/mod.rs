//! Picks and composes the algorithms for each collective on an intracommunicator.
//!
//! Sizes are packed bytes. Where a side has a block for each rank, the block's index is the rank; otherwise it is 0.

mod movement;
mod reduction;

pub use reduction::reduce_local;

use crate::{Nodes, Plan};

/// Where the choices change. None of them changes the order of a reduction.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    /// Up to this many ranks on one node all talk to each other, however small the data.
    pub few_ranks: usize,
    /// How many peers an all-to-all exchange addresses in one round.
    pub window: usize,
    /// Blocks up to this size are bundled by node.
    pub bundled_block: usize,
    /// An allgather up to this total goes through leaders.
    pub bundled_total: usize,
    /// So does one across nodes whose blocks are up to this size on average. Longer ones go round a ring.
    pub ring_block: usize,
    /// An alltoall goes through leaders only if each would handle no more than this.
    pub leader_total: usize,
    /// A longer broadcast that has to be relayed moves in pieces of this size.
    pub broadcast_piece: usize,
    /// From this size, the ranks of a node each fold a slice. Across nodes, each such share of an allreduce may
    /// cross the network from a rank of its own.
    pub sliced_fold: usize,
    /// From this size, nodes reduce by halving instead of doubling.
    pub halving: usize,
    /// A reduction works on this much at a time, which bounds its scratch.
    pub reduction_piece: usize,
}

impl Thresholds {
    pub const TUNED: Thresholds = Thresholds {
        few_ranks: 4,
        window: 32,
        bundled_block: 1 << 10,
        bundled_total: 64 << 10,
        ring_block: 8 << 10,
        leader_total: 256 << 10,
        broadcast_piece: 512 << 10,
        sliced_fold: 32 << 10,
        halving: 64 << 10,
        reduction_piece: 8 << 20,
    };
}

/// What a reduction combines.
#[derive(Clone, Copy, Debug)]
pub struct Vector {
    pub bytes: usize,
    /// The packed size of one element: no range splits one.
    pub element: usize,
    pub commutative: bool,
}

impl Vector {
    /// The most whole elements that fit in `limit` bytes, and at least one.
    pub(crate) fn piece(self, limit: usize) -> usize {
        let element = self.element.max(1);
        (limit / element).max(1) * element
    }
}

/// Appends rank `me`'s part in a collective to `plan`.
pub struct Planner<'a> {
    pub plan: &'a mut Plan,
    pub nodes: &'a Nodes,
    pub me: usize,
    /// Whether the ranks of `me`'s node can take [`NodeStep`](crate::NodeStep)s. Nodes may differ in this.
    pub has_segment: bool,
    pub thresholds: &'a Thresholds,
}
