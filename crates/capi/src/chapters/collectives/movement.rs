//! The collectives that only move data.
#![allow(clippy::too_many_arguments, reason = "the standard's signatures")]

use rankwire_coll::{Blocks, Operation, Root};

use super::sides::{Plain, Side, Typed, Varying};
use super::{Part, perform};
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
    perform(mpi, &comm, how, Operation::broadcast(root, data))
}

/// A gather's or a scatter's root, this rank's own block (`None` in place), and the root's blocks.
#[inline(always)]
fn rooted(
    mpi: &mut Mpi,
    comm: &CommRef,
    root: Rank,
    own: Plain,
    all: impl Side,
) -> Result<(Root, Option<Buffer>, Blocks)> {
    let Part { root, is_root, has_block } = Part::new(comm.collectives(), root)?;
    let own = if has_block { own.buffer_or_in_place(mpi, is_root)? } else { Some(Buffer::EMPTY) };
    Ok((root, own, if is_root { all.blocks(mpi, comm.collectives().peers())? } else { Blocks::NONE }))
}

#[inline(always)]
fn to_root(
    mpi: &mut Mpi,
    comm: &CommRef,
    root: Rank,
    equal: bool,
    input: Plain,
    output: impl Side,
) -> Result<Operation> {
    let (root, input, output) = rooted(mpi, comm, root, input, output)?;
    Ok(Operation::gather(root, equal, comm.collectives().me(), input, output))
}

#[inline(always)]
fn from_root(
    mpi: &mut Mpi,
    comm: &CommRef,
    root: Rank,
    equal: bool,
    input: impl Side,
    output: Plain,
) -> Result<Operation> {
    let (root, output, input) = rooted(mpi, comm, root, output, input)?;
    Ok(Operation::scatter(root, equal, comm.collectives().me(), input, output))
}

#[inline(always)]
fn to_all(mpi: &mut Mpi, comm: &CommRef, input: Plain, output: impl Side) -> Result<Operation> {
    let collectives = comm.collectives();
    let input = input.buffer_or_in_place(mpi, !collectives.is_inter())?;
    Ok(Operation::allgather(collectives.me(), input, output.blocks(mpi, collectives.peers())?))
}

#[inline(always)]
fn to_each<S: Side>(mpi: &mut Mpi, comm: &CommRef, input: S, output: S) -> Result<Operation> {
    let collectives = comm.collectives();
    let input = input.blocks_or_in_place(mpi, collectives.peers(), !collectives.is_inter())?;
    Ok(Operation::alltoall(input, output.blocks(mpi, collectives.peers())?))
}

#[inline(always)]
pub fn gather(
    mpi: &mut Mpi,
    sendbuf: Address,
    sendcount: Later<usize>,
    sendtype: Later<TypeRef>,
    recvbuf: Address,
    recvcount: Later<usize>,
    recvtype: Later<TypeRef>,
    root: Rank,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let operation =
        to_root(mpi, &comm, root, true, Plain(sendbuf, sendcount, sendtype), Plain(recvbuf, recvcount, recvtype))?;
    perform(mpi, &comm, how, operation)
}

#[inline(always)]
pub fn gatherv(
    mpi: &mut Mpi,
    sendbuf: Address,
    sendcount: Later<usize>,
    sendtype: Later<TypeRef>,
    recvbuf: Address,
    recvcounts: Array<usize>,
    rdispls: Array<i64>,
    recvtype: Later<TypeRef>,
    root: Rank,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let operation = to_root(
        mpi,
        &comm,
        root,
        false,
        Plain(sendbuf, sendcount, sendtype),
        Varying(recvbuf, recvcounts, rdispls, recvtype),
    )?;
    perform(mpi, &comm, how, operation)
}

#[inline(always)]
pub fn scatter(
    mpi: &mut Mpi,
    sendbuf: Address,
    sendcount: Later<usize>,
    sendtype: Later<TypeRef>,
    recvbuf: Address,
    recvcount: Later<usize>,
    recvtype: Later<TypeRef>,
    root: Rank,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let operation =
        from_root(mpi, &comm, root, true, Plain(sendbuf, sendcount, sendtype), Plain(recvbuf, recvcount, recvtype))?;
    perform(mpi, &comm, how, operation)
}

#[inline(always)]
pub fn scatterv(
    mpi: &mut Mpi,
    sendbuf: Address,
    sendcounts: Array<usize>,
    sdispls: Array<i64>,
    sendtype: Later<TypeRef>,
    recvbuf: Address,
    recvcount: Later<usize>,
    recvtype: Later<TypeRef>,
    root: Rank,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let operation = from_root(
        mpi,
        &comm,
        root,
        false,
        Varying(sendbuf, sendcounts, sdispls, sendtype),
        Plain(recvbuf, recvcount, recvtype),
    )?;
    perform(mpi, &comm, how, operation)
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
    let operation = to_all(mpi, &comm, Plain(sendbuf, sendcount, sendtype), Plain(recvbuf, recvcount, recvtype))?;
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
    let operation = to_each(mpi, &comm, Plain(sendbuf, sendcount, sendtype), Plain(recvbuf, recvcount, recvtype))?;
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
