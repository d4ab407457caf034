//! The collectives that combine data, and `MPI_Reduce_local`.

use rankwire_coll::{Blocks, Operation, Operator, Root};

use super::sides::{consecutive_blocks, equal_blocks};
use super::{Part, is_blocking, perform};
use crate::chapters::operators::OpObject;
use crate::prelude::*;

fn operator(mpi: &Mpi, op: &OpRef, datatype: &TypeRef) -> Result<Operator> {
    match &**op {
        OpObject::Predefined(op) => Operator::predefined(*op, datatype.core()),
        OpObject::User(user) => Ok(Operator::user(datatype.core().clone(), user.commutative, user.bind(mpi, datatype))),
    }
}

/// One buffer given for both sides can only mean the same as `MPI_IN_PLACE`.
#[inline(always)]
fn is_in_place(mpi: &Mpi, comm: &CommRef, sendbuf: Address, recvbuf: Address) -> bool {
    !comm.collectives().is_inter() && (mpi.is_in_place(sendbuf) || sendbuf == recvbuf)
}

#[inline(always)]
fn buffer_if(
    mpi: &mut Mpi,
    wanted: bool,
    address: Address,
    count: usize,
    datatype: &TypeRef,
) -> Result<Option<Buffer>> {
    if wanted { mpi.buffer(address, count, datatype).map(Some) } else { Ok(None) }
}

pub fn reduce(
    mpi: &mut Mpi,
    sendbuf: Address,
    recvbuf: Address,
    count: Later<usize>,
    datatype: Later<TypeRef>,
    op: Later<OpRef>,
    root: Rank,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let Part { root, is_root, has_block } = Part::new(comm.collectives(), root)?;
    if root == Root::Idle {
        // Its other arguments mean nothing, and it does as little in a broadcast.
        return perform(mpi, &comm, how, Operation::broadcast(root, Buffer::EMPTY));
    }
    let (count, datatype) = (count.get(mpi)?, datatype.get(mpi)?);
    let operator = operator(mpi, &op.get(mpi)?, &datatype)?;
    let in_place = is_root && is_in_place(mpi, &comm, sendbuf, recvbuf);
    let input = buffer_if(mpi, !in_place, sendbuf, if has_block { count } else { 0 }, &datatype)?;
    let output = mpi.buffer(recvbuf, if is_root { count } else { 0 }, &datatype)?;
    perform(mpi, &comm, how, Operation::reduce(root, operator, input, output))
}

#[inline(always)]
pub fn allreduce(
    mpi: &mut Mpi,
    sendbuf: Address,
    recvbuf: Address,
    count: usize,
    datatype: TypeRef,
    op: OpRef,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let in_place = is_in_place(mpi, &comm, sendbuf, recvbuf);
    let input = mpi.buffer(if in_place { recvbuf } else { sendbuf }, count, &datatype)?;
    let output = mpi.buffer(recvbuf, count, &datatype)?;
    if let (true, &OpObject::Predefined(op)) = (is_blocking(&how), &*op)
        && let Some(result) = comm.collectives().try_allreduce(mpi, op, datatype.core(), &input, &output)
    {
        return result;
    }
    let operation = Operation::allreduce(operator(mpi, &op, &datatype)?, (!in_place).then_some(input), output);
    perform(mpi, &comm, how, operation)
}

fn prefix(
    mpi: &mut Mpi,
    inclusive: bool,
    (sendbuf, recvbuf): (Address, Address),
    count: usize,
    datatype: TypeRef,
    op: OpRef,
    comm: &CommRef,
) -> Result<Operation> {
    if comm.collectives().is_inter() {
        return Err(Error::new(ErrorClass::Comm, "a scan is not defined on an intercommunicator: merge it first"));
    }
    let (operator, in_place) = (operator(mpi, &op, &datatype)?, is_in_place(mpi, comm, sendbuf, recvbuf));
    let input = buffer_if(mpi, !in_place, sendbuf, count, &datatype)?;
    let uses_output = inclusive || in_place || comm.collectives().me() > 0;
    Ok(Operation::scan(
        inclusive,
        operator,
        input,
        mpi.buffer(recvbuf, if uses_output { count } else { 0 }, &datatype)?,
    ))
}

pub fn scan(
    mpi: &mut Mpi,
    sendbuf: Address,
    recvbuf: Address,
    count: usize,
    datatype: TypeRef,
    op: OpRef,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let operation = prefix(mpi, true, (sendbuf, recvbuf), count, datatype, op, &comm)?;
    perform(mpi, &comm, how, operation)
}

pub fn exscan(
    mpi: &mut Mpi,
    sendbuf: Address,
    recvbuf: Address,
    count: usize,
    datatype: TypeRef,
    op: OpRef,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let operation = prefix(mpi, false, (sendbuf, recvbuf), count, datatype, op, &comm)?;
    perform(mpi, &comm, how, operation)
}

/// `blocks` makes the input at an address; this rank's share of the result has `count` elements.
fn scattered(
    mpi: &mut Mpi,
    (sendbuf, recvbuf): (Address, Address),
    count: usize,
    datatype: &TypeRef,
    op: OpRef,
    comm: &CommRef,
    blocks: impl FnOnce(&mut Mpi, Address) -> Result<Blocks>,
) -> Result<Operation> {
    let (operator, in_place) = (operator(mpi, &op, datatype)?, is_in_place(mpi, comm, sendbuf, recvbuf));
    let input = blocks(mpi, if in_place { recvbuf } else { sendbuf })?;
    let output = buffer_if(mpi, !in_place, recvbuf, count, datatype)?;
    Ok(Operation::reduce_scatter(operator, comm.collectives().me(), input, output))
}

pub fn reduce_scatter(
    mpi: &mut Mpi,
    sendbuf: Address,
    recvbuf: Address,
    recvcounts: Array<usize>,
    datatype: TypeRef,
    op: OpRef,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let counts = recvcounts.read(mpi, comm.channel().local().size() as usize)?;
    let blocks = |mpi: &mut Mpi, address| consecutive_blocks(mpi, address, &counts, &datatype);
    let operation = scattered(mpi, (sendbuf, recvbuf), counts[comm.collectives().me()], &datatype, op, &comm, blocks)?;
    perform(mpi, &comm, how, operation)
}

pub fn reduce_scatter_block(
    mpi: &mut Mpi,
    sendbuf: Address,
    recvbuf: Address,
    recvcount: usize,
    datatype: TypeRef,
    op: OpRef,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let ranks = comm.channel().local().size() as usize;
    let blocks = |mpi: &mut Mpi, address| equal_blocks(mpi, address, recvcount, &datatype, ranks);
    let operation = scattered(mpi, (sendbuf, recvbuf), recvcount, &datatype, op, &comm, blocks)?;
    perform(mpi, &comm, how, operation)
}

pub fn reduce_local(
    mpi: &mut Mpi,
    inbuf: Address,
    inoutbuf: Address,
    count: usize,
    datatype: TypeRef,
    op: OpRef,
) -> Result<()> {
    let operator = operator(mpi, &op, &datatype)?;
    let (input, inout) = (mpi.buffer(inbuf, count, &datatype)?, mpi.buffer(inoutbuf, count, &datatype)?);
    rankwire_coll::reduce_local(mpi, operator, input, inout)
}
