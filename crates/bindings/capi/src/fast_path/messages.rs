//! Sends and receives.

use rankwire_engine::{Attempt, Buffer, CommContext, Pattern, Place, Rank, RequestId, Result, Tag};

use super::{Outcome, store_request};
use crate::abi::Form;
use crate::args::StatusOut;
use crate::buffers::is_special;
use crate::context::Mpi;
use crate::handle::Handle;
use crate::objects::{CommRef, TypeRef};
use crate::requests::{FROM_NOBODY, Request};

/// One direction of a message.
struct Side<'a> {
    comm_context: &'a CommContext,
    rank: Rank,
    /// The rank is `MPI_PROC_NULL`.
    is_null: bool,
    tag: Tag,
    address: usize,
    len: u64,
}

impl Side<'_> {
    #[inline(always)]
    unsafe fn new(mpi: &mut Mpi, form: Form, [buf, count, datatype, rank, tag]: [i64; 5], comm: i64) -> Option<Self> {
        // SAFETY: the thread holds an `Mpi`, and no fast path uses a side after it has released the global lock.
        let (datatype, comm) =
            unsafe { (TypeRef::peek(Handle(datatype as u32))?, CommRef::peek(Handle(comm as u32))?) };
        let (comm_context, address) = (comm.comm_context(), buf as usize);
        let len = u64::from(u32::try_from(count).ok()?) * u64::from(datatype.plain_size()?);
        let (rank, tag) = (Rank(rank as u32), Tag(tag as i32));
        let is_null = !comm_context.is_unhooked_rank(rank);
        let is_usual = (!is_null || rank.0 as i32 == form.abi.PROC_NULL) && tag.0 >= 0 && count <= i32::MAX.into();
        let is_on_host = is_usual && (len == 0 || !is_special(address) && (is_null || mpi.gpus.is_on_host(address)));
        is_on_host.then_some(Self { comm_context, rank, is_null, tag, address, len })
    }

    #[inline(always)]
    fn buffer(&self) -> Buffer {
        // SAFETY: the program passed this many bytes here, and `new` found them to be on the host.
        unsafe { Buffer::bytes(self.address, self.len, Place::Host) }
    }

    #[inline(always)]
    fn send(&self, mpi: &mut Mpi) -> Outcome {
        (self.is_null || mpi.try_send(self.comm_context.unhooked(), self.rank, self.tag, &self.buffer()))
            .then_some(Ok(()))
    }

    #[inline(always)]
    unsafe fn receive(&self, mpi: &mut Mpi, form: Form, status: i64) -> Outcome {
        let attempt = if self.is_null {
            Attempt::Received(FROM_NOBODY)
        } else {
            let (looks, pattern) = (mpi.spin_allowance(), Pattern::exactly(self.rank, self.tag));
            mpi.try_receive(self.comm_context.unhooked(), pattern, &self.buffer(), looks)
        };
        let Attempt::Received(found) = attempt else { return None };
        // SAFETY: it is the program's status argument.
        unsafe { StatusOut::new(form.abi, status) }.set(&found);
        mpi.progress_others();
        Some(Ok(()))
    }
}

#[inline(always)]
pub unsafe fn MPI_Send(mpi: &mut Mpi, form: Form, [side @ .., comm]: [i64; 6]) -> Outcome {
    // SAFETY: these are the program's arguments.
    unsafe { Side::new(mpi, form, side, comm) }?.send(mpi).inspect(|_| mpi.progress_others())
}

#[inline(always)]
pub unsafe fn MPI_Isend(mpi: &mut Mpi, form: Form, [side @ .., comm, request]: [i64; 7]) -> Outcome {
    // SAFETY: these are the program's arguments, and its pointer to a request is not null.
    unsafe {
        Side::new(mpi, form, side, comm)
            .filter(|_| request != 0)?
            .send(mpi)
            .inspect(|_| store_request(form, request, form.abi.encode_made(Request::plain(RequestId::DONE).0)))
    }
}

#[inline(always)]
pub unsafe fn MPI_Recv(mpi: &mut Mpi, form: Form, [side @ .., comm, status]: [i64; 7]) -> Outcome {
    // SAFETY: these are the program's arguments.
    unsafe { Side::new(mpi, form, side, comm)?.receive(mpi, form, status) }
}

#[inline(always)]
pub unsafe fn MPI_Irecv(mpi: &mut Mpi, form: Form, [side @ .., comm, request]: [i64; 7]) -> Outcome {
    // SAFETY: these are the program's arguments.
    let side = unsafe { Side::new(mpi, form, side, comm) }.filter(|_| request != 0)?;
    let id = match side.is_null {
        true => mpi.requests.finished(side.comm_context.owner.get(), FROM_NOBODY).ok()?,
        false => mpi.try_post(side.comm_context.unhooked(), Pattern::exactly(side.rank, side.tag), &side.buffer())?,
    };
    // SAFETY: the pointer is not null.
    unsafe { store_request(form, request, form.abi.encode_made(Request::plain(id).0)) };
    Some(Ok(()))
}

#[inline(always)]
pub unsafe fn MPI_Sendrecv(mpi: &mut Mpi, form: Form, arguments: [i64; 12]) -> Outcome {
    let [s0, s1, s2, s3, s4, r0, r1, r2, r3, r4, comm, status] = arguments;
    // SAFETY: these are the program's arguments.
    let (out, into) = unsafe {
        (Side::new(mpi, form, [s0, s1, s2, s3, s4], comm)?, Side::new(mpi, form, [r0, r1, r2, r3, r4], comm)?)
    };
    out.send(mpi)?.ok()?;
    // SAFETY: it is the program's status argument.
    let (received, status) = unsafe { (into.receive(mpi, form, status), StatusOut::new(form.abi, status)) };
    received.or_else(|| Some(await_message(mpi, Handle(comm as u32), (into.rank, into.tag), into.buffer(), status)))
}

/// The rest of an exchange whose send has gone, which the checked path would send again.
#[inline(never)]
fn await_message(mpi: &mut Mpi, comm: Handle, (from, tag): (Rank, Tag), into: Buffer, status: StatusOut) -> Result<()> {
    let comm = CommRef::find(mpi, comm).expect("the global lock has been held since it was found");
    let completion = mpi.receive(comm.comm_context().point_to_point(), Pattern::exactly(from, tag), into)?;
    status.set(&completion.status);
    completion.error.map_or(Ok(()), Err)
}
