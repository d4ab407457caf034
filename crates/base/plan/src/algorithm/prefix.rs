//! Scans: a chain down each run of ranks on a node, then recursive doubling between the runs' last ranks.
//!
//! Rank `r` gets `(all earlier runs) op (the left fold of its run up to r)`.
//!
//! Cost: one hop for each rank of the run, `ceil(log2 runs)` rounds, and one more to hand the carry back.

use crate::nodes::Partition;
use crate::{Plan, Span};

/// An exclusive scan leaves rank 0's output alone.
pub(crate) fn scan(plan: &mut Plan, runs: &Partition, me: usize, inclusive: bool, input: Span, output: Span) {
    let team = runs.local(me);
    let last = team.ranks[team.len() - 1];
    let mut before_me = None;
    let mut through_me = input;
    if team.me > 0 {
        let arrival = plan.reserve(input.len);
        plan.receive(me - 1, arrival);
        through_me = plan.reserve(input.len);
        plan.fold([arrival, input], through_me);
        before_me = Some(arrival);
    }
    let mut carry = None;
    if me == last {
        carry = earlier_runs(plan, runs, runs.part_of(me), through_me);
        if let Some(carry) = carry {
            team.others().for_each(|member| plan.send(team.ranks[member], carry));
        }
    } else {
        plan.send(me + 1, through_me);
        if runs.part_of(me) > 0 {
            let arrival = *carry.insert(plan.reserve(input.len));
            plan.receive(last, arrival);
        }
    }
    let own_run = if inclusive { Some(through_me) } else { before_me };
    if carry.or(own_run).is_some() {
        plan.fold(carry.into_iter().chain(own_run), output);
    }
    plan.wait();
}

/// Combines the totals of all runs before `run`, if there are any.
fn earlier_runs(plan: &mut Plan, runs: &Partition, run: usize, total: Span) -> Option<Span> {
    let last_of = |run: usize| runs.positions(run).end - 1;
    let working_len = if run > 0 { total.len } else { 0 };
    let [arrival, earlier, sum] = [(); 3].map(|()| plan.reserve(working_len));
    let (mut carry, mut through_me) = (None, total);
    for distance in super::doublings(runs.count()) {
        if run + distance < runs.count() {
            plan.send(last_of(run + distance), through_me);
        }
        if run >= distance {
            plan.receive(last_of(run - distance), arrival);
            plan.fold([arrival].into_iter().chain(carry), earlier);
            plan.fold([arrival, through_me], sum);
            (carry, through_me) = (Some(earlier), sum);
        }
        plan.wait();
    }
    carry
}
