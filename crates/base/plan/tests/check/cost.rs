//! What the plans cost between nodes, beside the least that any algorithm could, with 16 ranks on each node.

use std::fmt::Write;

use rankwire_plan::inter::{InterPlanner, Root};
use rankwire_plan::{Nodes, Plan, Planner, Step, Thresholds, Vector};

const PER_NODE: usize = 16;
const RANKS: [usize; 4] = [16, 256, 2048, 16384];
const SHORT: usize = 16;
const LONG: usize = 16 << 20;

/// The most that any rank has: rounds with messages between nodes, and bytes sent or received in those.
fn cost(ranks: usize, write_plan: impl Fn(Planner)) -> (usize, usize) {
    // Sixteen ranks are on two nodes, so that they have a network to cross.
    let per_node = PER_NODE.min(ranks / 2);
    let nodes = Nodes::new((0..ranks).map(|rank| rank / per_node));
    // The root, other leaders, and ranks that lead nothing. Every other rank's plan is like one of these, or shorter.
    let costs = [0, 1, per_node - 1, per_node, ranks / 2, ranks - per_node, ranks - 1].map(|me| {
        let mut plan = Plan::default();
        write_plan(Planner { plan: &mut plan, nodes: &nodes, me, has_segment: true, thresholds: &Thresholds::TUNED });
        let (mut rounds, mut bytes) = (0, [0, 0]);
        for round in plan.steps().split(|step| *step == Step::Wait) {
            let crossing = round.iter().filter_map(|step| match *step {
                Step::Send { to: other, span } if other / per_node != me / per_node => Some((0, span.len)),
                Step::Receive { from: other, span } if other / per_node != me / per_node => Some((1, span.len)),
                _ => None,
            });
            rounds += usize::from(crossing.inspect(|&(direction, len)| bytes[direction] += len).count() > 0);
        }
        (rounds, bytes[0].max(bytes[1]))
    });
    costs.into_iter().fold((0, 0), |most, cost| (most.0.max(cost.0), most.1.max(cost.1)))
}

fn in_units(bytes: usize) -> String {
    match bytes {
        ..10_000 => format!("{bytes} B"),
        10_000..1_000_000 => format!("{} KiB", bytes.div_ceil(1 << 10)),
        _ => format!("{:.1} MiB", bytes as f64 / (1 << 20) as f64),
    }
}

#[test]
fn rounds_grow_as_the_logarithm_and_the_manual_has_the_table() {
    let vector = |bytes| Vector { bytes, element: 8, commutative: true };
    // With each call, the least that its busiest rank must move, given the ranks on other nodes and on its own.
    type Row<'a> = (&'a str, &'a dyn Fn(Planner, usize), fn(usize, usize) -> usize);
    let rows: [Row; 7] = [
        ("Allreduce, 16 B", &|planner, _| planner.allreduce(vector(SHORT)), |_, _| SHORT),
        ("Allreduce, 16 MiB", &|planner, _| planner.allreduce(vector(LONG)), |far, near| {
            2 * LONG / near * far / (far + near)
        }),
        (
            "Reduce_scatter, 16 B each",
            &|planner, n| {
                planner.reduce_scatter(vector(n * SHORT), &(0..=n).map(|rank| rank * SHORT).collect::<Vec<_>>())
            },
            |far, near| far * SHORT / near,
        ),
        ("Allgather, 16 B each", &|planner, _| planner.allgather(|_| SHORT), |far, near| far * SHORT / near),
        ("Gather, 16 B each", &|planner, _| planner.gather(0, SHORT, SHORT), |far, near| far * SHORT / near),
        ("Scatter, 16 B each", &|planner, _| planner.scatter(0, SHORT, SHORT), |far, near| far * SHORT / near),
        ("Alltoall, 16 B each", &|planner, _| planner.alltoall(SHORT, SHORT), |far, _| far * SHORT),
    ];
    let mut table = String::new();
    for (name, write_plan, least_bytes) in rows {
        write!(table, "| {name} |").unwrap();
        for ranks in RANKS {
            let (near, (rounds, bytes)) = (PER_NODE.min(ranks / 2), cost(ranks, |planner| write_plan(planner, ranks)));
            let (levels, least) = ((ranks / near).ilog2() as usize, least_bytes(ranks - near, near));
            assert!(
                rounds <= if name.contains("MiB") { 4 * levels } else { levels },
                "{name} on {ranks}: {rounds} rounds"
            );
            // A node's leader may carry its whole node's share, and no more.
            assert!(
                bytes <= least * if name.contains("MiB") { 1 } else { near } + 64,
                "{name} on {ranks}: {bytes} bytes"
            );
            write!(table, " {rounds}; {} ({}) |", in_units(bytes), in_units(least)).unwrap();
        }
        table.push('\n');
    }
    let manual = include_str!("../../../../../docs/collectives.md");
    assert!(manual.contains(&table), "docs/collectives.md should have:\n{table}");
}

#[test]
fn an_alltoallv_takes_logarithmically_many_rounds() {
    for ranks in RANKS {
        let (rounds, _) = cost(ranks, |planner| planner.alltoallv(|_| SHORT, |_| SHORT));
        assert!(rounds <= ranks.ilog2() as usize, "{rounds} rounds on {ranks}");
    }
}

/// The most that some ranks of both groups have: rounds with messages, messages, and bytes sent or received. The first
/// group has the root.
fn cost_between(groups: [usize; 2], write_plan: impl Fn(InterPlanner, Root)) -> [usize; 3] {
    let mut most = [0; 3];
    for (side, [local_size, remote_size]) in [groups, [groups[1], groups[0]]].into_iter().enumerate() {
        for me in [0, 1, 33, local_size / 2, local_size - 1].into_iter().filter(|&me| me < local_size) {
            let root = [if me == 0 { Root::Me } else { Root::Idle }, Root::Rank(0)][side];
            let mut plan = Plan::default();
            write_plan(
                InterPlanner { plan: &mut plan, me, remote_size, local_size, thresholds: &Thresholds::TUNED },
                root,
            );
            let (mut rounds, mut messages, mut bytes) = (0, [0, 0], [0, 0]);
            for round in plan.steps().split(|step| *step == Step::Wait) {
                let before = messages;
                for step in round {
                    if let Step::Send { span, .. } | Step::Receive { span, .. } = step {
                        let direction = usize::from(matches!(step, Step::Send { .. }));
                        messages[direction] += 1;
                        bytes[direction] += span.len;
                    }
                }
                rounds += usize::from(messages != before);
            }
            let cost = [rounds, messages[0].max(messages[1]), bytes[0].max(bytes[1])];
            most = std::array::from_fn(|index| most[index].max(cost[index]));
        }
    }
    most
}

#[test]
fn between_groups_short_calls_take_few_rounds_and_long_ones_load_no_rank_more_than_others() {
    let vector = |bytes| Vector { bytes, element: 8, commutative: true };
    // Each call moves about `bytes` to or from the rank that needs most.
    type Row<'a> = (&'a str, &'a dyn Fn(InterPlanner, Root, usize));
    let rows: [Row; 9] = [
        ("barrier", &|planner, _, _| planner.barrier()),
        ("broadcast", &|planner, root, bytes| planner.broadcast(root, bytes)),
        ("reduce", &|planner, root, bytes| planner.reduce(root, vector(bytes))),
        ("allreduce", &|planner, _, bytes| planner.allreduce(vector(bytes))),
        ("reduce_scatter", &|planner, _, bytes| {
            let ranks = planner.local_size;
            let starts: Vec<_> = (0..=ranks).map(|rank| bytes / 8 * rank / ranks * 8).collect();
            planner.reduce_scatter(vector(bytes), &starts)
        }),
        ("gather", &|planner, root, bytes| {
            let size = block_size(&planner, bytes);
            planner.gather(root, true, size, |_| size)
        }),
        ("scatter", &|planner, root, bytes| {
            let size = block_size(&planner, bytes);
            planner.scatter(root, true, |_| size, size)
        }),
        ("allgather", &|planner, _, bytes| {
            let size = block_size(&planner, bytes);
            planner.allgather(true, size, |_| size)
        }),
        ("alltoall", &|planner, _, bytes| {
            let size = block_size(&planner, bytes);
            planner.alltoall(true, |_| size, |_| size)
        }),
    ];
    for ranks in RANKS {
        let levels = ranks.ilog2() as usize;
        for (groups, (name, write_plan)) in
            [[ranks, ranks], [1, ranks], [ranks, 3]].into_iter().flat_map(|groups| rows.map(|row| (groups, row)))
        {
            let [rounds, messages, _] = cost_between(groups, |planner, root| write_plan(planner, root, SHORT));
            assert!(rounds <= levels + 4 && messages <= 10 * levels, "{name} on {groups:?}: {rounds}, {messages}");
            let [.., bytes] = cost_between(groups, |planner, root| write_plan(planner, root, 2 * LONG));
            // An operand makes up to three hops, and the result passes once more.
            assert!(bytes <= 4 * 2 * LONG, "{name} on {groups:?}: {bytes} bytes");
        }
    }
}

/// That of the larger group's blocks, if they come to `total` and are no shorter than [`SHORT`].
fn block_size(planner: &InterPlanner, total: usize) -> usize {
    (total / planner.local_size.max(planner.remote_size)).max(SHORT)
}
