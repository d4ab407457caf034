//! The collectives among a topology's neighbours.

use rankwire_coll::{Blocks, Operation};

use super::perform;
use super::sides::{Plain, Side, Typed, Varying};
use crate::prelude::*;

fn to_all(mpi: &mut Mpi, comm: &CommRef, input: Plain, output: impl Side) -> Result<Operation> {
    let neighbours = comm.neighbours()?;
    let input = if neighbours.destinations.is_empty() { Buffer::EMPTY } else { input.buffer(mpi)? };
    let output = output.blocks(mpi, neighbours.sources.len())?;
    Ok(Operation::neighbours(neighbours.clone(), Blocks::One(input), output))
}

fn to_each<S: Side>(mpi: &mut Mpi, comm: &CommRef, input: S, output: S) -> Result<Operation> {
    let neighbours = comm.neighbours()?;
    let input = input.blocks(mpi, neighbours.destinations.len())?;
    let output = output.blocks(mpi, neighbours.sources.len())?;
    Ok(Operation::neighbours(neighbours.clone(), input, output))
}

pub fn neighbor_allgather(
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
    let operation = to_all(mpi, &comm, Plain(sendbuf, sendcount, sendtype), Plain(recvbuf, recvcount, recvtype))?;
    perform(mpi, &comm, how, operation)
}

pub fn neighbor_allgatherv(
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

pub fn neighbor_alltoall(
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
    let operation = to_each(mpi, &comm, Plain(sendbuf, sendcount, sendtype), Plain(recvbuf, recvcount, recvtype))?;
    perform(mpi, &comm, how, operation)
}

pub fn neighbor_alltoallv(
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

pub fn neighbor_alltoallw(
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
