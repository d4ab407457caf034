//! Fast paths for the commonest calls: a contiguous datatype, no wildcard, and nothing wrong.
//!
//! An entry tries its fast path before it converts any argument. `None` means that nothing has been done, and the
//! checked path then does the call or reports the error. So everything here stays in registers: moving a structure
//! through the stack would have to wait for the last message's cache line.
//!
//! The arguments are the program's, with the handles among them decoded. A function borrows objects without counting
//! a reference, and so only until it releases the global lock.
#![allow(non_snake_case)]

use rankwire_engine::{Attempt, Awaited, Buffer, CommContext, Pattern, Place, Rank, RequestId, Result, Tag};

use crate::abi::Form;
use crate::args::StatusOut;
use crate::buffers::is_special;
use crate::context::Mpi;
use crate::handle::{Handle, Kind};
use crate::objects::{CommRef, TypeRef};
use crate::requests::{FROM_NOBODY, Request};

type Outcome = Option<Result<()>>;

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

/// # Safety
/// `place` is the C caller's pointer to a request, and not null.
#[inline(always)]
unsafe fn store_request(form: Form, place: i64, raw: i64) {
    // SAFETY: the place is writable, and `is_wide` gives its size.
    unsafe {
        if form.abi.is_wide(Kind::Request) { *(place as *mut i64) = raw } else { *(place as *mut i32) = raw as i32 }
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

/// Waits for a request. `None` if it has more to it than the engine's part, or has failed.
#[inline(always)]
fn await_success(mpi: &mut Mpi, handle: Handle) -> Option<()> {
    let id = mpi.plain_request(handle)?;
    if id != RequestId::DONE && mpi.requests.has_succeeded(id) != Some(true) {
        mpi.wait_until(Awaited::AllOf(&[id]), |engine| engine.requests.has_succeeded(id).is_some());
        mpi.requests.has_succeeded(id).filter(|&succeeded| succeeded)?;
    }
    Some(())
}

#[inline(always)]
pub unsafe fn MPI_Wait(mpi: &mut Mpi, form: Form, [request, status]: [i64; 2]) -> Outcome {
    // SAFETY: the program passed a handle here.
    let handle = (request != 0).then(|| unsafe { form.abi.decode_at(Kind::Request, request) })?;
    await_success(mpi, handle)?;
    let found = mpi.finish_plain_request(handle).unwrap_or_default();
    // SAFETY: these are the program's arguments.
    unsafe {
        StatusOut::new(form.abi, status).set(&found);
        store_request(form, request, form.abi.encode(Kind::Request, Handle::REQUEST_NULL));
    }
    mpi.progress_others();
    Some(Ok(()))
}

/// Nothing is changed until all have succeeded, so the checked path can take over after some waiting.
#[inline(always)]
pub unsafe fn MPI_Waitall(mpi: &mut Mpi, form: Form, [count, requests, statuses]: [i64; 3]) -> Outcome {
    let count = usize::try_from(count).ok().filter(|_| requests != 0)?;
    let place = |index: usize| requests + index as i64 * if form.abi.is_wide(Kind::Request) { 8 } else { 4 };
    // SAFETY: the program passed `count` handles.
    let handle = |index| unsafe { form.abi.decode_at(Kind::Request, place(index)) };
    for index in 0..count {
        await_success(mpi, handle(index))?;
    }
    for index in 0..count {
        let status = mpi.finish_plain_request(handle(index)).unwrap_or_default();
        // SAFETY: the program passed `count` requests, and as many statuses unless it ignores them.
        unsafe {
            let place_of_status = StatusOut::new(form.abi, statuses).at(index);
            place_of_status.set(&status);
            place_of_status.set_error(form.abi.SUCCESS);
            store_request(form, place(index), form.abi.encode(Kind::Request, Handle::REQUEST_NULL));
        }
    }
    mpi.progress_others();
    Some(Ok(()))
}
