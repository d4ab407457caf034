//! What the world model needs of the runtime.

use std::rc::{Rc, Weak};

use rankwire_comm::{Communicator, Model, ThreadLevel, job};
use rankwire_engine::Channel;

use crate::prelude::*;

/// The intercommunicator with the job that spawned this one. The program may have freed it since.
pub(super) static PARENT: Gated<Option<(Handle, Weak<Channel>)>> = Gated::new(None);

pub(super) fn start(mpi: &mut Mpi, threads: ThreadLevel) -> Result<()> {
    let settings = crate::chapters::tool::settings::at_start(mpi)?;
    rankwire_comm::start(mpi, threads, settings)
}

/// Starts the runtime, and makes the predefined communicators.
pub(crate) fn start_world(mpi: &mut Mpi, has_threads: bool) -> Result<()> {
    start(mpi, if has_threads { ThreadLevel::Multiple } else { ThreadLevel::Serialized })?;
    let (world, alone) = (Communicator::world(mpi)?, Communicator::alone(mpi)?);
    if let Some(parent) = world.parent(mpi)? {
        let parent = CommRef::adopt(mpi, parent);
        parent.object().name.replace("MPI_COMM_PARENT".into());
        *PARENT.borrow(mpi) = Some((parent.handle(), Rc::downgrade(parent.channel())));
    }
    for (name, handle, made) in
        [("MPI_COMM_WORLD", mpi.abi.COMM_WORLD, world), ("MPI_COMM_SELF", mpi.abi.COMM_SELF, alone)]
    {
        made.set_owner(handle.0);
        CommRef::predefine(mpi, name, handle, made);
    }
    Ok(())
}

/// The attributes of the two predefined communicators have been deleted, and their handles go next.
pub(crate) fn end_world(mpi: &mut Mpi) -> Result<()> {
    rankwire_comm::end(mpi, Model::World)
}

/// Ends the job, which may not have been joined.
pub(crate) fn abort(mpi: &mut Mpi, code: i32, message: &str) -> ! {
    let speaker = job().map_or("rankwire".into(), |job| format!("rank {}", job.rank()));
    let abort = || rankwire_comm::abort(code, &format!("{speaker}: {message}"));
    // With no job the program's exit handlers run, and they may call MPI.
    if job().is_some() { abort() } else { mpi.outside(abort) }
}

pub(crate) fn appnum(_: &Mpi) -> u32 {
    job().map_or(0, |job| job.appnum())
}

pub(crate) fn universe_size(_: &Mpi) -> u32 {
    job().map_or(1, |job| job.universe_size())
}
