//! Broadcast, and the collectives in which every rank sends to every other.

use rankwire_coll::{Operation, Root};

use super::sides::{Plain, Side, Typed, Varying};
use super::{Part, is_blocking, perform};
use crate::prelude::*;

#[inline(always)]
pub fn bcast(
    mpi: &mut Mpi,
    buffer: Address,
    count: Later<usize>,
    datatype: Later<TypeRef>,
    root: Rank,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let Part { root, .. } = Part::new(comm.collectives(), root)?;
    let data = if root == Root::Idle { Buffer::EMPTY } else { Plain(buffer, count, datatype).buffer(mpi)? };
    if let (true, Root::Rank(root)) = (is_blocking(&how), root)
        && let Some(result) = comm.collectives().try_broadcast(mpi, root, &data)
    {
        return result;
    }
    perform(mpi, &comm, how, Operation::broadcast(root, data))
}

#[inline(never)]
fn to_all(mpi: &mut Mpi, comm: &CommRef, input: Plain, output: impl Side) -> Result<Operation> {
    let collectives = comm.collectives();
    let input = input.buffer_or_in_place(mpi, !collectives.is_inter())?;
    Ok(Operation::allgather(collectives.me(), input, output.blocks(mpi, collectives.peers())?))
}

#[inline(never)]
fn to_each<S: Side>(mpi: &mut Mpi, comm: &CommRef, input: S, output: S) -> Result<Operation> {
    let collectives = comm.collectives();
    let input = input.blocks_or_in_place(mpi, collectives.peers(), !collectives.is_inter())?;
    Ok(Operation::alltoall(input, output.blocks(mpi, collectives.peers())?))
}

#[inline(always)]
pub fn allgather(
    mpi: &mut Mpi,
    sendbuf: Address,
    sendcount: Later<usize>,
    sendtype: Later<TypeRef>,
    recvbuf: Address,
    recvcount: Later<usize>,
    recvtype: Later<TypeRef>,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let (input, output) = (Plain(sendbuf, sendcount, sendtype), Plain(recvbuf, recvcount, recvtype));
    if is_blocking(&how) && !mpi.is_in_place(sendbuf) {
        let peers = comm.collectives().peers();
        let (input, output) = (input.blocks_buffer(mpi, 1)?, output.blocks_buffer(mpi, peers)?);
        if let Some(result) = comm.collectives().try_allgather(mpi, &input, &output) {
            return result;
        }
    }
    let operation = to_all(mpi, &comm, input, output)?;
    perform(mpi, &comm, how, operation)
}

pub fn allgatherv(
    mpi: &mut Mpi,
    sendbuf: Address,
    sendcount: Later<usize>,
    sendtype: Later<TypeRef>,
    recvbuf: Address,
    recvcounts: Array<usize>,
    rdispls: Array<i64>,
    recvtype: Later<TypeRef>,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let operation =
        to_all(mpi, &comm, Plain(sendbuf, sendcount, sendtype), Varying(recvbuf, recvcounts, rdispls, recvtype))?;
    perform(mpi, &comm, how, operation)
}

#[inline(always)]
pub fn alltoall(
    mpi: &mut Mpi,
    sendbuf: Address,
    sendcount: Later<usize>,
    sendtype: Later<TypeRef>,
    recvbuf: Address,
    recvcount: Later<usize>,
    recvtype: Later<TypeRef>,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let (input, output) = (Plain(sendbuf, sendcount, sendtype), Plain(recvbuf, recvcount, recvtype));
    if is_blocking(&how) && !mpi.is_in_place(sendbuf) {
        let peers = comm.collectives().peers();
        let (input, output) = (input.blocks_buffer(mpi, peers)?, output.blocks_buffer(mpi, peers)?);
        if let Some(result) = comm.collectives().try_alltoall(mpi, &input, &output) {
            return result;
        }
    }
    let operation = to_each(mpi, &comm, input, output)?;
    perform(mpi, &comm, how, operation)
}

pub fn alltoallv(
    mpi: &mut Mpi,
    sendbuf: Address,
    sendcounts: Array<usize>,
    sdispls: Array<i64>,
    sendtype: Later<TypeRef>,
    recvbuf: Address,
    recvcounts: Array<usize>,
    rdispls: Array<i64>,
    recvtype: Later<TypeRef>,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let operation = to_each(
        mpi,
        &comm,
        Varying(sendbuf, sendcounts, sdispls, sendtype),
        Varying(recvbuf, recvcounts, rdispls, recvtype),
    )?;
    perform(mpi, &comm, how, operation)
}

pub fn alltoallw(
    mpi: &mut Mpi,
    sendbuf: Address,
    sendcounts: Array<usize>,
    sdispls: Array<i64>,
    sendtypes: Array<TypeRef>,
    recvbuf: Address,
    recvcounts: Array<usize>,
    rdispls: Array<i64>,
    recvtypes: Array<TypeRef>,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let operation = to_each(
        mpi,
        &comm,
        Typed(sendbuf, sendcounts, sdispls, sendtypes),
        Typed(recvbuf, recvcounts, rdispls, recvtypes),
    )?;
    perform(mpi, &comm, how, operation)
}
