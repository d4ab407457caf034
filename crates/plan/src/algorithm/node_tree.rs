//! The fixed tree that combines the nodes' partial results. The three forms give the same bits.
//!
//! With `p` the largest power of two up to `n`, the first `2 (n - p)` members combine in pairs, which leaves `p`
//! seats; then neighbouring seats combine, level by level. The lower member is always the left operand.
//!
//! Cost: `reduce` and `allreduce_doubling` take `log2 p` rounds of `b` bytes; `allreduce_halving` takes twice the
//! rounds and moves `2b` in all. Each adds a round at either end when `n` is not a power of two.

use super::doublings;
use super::node_fold::even_slice;
use crate::nodes::Team;
use crate::{Plan, Span};

struct Seats<'a> {
    team: Team<'a>,
    count: usize,
    pairs: usize,
    /// This member keeps its seat if it has to share one; in other pairs the lower member does.
    favoured: usize,
}

impl<'a> Seats<'a> {
    fn new(team: Team<'a>, favoured: usize) -> Self {
        let count = 1 << team.len().ilog2();
        Seats { team, count, pairs: team.len() - count, favoured }
    }

    fn seat_of(&self, member: usize) -> usize {
        if member < 2 * self.pairs { member / 2 } else { member - self.pairs }
    }

    fn holder(&self, seat: usize) -> usize {
        match seat {
            _ if seat == self.seat_of(self.favoured) => self.favoured,
            _ if seat < self.pairs => 2 * seat,
            _ => seat + self.pairs,
        }
    }

    /// The member whose seat differs from mine in `bit`.
    fn partner(&self, bit: usize) -> usize {
        self.holder(self.seat_of(self.team.me) ^ bit)
    }

    fn mate(&self) -> Option<usize> {
        (self.team.me < 2 * self.pairs).then_some(self.team.me ^ 1)
    }

    fn seated(&self) -> bool {
        self.holder(self.seat_of(self.team.me)) == self.team.me
    }

    /// Receives `other`'s value into `arrival`, and combines it with `mine` in member order.
    fn combine(&self, plan: &mut Plan, other: usize, mine: Span, arrival: Span, into: Span) {
        let theirs = arrival.part(0..mine.len);
        plan.receive(self.team.ranks[other], theirs);
        plan.fold(if other < self.team.me { [theirs, mine] } else { [mine, theirs] }, into);
    }

    /// Combines the pairs. Returns where my seat's value is, or `None` if I gave mine to my mate.
    fn sit(&self, plan: &mut Plan, input: Span, arrival: Span, into: Span) -> Option<Span> {
        let Some(mate) = self.mate() else { return Some(input) };
        if self.seated() {
            self.combine(plan, mate, input, arrival, into);
            return Some(into);
        }
        plan.send(self.team.ranks[mate], input);
        plan.wait();
        None
    }

    fn share_with_mate(&self, plan: &mut Plan, result: Span) {
        match self.mate() {
            Some(mate) if self.seated() => plan.send(self.team.ranks[mate], result),
            Some(mate) => plan.receive(self.team.ranks[mate], result),
            None => {}
        }
        plan.wait();
    }
}

/// The result lands in member `root`'s `into`; the others use theirs as working space. Needs two members or more.
pub(crate) fn reduce(plan: &mut Plan, team: Team, root: usize, input: Span, into: Span) {
    let seats = Seats::new(team, root);
    let arrival = plan.reserve(input.len);
    let Some(mut value) = seats.sit(plan, input, arrival, into) else { return };
    for bit in doublings(seats.count) {
        if (seats.seat_of(team.me) ^ seats.seat_of(root)) & bit != 0 {
            plan.send(team.ranks[seats.partner(bit)], value);
            return plan.wait();
        }
        seats.combine(plan, seats.partner(bit), value, arrival, into);
        value = into;
    }
}

/// Needs two members or more.
pub(crate) fn allreduce_doubling(plan: &mut Plan, team: Team, input: Span, into: Span) {
    let seats = Seats::new(team, 0);
    let arrival = plan.reserve(input.len);
    if let Some(mut value) = seats.sit(plan, input, arrival, into) {
        for partner in doublings(seats.count).map(|bit| seats.partner(bit)) {
            plan.send(team.ranks[partner], value);
            seats.combine(plan, partner, value, arrival, into);
            value = into;
        }
    }
    seats.share_with_mate(plan, into);
}

/// Partners split their range at each level on the way up, and join it again on the way down. Needs two members.
pub(crate) fn allreduce_halving(plan: &mut Plan, team: Team, element: usize, input: Span, into: Span) {
    let seats = Seats::new(team, 0);
    let arrival = plan.reserve(input.len);
    let seat = seats.seat_of(team.me);
    // The bytes that I keep, and those that my partner keeps, at the level of `bit`.
    let halves = |bit: usize| {
        doublings(2 * bit).fold((0..input.len, 0..0), |(range, _), level| {
            let half = |upper: bool| {
                let half = even_slice(range.len(), element, 2, usize::from(upper));
                range.start + half.start..range.start + half.end
            };
            (half(seat & level != 0), half(seat & level == 0))
        })
    };
    if let Some(mut value) = seats.sit(plan, input, arrival, into) {
        for bit in doublings(seats.count) {
            let (kept, given) = halves(bit);
            plan.send(team.ranks[seats.partner(bit)], value.part(given));
            seats.combine(plan, seats.partner(bit), value.part(kept.clone()), arrival, into.part(kept));
            value = into;
        }
        for bit in doublings(seats.count).rev() {
            let (kept, given) = halves(bit);
            plan.send(team.ranks[seats.partner(bit)], into.part(kept));
            plan.receive(team.ranks[seats.partner(bit)], into.part(given));
            plan.wait();
        }
    }
    seats.share_with_mate(plan, into);
}
