//! Broadcast, and the collectives in which every rank sends to every other.

use rankwire_coll::{Operation, Root};

use super::sides::Side;
use super::{Part, perform};
use crate::prelude::*;

#[inline(always)]
pub fn bcast(mpi: &mut Mpi, data: LaterData, root: Rank, comm: CommRef, how: How) -> Result<()> {
    let Part { root, .. } = Part::new(comm.collectives(), root)?;
    let data = if root == Root::Idle { Buffer::EMPTY } else { data.get(mpi)?.buffer(mpi)? };
    perform(mpi, &comm, how, Operation::broadcast(root, data))
}

#[inline(always)]
pub fn allgather(mpi: &mut Mpi, input: LaterData, output: impl Side, comm: CommRef, how: How) -> Result<()> {
    let collectives = comm.collectives();
    let input = input.buffer_or_in_place(mpi, !collectives.is_inter())?;
    let output = output.blocks(mpi, collectives.peers())?;
    perform(mpi, &comm, how, Operation::allgather(collectives.me(), input, output))
}

#[inline(always)]
pub fn alltoall<S: Side>(mpi: &mut Mpi, input: S, output: S, comm: CommRef, how: How) -> Result<()> {
    let collectives = comm.collectives();
    let input = input.blocks_or_in_place(mpi, collectives.peers(), !collectives.is_inter())?;
    let output = output.blocks(mpi, collectives.peers())?;
    perform(mpi, &comm, how, Operation::alltoall(input, output))
}
