//! The left fold in member order, as reductions inside a node do it. The three forms give the same bits.
//!
//! Cost: `at_owner`, one round, in which the owner receives and folds `(n - 1) b`. `everywhere`, the same for every
//! member. `in_slices`, one round, in which each member moves and folds about `b`; the caller then moves the slices.

use std::ops::Range;

use crate::nodes::Team;
use crate::{Plan, Span};

/// Receives a span like `mine` from every other member, ends the round, and folds all of them.
fn collect(plan: &mut Plan, team: Team, mine: Span, into: Span) {
    let arrivals = plan.reserve(mine.len * (team.len() - 1));
    let operand = |member: usize| match member {
        _ if member == team.me => mine,
        _ => arrivals.nth(member - usize::from(member > team.me), mine.len),
    };
    team.others().for_each(|member| plan.receive(team.ranks[member], operand(member)));
    plan.fold((0..team.len()).map(operand), into);
}

/// `into` matters only at the owner.
pub(crate) fn at_owner(plan: &mut Plan, team: Team, owner: usize, input: Span, into: Span) {
    if team.me == owner {
        collect(plan, team, input, into);
    } else {
        plan.send(team.ranks[owner], input);
        plan.wait();
    }
}

pub(crate) fn everywhere(plan: &mut Plan, team: Team, input: Span, into: Span) {
    in_slices(plan, team, |_| input, into);
}

/// Each member folds everyone's `slice(member)` into its own `into`.
pub(crate) fn in_slices(plan: &mut Plan, team: Team, slice: impl Fn(usize) -> Span, into: Span) {
    team.others().for_each(|member| plan.send(team.ranks[member], slice(member)));
    collect(plan, team, slice(team.me), into);
}

/// The `index`th of `parts` nearly equal runs of whole elements in `0..len`.
pub(crate) fn even_slice(len: usize, element: usize, parts: usize, index: usize) -> Range<usize> {
    let each = (len / element).div_ceil(parts) * element;
    len.min(index * each)..len.min((index + 1) * each)
}
