//! The dissemination barrier: in round `k` each member signals the one `2^k` places on.
//!
//! Cost: `ceil(log2 n)` rounds of one message.

use crate::Plan;
use crate::nodes::Team;

pub(crate) fn barrier(plan: &mut Plan, team: Team) {
    for distance in super::doublings(team.len()) {
        plan.signal(team.ranks[team.after(distance)]);
        plan.expect_signal(team.ranks[team.before(distance)]);
        plan.wait();
    }
}
