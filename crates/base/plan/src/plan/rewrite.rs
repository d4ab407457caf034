//! Changes to a finished plan for what only its own rank knows. They leave its messages as they are.

use super::{Area, NodeStep, Plan, Span, Step};

impl Plan {
    /// Makes a finished plan work from a copy of its input blocks, so that its output may overlap them in any way.
    /// The other uses of `MPI_IN_PLACE`, where an input block is exactly an output block, need no such help.
    pub fn detach_input(&mut self, block_sizes: impl Iterator<Item = usize>) {
        let mut steps = std::mem::take(&mut self.steps);
        self.scratch_in_use = self.scratch;
        let copies: Vec<Span> = block_sizes.map(|len| self.reserve(len)).collect();
        for (block, &copy) in copies.iter().enumerate() {
            self.copy(Span::input(block, copy.len), copy);
        }
        self.wait();
        let read_spans = steps.iter_mut().filter_map(|step| match step {
            Step::Send { span, .. } | Step::Copy { from: span, .. } => Some(span),
            Step::Node(NodeStep::Reduce { input, .. } | NodeStep::ReduceScatter { input, .. }) => Some(input),
            _ => None,
        });
        for span in read_spans.chain(&mut self.operands) {
            if let Area::Input(block) = span.area {
                *span = copies[block].part(span.offset..span.offset + span.len);
            }
        }
        self.steps.append(&mut steps);
    }

    /// Makes folds use scratch in place of the areas that are not `foldable`, such as those with gaps.
    pub fn stage_folds(&mut self, foldable: impl Fn(Area) -> bool) {
        let in_use = self.scratch;
        for step in std::mem::take(&mut self.steps) {
            let Step::Fold { operands, into } = step else {
                if step == Step::Wait {
                    self.wait()
                } else {
                    self.steps.push(step)
                }
                continue;
            };
            self.scratch_in_use = in_use;
            for index in operands.clone() {
                let operand = self.operands[index];
                if !foldable(operand.area) {
                    self.operands[index] = self.reserve(operand.len);
                    self.copy(operand, self.operands[index]);
                }
            }
            self.wait();
            let result = if foldable(into.area) { into } else { self.reserve(into.len) };
            self.steps.extend([Step::Fold { operands, into: result }, Step::Wait]);
            self.copy(result, into);
        }
    }
}
