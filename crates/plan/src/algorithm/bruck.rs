//! Bruck's allgather: in round `k` each member passes on all it has to the one `2^k` places back.
//!
//! Cost: `ceil(log2 n)` rounds of one message, or two where the shares wrap round; the total is received once.

use crate::nodes::Team;
use crate::{Plan, Span};

/// `all` holds the members' shares in order, member `m`'s from byte `start(m)`; `start(n)` is its end.
pub(crate) fn allgather(plan: &mut Plan, team: Team, all: Span, start: impl Fn(usize) -> usize) {
    let shares = |first: usize, count: usize| {
        let wrapped = (first + count).saturating_sub(team.len());
        [all.part(start(first)..start(first + count - wrapped)), all.part(0..start(wrapped))]
    };
    for distance in super::doublings(team.len()) {
        let count = distance.min(team.len() - distance);
        let (to, from) = (team.before(distance), team.after(distance));
        shares(team.me, count).into_iter().for_each(|span| plan.send(team.ranks[to], span));
        shares(from, count).into_iter().for_each(|span| plan.receive(team.ranks[from], span));
        plan.wait();
    }
}
