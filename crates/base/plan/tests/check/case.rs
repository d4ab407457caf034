//! A random instance of a collective, and the means to state its right answer.

use std::ops::Range;

use rankwire_plan::{Area, Thresholds, Vector};

use crate::machine::{self, Process, Symbol, UNSET, combine};

/// Byte `index` of input block `block` at process `owner`.
pub fn symbol(owner: usize, block: usize, index: usize) -> Symbol {
    combine(combine(owner as u64 + 1, block as u64 + 1), index as u64 + 1)
}

pub fn block(owner: usize, block: usize, len: usize) -> Vec<Symbol> {
    (0..len).map(|index| symbol(owner, block, index)).collect()
}

/// The left fold of the `owners`' bytes at `index`.
pub fn left_fold(owners: impl IntoIterator<Item = usize>, index: usize) -> Option<Symbol> {
    owners.into_iter().map(|owner| symbol(owner, 0, index)).reduce(combine)
}

/// One process's buffers: the sizes of its input blocks, and what each output block must hold afterwards.
#[derive(Default)]
pub struct Buffers {
    pub inputs: Vec<usize>,
    pub outputs: Vec<Vec<Symbol>>,
    /// `MPI_IN_PLACE`: pairs of an input block and an output block that start at one address.
    pub shared: Vec<(usize, usize)>,
}

#[derive(Debug)]
pub struct Case {
    pub seed: u64,
    pub ranks: usize,
    pub root: usize,
    pub in_place: bool,
    pub vector: Vector,
    /// Small, so that a few bytes reach every algorithm.
    pub thresholds: Thresholds,
}

impl Case {
    pub fn new(seed: u64, ranks: usize) -> Case {
        let mut random = fastrand::Rng::with_seed(seed);
        let element = random.usize(1..=3);
        let elements = if ranks > 64 { random.usize(1..=3) } else { random.usize(0..=20) };
        let vector = Vector { bytes: elements * element, element, commutative: random.bool() };
        let mut around = |size: usize| if random.bool() { 1 << 30 } else { random.usize(1..=size.max(1)) };
        let thresholds = Thresholds {
            few_ranks: around(4).min(8),
            window: around(ranks),
            bundled_block: around(2),
            bundled_total: around(2),
            ring_block: around(2) - 1,
            leader_total: around(ranks),
            broadcast_piece: around(vector.bytes),
            sliced_fold: around(vector.bytes / 2),
            halving: around(vector.bytes),
            reduction_piece: around(vector.bytes).max(vector.bytes / 3),
        };
        Case { seed, ranks, root: random.usize(..ranks), in_place: random.bool(), vector, thresholds }
    }

    /// A size from 0 to 3 for the block that `from` sends `to`.
    pub fn uneven(&self, from: usize, to: usize) -> usize {
        (combine(self.seed, symbol(from, to, 0)) >> 40) as usize % 4
    }

    /// Where `parts` uneven shares of the vector start, and where the last ends.
    pub fn starts(&self, parts: usize) -> Vec<usize> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let Vector { bytes, element, .. } = self.vector;
        let mut starts: Vec<usize> = (1..parts).map(|_| random.usize(..=bytes / element) * element).collect();
        starts.extend([0, bytes]);
        starts.sort_unstable();
        starts
    }

    /// Plans and runs every process, and checks the outputs. Returns how many ended before `root` began.
    pub fn check(&self, name: &str, mut prepare: impl FnMut(usize, &mut Process) -> Buffers) -> usize {
        let _context = OnPanic(name, self);
        let (mut processes, mut expected) = (Vec::new(), Vec::new());
        for me in 0..self.ranks {
            let mut process = Process::default();
            let buffers = prepare(me, &mut process);
            if (self.seed as usize + me).is_multiple_of(3) {
                process.plan.stage_folds(|area| area == Area::Scratch);
            }
            lay_out(me, &mut process, &buffers);
            processes.push(process);
            expected.push(buffers.outputs);
        }
        let early =
            machine::run(&mut processes, self.vector.element, self.root, &mut fastrand::Rng::with_seed(self.seed));
        for (me, (process, expected)) in processes.iter().zip(expected).enumerate() {
            for (index, (range, expected)) in process.outputs.iter().zip(expected).enumerate() {
                assert_eq!(process.memory[range.clone()], expected, "output block {index} of process {me}");
            }
        }
        early
    }
}

fn lay_out(me: usize, process: &mut Process, buffers: &Buffers) {
    let inputs = buffers.inputs.iter().enumerate().map(|(index, &len)| process.allocate(block(me, index, len)));
    let inputs: Vec<Range<usize>> = inputs.collect();
    process.outputs = buffers.outputs.iter().map(|output| process.allocate(vec![UNSET; output.len()])).collect();
    for &(input, output) in &buffers.shared {
        process.outputs[output] = inputs[input].start..inputs[input].start + buffers.outputs[output].len();
    }
    process.inputs = inputs;
}

struct OnPanic<'a>(&'a str, &'a Case);

impl Drop for OnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("in {}: {:?}", self.0, self.1);
        }
    }
}
