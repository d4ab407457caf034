//! The collectives that combine data, and `MPI_Reduce_local`.

use rankwire_coll::{Blocks, Operation, Operator, Root};

use super::sides::consecutive_blocks;
use super::{Part, perform};
use crate::api::operators::OpObject;
use crate::prelude::*;

#[inline(always)]
pub(crate) fn operator(mpi: &Mpi, comm: &CommRef, op: &OpRef, datatype: &TypeRef) -> Result<Operator> {
    match &**op {
        OpObject::Predefined(op) => comm.collectives().operator(*op, datatype.core()),
        OpObject::User(_) => uncached_operator(mpi, op, datatype),
    }
}

fn uncached_operator(mpi: &Mpi, op: &OpRef, datatype: &TypeRef) -> Result<Operator> {
    match &**op {
        OpObject::Predefined(op) => Operator::predefined(*op, datatype.core()),
        OpObject::User(user) => Ok(Operator::user(datatype.core().clone(), user.commutative, user.bind(mpi, datatype))),
    }
}

/// The arguments that every reduction has. `MPI_Reduce_scatter` has a count for each rank.
pub struct Reduction<C = usize, T = TypeRef, O = OpRef> {
    pub input: Address,
    pub output: Address,
    pub count: C,
    pub datatype: T,
    pub op: O,
}

type LaterReduction = Reduction<Later<usize>, Later<TypeRef>, Later<OpRef>>;

impl<C, T, O> Reduction<C, T, O> {
    /// One buffer given for both sides can only mean the same as `MPI_IN_PLACE`.
    #[inline(always)]
    fn is_in_place(&self, mpi: &Mpi, comm: &CommRef) -> bool {
        !comm.collectives().is_inter() && (mpi.is_in_place(self.input) || self.input == self.output)
    }
}

#[inline(always)]
pub fn reduce(mpi: &mut Mpi, call: LaterReduction, root: Rank, comm: CommRef, how: How) -> Result<()> {
    let Part { root, is_root, has_block } = Part::new(comm.collectives(), root)?;
    if root == Root::Idle {
        // Its other arguments mean nothing, and it does as little in a broadcast.
        return perform(mpi, &comm, how, Operation::broadcast(root, Buffer::EMPTY));
    }
    let (count, datatype) = (call.count.get(mpi)?, call.datatype.get(mpi)?);
    let operator = operator(mpi, &comm, &call.op.get(mpi)?, &datatype)?;
    let in_place = is_root && call.is_in_place(mpi, &comm);
    let given = if has_block { count } else { 0 };
    let input = if in_place { None } else { Some(mpi.buffer(call.input, given, &datatype)?) };
    let output = mpi.buffer(call.output, if is_root { count } else { 0 }, &datatype)?;
    perform(mpi, &comm, how, Operation::reduce(root, operator, input, output))
}

/// Whether the call is in place, its input and its output.
#[inline(always)]
pub(crate) fn allreduce_buffers(mpi: &mut Mpi, call: &Reduction, comm: &CommRef) -> Result<(bool, Buffer, Buffer)> {
    let in_place = call.is_in_place(mpi, comm);
    let input = mpi.buffer(if in_place { call.output } else { call.input }, call.count, &call.datatype)?;
    Ok((in_place, input, mpi.buffer(call.output, call.count, &call.datatype)?))
}

#[inline(always)]
pub fn allreduce(mpi: &mut Mpi, call: Reduction, comm: CommRef, how: How) -> Result<()> {
    let (in_place, input, output) = allreduce_buffers(mpi, &call, &comm)?;
    let operator = operator(mpi, &comm, &call.op, &call.datatype)?;
    perform(mpi, &comm, how, Operation::allreduce(operator, (!in_place).then_some(input), output))
}

fn prefix(mpi: &mut Mpi, inclusive: bool, call: Reduction, comm: CommRef, how: How) -> Result<()> {
    if comm.collectives().is_inter() {
        return Err(Error::new(ErrorClass::Comm, "a scan is not defined on an intercommunicator: merge it first"));
    }
    let (operator, in_place) = (operator(mpi, &comm, &call.op, &call.datatype)?, call.is_in_place(mpi, &comm));
    let input = if in_place { None } else { Some(mpi.buffer(call.input, call.count, &call.datatype)?) };
    let uses_output = inclusive || in_place || comm.collectives().me() > 0;
    let output = mpi.buffer(call.output, if uses_output { call.count } else { 0 }, &call.datatype)?;
    perform(mpi, &comm, how, Operation::scan(inclusive, operator, input, output))
}

pub fn scan(mpi: &mut Mpi, call: Reduction, comm: CommRef, how: How) -> Result<()> {
    prefix(mpi, true, call, comm, how)
}

pub fn exscan(mpi: &mut Mpi, call: Reduction, comm: CommRef, how: How) -> Result<()> {
    prefix(mpi, false, call, comm, how)
}

/// `blocks` makes the input at an address; this rank's share of the result has `count` elements.
fn scattered<C>(
    mpi: &mut Mpi,
    call: &Reduction<C>,
    count: usize,
    comm: &CommRef,
    blocks: impl FnOnce(&mut Mpi, Address) -> Result<Blocks>,
) -> Result<Operation> {
    let (operator, in_place) = (operator(mpi, comm, &call.op, &call.datatype)?, call.is_in_place(mpi, comm));
    let input = blocks(mpi, if in_place { call.output } else { call.input })?;
    let output = if in_place { None } else { Some(mpi.buffer(call.output, count, &call.datatype)?) };
    Ok(Operation::reduce_scatter(operator, comm.collectives().me(), input, output))
}

pub fn reduce_scatter(mpi: &mut Mpi, call: Reduction<Array<usize>>, comm: CommRef, how: How) -> Result<()> {
    let counts = call.count.read(mpi, comm.comm_context().local().size() as usize)?;
    let blocks = |mpi: &mut Mpi, address| consecutive_blocks(mpi, address, &counts, &call.datatype);
    let operation = scattered(mpi, &call, counts[comm.collectives().me()], &comm, blocks)?;
    perform(mpi, &comm, how, operation)
}

pub fn reduce_scatter_block(mpi: &mut Mpi, call: Reduction, comm: CommRef, how: How) -> Result<()> {
    let (count, ranks) = (call.count, comm.comm_context().local().size() as usize);
    let first = |address| Data { address, count, datatype: call.datatype.clone() };
    let operation = scattered(mpi, &call, count, &comm, |mpi, address| first(address).equal_blocks(mpi, ranks))?;
    perform(mpi, &comm, how, operation)
}

pub fn reduce_local(mpi: &mut Mpi, call: Reduction) -> Result<()> {
    let Reduction { input: inbuf, output: inoutbuf, count, datatype, op } = call;
    let operator = uncached_operator(mpi, &op, &datatype)?;
    let (input, inout) = (mpi.buffer(inbuf, count, &datatype)?, mpi.buffer(inoutbuf, count, &datatype)?);
    // On other MPIs the function gets the program's own buffers, and some touch the gaps in them.
    if let OpObject::User(user) = &*op
        && input.is_on_host()
        && inout.is_on_host()
        && (1..=i32::MAX as usize).contains(&count)
    {
        let function = user.bind(mpi, &datatype);
        mpi.unlocked(|| function(inbuf.0, inoutbuf.0, count));
        return Ok(());
    }
    rankwire_coll::reduce_local(mpi, operator, input, inout)
}
