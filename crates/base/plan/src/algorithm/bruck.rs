//! Bruck's algorithms. In round `k` of an allgather, each member passes on all it has to the one `2^k` places back. In
//! round `k` of an alltoall, each block moves by the `k`th digit of the distance that it has to go.
//!
//! Cost: an allgather takes `ceil(log2 n)` rounds of one message, or two where the shares wrap round, and the total is
//! received once. An alltoall takes `ceil(log_r n)` rounds of `r - 1` messages, and most blocks move in each.

use std::ops::Range;

use crate::nodes::Team;
use crate::{Plan, Span};

/// `all` holds the members' shares in order, member `m`'s from byte `start(m)`; `start(n)` is its end.
pub(crate) fn allgather(plan: &mut Plan, team: Team, all: Span, start: impl Fn(usize) -> usize) {
    allgather_spans(plan, team, |members| [all.part(start(members.start)..start(members.end))]);
}

/// `shares` gives the spans that hold the shares of a run of members. Each is a message.
pub(crate) fn allgather_spans<Spans: IntoIterator<Item = Span>>(
    plan: &mut Plan,
    team: Team,
    shares: impl Fn(Range<usize>) -> Spans,
) {
    let shares = |first: usize, count: usize| {
        let wrapped = (first + count).saturating_sub(team.len());
        shares(first..first + count - wrapped).into_iter().chain(shares(0..wrapped))
    };
    for distance in super::doublings(team.len()) {
        let count = distance.min(team.len() - distance);
        let (to, from) = (team.before(distance), team.after(distance));
        shares(team.me, count).for_each(|span| plan.send(team.ranks[to], span));
        shares(from, count).for_each(|span| plan.receive(team.ranks[from], span));
        plan.wait();
    }
}

/// All know the `size` of the block from any member to any other. Distances are written in base `radix`.
pub(crate) fn alltoall(
    plan: &mut Plan,
    team: Team,
    radix: usize,
    size: impl Fn(usize, usize) -> usize,
    outgoing: impl Fn(usize) -> Span,
    incoming: impl Fn(usize) -> Span,
) {
    let count = team.len();
    // By the whole distance from a block's sender to its receiver.
    let mut held: Vec<Span> = (0..count).map(|distance| outgoing(team.after(distance))).collect();
    for unit in std::iter::successors(Some(1), |unit| Some(unit * radix)).take_while(|&unit| unit < count) {
        let hops = (unit..count.min(radix * unit)).step_by(unit);
        let taking = |hop| (hop..count).step_by(radix * unit).flat_map(|first| first..count.min(first + unit));
        let arriving = |distance: usize| {
            let sender = team.before(distance % (radix * unit));
            size(sender, (sender + distance) % count)
        };
        let received = plan.reserve(hops.clone().flat_map(taking).map(arriving).sum());
        let sent = plan.reserve(hops.clone().flat_map(taking).map(|distance| held[distance].len).sum());
        let (mut messages, mut sent_end, mut received_end) = (Vec::new(), 0, 0);
        for hop in hops {
            let (sent_start, received_start) = (sent_end, received_end);
            for distance in taking(hop) {
                let arrival = received.part(received_end..received_end + arriving(distance));
                let leaving = std::mem::replace(&mut held[distance], arrival);
                plan.copy(leaving, sent.part(sent_end..sent_end + leaving.len));
                (sent_end, received_end) = (sent_end + leaving.len, received_end + arrival.len);
            }
            messages.push((hop, sent.part(sent_start..sent_end), received.part(received_start..received_end)));
        }
        plan.wait();
        for (hop, sent, received) in messages {
            plan.send(team.ranks[team.after(hop)], sent);
            plan.receive(team.ranks[team.before(hop)], received);
        }
        plan.wait();
        plan.release_from(sent);
    }
    (0..count).for_each(|distance| plan.copy(held[distance], incoming(team.before(distance))));
    plan.wait();
}
