//! Bruck's algorithms. In round `k` of an allgather, each member passes on all it has to the one `2^k` places back. In
//! round `k` of an alltoall, each block moves by the `k`th digit of the distance that it has to go.
//!
//! Cost: an allgather takes `ceil(log2 n)` rounds of one message, or two where the shares wrap round, and the total is
//! received once. An alltoall takes `ceil(log_r n)` rounds of `r - 1` messages, and most blocks move in each.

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

/// Blocks of `size` bytes, numbered by rank. Distances are written in base `radix`.
pub(crate) fn alltoall(plan: &mut Plan, team: Team, size: usize, radix: usize) {
    plan.bundle(size);
    let [by_distance, outgoing, incoming] = [(); 3].map(|()| plan.reserve(team.len() * size));
    let block = |distance: usize| by_distance.nth(distance, size);
    (0..team.len())
        .for_each(|distance| plan.copy(Span::input(team.ranks[team.after(distance)], size), block(distance)));
    for unit in std::iter::successors(Some(1), |unit| Some(unit * radix)).take_while(|&unit| unit < team.len()) {
        // The runs of blocks that have each digit, one after the other, with their places in the messages.
        let (mut runs, mut messages, mut end) = (Vec::new(), Vec::new(), 0);
        for hop in (unit..team.len().min(radix * unit)).step_by(unit) {
            let start = end;
            for first in (hop..team.len()).step_by(radix * unit) {
                let run = by_distance.clip(first * size..(first + unit) * size);
                runs.push((run, end..end + run.len));
                end += run.len;
            }
            messages.push((hop, start..end));
        }
        plan.wait();
        runs.iter().for_each(|(run, place)| plan.copy(*run, outgoing.part(place.clone())));
        plan.wait();
        for (hop, place) in messages {
            plan.send(team.ranks[team.after(hop)], outgoing.part(place.clone()));
            plan.receive(team.ranks[team.before(hop)], incoming.part(place));
        }
        plan.wait();
        runs.into_iter().for_each(|(run, place)| plan.copy(incoming.part(place), run));
    }
    plan.wait();
    (0..team.len())
        .for_each(|distance| plan.copy(block(distance), Span::output(team.ranks[team.before(distance)], size)));
    plan.wait();
}
