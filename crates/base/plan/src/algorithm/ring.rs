//! The ring allgather: each member passes on the block that it has just received.
//!
//! Cost: `n - 1` rounds of one block, no scratch. With members ordered by node, a block enters each node once.

use crate::nodes::Team;
use crate::{Plan, Span};

pub(crate) fn allgather(plan: &mut Plan, team: Team, mine: Span, block: impl Fn(usize) -> Span) {
    plan.copy(mine, block(team.me));
    for round in 0..team.len() - 1 {
        plan.send(team.ranks[team.after(1)], if round == 0 { mine } else { block(team.before(round)) });
        plan.receive(team.ranks[team.before(1)], block(team.before(round + 1)));
        plan.wait();
    }
    plan.wait();
}
