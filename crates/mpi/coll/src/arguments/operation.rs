//! One rank's arguments to one collective. Buffers have been located; `None` for one is `MPI_IN_PLACE`, which an
//! intercommunicator does not take. Ranks are in range, and a side with blocks has one for each remote rank.

use std::rc::Rc;

use rankwire_engine::{Buffer, Engine, Error, ErrorClass, RequestId, Result};
use rankwire_gpu::Device;
use rankwire_plan::Neighbours;
use rankwire_plan::inter::Root;
use rankwire_settings::GpuOrder;

use super::blocks::Blocks;
use super::operator::Operator;
use crate::arguments::mark::{Mark, Name};
use crate::memory::Memory;
use crate::participants::Participants;
use crate::tuning::COPIED_AT_START;

#[derive(Clone, Debug)]
pub enum Kind {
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
    pub kind: Kind,
    pub input: Blocks,
    pub output: Blocks,
    pub operator: Option<Operator>,
    /// One side is, or is a block of, the other.
    pub in_place: bool,
    /// Whether it must come after the work in the GPU's default stream.
    is_ordered: bool,
}

impl Operation {
    #[inline(always)]
    fn new(kind: Kind, input: Blocks, output: Blocks, in_place: bool) -> Self {
        Self { kind, input, output, operator: None, in_place, is_ordered: true }
    }

    /// For buffers that are known to be ready, so that the GPU's default stream is not waited for.
    pub fn unordered(self) -> Self {
        Self { is_ordered: false, ..self }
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
        Self { kind, input, output: Blocks::One(output), operator: Some(operator), in_place, is_ordered: true }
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
        Self { kind: Kind::ReduceScatter, input, output, operator: Some(operator), in_place, is_ordered: true }
    }

    #[inline(always)]
    pub(crate) fn name(&self) -> Name {
        match self.kind {
            Kind::Barrier => Name::Barrier,
            Kind::Broadcast(_) => Name::Broadcast,
            Kind::Gather { equal, .. } => Name::rooted(true, equal),
            Kind::Scatter { equal, .. } => Name::rooted(false, equal),
            Kind::Allgather => Name::Allgather,
            Kind::Alltoall if matches!(self.output, Blocks::Equal { .. }) => Name::Alltoall,
            Kind::Alltoall => Name::Alltoallv,
            Kind::Neighbours(_) => Name::Neighbours,
            Kind::Reduce(_) | Kind::ReduceLocal => Name::Reduce,
            Kind::Allreduce => Name::Allreduce,
            Kind::ReduceScatter => Name::ReduceScatter,
            Kind::Scan { inclusive: true } => Name::Scan,
            Kind::Scan { inclusive: false } => Name::Exscan,
        }
    }

    /// The root that all ranks name, or 0. Those of an intercommunicator name theirs in three ways.
    #[inline(always)]
    pub(crate) fn root(&self, ranks: &Participants) -> usize {
        match self.kind {
            Kind::Broadcast(Root::Rank(root))
            | Kind::Reduce(Root::Rank(root))
            | Kind::Gather { root: Root::Rank(root), .. }
            | Kind::Scatter { root: Root::Rank(root), .. }
                if !ranks.inter =>
            {
                root
            }
            _ => 0,
        }
    }

    /// It has no digest yet.
    #[inline(always)]
    pub(crate) fn mark(&self, ranks: &Participants) -> Mark {
        match &self.operator {
            Some(operator) => operator.mark(self.name()),
            None => Mark::moving(self.name(), self.root(ranks)),
        }
    }

    /// The length of a reduction's vector, or 0.
    #[inline(always)]
    pub(crate) fn reduced_bytes(&self) -> usize {
        self.operator.as_ref().map_or(0, |_| self.input.find(0).0.len().max(self.output.find(0).0.len()) as usize)
    }

    /// The length of this rank's longest buffer.
    pub(crate) fn bytes(&self) -> usize {
        self.buffers().map(Buffer::len).max().unwrap_or(0) as usize
    }

    /// The length of the larger side, were all its blocks as long as the longest. Ranks that agree on a call in which
    /// all exchange data get the same.
    pub(crate) fn common_bytes(&self, ranks: &Participants) -> usize {
        let padded = |side: &Blocks| ranks.peers * (0..ranks.peers).map(|block| side.size(block)).max().unwrap_or(0);
        match self.kind {
            Kind::Allgather | Kind::Alltoall => padded(&self.output),
            Kind::ReduceScatter => padded(&self.input),
            _ => self.reduced_bytes(),
        }
    }

    /// Whether this rank knows that no rank has any data. Such a call is not counted, so a rank may leave it out.
    #[inline(always)]
    pub(crate) fn is_empty(&self, ranks: &Participants) -> bool {
        let name = self.name();
        name != Name::Barrier && !name.is_sparse() && !ranks.inter && self.buffers().next().is_none()
    }

    /// The sizes of the block that a rank sends itself and of its place, in a call where all ranks exchange blocks.
    #[inline(always)]
    pub(crate) fn own_block(&self, ranks: &Participants) -> Option<(usize, usize)> {
        let is_exchange = self.name().is_exchange() && !ranks.inter;
        is_exchange.then(|| (self.input.size(ranks.me), self.output.size(ranks.me)))
    }

    /// Whether the output overlaps input that has yet to be read, so that the input must be copied first.
    #[inline(always)]
    pub(crate) fn overwrites_input(&self) -> bool {
        let start = |side: &Blocks| side.buffers().iter().find(|buffer| !buffer.is_empty()).map(Buffer::first_byte);
        match self.kind {
            // Programs also give one buffer for both sides, without saying so.
            Kind::Alltoall => self.in_place || start(&self.input) == start(&self.output),
            Kind::ReduceScatter => self.in_place,
            _ => false,
        }
    }

    #[inline(always)]
    pub(crate) fn is_on_host(&self) -> bool {
        self.input.is_on_host() && self.output.is_on_host()
    }

    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.output.buffers().iter().chain(self.input.buffers()).filter(|buffer| !buffer.is_empty())
    }

    /// Replaces a short input on the host by a copy, which must outlive the operation. Programs start a nonblocking
    /// call on a variable that is gone before their wait, and other MPIs happen to have read it by then.
    pub(crate) fn detach_short_input(&mut self, engine: &mut Engine, ranks: &Participants) -> Option<Memory> {
        let input = match self.kind {
            Kind::Broadcast(Root::Me) => &mut self.output,
            Kind::Broadcast(Root::Rank(root)) if root == ranks.me && !ranks.inter => &mut self.output,
            _ => &mut self.input,
        };
        let (Blocks::One(all) | Blocks::Equal { all, .. } | Blocks::Ranges { all, .. }) = input else { return None };
        let is_short = !self.in_place && all.is_on_host() && (1..=COPIED_AT_START).contains(&all.len());
        is_short.then(|| Memory::copy_of(engine, all).ok())?.inspect(|copy| *all = copy.buffer().clone())
    }

    /// The length of this rank's buffers together.
    pub(crate) fn local_bytes(&self) -> u64 {
        self.buffers().map(Buffer::len).sum()
    }

    /// The first GPU that holds any of the buffers.
    pub(crate) fn device(&self) -> Option<Device> {
        self.buffers().find_map(|buffer| buffer.place().device())
    }

    /// A request that completes when the buffers may be touched. Each start asks once, and its steps never do.
    #[inline(always)]
    pub(crate) fn after_default_stream(&self, engine: &mut Engine, order: GpuOrder) -> Result<RequestId> {
        if self.is_on_host() {
            return Ok(RequestId::DONE);
        }
        engine.after_default_stream(self.buffers(), self.is_ordered.then_some(order))
    }
}

#[cold]
pub(crate) fn too_long_for_itself(sent: usize, room: usize) -> Error {
    let message = format!("this rank sends itself {sent} bytes but has room for {room}: give both sides one size");
    Error::new(ErrorClass::Truncate, message)
}

#[cold]
pub(crate) fn broadcast_too_long(root: usize, sent: usize, room: usize) -> Error {
    let message =
        format!("rank {root} broadcasts {sent} bytes but this rank has room for {room}: give the root's count");
    Error::new(ErrorClass::Truncate, message)
}
