//! An operation as the board sees it: blocks in, blocks out, and one length that all ranks know.

use std::ops::Range;

use rankwire_datatype::Reducer;

use crate::collectives::Party;
use crate::operation::Kind;
use crate::{Blocks, Operation, Root};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Barrier,
    Broadcast(usize),
    Allgather,
    Alltoall,
    /// To a root, or to all.
    Reduce(Option<usize>),
    ReduceScatter,
}

pub struct Shape<'a> {
    pub form: Form,
    pub reducer: Option<&'a Reducer>,
    /// The longest block.
    pub len: usize,
    /// The most blocks that a side has at any rank.
    pub width: usize,
    pub input: &'a Blocks,
    pub output: &'a Blocks,
    /// How many blocks each side has at this rank.
    pub inputs: usize,
    pub outputs: usize,
    pub overwrites_input: bool,
}

impl<'a> Shape<'a> {
    /// `None` for what the board does not do.
    #[inline(always)]
    pub fn of(operation: &'a Operation, &Party { me, peers, .. }: &Party) -> Option<Self> {
        let Operation { kind, input, output, operator, .. } = operation;
        let reducer = match operator {
            Some(operator) => Some(operator.reducer()?),
            None => None,
        };
        let (form, len, inputs, outputs) = match (kind, input, output) {
            (Kind::Barrier, ..) => (Form::Barrier, 0, 0, 0),
            (&Kind::Broadcast(Root::Rank(root)), ..) => {
                (Form::Broadcast(root), output.size(0), usize::from(me == root), usize::from(me != root))
            }
            (Kind::Allgather, _, Blocks::Equal { .. }) => (Form::Allgather, output.size(0), 1, peers),
            (Kind::Allgather, ..) => (Form::Allgather, (0..peers).map(|block| output.size(block)).max()?, 1, peers),
            (Kind::Alltoall, _, Blocks::Equal { .. }) => (Form::Alltoall, output.size(0), peers, peers),
            (&Kind::Reduce(Root::Rank(root)), ..) => {
                (Form::Reduce(Some(root)), input.size(0), 1, usize::from(me == root))
            }
            (Kind::Allreduce, ..) => (Form::Reduce(None), input.size(0), 1, 1),
            (Kind::ReduceScatter, Blocks::Equal { .. }, _) => (Form::ReduceScatter, input.size(0), peers, 1),
            _ => return None,
        };
        let input = if matches!(form, Form::Broadcast(_)) { output } else { input };
        let (width, overwrites_input) = (inputs.max(outputs).max(1), operation.overwrites_input());
        Some(Self { form, reducer, len, width, input, output, inputs, outputs, overwrites_input })
    }

    /// The size of the larger side.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.len * self.width
    }

    #[inline(always)]
    pub fn element(&self) -> usize {
        self.reducer.map_or(1, |reducer| reducer.basic().size() as usize)
    }

    /// A digest of what a rank that works on the others' buffers takes to be the same for them.
    pub fn terms(&self, segment: &Range<usize>) -> u64 {
        let (form, root) = match self.form {
            Form::Barrier => (0, 0),
            Form::Broadcast(root) => (1, root),
            Form::Allgather => (2, 0),
            Form::Alltoall => (3, 0),
            Form::Reduce(root) => (4, root.unwrap_or(usize::MAX)),
            Form::ReduceScatter => (5, 0),
        };
        let blocks = (0..if self.form == Form::Allgather { self.outputs } else { 0 }).map(|it| self.output.size(it));
        let words = [form, root, self.len, self.element(), segment.start].into_iter().chain(blocks);
        words.fold(0, |digest, word| (digest ^ word as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(31))
    }

    /// Cuts a range of every block so that a side has at most about `limit` bytes. There is always one.
    pub fn segments(&self, range: Range<usize>, limit: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let is_whole = range.len() * self.width <= limit;
        let step = if is_whole { limit } else { (limit / self.width).next_multiple_of(256 * self.element()) };
        (range.start..range.end.max(range.start + 1)).step_by(step).map(move |start| start..range.end.min(start + step))
    }
}
