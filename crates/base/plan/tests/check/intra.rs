//! The right answer of each collective on an intracommunicator.

use rankwire_plan::{Nodes, Planner};

use crate::case::{Buffers, Case, block, left_fold};
use crate::machine::{Process, Symbol, combine};

pub struct Job<'a> {
    case: &'a Case,
    node_of: &'a [usize],
    nodes: Nodes,
}

impl<'a> Job<'a> {
    pub fn new(case: &'a Case, node_of: &'a [usize]) -> Self {
        Job { case, node_of, nodes: Nodes::new(node_of) }
    }

    fn planner<'p>(&'p self, me: usize, process: &'p mut Process) -> Planner<'p> {
        let (node, case) = (self.node_of[me], self.case);
        let has_segment = self.nodes.on_node_of(me).len() > 1 && !(case.seed as usize / 2 + node).is_multiple_of(3);
        process.node = self.nodes.on_node_of(me).into();
        Planner { plan: &mut process.plan, nodes: &self.nodes, me, has_segment, thresholds: &self.case.thresholds }
    }

    fn shared(&self, input: usize, output: usize) -> Vec<(usize, usize)> {
        self.case.in_place.then_some((input, output)).into_iter().collect()
    }

    pub fn rooted(&self) {
        let &Case { ranks, root, vector, .. } = self.case;
        let early = self.case.check("barrier", |me, process| {
            self.planner(me, process).barrier();
            Buffers::default()
        });
        assert_eq!(early, 0, "ranks left the barrier before the last one entered");
        self.case.check("broadcast", |me, process| {
            self.planner(me, process).broadcast(root, vector.bytes);
            let shared = if me == root { vec![(0, 0)] } else { vec![] };
            Buffers { inputs: vec![vector.bytes], outputs: vec![block(root, 0, vector.bytes)], shared }
        });
        for equal in [true, false] {
            let size = |rank| if equal { vector.element } else { self.case.uneven(rank, 0) };
            let at_root = |me: usize| 0..if me == root { ranks } else { 0 };
            self.case.check("gather", |me, process| {
                let planner = self.planner(me, process);
                if equal {
                    planner.gather(root, size(me), size(me))
                } else {
                    planner.gatherv(root, size(me), size)
                }
                let outputs = at_root(me).map(|rank| block(rank, 0, size(rank))).collect();
                Buffers {
                    inputs: vec![size(me)],
                    outputs,
                    shared: if me == root { self.shared(0, me) } else { vec![] },
                }
            });
            self.case.check("scatter", |me, process| {
                let planner = self.planner(me, process);
                if equal {
                    planner.scatter(root, size(me), size(me))
                } else {
                    planner.scatterv(root, size, size(me))
                }
                let shared = if me == root { self.shared(me, 0) } else { vec![] };
                Buffers { inputs: at_root(me).map(size).collect(), outputs: vec![block(root, me, size(me))], shared }
            });
        }
    }

    pub fn allgather(&self) {
        let size = |rank| self.case.uneven(rank, 0);
        let outputs: Vec<_> = (0..self.case.ranks).map(|rank| block(rank, 0, size(rank))).collect();
        self.case.check("allgather", |me, process| {
            self.planner(me, process).allgather(size);
            Buffers { inputs: vec![size(me)], outputs: outputs.clone(), shared: self.shared(0, me) }
        });
    }

    pub fn alltoall(&self, equal: bool) {
        let &Case { ranks, in_place, vector, .. } = self.case;
        let size = |from: usize, to: usize| match (equal, in_place) {
            (true, _) => vector.element,
            (false, true) => self.case.uneven(from.min(to), from.max(to)),
            (false, false) => self.case.uneven(from, to),
        };
        self.case.check("alltoall", |me, process| {
            let planner = self.planner(me, process);
            if equal {
                planner.alltoall(size(0, 0), size(0, 0))
            } else {
                planner.alltoallv(|to| size(me, to), |from| size(from, me))
            }
            let inputs: Vec<usize> = (0..ranks).map(|to| size(me, to)).collect();
            if in_place {
                process.plan.detach_input(inputs.iter().copied());
            }
            let outputs = (0..ranks).map(|from| block(from, me, size(from, me))).collect();
            Buffers { inputs, outputs, shared: (0..ranks).flat_map(|rank| self.shared(rank, rank)).collect() }
        });
    }

    /// The ranks that fold together, in the order in which their results are combined.
    fn parts(&self, commutative: bool) -> Vec<Vec<usize>> {
        let mut parts: Vec<Vec<usize>> = Vec::new();
        for (rank, &node) in self.node_of.iter().enumerate() {
            let open = if commutative { 0 } else { parts.len().saturating_sub(1) };
            match parts[open..].iter_mut().find(|part| self.node_of[part[0]] == node) {
                Some(part) => part.push(rank),
                None => parts.push(vec![rank]),
            }
        }
        parts
    }

    pub fn reductions(&self) {
        let &Case { ranks, root, vector, in_place, .. } = self.case;
        let parts = self.parts(vector.commutative);
        let folds = |index| parts.iter().filter_map(|part| left_fold(part.iter().copied(), index)).collect();
        let result: Vec<Symbol> = (0..vector.bytes).map(|index| fixed_tree(folds(index))).collect();
        let buffers = |output: &[Symbol]| Buffers {
            inputs: vec![vector.bytes],
            outputs: vec![output.to_vec()],
            shared: self.shared(0, 0),
        };
        self.case.check("allreduce", |me, process| {
            self.planner(me, process).allreduce(vector);
            buffers(&result)
        });
        self.case.check("reduce", |me, process| {
            self.planner(me, process).reduce(root, vector);
            buffers(if me == root { &result } else { &[] })
        });
        let starts = self.case.starts(ranks);
        self.case.check("reduce_scatter", |me, process| {
            self.planner(me, process).reduce_scatter(vector, &starts);
            if in_place {
                process.plan.detach_input([vector.bytes].into_iter());
            }
            buffers(&result[starts[me]..starts[me + 1]])
        });
        let runs = self.parts(false);
        let carries: Vec<_> = (0..vector.bytes).map(|index| carries(&runs, index)).collect();
        for inclusive in [true, false] {
            self.case.check("scan", |me, process| {
                self.planner(me, process).scan(vector, inclusive);
                let run = runs.partition_point(|run| run[0] <= me) - 1;
                let own = |index| left_fold(runs[run][0]..me + usize::from(inclusive), index);
                let prefix = |index: usize| carries[index][run].into_iter().chain(own(index)).reduce(combine);
                buffers(&(0..vector.bytes).filter_map(prefix).collect::<Vec<_>>())
            });
        }
    }
}

/// The documented order between nodes.
fn fixed_tree(mut values: Vec<Symbol>) -> Symbol {
    while values.len() > 1 {
        let pairs = values.len() - values.len().next_power_of_two() / 2;
        let combined = values[..2 * pairs].chunks(2).map(|pair| combine(pair[0], pair[1]));
        values = combined.chain(values[2 * pairs..].iter().copied()).collect();
    }
    values[0]
}

/// For each run, all the runs before it: going back, blocks of 1, 2, 4 ... runs, each joined on at the left.
fn carries(runs: &[Vec<usize>], index: usize) -> Vec<Option<Symbol>> {
    let mut sums: Vec<Symbol> = runs.iter().filter_map(|run| left_fold(run.iter().copied(), index)).collect();
    let mut carries = vec![None; runs.len()];
    for distance in (0..).map(|level| 1 << level).take_while(|&distance| distance < runs.len()) {
        for run in (distance..runs.len()).rev() {
            let earlier = sums[run - distance];
            carries[run] = Some(carries[run].map_or(earlier, |carry| combine(earlier, carry)));
            sums[run] = combine(earlier, sums[run]);
        }
    }
    carries
}
