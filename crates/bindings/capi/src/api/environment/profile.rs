//! Starting and ending a profile, and `MPI_Pcontrol`.

use crate::abi::Form;
use crate::prelude::*;
use crate::watch;

pub(crate) fn start(mpi: &mut Mpi) -> Result<()> {
    rankwire_profile::start(mpi, watch::names()).map(watch::turn)
}

/// Level 0 pauses, and any other resumes. If the program's first call resumes, what came before it is forgotten.
pub fn pcontrol(abi: &'static Abi, level: i32) -> Result<()> {
    static WAS_CALLED: Locked<bool> = Locked::new(false);
    let Some(log) = &rankwire_profile::watchers().log else { return Ok(()) };
    let mpi = Mpi::enter(Form { abi, large: false }, "MPI_Pcontrol");
    let is_first = !std::mem::replace(&mut *WAS_CALLED.borrow(&mpi), true);
    if level != 0 && is_first {
        log.clear();
    }
    if level == 0 {
        log.pause()
    } else {
        log.resume()
    }
    Ok(())
}

/// Comes before the wait in `MPI_Finalize`.
pub(super) fn finish(mpi: &mut Mpi) -> Result<()> {
    let world = CommRef::find(mpi, Handle::COMM_WORLD);
    rankwire_profile::finish(mpi, world.as_deref())
}
