//! Synchronisation calls.

use rankwire_rma::LockKind;

use crate::prelude::*;

/// Whether `assertion` leaves out `mode`. Bits that are no window mode at all are refused.
fn lacks(abi: &Abi, assertion: i32, mode: i32) -> Result<bool> {
    let modes = abi.MODE_NOCHECK | abi.MODE_NOSTORE | abi.MODE_NOPUT | abi.MODE_NOPRECEDE | abi.MODE_NOSUCCEED;
    if assertion & !modes != 0 {
        let message = format!("the assertion is {assertion}: pass 0, or MPI_MODE_NO constants joined with |");
        return Err(Error::new(ErrorClass::Assert, message));
    }
    Ok(assertion & mode == 0)
}

fn is_checked(abi: &Abi, assertion: i32) -> Result<bool> {
    lacks(abi, assertion, abi.MODE_NOCHECK)
}

pub fn win_fence(mpi: &mut Mpi, assertion: i32, win: WinRef) -> Result<()> {
    let opens = lacks(mpi.abi, assertion, mpi.abi.MODE_NOSUCCEED)?;
    win.fence(mpi, opens)
}

pub fn win_post(mpi: &mut Mpi, group: GroupRef, assertion: i32, win: WinRef) -> Result<()> {
    let checked = is_checked(mpi.abi, assertion)?;
    win.post(mpi, &group, checked)
}

pub fn win_start(mpi: &mut Mpi, group: GroupRef, assertion: i32, win: WinRef) -> Result<()> {
    let checked = is_checked(mpi.abi, assertion)?;
    win.start(mpi, &group, checked)
}

pub fn win_complete(mpi: &mut Mpi, win: WinRef) -> Result<()> {
    win.complete(mpi)
}

pub fn win_wait(mpi: &mut Mpi, win: WinRef) -> Result<()> {
    win.wait(mpi)
}

pub fn win_test(mpi: &mut Mpi, win: WinRef, done: Out<bool>) -> Result<()> {
    done.set(win.test(mpi)?)
}

pub fn win_lock(mpi: &mut Mpi, lock_type: i32, rank: Rank, assertion: i32, win: WinRef) -> Result<()> {
    let kinds = [(mpi.abi.LOCK_SHARED, LockKind::Shared), (mpi.abi.LOCK_EXCLUSIVE, LockKind::Exclusive)];
    let kind = one_of(&kinds, lock_type, "lock_type", "MPI_LOCK_")
        .map_err(|error| Error::new(ErrorClass::Locktype, error.message()))?;
    let kind = is_checked(mpi.abi, assertion)?.then_some(kind);
    win.member(rank)?.map_or(Ok(()), |rank| win.lock(mpi, rank, kind))
}

pub fn win_unlock(mpi: &mut Mpi, rank: Rank, win: WinRef) -> Result<()> {
    win.member(rank)?.map_or(Ok(()), |rank| win.unlock(mpi, rank))
}

pub fn win_lock_all(mpi: &mut Mpi, assertion: i32, win: WinRef) -> Result<()> {
    let checked = is_checked(mpi.abi, assertion)?;
    win.lock_all(mpi, checked)
}

pub fn win_unlock_all(mpi: &mut Mpi, win: WinRef) -> Result<()> {
    win.unlock_all(mpi)
}

pub fn win_flush(mpi: &mut Mpi, rank: Rank, win: WinRef) -> Result<()> {
    win.member(rank)?.map_or(Ok(()), |rank| win.flush(mpi, Some(rank)))
}

pub fn win_flush_all(mpi: &mut Mpi, win: WinRef) -> Result<()> {
    win.flush(mpi, None)
}

pub fn win_flush_local(mpi: &mut Mpi, rank: Rank, win: WinRef) -> Result<()> {
    win.member(rank)?.map_or(Ok(()), |rank| win.flush_local(mpi, Some(rank)))
}

pub fn win_flush_local_all(mpi: &mut Mpi, win: WinRef) -> Result<()> {
    win.flush_local(mpi, None)
}

pub fn win_sync(mpi: &mut Mpi, win: WinRef) -> Result<()> {
    win.sync(mpi)
}
