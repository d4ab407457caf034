//! Gathers and scatters of varying blocks.

use rankwire_coll::Collectives;
use rankwire_engine::{Buffer, Place};

use super::{Outcome, Side};
use crate::abi::Form;
use crate::buffers::is_special;
use crate::context::Mpi;
use crate::objects::{CommRef, Handle, TypeRef};

/// A rank's part in a gather or a scatter. It counts its communicator, since it may wait.
struct Rooted {
    comm: CommRef,
    root: usize,
    own: Buffer,
}

impl Rooted {
    #[inline(always)]
    unsafe fn new(mpi: &mut Mpi, [buf, count, datatype]: [i64; 3], root: i64, comm: i64) -> Option<Self> {
        // SAFETY: the caller's promise.
        let side = unsafe { Side::new(mpi, [buf, count, datatype, root, 0], comm) }?;
        let comm = CommRef::find(mpi, Handle(comm as u32))?;
        let is_usual = !is_special(side.address) && comm.collectives().goes_direct(mpi, false);
        is_usual.then(|| Self { comm, root: side.rank.0 as usize, own: side.buffer() })
    }
}

/// The root's block for each member.
///
/// # Safety
/// The arguments are the C caller's, at the root.
#[inline(always)]
unsafe fn varying_blocks(
    mpi: &mut Mpi,
    form: Form,
    collectives: &Collectives,
    [buf, counts, displacements, datatype]: [i64; 4],
) -> Option<impl Fn(usize) -> Buffer + use<>> {
    // SAFETY: the thread holds an `Mpi`.
    let size = unsafe { TypeRef::peek(Handle(datatype as u32)) }?.plain_size()? as usize;
    if form.large || counts == 0 || displacements == 0 || is_special(buf as usize) {
        return None;
    }
    // SAFETY: each array has an `int` for each member.
    let entry = move |member| [counts, displacements].map(|array| unsafe { *(array as *const i32).add(member) });
    let run =
        move |[count, start]: [i32; 2]| ((buf as usize).wrapping_add(start as usize * size), count as usize * size);
    let mut occupied = None;
    for member in 0..collectives.peers() {
        let entry = Some(entry(member)).filter(|&[count, start]| count >= 0 && start >= 0)?;
        occupied = occupied.or(Some(run(entry)).filter(|&(_, len)| len != 0));
    }
    occupied.is_none_or(|(address, _)| mpi.gpus.is_on_host(address)).then_some(move |member| {
        let (address, len) = run(entry(member));
        // SAFETY: the C caller's promise, and the buffer is on the host.
        unsafe { Buffer::bytes(address, len as u64, Place::Host) }
    })
}

#[inline(always)]
pub unsafe fn MPI_Scatterv(
    mpi: &mut Mpi,
    form: Form,
    [all @ .., buf, count, datatype, root, comm]: [i64; 9],
) -> Outcome {
    // SAFETY: the C caller's promise.
    let Rooted { comm, root, own } = unsafe { Rooted::new(mpi, [buf, count, datatype], root, comm) }?;
    let collectives = comm.collectives();
    if root != collectives.me() {
        return Some(collectives.receive_from_root(mpi, root, own));
    }
    // SAFETY: the same.
    let blocks = unsafe { varying_blocks(mpi, form, collectives, all) }?;
    Some(collectives.scatter_each(mpi, blocks, Some(&own)))
}

#[inline(always)]
pub unsafe fn MPI_Gatherv(
    mpi: &mut Mpi,
    form: Form,
    [buf, count, datatype, all @ .., root, comm]: [i64; 9],
) -> Outcome {
    // SAFETY: the C caller's promise.
    let Rooted { comm, root, own } = unsafe { Rooted::new(mpi, [buf, count, datatype], root, comm) }?;
    let collectives = comm.collectives();
    if root != collectives.me() {
        return Some(collectives.send_to_root(mpi, root, own));
    }
    // SAFETY: the same.
    let blocks = unsafe { varying_blocks(mpi, form, collectives, all) }?;
    Some(collectives.gather_each(mpi, blocks, Some(&own)))
}
