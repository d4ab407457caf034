//! One rank's arguments to one collective. Buffers have been located; `None` for one is `MPI_IN_PLACE`, which an
//! intercommunicator does not take. Ranks are in range, and a side with blocks has one for each remote rank.

use std::rc::Rc;

use rankwire_engine::{Buffer, Channel, Engine, Result};
use rankwire_gpu::Device;

use crate::{Blocks, Neighbours, Operator, Root};

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Barrier,
    Broadcast(Root),
    /// `equal` is whether all ranks know that all blocks have one size.
    Gather {
        root: Root,
        equal: bool,
    },
    Scatter {
        root: Root,
        equal: bool,
    },
    Allgather,
    Alltoall,
    Neighbours(Rc<Neighbours>),
    Reduce(Root),
    Allreduce,
    /// The input's blocks are consecutive, one for each local rank.
    ReduceScatter,
    Scan {
        inclusive: bool,
    },
    ReduceLocal,
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub(crate) kind: Kind,
    pub(crate) input: Blocks,
    pub(crate) output: Blocks,
    pub(crate) operator: Option<Operator>,
    /// One side is, or is a block of, the other.
    pub(crate) in_place: bool,
}

impl Operation {
    #[inline(always)]
    fn new(kind: Kind, input: Blocks, output: Blocks, in_place: bool) -> Self {
        Self { kind, input, output, operator: None, in_place }
    }

    #[inline(always)]
    pub fn barrier() -> Self {
        Self::new(Kind::Barrier, Blocks::NONE, Blocks::NONE, false)
    }

    #[inline(always)]
    pub fn broadcast(root: Root, data: Buffer) -> Self {
        Self::new(Kind::Broadcast(root), Blocks::NONE, Blocks::One(data), false)
    }

    #[inline(always)]
    fn collecting(kind: Kind, me: usize, input: Option<Buffer>, output: Blocks) -> Self {
        let in_place = input.is_none();
        Self::new(kind, Blocks::One(input.unwrap_or_else(|| output.block(me))), output, in_place)
    }

    /// `equal` is false for the `v` form. Only the root has an output, or may work in place.
    #[inline(always)]
    pub fn gather(root: Root, equal: bool, me: usize, input: Option<Buffer>, output: Blocks) -> Self {
        Self::collecting(Kind::Gather { root, equal }, me, input, output)
    }

    /// `equal` is false for the `v` form. Only the root has an input, or may work in place.
    #[inline(always)]
    pub fn scatter(root: Root, equal: bool, me: usize, input: Blocks, output: Option<Buffer>) -> Self {
        let (in_place, output) = (output.is_none(), output.unwrap_or_else(|| input.block(me)));
        Self::new(Kind::Scatter { root, equal }, input, Blocks::One(output), in_place)
    }

    /// The output is `Equal` at all ranks or `Ranges` at all.
    #[inline(always)]
    pub fn allgather(me: usize, input: Option<Buffer>, output: Blocks) -> Self {
        Self::collecting(Kind::Allgather, me, input, output)
    }

    /// Both sides are `Equal` at all ranks, or neither is at any.
    #[inline(always)]
    pub fn alltoall(input: Option<Blocks>, output: Blocks) -> Self {
        let in_place = input.is_none();
        Self::new(Kind::Alltoall, input.unwrap_or_else(|| output.clone()), output, in_place)
    }

    /// The input has a block for each destination, and the output one for each source.
    pub fn neighbours(neighbours: Rc<Neighbours>, input: Blocks, output: Blocks) -> Self {
        Self::new(Kind::Neighbours(neighbours), input, output, false)
    }

    #[inline(always)]
    pub(crate) fn folding(kind: Kind, operator: Operator, input: Option<Buffer>, output: Buffer) -> Self {
        let (in_place, input) = (input.is_none(), Blocks::One(input.unwrap_or_else(|| output.clone())));
        Self { kind, input, output: Blocks::One(output), operator: Some(operator), in_place }
    }

    /// A buffer that this rank does not use is empty; the others are equally long, as in all reductions.
    #[inline(always)]
    pub fn reduce(root: Root, operator: Operator, input: Option<Buffer>, output: Buffer) -> Self {
        Self::folding(Kind::Reduce(root), operator, input, output)
    }

    #[inline(always)]
    pub fn allreduce(operator: Operator, input: Option<Buffer>, output: Buffer) -> Self {
        Self::folding(Kind::Allreduce, operator, input, output)
    }

    /// Rank 0's output in an exclusive scan may be empty.
    pub fn scan(inclusive: bool, operator: Operator, input: Option<Buffer>, output: Buffer) -> Self {
        Self::folding(Kind::Scan { inclusive }, operator, input, output)
    }

    /// The input is `Equal`, or `Ranges` that follow each other from 0, with a block for each local rank. In place,
    /// the result goes to its start.
    pub fn reduce_scatter(operator: Operator, me: usize, input: Blocks, output: Option<Buffer>) -> Self {
        let in_place = output.is_none();
        let output = Blocks::One(output.unwrap_or_else(|| input.find(me).0.part(0..input.size(me) as u64)));
        Self { kind: Kind::ReduceScatter, input, output, operator: Some(operator), in_place }
    }

    /// Whether the output overlaps input that has yet to be read, so that the input must be copied first.
    #[inline]
    pub(crate) fn overwrites_input(&self) -> bool {
        self.in_place && matches!(self.kind, Kind::Alltoall | Kind::ReduceScatter)
    }

    #[inline(always)]
    pub(crate) fn is_on_host(&self) -> bool {
        self.input.buffers().iter().all(Buffer::is_on_host) && self.output.buffers().iter().all(Buffer::is_on_host)
    }

    pub(crate) fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.output.buffers().iter().chain(self.input.buffers()).filter(|buffer| !buffer.is_empty())
    }

    /// The first GPU that holds any of the buffers.
    pub(crate) fn device(&self) -> Option<Device> {
        self.buffers().find_map(|buffer| buffer.place().device())
    }

    /// Orders our GPU work after the program's.
    pub(crate) fn admit(&self, engine: &mut Engine, channel: Option<&Channel>) -> Result<()> {
        let order = channel.map_or(engine.settings().gpu_order, |channel| channel.gpu_order.get());
        self.buffers().try_for_each(|buffer| engine.admit(buffer, order))
    }
}
