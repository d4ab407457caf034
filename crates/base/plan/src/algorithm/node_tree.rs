//! The fixed tree that combines the nodes' partial results. All forms give the same bits.
//!
//! With `p` the largest power of two up to `n`, the first `2 (n - p)` members combine in pairs, which leaves `p`
//! positions; then neighbouring positions combine, level by level. The lower member is always the left operand.
//!
//! Cost: `reduce` and `allreduce_doubling` take `log2 p` rounds of `b` bytes; `allreduce_halving` takes twice the
//! rounds and moves `2b` in all; `reduce_scatter` takes `log2 p` rounds and moves `b`. Each adds a round at either end when `n` is not a power of two.

use std::ops::Range;

use super::doublings;
use super::node_fold::even_slice;
use crate::nodes::Team;
use crate::{Plan, Span};

struct Tree<'a> {
    team: Team<'a>,
    count: usize,
    pairs: usize,
    /// This member keeps its position if it has to share one; in other pairs the lower member does.
    root: usize,
}

impl<'a> Tree<'a> {
    fn new(team: Team<'a>, root: usize) -> Self {
        let count = 1 << team.len().ilog2();
        Tree { team, count, pairs: team.len() - count, root }
    }

    fn position_of(&self, member: usize) -> usize {
        if member < 2 * self.pairs { member / 2 } else { member - self.pairs }
    }

    fn holder(&self, position: usize) -> usize {
        match position {
            _ if position == self.position_of(self.root) => self.root,
            _ if position < self.pairs => 2 * position,
            _ => position + self.pairs,
        }
    }

    /// The member whose position differs from mine in `bit`.
    fn partner(&self, bit: usize) -> usize {
        self.holder(self.position_of(self.team.me) ^ bit)
    }

    fn other_of_pair(&self) -> Option<usize> {
        (self.team.me < 2 * self.pairs).then_some(self.team.me ^ 1)
    }

    fn holds_position(&self) -> bool {
        self.holder(self.position_of(self.team.me)) == self.team.me
    }

    /// Receives `other`'s value into `arrival`, and combines it with `mine` in member order.
    fn combine(&self, plan: &mut Plan, other: usize, mine: Span, arrival: Span, into: Span) {
        let theirs = arrival.part(0..mine.len);
        plan.receive(self.team.ranks[other], theirs);
        plan.fold(if other < self.team.me { [theirs, mine] } else { [mine, theirs] }, into);
    }

    /// Combines the pairs. Returns where my position's value is, or `None` if I gave mine to the other of my pair.
    fn combine_pair(&self, plan: &mut Plan, input: Span, arrival: Span, into: Span) -> Option<Span> {
        let Some(other) = self.other_of_pair() else { return Some(input) };
        if self.holds_position() {
            self.combine(plan, other, input, arrival, into);
            return Some(into);
        }
        plan.send(self.team.ranks[other], input);
        plan.wait();
        None
    }

    fn share_in_pair(&self, plan: &mut Plan, result: Span) {
        match self.other_of_pair() {
            Some(other) if self.holds_position() => plan.send(self.team.ranks[other], result),
            Some(other) => plan.receive(self.team.ranks[other], result),
            None => {}
        }
        plan.wait();
    }
}

/// The result lands in member `root`'s `into`; the others use theirs as working space. Needs two members or more.
pub(crate) fn reduce(plan: &mut Plan, team: Team, root: usize, input: Span, into: Span) {
    let tree = Tree::new(team, root);
    let arrival = plan.reserve(input.len);
    let Some(mut value) = tree.combine_pair(plan, input, arrival, into) else { return };
    for bit in doublings(tree.count) {
        if (tree.position_of(team.me) ^ tree.position_of(root)) & bit != 0 {
            plan.send(team.ranks[tree.partner(bit)], value);
            return plan.wait();
        }
        tree.combine(plan, tree.partner(bit), value, arrival, into);
        value = into;
    }
}

/// Needs two members or more.
pub(crate) fn allreduce_doubling(plan: &mut Plan, team: Team, input: Span, into: Span) {
    let tree = Tree::new(team, 0);
    let arrival = plan.reserve(input.len);
    if let Some(mut value) = tree.combine_pair(plan, input, arrival, into) {
        for partner in doublings(tree.count).map(|bit| tree.partner(bit)) {
            plan.send(team.ranks[partner], value);
            tree.combine(plan, partner, value, arrival, into);
            value = into;
        }
    }
    tree.share_in_pair(plan, into);
}

/// Partners split their range at each level on the way up, and join it again on the way down. Needs two members.
pub(crate) fn allreduce_halving(plan: &mut Plan, team: Team, element: usize, input: Span, into: Span) {
    let tree = Tree::new(team, 0);
    let arrival = plan.reserve(input.len);
    let position = tree.position_of(team.me);
    // The bytes that I keep, and those that my partner keeps, at the level of `bit`.
    let halves = |bit: usize| {
        doublings(2 * bit).fold((0..input.len, 0..0), |(range, _), level| {
            let half = |upper: bool| {
                let half = even_slice(range.len(), element, 2, usize::from(upper));
                range.start + half.start..range.start + half.end
            };
            (half(position & level != 0), half(position & level == 0))
        })
    };
    if let Some(mut value) = tree.combine_pair(plan, input, arrival, into) {
        for bit in doublings(tree.count) {
            let (kept, given) = halves(bit);
            plan.send(team.ranks[tree.partner(bit)], value.part(given));
            tree.combine(plan, tree.partner(bit), value.part(kept.clone()), arrival, into.part(kept));
            value = into;
        }
        for bit in doublings(tree.count).rev() {
            let (kept, given) = halves(bit);
            plan.send(team.ranks[tree.partner(bit)], into.part(kept));
            plan.receive(team.ranks[tree.partner(bit)], into.part(given));
            plan.wait();
        }
    }
    tree.share_in_pair(plan, into);
}

/// The order in which [`reduce_scatter`] wants the shares of `members` members: by position, with its bits reversed, so
/// that what a member keeps at each level is one run.
pub(crate) fn scatter_order(members: usize) -> impl Iterator<Item = usize> {
    let (count, pairs) = (1 << members.ilog2(), members - (1 << members.ilog2()));
    (0..count).map(move |index| reversed(index, count)).flat_map(move |position| match position < pairs {
        true => 2 * position..2 * position + 2,
        false => position + pairs..position + pairs + 1,
    })
}

/// `count` is a power of two.
fn reversed(index: usize, count: usize) -> usize {
    index.reverse_bits().checked_shr(usize::BITS - count.ilog2()).unwrap_or(0)
}

/// `value` has the members' shares in [`scatter_order`], at `share(member)`. Each member's own is replaced by the result,
/// and the rest are spoilt. Needs two members or more.
pub(crate) fn reduce_scatter(plan: &mut Plan, team: Team, value: Span, share: impl Fn(usize) -> Range<usize>) {
    let tree = Tree::new(team, 0);
    let arrival = plan.reserve(value.len);
    let start = |index: usize| {
        if index < tree.count { share(tree.holder(reversed(index, tree.count))).start } else { value.len }
    };
    if tree.combine_pair(plan, value, arrival, value).is_some() {
        let (mut first, mut len) = (0, tree.count);
        for bit in doublings(tree.count) {
            len /= 2;
            let (kept, given) =
                if tree.position_of(team.me) & bit == 0 { (first, first + len) } else { (first + len, first) };
            let [kept_part, given_part] = [kept, given].map(|index| value.part(start(index)..start(index + len)));
            plan.send(team.ranks[tree.partner(bit)], given_part);
            tree.combine(plan, tree.partner(bit), kept_part, arrival, kept_part);
            first = kept;
        }
    }
    // The holder of a pair's position is its lower member.
    tree.share_in_pair(plan, value.part(share(if tree.other_of_pair().is_some() { team.me | 1 } else { team.me })));
}
