//! Gathers and scatters.

use rankwire_coll::{Blocks, Operation, Root};

use super::sides::{Plain, Side, Varying, recycle};
use super::{Part, is_blocking, perform};
use crate::prelude::*;

#[derive(Clone, Copy)]
struct Rooted {
    gathers: bool,
    /// False for the `v` forms.
    equal: bool,
}

impl Rooted {
    /// `own` is this rank's block, and `all` the root's blocks.
    #[inline(always)]
    fn run(self, mpi: &mut Mpi, comm: &CommRef, how: How, root: Rank, own: Plain, all: impl Side) -> Result<()> {
        let collectives = comm.collectives();
        let Part { root, is_root, has_block } = Part::new(collectives, root)?;
        let goes_direct = is_blocking(&how) && collectives.goes_direct(mpi, self.equal);
        if let (true, false, Root::Rank(root)) = (goes_direct, is_root, root) {
            let own = own.buffer(mpi)?;
            return if self.gathers {
                collectives.send_to_root(mpi, root, own)
            } else {
                collectives.receive_from_root(mpi, root, own)
            };
        }
        let own = if has_block { own.buffer_or_in_place(mpi, is_root)? } else { Some(Buffer::EMPTY) };
        let all = if is_root { all.blocks(mpi, collectives.peers())? } else { Blocks::NONE };
        let result = match (goes_direct, self.gathers) {
            (true, true) => collectives.gather_as_root(mpi, &all, own.as_ref()),
            (true, false) => collectives.scatter_as_root(mpi, &all, own.as_ref()),
            (false, true) => {
                return perform(mpi, comm, how, Operation::gather(root, self.equal, collectives.me(), own, all));
            }
            (false, false) => {
                return perform(mpi, comm, how, Operation::scatter(root, self.equal, collectives.me(), all, own));
            }
        };
        recycle(mpi, all);
        result
    }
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
    let call = Rooted { gathers: true, equal: true };
    call.run(mpi, &comm, how, root, Plain(sendbuf, sendcount, sendtype), Plain(recvbuf, recvcount, recvtype))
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
    let call = Rooted { gathers: true, equal: false };
    call.run(
        mpi,
        &comm,
        how,
        root,
        Plain(sendbuf, sendcount, sendtype),
        Varying(recvbuf, recvcounts, rdispls, recvtype),
    )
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
    let call = Rooted { gathers: false, equal: true };
    call.run(mpi, &comm, how, root, Plain(recvbuf, recvcount, recvtype), Plain(sendbuf, sendcount, sendtype))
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
    let call = Rooted { gathers: false, equal: false };
    call.run(
        mpi,
        &comm,
        how,
        root,
        Plain(recvbuf, recvcount, recvtype),
        Varying(sendbuf, sendcounts, sdispls, sendtype),
    )
}
