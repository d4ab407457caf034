//! The collectives among a topology's neighbours.

use rankwire_coll::{Blocks, Operation};

use super::perform;
use super::sides::Side;
use crate::prelude::*;

pub fn neighbor_allgather(mpi: &mut Mpi, input: LaterData, output: impl Side, comm: CommRef, how: How) -> Result<()> {
    let neighbours = comm.neighbours()?;
    let input = if neighbours.destinations.is_empty() { Buffer::EMPTY } else { input.get(mpi)?.buffer(mpi)? };
    let output = output.blocks(mpi, neighbours.sources.len())?;
    perform(mpi, &comm, how, Operation::neighbours(neighbours.clone(), Blocks::One(input), output))
}

pub fn neighbor_alltoall<S: Side>(mpi: &mut Mpi, input: S, output: S, comm: CommRef, how: How) -> Result<()> {
    let neighbours = comm.neighbours()?;
    let input = input.blocks(mpi, neighbours.destinations.len())?;
    let output = output.blocks(mpi, neighbours.sources.len())?;
    perform(mpi, &comm, how, Operation::neighbours(neighbours.clone(), input, output))
}
