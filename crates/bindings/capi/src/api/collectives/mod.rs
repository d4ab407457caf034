//! Collectives. Each function turns its arguments into an [`Operation`], in whichever of the three forms it was called.

pub mod movement;
pub mod neighbours;
pub mod reductions;
pub mod rooted;
pub mod sides;

use rankwire_coll::{Collectives, Operation, Root};

use crate::prelude::*;

#[inline(always)]
fn perform(mpi: &mut Mpi, comm: &CommRef, how: How, operation: Operation) -> Result<()> {
    let (id, request) = match how {
        How::Blocking(_) => return comm.collectives().run(mpi, operation),
        How::Enqueued => return crate::api::streams::enqueue_collective(mpi, comm, operation),
        How::Nonblocking(request) => (comm.collectives().start(mpi, operation)?, request),
        How::Persistent(request) => (comm.collectives().persistent(mpi, operation)?, request),
    };
    request.set(mpi.request(id, comm))
}

/// A rank's place in a rooted collective.
#[derive(Clone, Copy)]
struct Part {
    root: Root,
    is_root: bool,
    /// Whether it has a block of its own: every rank of an intracommunicator, or of the group that faces the root.
    has_block: bool,
}

impl Part {
    #[inline(always)]
    fn new(collectives: &Collectives, root: Rank) -> Result<Self> {
        Ok(match root {
            Rank::Root if collectives.is_inter() => Self { root: Root::Me, is_root: true, has_block: false },
            Rank::Null if collectives.is_inter() => Self { root: Root::Idle, is_root: false, has_block: false },
            _ => {
                let root = root.root(collectives.peers())? as usize;
                let is_root = !collectives.is_inter() && root == collectives.me();
                Self { root: Root::Rank(root), is_root, has_block: true }
            }
        })
    }
}

#[inline(always)]
pub fn barrier(mpi: &mut Mpi, comm: CommRef, how: How) -> Result<()> {
    perform(mpi, &comm, how, Operation::barrier())
}
