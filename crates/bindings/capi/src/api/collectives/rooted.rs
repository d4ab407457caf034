//! Gathers and scatters.

use rankwire_coll::{Blocks, Operation};

use super::sides::Side;
use super::{Part, perform};
use crate::prelude::*;

/// This rank's own block, which is `None` if it is in place, and the root's blocks.
#[inline(always)]
fn sides(mpi: &mut Mpi, peers: usize, part: Part, own: LaterData, all: impl Side) -> Result<(Option<Buffer>, Blocks)> {
    let own = if part.has_block { own.buffer_or_in_place(mpi, part.is_root)? } else { Some(Buffer::EMPTY) };
    Ok((own, if part.is_root { all.blocks(mpi, peers)? } else { Blocks::NONE }))
}

#[inline(always)]
pub fn gather<S: Side>(mpi: &mut Mpi, own: LaterData, all: S, root: Rank, comm: CommRef, how: How) -> Result<()> {
    let collectives = comm.collectives();
    let part = Part::new(collectives, root)?;
    let (own, all) = sides(mpi, collectives.peers(), part, own, all)?;
    perform(mpi, &comm, how, Operation::gather(part.root, S::EQUAL, collectives.me(), own, all))
}

#[inline(always)]
pub fn scatter<S: Side>(mpi: &mut Mpi, all: S, own: LaterData, root: Rank, comm: CommRef, how: How) -> Result<()> {
    let collectives = comm.collectives();
    let part = Part::new(collectives, root)?;
    let (own, all) = sides(mpi, collectives.peers(), part, own, all)?;
    perform(mpi, &comm, how, Operation::scatter(part.root, S::EQUAL, collectives.me(), all, own))
}
