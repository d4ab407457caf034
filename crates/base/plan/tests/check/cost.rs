//! What the plans cost between nodes, beside the least that any algorithm could, with 16 ranks on each node.

use std::fmt::Write;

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
