//! Small blocks travel between nodes in one message for each node, bundled by a rank that leads the node.
//!
//! Cost: two more hops inside nodes, and scratch for the bundles, for far fewer messages on the network.

use super::{bruck, direct, pipelined_tree};
use crate::nodes::{Partition, Team};
use crate::{Plan, Span};

/// Gather and scatter are one movement in two directions.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    ToRoot,
    FromRoot,
}

/// Gathers or scatters blocks of `size` bytes. The ranks on the root's node deal with the root directly.
pub(crate) fn rooted(plan: &mut Plan, nodes: &Partition, me: usize, root: usize, size: usize, direction: Direction) {
    let gathering = direction == Direction::ToRoot;
    // `upper` is the end nearer the root.
    let pass = |plan: &mut Plan, upper: bool, other: usize, span: Span| match upper == gathering {
        true => plan.receive(other, span),
        false => plan.send(other, span),
    };
    let copy = |plan: &mut Plan, lower: Span, upper: Span| match gathering {
        true => plan.copy(lower, upper),
        false => plan.copy(upper, lower),
    };
    let mine = if gathering { Span::input(0, size) } else { Span::output(0, size) };
    let block = |rank| if gathering { Span::output(rank, size) } else { Span::input(rank, size) };
    let (local, home) = (nodes.local(me), nodes.part_of(me));
    let delegate = nodes.delegate(home, root);
    if me != delegate {
        pass(plan, false, delegate, mine);
        return plan.wait();
    }
    let bundles = plan.reserve(size * if me == root { nodes.everyone(me).len() } else { local.len() });
    let other_nodes = || (0..nodes.count()).filter(|&node| node != home);
    for inner_stage in [gathering, !gathering] {
        match (me == root, inner_stage) {
            (false, true) => {
                local.others().for_each(|member| pass(plan, true, local.ranks[member], bundles.nth(member, size)));
                copy(plan, mine, bundles.nth(0, size));
            }
            (false, false) => pass(plan, false, root, bundles),
            (true, true) => {
                local.others().for_each(|member| pass(plan, true, local.ranks[member], block(local.ranks[member])));
                for node in other_nodes() {
                    let positions = nodes.positions(node);
                    pass(
                        plan,
                        true,
                        nodes.members(node)[0],
                        bundles.part(positions.start * size..positions.end * size),
                    );
                }
                copy(plan, mine, block(root));
            }
            (true, false) => {
                for (position, &rank) in other_nodes().flat_map(|node| nodes.positions(node).zip(nodes.members(node))) {
                    copy(plan, bundles.nth(position, size), block(rank));
                }
            }
        }
        plan.wait();
    }
}

/// Leaders gather their nodes' blocks, exchange the bundles, and broadcast the whole.
pub(crate) fn allgather(plan: &mut Plan, nodes: &Partition, me: usize, size: impl Fn(usize) -> usize) {
    let (everyone, local) = (nodes.everyone(me), nodes.local(me));
    let mut starts = vec![0];
    everyone.ranks.iter().enumerate().for_each(|(position, &rank)| starts.push(starts[position] + size(rank)));
    let all = plan.reserve(starts[everyone.len()]);
    let share = |position: usize| all.part(starts[position]..starts[position + 1]);
    direct::gather(plan, local, 0, Span::input(0, size(me)), |member| share(everyone.me + member));
    if local.me == 0 {
        let start = |node: usize| if node < nodes.count() { starts[nodes.positions(node).start] } else { all.len };
        bruck::allgather(plan, nodes.leaders(me), all, start);
    }
    pipelined_tree::from_leader(plan, local, all);
    for (position, &rank) in everyone.ranks.iter().enumerate() {
        plan.copy(share(position), Span::output(rank, size(rank)));
    }
    plan.wait();
}

/// Each rank hands its leader a row of blocks, in node order, and gets a row back.
pub(crate) fn alltoall(plan: &mut Plan, nodes: &Partition, me: usize, size: usize, window: usize) {
    let (everyone, local) = (nodes.everyone(me), nodes.local(me));
    let row = plan.reserve(everyone.len() * size);
    let rows = plan.reserve(if local.me == 0 { local.len() * row.len } else { 0 });
    let positions = || everyone.ranks.iter().enumerate();
    positions().for_each(|(position, &rank)| plan.copy(Span::input(rank, size), row.nth(position, size)));
    plan.wait();
    direct::gather(plan, local, 0, row, |member| rows.nth(member, row.len));
    if local.me == 0 {
        transpose_rows(plan, nodes, local, rows, size, window);
    }
    direct::scatter(plan, local, 0, |member| rows.nth(member, row.len), row);
    positions().for_each(|(position, &rank)| plan.copy(row.nth(position, size), Span::output(rank, size)));
    plan.wait();
}

/// Turns the rows of what a node's members send into the rows of what they receive.
fn transpose_rows(plan: &mut Plan, nodes: &Partition, local: Team, rows: Span, size: usize, window: usize) {
    let row_len = rows.len / local.len();
    let (outgoing, incoming) = (plan.reserve(rows.len), plan.reserve(rows.len));
    let scaled = |node: usize, unit: usize| nodes.positions(node).start * unit..nodes.positions(node).end * unit;
    let bundle = |bundles: Span, node: usize| bundles.part(scaled(node, local.len() * size));
    for node in 0..nodes.count() {
        for member in 0..local.len() {
            let blocks = rows.nth(member, row_len).part(scaled(node, size));
            plan.copy(blocks, bundle(outgoing, node).nth(member, blocks.len));
        }
    }
    plan.wait();
    let leaders = nodes.leaders(local.ranks[0]);
    direct::exchange(plan, leaders, window, |node| bundle(outgoing, node), |node| bundle(incoming, node));
    for sender in 0..row_len / size {
        for member in 0..local.len() {
            plan.copy(incoming.nth(sender * local.len() + member, size), rows.nth(member, row_len).nth(sender, size));
        }
    }
    plan.wait();
}
