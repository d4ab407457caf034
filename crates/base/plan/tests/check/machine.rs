//! Runs the plans of all ranks on symbolic bytes, in a random order and with no buffering: a send ends only when its
//! receive has begun. Panics on a deadlock, a mismatched message, a read of unset bytes or a race inside a round.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use rankwire_plan::{Area, NodeStep, Plan, Span, Step};

/// Stands for one byte: a hash of the expression that made it.
pub type Symbol = u64;
pub const UNSET: Symbol = 0;

/// Neither commutative nor associative, so equal symbols mean an equal order of combination.
pub fn combine(left: Symbol, right: Symbol) -> Symbol {
    let mixed = left.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29) ^ right.wrapping_mul(0xc2b2_ae3d_27d4_eb4f);
    (mixed ^ (mixed >> 31)).wrapping_mul(0x1656_67b1_9e37_79f9) | 1
}

fn fold(left: Vec<Symbol>, right: Vec<Symbol>) -> Vec<Symbol> {
    assert_eq!(left.len(), right.len());
    left.into_iter().zip(right).map(|(left, right)| combine(left, right)).collect()
}

#[derive(Default)]
pub struct Process {
    pub plan: Plan,
    pub memory: Vec<Symbol>,
    /// Each block's place in `memory`. They overlap for `MPI_IN_PLACE`.
    pub inputs: Vec<Range<usize>>,
    pub outputs: Vec<Range<usize>>,
    /// Added to a rank in a step, round the ring, to give a process: not zero for one side of an intercommunicator.
    pub peer_base: usize,
    /// The processes of its node, in order.
    pub node: Vec<usize>,
    /// The step in which it waits for them.
    node_step: Option<NodeStep>,
    scratch: Range<usize>,
    next_step: usize,
    unfinished: usize,
}

impl Process {
    pub fn allocate(&mut self, symbols: impl IntoIterator<Item = Symbol>) -> Range<usize> {
        let start = self.memory.len();
        self.memory.extend(symbols);
        start..self.memory.len()
    }

    fn locate(&self, span: Span) -> Range<usize> {
        let area = match span.area {
            Area::Input(block) => &self.inputs[block],
            Area::Output(block) => &self.outputs[block],
            Area::Scratch => &self.scratch,
        };
        assert!(span.offset + span.len <= area.len(), "{span:?} is out of bounds");
        area.start + span.offset..area.start + span.offset + span.len
    }

    fn read(&self, span: Span) -> Vec<Symbol> {
        let symbols = self.memory[self.locate(span)].to_vec();
        assert!(!symbols.contains(&UNSET), "{span:?} is read before it is written");
        symbols
    }

    fn write(&mut self, span: Span, symbols: &[Symbol]) {
        assert!(!matches!(span.area, Area::Input(_)), "{span:?} is an input");
        assert_eq!(span.len, symbols.len(), "the two ends disagree on a length");
        let range = self.locate(span);
        self.memory[range].copy_from_slice(symbols);
    }

    fn assert_no_race(&self, round: &[Step]) {
        let mut accesses = Vec::new();
        for step in round {
            let (read, written) = match step {
                Step::Send { span, .. } => (std::slice::from_ref(span), None),
                Step::Receive { span, .. } => (&[][..], Some(span)),
                Step::Copy { from, to } if self.locate(*from) == self.locate(*to) => continue,
                Step::Copy { from, to } => (std::slice::from_ref(from), Some(to)),
                Step::Fold { operands, into } => (self.plan.operands(operands.clone()), Some(into)),
                Step::Node(NodeStep::Broadcast { is_root: true, span, .. }) => (std::slice::from_ref(span), None),
                Step::Node(NodeStep::Broadcast { span, .. } | NodeStep::Allgather { span, .. }) => {
                    (&[][..], Some(span))
                }
                Step::Node(NodeStep::Reduce { input, output, .. }) => (std::slice::from_ref(input), Some(output)),
                // Its output is a part of its input, or apart from it.
                Step::Node(NodeStep::ReduceScatter { output, .. }) => (&[][..], Some(output)),
                Step::Node(NodeStep::Barrier) | Step::Wait => continue,
            };
            let written = written.map(|span| self.locate(*span));
            let read = read.iter().map(|span| self.locate(*span)).filter(|range| Some(range) != written.as_ref());
            accesses.extend(read.map(|range| (range, false)));
            accesses.extend(written.map(|range| (range, true)));
        }
        accesses.retain(|(range, _)| !range.is_empty());
        accesses.sort_unstable_by_key(|(range, _)| range.start);
        let (mut touched_to, mut written_to) = (0, 0);
        for (range, writes) in accesses {
            assert!(range.start >= if writes { touched_to } else { written_to }, "a race in {round:?}");
            touched_to = touched_to.max(range.end);
            written_to = if writes { range.end } else { written_to };
        }
    }
}

/// Halves of messages that wait for their other half, by (sender, receiver, whether the sender's half).
type Unmatched = HashMap<(usize, usize, bool), VecDeque<Span>>;

struct Machine<'a> {
    processes: &'a mut [Process],
    element: usize,
    unmatched: Unmatched,
    runnable: Vec<usize>,
}

impl Machine<'_> {
    fn start_round(&mut self, me: usize) {
        let process = &mut self.processes[me];
        let rest = &process.plan.steps()[process.next_step..];
        let round = rest[..=rest.iter().position(|step| *step == Step::Wait).expect("a plan ends a round")].to_vec();
        process.assert_no_race(&round);
        process.next_step += round.len();
        process.unfinished = round.len();
        let (base, count) = (process.peer_base, self.processes.len());
        for step in round {
            let process = &mut self.processes[me];
            match step {
                Step::Send { to, span } => self.offer(me, (base + to) % count, true, span),
                Step::Receive { from, span } => self.offer((base + from) % count, me, false, span),
                Step::Copy { from, to } => {
                    process.write(to, &process.read(from));
                    self.finish_step(me);
                }
                Step::Fold { operands, into } => {
                    assert!(into.len % self.element == 0, "{into:?} splits an element");
                    let values = process.plan.operands(operands).iter().map(|span| process.read(*span));
                    let result = values.reduce(fold);
                    process.write(into, &result.expect("a fold has operands"));
                    self.finish_step(me);
                }
                Step::Node(step) => self.enter(me, step),
                Step::Wait => self.finish_step(me),
            }
        }
    }

    /// A node's step happens when all its processes have come to it.
    fn enter(&mut self, me: usize, step: NodeStep) {
        assert_eq!(self.processes[me].node_step.replace(step), None, "a round has two node steps");
        let node = self.processes[me].node.clone();
        if node.iter().rev().any(|&member| self.processes[member].node_step.is_none()) {
            return;
        }
        let steps: Vec<NodeStep> = node.iter().filter_map(|&member| self.processes[member].node_step.take()).collect();
        let given = node.iter().zip(&steps).filter_map(|(&member, step)| match *step {
            NodeStep::Broadcast { is_root: true, span, .. }
            | NodeStep::Reduce { input: span, .. }
            | NodeStep::ReduceScatter { input: span, .. } => Some(self.processes[member].read(span)),
            _ => None,
        });
        let own_slices = node.iter().zip(&steps).enumerate().flat_map(|(place, (&member, step))| match *step {
            NodeStep::Allgather { span, slice } => {
                let range = NodeStep::slice(span.len, slice, place);
                self.processes[member].read(Span { offset: span.offset + range.start, len: range.len(), ..span })
            }
            _ => vec![],
        });
        let result = given.reduce(fold).unwrap_or_else(|| own_slices.collect());
        for (place, (&member, own)) in node.iter().zip(steps).enumerate() {
            match (own, step) {
                (NodeStep::Barrier, NodeStep::Barrier) => {}
                (NodeStep::Broadcast { root, is_root, span }, NodeStep::Broadcast { root: other, .. })
                    if root == other =>
                {
                    assert_eq!(is_root, place == root);
                    self.processes[member].write(span, &result)
                }
                (NodeStep::Reduce { root, output, .. }, NodeStep::Reduce { root: other, .. }) if root == other => {
                    self.processes[member].write(output, if place == root { &result } else { &[] })
                }
                (NodeStep::ReduceScatter { slice, output, .. }, NodeStep::ReduceScatter { slice: other, .. })
                    if slice == other =>
                {
                    self.processes[member].write(output, &result[NodeStep::slice(result.len(), slice, place)])
                }
                (NodeStep::Allgather { span, .. }, NodeStep::Allgather { .. }) => {
                    self.processes[member].write(span, &result)
                }
                _ => panic!("{own:?} meets {step:?}"),
            }
            self.finish_step(member);
        }
    }

    fn offer(&mut self, sender: usize, receiver: usize, sending: bool, span: Span) {
        let key = (sender, receiver, !sending);
        let Some(waiting) = self.unmatched.get_mut(&key) else {
            return self.unmatched.entry((sender, receiver, sending)).or_default().push_back(span);
        };
        let other = waiting.pop_front().expect("empty queues are removed");
        if waiting.is_empty() {
            self.unmatched.remove(&key);
        }
        let (from, to) = if sending { (span, other) } else { (other, span) };
        let symbols = self.processes[sender].read(from);
        self.processes[receiver].write(to, &symbols);
        self.finish_step(sender);
        self.finish_step(receiver);
    }

    fn finish_step(&mut self, me: usize) {
        let process = &mut self.processes[me];
        process.unfinished -= 1;
        if process.unfinished == 0 && !finished(process) {
            self.runnable.push(me);
        }
    }
}

fn finished(process: &Process) -> bool {
    process.unfinished == 0 && process.next_step == process.plan.steps().len()
}

/// Runs all but `late` as far as they get, then all to the end. Returns how many had finished without `late`.
pub fn run(processes: &mut [Process], element: usize, late: usize, random: &mut fastrand::Rng) -> usize {
    for process in processes.iter_mut() {
        process.scratch = process.allocate(vec![UNSET; process.plan.scratch_bytes()]);
    }
    let count = processes.len();
    let mut machine = Machine { processes, element, unmatched: HashMap::new(), runnable: Vec::new() };
    let mut finished_early = 0;
    for only_late in [false, true] {
        finished_early = (0..count).filter(|&me| me != late && finished(&machine.processes[me])).count();
        let starters = (0..count).filter(|&me| (me == late) == only_late && !finished(&machine.processes[me]));
        machine.runnable = starters.collect();
        while !machine.runnable.is_empty() {
            let me = machine.runnable.swap_remove(random.usize(..machine.runnable.len()));
            machine.start_round(me);
        }
    }
    assert!(machine.processes.iter().all(finished), "deadlock: {:?} wait", machine.unmatched);
    finished_early
}
