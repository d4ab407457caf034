//! Calls on one request.

pub mod generalised;
mod long_arrays;
pub mod several;

use rankwire_engine::Awaited;

use crate::args::RawStatus;
use crate::prelude::*;
use crate::requests::Live;

pub use long_arrays::LONG as LONG_ARRAY;

/// `None` for a null request, and for a persistent one that has not been started.
#[inline(always)]
fn active(mpi: &Mpi, handle: Handle) -> Result<Option<Live>> {
    Ok(mpi.find_request(handle)?.filter(|live| mpi.requests.is_active(live.id)))
}

#[inline]
fn set_empty(abi: &Abi, status: StatusOut) {
    status.set_raw(RawStatus::empty(abi));
    status.set_error(abi.SUCCESS);
}

#[inline(always)]
fn await_request(mpi: &mut Mpi, live: Live) {
    mpi.wait_until(Awaited::AllOf(&[live.id]), |engine| engine.requests.is_complete(live.id));
}

/// Makes progress only if the request needs it.
#[inline(always)]
fn poll_request(mpi: &mut Mpi, live: Live) -> bool {
    mpi.requests.is_complete(live.id) || {
        mpi.poll();
        mpi.requests.is_complete(live.id)
    }
}

#[inline(always)]
fn finish(mpi: &mut Mpi, live: Live, request: InOut<Handle>, status: StatusOut) -> Result<()> {
    let (kept, outcome) = mpi.finish_request(live, status);
    request.set(kept).and(outcome)
}

#[inline(always)]
pub fn wait(mpi: &mut Mpi, request: InOut<Handle>, status: StatusOut) -> Result<()> {
    let Some(live) = active(mpi, request.get(mpi)?)? else {
        set_empty(mpi.abi, status);
        return Ok(());
    };
    await_request(mpi, live);
    finish(mpi, live, request, status)
}

/// The request, if it is active and has just been found complete. `flag` is set either way.
#[inline(always)]
fn look(mpi: &mut Mpi, handle: Handle, flag: Out<bool>, status: StatusOut) -> Result<Option<Live>> {
    let Some(live) = active(mpi, handle)? else {
        set_empty(mpi.abi, status);
        return flag.set(true).map(|()| None);
    };
    let complete = poll_request(mpi, live);
    flag.set(complete).map(|()| complete.then_some(live))
}

#[inline]
pub fn test(mpi: &mut Mpi, request: InOut<Handle>, flag: Out<bool>, status: StatusOut) -> Result<()> {
    look(mpi, request.get(mpi)?, flag, status)?.map_or(Ok(()), |live| finish(mpi, live, request, status))
}

pub fn request_get_status(mpi: &mut Mpi, request: Handle, flag: Out<bool>, status: StatusOut) -> Result<()> {
    look(mpi, request, flag, status)?.map_or(Ok(()), |live| mpi.peek_request(live, status))
}

pub fn start(mpi: &mut Mpi, request: InOut<Handle>) -> Result<()> {
    mpi.start_request(mpi.real_request(request.get(mpi)?)?)
}

pub fn cancel(mpi: &mut Mpi, request: InOut<Handle>) -> Result<()> {
    mpi.cancel_request(mpi.real_request(request.get(mpi)?)?)
}

pub fn request_free(mpi: &mut Mpi, request: InOut<Handle>) -> Result<()> {
    let live = mpi.real_request(request.get(mpi)?)?;
    request.set(Handle::REQUEST_NULL)?;
    mpi.free_request(live)
}
