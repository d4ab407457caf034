//! From an operation to its plan.

use rankwire_engine::Engine;
use rankwire_plan::inter::InterPlanner;
use rankwire_plan::{Plan, Planner, Thresholds, Vector, neighbour_exchange, reduce_local};

use crate::arguments::mark::Name;
use crate::arguments::operation::Kind;
use crate::arguments::{Blocks, Operation, Root};
use crate::participants::Participants;
use crate::tuning::PLANS;

#[inline(always)]
pub fn plan(
    plan: &mut Plan,
    engine: &Engine,
    ranks: Option<&Participants>,
    has_segment: bool,
    operation: &Operation,
    thresholds: &Thresholds,
) {
    plan.clear();
    match ranks {
        None => reduce_local(plan, vector(operation), thresholds),
        Some(ranks) if ranks.inter => between_groups(plan, ranks, operation),
        Some(ranks) => {
            within_group(
                Planner { plan, nodes: ranks.nodes(engine), me: ranks.me, has_segment, thresholds },
                operation,
            );
            if operation.overwrites_input() {
                detach_input(plan, ranks, operation);
            }
        }
    }
}

#[inline(always)]
pub fn broadcast(plan: &mut Plan, engine: &Engine, ranks: &Participants, has_segment: bool, root: Root, bytes: usize) {
    plan.clear();
    match root {
        Root::Rank(root) if !ranks.inter => {
            Planner { plan, nodes: ranks.nodes(engine), me: ranks.me, has_segment, thresholds: &PLANS }
                .broadcast(root, bytes)
        }
        _ => inter_planner(plan, ranks).broadcast(root, bytes),
    }
}

/// The longest broadcast that is one message down the usual tree.
#[inline(always)]
pub fn longest_whole_broadcast(ranks: &Participants, root: Root) -> usize {
    let receivers = match root {
        _ if !ranks.inter => ranks.peers - 1,
        Root::Me => ranks.peers,
        _ => ranks.members() - ranks.peers,
    };
    if receivers > 1 { PLANS.broadcast_piece } else { usize::MAX }
}

/// A number below 16, for the mark: it stands for the sizes that the ranks' plans rest on, and that the lengths of
/// their messages may not show.
#[inline(always)]
pub fn digest(plan: &Plan, ranks: &Participants, operation: &Operation) -> u16 {
    // A prime, of which 2 is a primitive root: doubling a length changes the digest.
    const MODULUS: usize = 13;
    // Equal blocks give the size of one, whatever their number.
    let weighted = |blocks: &Blocks| {
        let above_first = |block| (MODULUS + blocks.size(block) % MODULUS - blocks.size(0) % MODULUS) * block;
        (1..ranks.peers).map(above_first).sum::<usize>() + blocks.size(0)
    };
    let sizes = match operation.name() {
        Name::ReduceScatter if !ranks.inter => weighted(&operation.input),
        _ if operation.operator.is_some() => operation.reduced_bytes() + 5 * operation.root(ranks),
        _ if ranks.inter || plan.bundled_block().is_none() => return 0,
        Name::Allgather => weighted(&operation.output),
        _ => 0,
    };
    1 + (sizes % MODULUS) as u16
}

/// The same, for an operation that has no plan yet.
pub fn digest_of(engine: &Engine, ranks: &Participants, operation: &Operation) -> u16 {
    let mut trial = Plan::default();
    plan(&mut trial, engine, Some(ranks), false, operation, &PLANS);
    digest(&trial, ranks, operation)
}

fn vector(operation: &Operation) -> Vector {
    operation.operator.as_ref().expect("a reduction has an operator").vector(operation.reduced_bytes())
}

/// Where each of `count` consecutive blocks starts, and where the last one ends.
fn starts(blocks: &Blocks, count: usize) -> Vec<usize> {
    std::iter::once(0).chain((0..count).map(|block| blocks.find(block).1.end as usize)).collect()
}

#[inline(always)]
fn within_group(planner: Planner, operation: &Operation) {
    let Operation { kind, input, output, .. } = operation;
    let (input_size, output_size) = (|block| input.size(block), |block| output.size(block));
    let (me, ranks) = (planner.me, planner.nodes.ranks());
    match *kind {
        Kind::Barrier => planner.barrier(),
        Kind::Broadcast(Root::Rank(root)) => planner.broadcast(root, output_size(0)),
        Kind::Gather { root: Root::Rank(root), equal: true } => {
            planner.gather(root, input_size(0), if me == root { output_size(0) } else { input_size(0) })
        }
        Kind::Gather { root: Root::Rank(root), .. } => planner.gatherv(root, input_size(0), output_size),
        Kind::Scatter { root: Root::Rank(root), equal: true } => {
            planner.scatter(root, if me == root { input_size(0) } else { output_size(0) }, output_size(0))
        }
        Kind::Scatter { root: Root::Rank(root), .. } => planner.scatterv(root, input_size, output_size(0)),
        Kind::Allgather => planner.allgather(output_size),
        Kind::Alltoall if matches!(output, Blocks::Equal { .. }) => planner.alltoall(input_size(0), output_size(0)),
        Kind::Alltoall => planner.alltoallv(input_size, output_size),
        Kind::Neighbours(ref neighbours) => neighbour_exchange(planner.plan, neighbours, input_size, output_size),
        Kind::Reduce(Root::Rank(root)) => planner.reduce(root, vector(operation)),
        Kind::Allreduce => planner.allreduce(vector(operation)),
        Kind::ReduceScatter => planner.reduce_scatter(vector(operation), &starts(input, ranks)),
        Kind::Scan { inclusive } => planner.scan(vector(operation), inclusive),
        _ => unreachable!("{kind:?} is not for an intracommunicator"),
    }
}

#[inline(never)]
fn detach_input(plan: &mut Plan, ranks: &Participants, operation: &Operation) {
    match operation.kind {
        Kind::ReduceScatter => plan.detach_input(std::iter::once(vector(operation).bytes)),
        _ => plan.detach_input((0..ranks.peers).map(|block| operation.input.size(block))),
    }
}

fn inter_planner<'a>(plan: &'a mut Plan, ranks: &Participants) -> InterPlanner<'a> {
    let local_size = ranks.members() - ranks.peers;
    InterPlanner { plan, me: ranks.me, remote_size: ranks.peers, local_size, thresholds: &PLANS }
}

#[inline(never)]
fn between_groups(plan: &mut Plan, ranks: &Participants, operation: &Operation) {
    let Operation { kind, input, output, .. } = operation;
    let (input_size, output_size) = (|block| input.size(block), |block| output.size(block));
    let planner = inter_planner(plan, ranks);
    let (local_size, equal) = (planner.local_size, matches!(output, Blocks::Equal { .. }));
    match *kind {
        Kind::Barrier => planner.barrier(),
        Kind::Broadcast(root) => planner.broadcast(root, output_size(0)),
        Kind::Gather { root, equal } => planner.gather(root, equal, input_size(0), output_size),
        Kind::Scatter { root, equal } => planner.scatter(root, equal, input_size, output_size(0)),
        Kind::Allgather => planner.allgather(equal, input_size(0), output_size),
        Kind::Alltoall => planner.alltoall(equal, input_size, output_size),
        Kind::Reduce(root) => planner.reduce(root, vector(operation)),
        Kind::Allreduce => planner.allreduce(vector(operation)),
        Kind::ReduceScatter => planner.reduce_scatter(vector(operation), &starts(input, local_size)),
        _ => unreachable!("{kind:?} is not for an intercommunicator"),
    }
}
