//! The right answer of each collective on an intercommunicator.

use std::ops::Range;

use rankwire_plan::inter::{InterPlanner, Root};

use crate::case::{Buffers, Case, block, left_fold};

/// One process's view. The groups are the processes below and from `split`.
struct View {
    me: usize,
    rank: usize,
    local_size: usize,
    remote: Range<usize>,
    role: Root,
}

fn check(case: &Case, split: usize, name: &str, prepare: impl Fn(&View, InterPlanner) -> Buffers) -> usize {
    case.check(name, |me, process| {
        let (local, remote) = if me < split { (0..split, split..case.ranks) } else { (split..case.ranks, 0..split) };
        let role = match case.root {
            root if root == me => Root::Me,
            root if local.contains(&root) => Root::Idle,
            root => Root::Rank(root - remote.start),
        };
        process.peer_base = remote.start;
        let view = View { me, rank: me - local.start, local_size: local.len(), remote, role };
        let (plan, thresholds) = (&mut process.plan, &case.thresholds);
        prepare(
            &view,
            InterPlanner { plan, me: view.rank, remote_size: view.remote.len(), local_size: local.len(), thresholds },
        )
    })
}

pub fn all(case: &Case, split: usize) {
    let &Case { root, vector, .. } = case;
    let buffers = |inputs, outputs| Buffers { inputs, outputs, shared: vec![] };
    let only = |wanted: bool, outputs| if wanted { outputs } else { vec![] };
    let reduced =
        |view: &View, range: Range<usize>| vec![range.filter_map(|i| left_fold(view.remote.clone(), i)).collect()];
    let early = check(case, split, "inter barrier", |_, planner| {
        planner.barrier();
        Buffers::default()
    });
    assert_eq!(early, 0, "ranks left the barrier before the last one entered");
    check(case, split, "inter broadcast", |view, planner| {
        planner.broadcast(view.role, vector.bytes);
        let outputs = only(view.role != Root::Idle, vec![block(root, 0, vector.bytes)]);
        Buffers { inputs: vec![vector.bytes], outputs, shared: if view.me == root { vec![(0, 0)] } else { vec![] } }
    });
    for equal in [false, true] {
        // Equal blocks still differ between the two groups.
        let size = |from, to| if equal { case.uneven(usize::from(from < split), 0) } else { case.uneven(from, to) };
        let remote_blocks = |view: &View| view.remote.clone().map(|from| block(from, 0, size(from, 0))).collect();
        check(case, split, "inter gather", |view, planner| {
            planner.gather(view.role, equal, size(view.me, 0), |rank| size(view.remote.start + rank, 0));
            buffers(vec![size(view.me, 0)], only(view.me == root, remote_blocks(view)))
        });
        check(case, split, "inter scatter", |view, planner| {
            planner.scatter(view.role, equal, |rank| size(root, view.remote.start + rank), size(root, view.me));
            let outputs = only(view.remote.contains(&root), vec![block(root, view.rank, size(root, view.me))]);
            buffers(view.remote.clone().map(|to| size(root, to)).collect(), outputs)
        });
        check(case, split, "inter allgather", |view, planner| {
            planner.allgather(equal, size(view.me, 0), |rank| size(view.remote.start + rank, 0));
            buffers(vec![size(view.me, 0)], remote_blocks(view))
        });
        check(case, split, "inter alltoall", |&View { me, rank, ref remote, .. }, planner| {
            planner.alltoall(equal, |to| size(me, remote.start + to), |from| size(remote.start + from, me));
            let outputs = remote.clone().map(|from| block(from, rank, size(from, me))).collect();
            buffers(remote.clone().map(|to| size(me, to)).collect(), outputs)
        });
    }
    check(case, split, "inter reduce", |view, planner| {
        planner.reduce(view.role, vector);
        buffers(vec![vector.bytes], only(view.me == root, reduced(view, 0..vector.bytes)))
    });
    check(case, split, "inter allreduce", |view, planner| {
        planner.allreduce(vector);
        buffers(vec![vector.bytes], reduced(view, 0..vector.bytes))
    });
    check(case, split, "inter reduce_scatter", |view, planner| {
        let starts = case.starts(view.local_size);
        planner.reduce_scatter(vector, &starts);
        buffers(vec![vector.bytes], reduced(view, starts[view.rank]..starts[view.rank + 1]))
    });
}
