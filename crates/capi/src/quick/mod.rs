//! Shortcuts for the commonest calls: a contiguous datatype, a real rank, and nothing wrong.
//!
//! An entry tries its shortcut before it converts any argument. `None` means that nothing has been done, and the
//! checked path then does the call or reports the error. So everything here stays in registers: moving a structure
//! through the stack would have to wait for the last message's cache line.
//!
//! Every function is as unsafe as its entry, and borrows objects uncounted only while it cannot leave the gate.
#![allow(non_snake_case, clippy::too_many_arguments)]

mod rooted;

pub use rooted::{MPI_Gatherv, MPI_Scatterv};

use rankwire_engine::{Attempt, Awaited, Buffer, Channel, Pattern, Place, Rank, RequestId, Result, Tag};

use crate::abi::Form;
use crate::args::{IntoArg, StatusOut};
use crate::buffers::is_special;
use crate::context::Mpi;
use crate::entries;
use crate::objects::{CommRef, Handle, TypeRef};
use crate::requests::Request;

type Outcome = Option<Result<()>>;

/// One direction of a message.
struct Side<'a> {
    channel: &'a Channel,
    rank: Rank,
    tag: Tag,
    address: usize,
    len: u64,
}

impl Side<'_> {
    #[inline(always)]
    unsafe fn new(mpi: &mut Mpi, [buf, count, datatype, rank, tag]: [i64; 5], comm: i64) -> Option<Self> {
        // SAFETY: the thread holds an `Mpi`, and no shortcut keeps a side past anything that leaves the gate.
        let (datatype, comm) =
            unsafe { (TypeRef::peek(Handle(datatype as u32))?, CommRef::peek(Handle(comm as u32))?) };
        let (channel, address) = (comm.channel(), buf as usize);
        let len = u64::from(u32::try_from(count).ok()?) * u64::from(datatype.plain_size()?);
        let (rank, tag) = (Rank(rank as u32), Tag(tag as i32));
        let is_usual = rank.0 < channel.remote().size() && tag.0 >= 0 && count <= i32::MAX.into();
        let is_on_host = is_usual && (len == 0 || !is_special(address) && mpi.gpus.is_on_host(address));
        is_on_host.then_some(Self { channel, rank, tag, address, len })
    }

    #[inline(always)]
    fn buffer(&self) -> Buffer {
        // SAFETY: the C caller's promise, and `new` has located it.
        unsafe { Buffer::bytes(self.address, self.len, Place::Host) }
    }

    #[inline(always)]
    fn send(&self, mpi: &mut Mpi) -> Outcome {
        mpi.try_send(self.channel.user(), self.rank, self.tag, &self.buffer()).then_some(Ok(()))
    }

    #[inline(always)]
    unsafe fn receive(&self, mpi: &mut Mpi, form: Form, status: i64) -> Outcome {
        let (looks, pattern) = (mpi.spin_allowance(), Pattern::exactly(self.rank, self.tag));
        let Attempt::Received(found) = mpi.try_receive(self.channel.user(), pattern, &self.buffer(), looks) else {
            return None;
        };
        // SAFETY: the C caller's promise.
        unsafe { StatusOut::new(form.abi, status) }.set(&found);
        Some(Ok(()))
    }
}

/// # Safety
/// `place` is the C caller's pointer to a request, and not null.
#[inline(always)]
unsafe fn hand_out(form: Form, place: i64, request: impl IntoArg) {
    let raw = request.into_raw(form.abi);
    // SAFETY: the caller's promise.
    unsafe { if form.abi.standard { *(place as *mut i64) = raw } else { *(place as *mut i32) = raw as i32 } }
}

#[inline(always)]
pub unsafe fn MPI_Send(mpi: &mut Mpi, _: Form, [side @ .., comm]: [i64; 6]) -> Outcome {
    // SAFETY: the C caller's promise.
    unsafe { Side::new(mpi, side, comm) }?.send(mpi)
}

#[inline(always)]
pub unsafe fn MPI_Isend(mpi: &mut Mpi, form: Form, [side @ .., comm, request]: [i64; 7]) -> Outcome {
    // SAFETY: the C caller's promise, and the pointer is not null.
    unsafe {
        Side::new(mpi, side, comm)
            .filter(|_| request != 0)?
            .send(mpi)
            .inspect(|_| hand_out(form, request, Request::plain(RequestId::DONE)))
    }
}

#[inline(always)]
pub unsafe fn MPI_Recv(mpi: &mut Mpi, form: Form, [side @ .., comm, status]: [i64; 7]) -> Outcome {
    // SAFETY: the C caller's promise.
    unsafe { Side::new(mpi, side, comm)?.receive(mpi, form, status) }
}

#[inline(always)]
pub unsafe fn MPI_Irecv(mpi: &mut Mpi, form: Form, [side @ .., comm, request]: [i64; 7]) -> Outcome {
    // SAFETY: the C caller's promise.
    let side = unsafe { Side::new(mpi, side, comm) }.filter(|_| request != 0)?;
    let id = mpi.try_post(side.channel.user(), Pattern::exactly(side.rank, side.tag), &side.buffer())?;
    // SAFETY: the pointer is not null.
    unsafe { hand_out(form, request, Request::plain(id)) };
    Some(Ok(()))
}

#[inline(always)]
pub unsafe fn MPI_Sendrecv(mpi: &mut Mpi, form: Form, arguments: [i64; 12]) -> Outcome {
    let [s0, s1, s2, s3, s4, r0, r1, r2, r3, r4, comm, status] = arguments;
    // SAFETY: the C caller's promise. Once the message has gone, what is left is a receive with good arguments.
    unsafe {
        let (out, into) = (Side::new(mpi, [s0, s1, s2, s3, s4], comm)?, Side::new(mpi, [r0, r1, r2, r3, r4], comm)?);
        out.send(mpi)?.ok()?;
        into.receive(mpi, form, status)
            .or_else(|| Some(entries::MPI_Recv_checked(mpi, form, r0, r1, r2, r3, r4, comm, status)))
    }
}

/// Nothing is changed until all have succeeded, and the checked path does not mind that some waiting has been done.
#[inline(always)]
pub unsafe fn MPI_Waitall(mpi: &mut Mpi, form: Form, [count, requests, statuses]: [i64; 3]) -> Outcome {
    let count = usize::try_from(count).ok().filter(|_| requests != 0)?;
    let place = |index: usize| requests + index as i64 * if form.abi.standard { 8 } else { 4 };
    // SAFETY: the C caller passed `count` handles, and only the low half of one matters.
    let handle = |index| Handle(unsafe { *(place(index) as *const u32) });
    for index in 0..count {
        let id = mpi.plain_request(handle(index))?;
        if id != RequestId::DONE && mpi.has_succeeded(id) != Some(true) {
            if let Err(error) = mpi.wait_until(Awaited::AllOf(&[id]), |engine| engine.has_succeeded(id).is_some()) {
                return Some(Err(error));
            }
            mpi.has_succeeded(id).filter(|&succeeded| succeeded)?;
        }
    }
    for index in 0..count {
        let status = mpi.finish_plain_request(handle(index)).unwrap_or_default();
        // SAFETY: the C caller's promise.
        unsafe {
            StatusOut::new(form.abi, statuses).at(index).set(&status);
            hand_out(form, place(index), form.abi.REQUEST_NULL);
        }
    }
    Some(Ok(()))
}
