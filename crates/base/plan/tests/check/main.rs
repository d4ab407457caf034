//! Checks every plan symbolically: no deadlock without buffering, no race, the right result in the documented order.

mod case;
mod cost;
mod inter;
mod intra;
mod machine;

use case::{Buffers, Case, block};
use intra::Job;
use rankwire_plan::{Neighbours, Nodes, Planner, neighbour_exchange};

/// One node, a node each, blocks, round robin, and at random.
fn layouts(ranks: usize, seed: u64) -> [Vec<usize>; 5] {
    let mut random = fastrand::Rng::with_seed(seed);
    let width = random.usize(2..=2 + ranks.isqrt());
    let by = |node_of: &mut dyn FnMut(usize) -> usize| (0..ranks).map(node_of).collect();
    [
        by(&mut |_| 0),
        by(&mut |rank| rank),
        by(&mut |rank| rank / width),
        by(&mut |rank| rank % width),
        by(&mut |_| random.usize(..width)),
    ]
}

#[test]
fn from_1_to_64_ranks() {
    for ranks in 1..=64 {
        for seed in (0..(32 / ranks as u64).max(1)).map(|repeat| 1000 * ranks as u64 + 10 * repeat) {
            for (node_of, seed) in layouts(ranks, seed).iter().zip(seed..) {
                let case = Case::new(seed, ranks);
                let job = Job::new(&case, node_of);
                job.rooted();
                job.allgather();
                job.alltoall(true);
                job.alltoall(false);
                job.reductions();
            }
        }
    }
}

#[test]
fn at_1024_ranks() {
    for (layout, node_of) in layouts(1024, 7).iter().enumerate() {
        let case = Case::new(layout as u64, 1024);
        let job = Job::new(&case, node_of);
        job.rooted();
        job.reductions();
        // These have a million steps each.
        if layout == 2 {
            job.allgather();
            job.alltoall(true);
        }
    }
}

#[test]
fn between_two_groups() {
    for ranks in 2..=24 {
        for split in 1..ranks {
            inter::all(&Case::new((100 * ranks + split) as u64, ranks), split);
        }
    }
    for (seed, split) in (0..24).zip([1, 2, 50, 97, 99, 33].into_iter().cycle()) {
        inter::all(&Case::new(seed, 100), split);
    }
}

#[test]
fn round_a_periodic_line_even_where_both_neighbours_are_one_rank() {
    for ranks in 1..=5 {
        Case::new(0, ranks).check("neighbours", |me, process| {
            let (down, up) = ((me + ranks - 1) % ranks, (me + 1) % ranks);
            let list = vec![Some(down), Some(up), None, None];
            let neighbours = Neighbours { sources: list.clone(), destinations: list, cartesian: true };
            neighbour_exchange(&mut process.plan, &neighbours, |_| 2, |_| 2);
            Buffers { inputs: vec![2; 4], outputs: vec![block(down, 1, 2), block(up, 0, 2)], shared: vec![] }
        });
    }
}

#[test]
#[should_panic(expected = "deadlock")]
fn the_checker_sees_a_deadlock() {
    let (case, nodes) = (Case::new(0, 2), Nodes::new([0, 0]));
    case.check("two roots", |me, process| {
        Planner { plan: &mut process.plan, nodes: &nodes, me, has_segment: false, thresholds: &case.thresholds }
            .broadcast(me, 1);
        Buffers { inputs: vec![1], outputs: vec![block(me, 0, 1)], shared: vec![(0, 0)] }
    });
}
