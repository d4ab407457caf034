//! Broadcast down a tree, in pieces: a rank passes one piece on while it receives the next.
//!
//! Cost: a binomial tree has depth `log2 n` and its root sends `b log2 n` bytes; a binary tree is up to twice as slow
//! for one piece, but nobody sends more than `2b`.

use crate::nodes::Team;
use crate::{NodeStep, Plan, Span};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    Binomial,
    Binary,
}

/// One member's place in a tree over `size` members.
#[derive(Clone, Copy)]
pub(crate) struct Tree {
    pub shape: Shape,
    pub size: usize,
    pub root: usize,
    pub me: usize,
}

impl Tree {
    pub fn binomial(team: Team, root: usize) -> Tree {
        Tree { shape: Shape::Binomial, size: team.len(), root, me: team.me }
    }

    fn distance_from_root(self) -> usize {
        (self.me + self.size - self.root) % self.size
    }

    pub fn parent(self) -> Option<usize> {
        let me = self.distance_from_root();
        let before = me.checked_sub(1)?;
        Some((self.root + if self.shape == Shape::Binomial { me & before } else { before / 2 }) % self.size)
    }

    /// In a binomial tree: how many members it holds from this one on, counting round.
    pub fn subtree_size(self) -> usize {
        let me = self.distance_from_root();
        (self.size - me).min(if me == 0 { self.size } else { 1 << me.trailing_zeros() })
    }

    /// The largest subtree comes first.
    pub fn children(self) -> impl Iterator<Item = usize> + Clone {
        let me = self.distance_from_root();
        let reach = match self.shape {
            Shape::Binomial if me == 0 => self.size,
            Shape::Binomial => 1 << me.trailing_zeros(),
            Shape::Binary => 3,
        };
        let base = if self.shape == Shape::Binomial { me } else { 2 * me };
        let children = super::doublings(reach).rev().map(move |step| base + step);
        children.filter(move |&child| child < self.size).map(move |child| (child + self.root) % self.size)
    }
}

/// `parent` and `children` are ranks. With `on_node`, the root of a node and whether that is this rank, each piece then
/// goes to the rest of the node on its segment.
pub(crate) fn relay(
    plan: &mut Plan,
    parent: Option<usize>,
    children: impl Iterator<Item = usize> + Clone,
    on_node: Option<(usize, bool)>,
    span: Span,
    piece_bytes: usize,
) {
    let piece = |index: usize| span.clip(index * piece_bytes..(index + 1) * piece_bytes);
    for round in 0..=span.len.div_ceil(piece_bytes) {
        if round > 0 {
            children.clone().for_each(|child| plan.send(child, piece(round - 1)));
        }
        if let Some(parent) = parent {
            plan.receive(parent, piece(round));
        }
        if let Some((root, is_root)) = on_node.filter(|_| round > 0) {
            plan.on_node(NodeStep::Broadcast { root, is_root, span: piece(round - 1) });
        }
        plan.wait();
    }
}

/// From the team's first member to the others, in one piece.
pub(crate) fn from_leader(plan: &mut Plan, team: Team, has_segment: bool, span: Span) {
    if has_segment {
        return plan.on_node(NodeStep::Broadcast { root: 0, is_root: team.me == 0, span });
    }
    let tree = Tree::binomial(team, 0);
    let rank = |member: usize| team.ranks[member];
    relay(plan, tree.parent().map(rank), tree.children().map(rank), None, span, span.len.max(1));
}
