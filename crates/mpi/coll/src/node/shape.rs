//! An operation as the segment sees it: blocks in, blocks out, and one length that all members know.

use std::ops::Range;

pub use rankwire_coll_shm::Form;
use rankwire_coll_shm::Signature;
use rankwire_datatype::Reducer;

use crate::arguments::mark::Mark;
use crate::arguments::operation::Kind;
use crate::arguments::{Blocks, Operation, Operator, Root};
use crate::tuning::DEVICE_WORK;

pub struct Shape<'a> {
    pub form: Form,
    pub operator: Option<&'a Operator>,
    /// The longest block.
    pub len: usize,
    /// The most blocks that a side has at any member.
    pub width: usize,
    pub input: &'a Blocks,
    pub output: &'a Blocks,
    /// How many blocks each side has at this member.
    pub inputs: usize,
    pub outputs: usize,
    pub overwrites_input: bool,
    /// False for a broadcast into a buffer that is too short.
    pub fits: bool,
}

/// Set in a signature's length that is a digest of uneven sizes.
pub const UNEVEN: usize = 1 << 62;

/// `root` is a reduction's, for which its mark has no room.
#[inline(always)]
pub fn signature(mark: Mark, root: usize, len: usize) -> Signature {
    Signature::new(u32::from(mark.0) << 8 | u32::from(root as u8), len)
}

pub fn mark_and_root(signature: Signature) -> (Mark, usize) {
    (Mark((signature.kind() >> 8) as u16), usize::from(signature.kind() as u8))
}

/// An alignment that is enough for the GPU's kernel.
pub fn kernel_alignment(reducer: &Reducer) -> usize {
    (1 << reducer.basic().size().trailing_zeros()).min(8)
}

impl<'a> Shape<'a> {
    #[inline(always)]
    pub fn of(operation: &'a Operation, me: usize, members: usize) -> Self {
        let Operation { kind, input, output, operator, .. } = operation;
        let longest = |blocks: &Blocks| match blocks {
            Blocks::Equal { size, .. } => *size as usize,
            _ => (0..members).map(|block| blocks.size(block)).max().unwrap_or(0),
        };
        let (form, len, inputs, outputs) = match *kind {
            Kind::Barrier => (Form::Barrier, 0, 0, 0),
            Kind::Broadcast(Root::Rank(root)) => {
                (Form::Broadcast(root), output.size(0), usize::from(me == root), usize::from(me != root))
            }
            Kind::Allgather => (Form::Allgather, longest(output), 1, members),
            Kind::Alltoall if matches!(output, Blocks::Equal { .. }) => {
                (Form::Alltoall, longest(output), members, members)
            }
            Kind::Alltoall => (Form::Alltoallv, 0, members, members),
            Kind::Reduce(Root::Rank(root)) => (Form::Reduce(Some(root)), input.size(0), 1, usize::from(me == root)),
            Kind::Allreduce => (Form::Reduce(None), input.size(0), 1, 1),
            Kind::ReduceScatter => (Form::ReduceScatter, longest(input), members, 1),
            Kind::Scan { inclusive } => (Form::Scan { inclusive }, input.size(0), 1, usize::from(inclusive || me > 0)),
            _ => unreachable!("{kind:?} does not run on a segment"),
        };
        let input = if matches!(form, Form::Broadcast(_)) { output } else { input };
        let (width, overwrites_input) = (inputs.max(outputs).max(1), operation.overwrites_input());
        Self {
            form,
            operator: operator.as_ref(),
            len,
            width,
            input,
            output,
            inputs,
            outputs,
            overwrites_input,
            fits: true,
        }
    }

    /// The side whose blocks' sizes all members know, if those may differ.
    #[inline(always)]
    fn uneven_side(&self) -> Option<&Blocks> {
        let side = match self.form {
            Form::Allgather => self.output,
            Form::ReduceScatter => self.input,
            _ => return None,
        };
        (!matches!(side, Blocks::Equal { .. })).then_some(side)
    }

    #[inline(always)]
    pub fn signature_length(&self) -> usize {
        let Some(side) = self.uneven_side() else { return self.len };
        let mix =
            |digest: usize, block| (digest ^ side.size(block)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(31);
        (0..self.width).fold(0, mix) | UNEVEN
    }

    /// The size of the larger side.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.len * self.width
    }

    #[inline(always)]
    pub fn element(&self) -> usize {
        self.operator.map_or(1, Operator::element)
    }

    pub fn reducer(&self) -> Option<&'a Reducer> {
        self.operator.and_then(Operator::reducer)
    }

    /// Whether the members first ask each other if all their buffers are on GPUs.
    #[inline(always)]
    pub fn suits_devices(&self) -> bool {
        self.bytes() >= DEVICE_WORK && self.operator.is_none_or(|operator| operator.reducer().is_some())
    }

    /// Cuts a range of every block so that a side has at most about `limit` bytes. There is always one part.
    #[inline(always)]
    pub fn parts(&self, range: Range<usize>, limit: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let is_whole = range.len() * self.width <= limit;
        let step = if is_whole { limit } else { (limit / self.width).next_multiple_of(256 * self.element()) };
        let next = move |start: &usize| Some(start + step).filter(|&next| next < range.end);
        std::iter::successors(Some(range.start), next).map(move |start| start..range.end.min(start + step))
    }
}
