//! Small blocks travel between nodes in one message for each node, bundled by a rank that leads the node.
//!
//! Cost: two more hops inside nodes, and scratch for the bundles, for far fewer messages on the network. A gather
//! or a scatter takes `ceil(log2 nodes)` rounds between nodes.

use super::pipelined_tree::{self, Shape, Tree};
use super::{bruck, direct};
use crate::nodes::{Partition, Team};
use crate::{Plan, Span};

/// Gather and scatter are one movement in two directions.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    ToRoot,
    FromRoot,
}

/// Gathers or scatters blocks of `size` bytes. The nodes form a binomial tree, and each passes on the bundle
/// of its whole subtree.
pub(crate) fn rooted(plan: &mut Plan, nodes: &Partition, me: usize, root: usize, size: usize, direction: Direction) {
    plan.bundle(size);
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
    // A subtree is a run of nodes, counting round from the root's, and its bundle has their blocks in that order.
    let (tree, ranks) = (
        Tree { shape: Shape::Binomial, size: nodes.count(), root: nodes.part_of(root), me: home },
        nodes.everyone(me).ranks,
    );
    let first = nodes.positions(home).start;
    let blocks_before = |node: usize| (nodes.positions(node % nodes.count()).start + ranks.len() - first) % ranks.len();
    let end_of = |node: usize| match blocks_before(node + Tree { me: node, ..tree }.subtree_size()) {
        0 => ranks.len(),
        end => end,
    };
    let bundle = plan.reserve(size * end_of(home));
    let below = |plan: &mut Plan| {
        for child in tree.children() {
            pass(
                plan,
                true,
                nodes.delegate(child, root),
                bundle.part(size * blocks_before(child)..size * end_of(child)),
            );
        }
        local.others().for_each(|member| pass(plan, true, local.ranks[member], bundle.nth(member, size)));
        copy(plan, mine, if me == root { block(root) } else { bundle.nth(local.me, size) });
    };
    let above = |plan: &mut Plan| match tree.parent() {
        Some(parent) => pass(plan, false, nodes.delegate(parent, root), bundle),
        None => {
            let others =
                (0..ranks.len()).map(|place| (place, ranks[(first + place) % ranks.len()])).filter(|it| it.1 != me);
            others.for_each(|(place, rank)| copy(plan, bundle.nth(place, size), block(rank)));
        }
    };
    let stages: [&dyn Fn(&mut Plan); 2] = if gathering { [&below, &above] } else { [&above, &below] };
    for stage in stages {
        stage(plan);
        plan.wait();
    }
}

/// Leaders gather their nodes' blocks, exchange the bundles, and broadcast the whole.
pub(crate) fn allgather(
    plan: &mut Plan,
    nodes: &Partition,
    me: usize,
    has_segment: bool,
    size: impl Fn(usize) -> usize,
) {
    let (everyone, local) = (nodes.everyone(me), nodes.local(me));
    // Each block has its place whatever its sender fills of it.
    plan.bundle(usize::MAX);
    let mut starts = vec![0];
    everyone.ranks.iter().enumerate().for_each(|(position, &rank)| starts.push(starts[position] + size(rank)));
    let all = plan.reserve(starts[everyone.len()]);
    let share = |position: usize| all.part(starts[position]..starts[position + 1]);
    direct::gather(plan, local, 0, Span::input(0, size(me)), |member| share(everyone.me + member));
    if local.me == 0 {
        let start = |node: usize| if node < nodes.count() { starts[nodes.positions(node).start] } else { all.len };
        bruck::allgather(plan, nodes.leaders(me), all, start);
    }
    pipelined_tree::from_leader(plan, local, has_segment, all);
    for (position, &rank) in everyone.ranks.iter().enumerate() {
        plan.copy(share(position), Span::output(rank, size(rank)));
    }
    plan.wait();
}

/// Each rank hands its leader a row of blocks, in node order, and gets a row back.
pub(crate) fn alltoall(plan: &mut Plan, nodes: &Partition, me: usize, size: usize, window: usize) {
    let (everyone, local) = (nodes.everyone(me), nodes.local(me));
    plan.bundle(size);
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
