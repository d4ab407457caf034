//! From an operation to its plan.

use rankwire_engine::Engine;
use rankwire_plan::inter::InterPlanner;
use rankwire_plan::{Plan, Planner, Vector, neighbour_exchange, reduce_local};

use crate::collectives::Party;
use crate::operation::Kind;
use crate::tuning::PLANS;
use crate::{Blocks, Operation, Root};

#[inline(always)]
pub fn plan(plan: &mut Plan, engine: &Engine, party: Option<&Party>, operation: &Operation) {
    plan.clear();
    match party {
        None => reduce_local(plan, vector(operation), &PLANS),
        Some(party) if party.inter => between_groups(plan, party, operation),
        Some(party) => {
            within_group(Planner { plan, nodes: party.nodes(engine), me: party.me, thresholds: &PLANS }, operation);
            if operation.overwrites_input() {
                detach_input(plan, party, operation);
            }
        }
    }
}

fn vector(Operation { input, output, operator, .. }: &Operation) -> Vector {
    let bytes = input.find(0).0.len().max(output.find(0).0.len());
    operator.as_ref().expect("a reduction has an operator").vector(bytes as usize)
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
        Kind::Gather { root: Root::Rank(root), equal: true } if me == root => planner.gather(root, output_size(0)),
        Kind::Gather { root: Root::Rank(root), equal: true } => planner.gather(root, input_size(0)),
        Kind::Gather { root: Root::Rank(root), .. } => planner.gatherv(root, input_size(0), output_size),
        Kind::Scatter { root: Root::Rank(root), equal: true } if me == root => planner.scatter(root, input_size(0)),
        Kind::Scatter { root: Root::Rank(root), equal: true } => planner.scatter(root, output_size(0)),
        Kind::Scatter { root: Root::Rank(root), .. } => planner.scatterv(root, input_size, output_size(0)),
        Kind::Allgather => planner.allgather(output_size),
        Kind::Alltoall if matches!(output, Blocks::Equal { .. }) => planner.alltoall(output_size(0)),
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
fn detach_input(plan: &mut Plan, party: &Party, operation: &Operation) {
    match operation.kind {
        Kind::ReduceScatter => plan.detach_input(std::iter::once(vector(operation).bytes)),
        _ => plan.detach_input((0..party.peers).map(|block| operation.input.size(block))),
    }
}

#[inline(never)]
fn between_groups(plan: &mut Plan, party: &Party, operation: &Operation) {
    let Operation { kind, input, output, .. } = operation;
    let (input_size, output_size) = (|block| input.size(block), |block| output.size(block));
    let local_size = party.channel.local().size() as usize;
    let planner = InterPlanner { plan, me: party.me, remote_size: party.peers, local_size, thresholds: &PLANS };
    match *kind {
        Kind::Barrier => planner.barrier(),
        Kind::Broadcast(root) => planner.broadcast(root, output_size(0)),
        Kind::Gather { root, .. } => planner.gather(root, input_size(0), output_size),
        Kind::Scatter { root, .. } => planner.scatter(root, input_size, output_size(0)),
        Kind::Allgather => planner.allgather(input_size(0), output_size),
        Kind::Alltoall => planner.alltoall(input_size, output_size),
        Kind::Reduce(root) => planner.reduce(root, vector(operation)),
        Kind::Allreduce => planner.allreduce(vector(operation)),
        Kind::ReduceScatter => planner.reduce_scatter(vector(operation), &starts(input, local_size)),
        _ => unreachable!("{kind:?} is not for an intercommunicator"),
    }
}
