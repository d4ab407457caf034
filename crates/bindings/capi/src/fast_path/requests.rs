//! Waits that succeed, and tests that find nothing.

use rankwire_engine::{Awaited, RequestId};

use super::{Outcome, store_request};
use crate::abi::Form;
use crate::api::requests::LONG_ARRAY;
use crate::args::StatusOut;
use crate::context::Mpi;
use crate::handle::{Handle, Kind};

#[inline(always)]
fn place(form: Form, requests: i64, index: usize) -> i64 {
    requests + index as i64 * if form.abi.is_wide(Kind::Request) { 8 } else { 4 }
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
    // SAFETY: the program passed `count` handles.
    let handle = |index| unsafe { form.abi.decode_at(Kind::Request, place(form, requests, index)) };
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
            store_request(form, place(form, requests, index), form.abi.encode(Kind::Request, Handle::REQUEST_NULL));
        }
    }
    mpi.progress_others();
    Some(Ok(()))
}

#[inline(always)]
pub unsafe fn MPI_Waitany(mpi: &mut Mpi, form: Form, [count, requests, index, status]: [i64; 4]) -> Outcome {
    // Enough for a halo with 26 neighbours.
    const MOST: usize = 64;
    let count = usize::try_from(count).ok().filter(|&count| count <= MOST && requests != 0 && index != 0)?;
    let (mut ids, mut places, mut active) = ([RequestId::DONE; MOST], [0_u8; MOST], 0);
    for at in 0..count {
        // SAFETY: the program passed `count` handles.
        let handle = unsafe { form.abi.decode_at(Kind::Request, place(form, requests, at)) };
        if handle != Handle::REQUEST_NULL {
            (ids[active], places[active], active) = (mpi.plain_request(handle)?, at as u8, active + 1);
        }
    }
    let (ids, mut found) = (ids.get(..active).filter(|ids| !ids.is_empty())?, None);
    mpi.wait_until(Awaited::AnyOf(ids), |engine| {
        found = ids.iter().position(|&id| id == RequestId::DONE || engine.requests.has_succeeded(id).is_some());
        found.is_some()
    });
    let at = places[found?];
    // SAFETY: the request is one of the program's, and its pointer to an index is not null.
    unsafe {
        MPI_Wait(mpi, form, [place(form, requests, at.into()), status]).inspect(|_| *(index as *mut i32) = at.into())
    }
}

/// Makes progress if some of the requests are active and none is complete. `None` unless that has changed nothing.
///
/// # Safety
/// `requests` is null, or points at `count` handles.
#[inline(always)]
unsafe fn poll_in_vain(mpi: &mut Mpi, form: Form, count: i64, requests: i64) -> Option<()> {
    let count = usize::try_from(count).ok().filter(|&count| count < LONG_ARRAY && requests != 0)?;
    let mut any_active = false;
    for index in 0..count {
        // SAFETY: the index is within the array.
        let handle = unsafe { form.abi.decode_at(Kind::Request, place(form, requests, index)) };
        if handle != Handle::REQUEST_NULL {
            mpi.plain_request(handle)
                .filter(|&id| id != RequestId::DONE && mpi.requests.has_succeeded(id).is_none())?;
            any_active = true;
        }
    }
    (any_active && !mpi.poll()).then_some(())
}

#[inline(always)]
pub unsafe fn MPI_Test(mpi: &mut Mpi, form: Form, [request, flag, _]: [i64; 3]) -> Outcome {
    // SAFETY: these are the program's arguments, and its pointer to a flag is not null.
    unsafe {
        (flag != 0).then(|| poll_in_vain(mpi, form, 1, request))??;
        *(flag as *mut i32) = 0;
    }
    Some(Ok(()))
}

#[inline(always)]
pub unsafe fn MPI_Testany(mpi: &mut Mpi, form: Form, [count, requests, index, flag, _]: [i64; 5]) -> Outcome {
    // SAFETY: these are the program's arguments, and its pointers to results are not null.
    unsafe {
        (index != 0 && flag != 0).then(|| poll_in_vain(mpi, form, count, requests))??;
        (*(index as *mut i32), *(flag as *mut i32)) = (form.abi.UNDEFINED, 0);
    }
    Some(Ok(()))
}

#[inline(always)]
pub unsafe fn MPI_Testsome(mpi: &mut Mpi, form: Form, [count, requests, outcount, ..]: [i64; 5]) -> Outcome {
    // SAFETY: these are the program's arguments, and its pointer to a count is not null.
    unsafe {
        (outcount != 0).then(|| poll_in_vain(mpi, form, count, requests))??;
        *(outcount as *mut i32) = 0;
    }
    Some(Ok(()))
}
