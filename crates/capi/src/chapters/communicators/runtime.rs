//! Joining and leaving the job.

use std::rc::Rc;

use rankwire_engine::{Awaited, Channel, Group, Rank, Setup};
use rankwire_os::memory::SharedFile;
use rankwire_pmi::Job;

use super::Communicator;
use crate::prelude::*;

static JOB: Gated<Option<Rc<Job>>> = Gated::new(None);

fn failed(error: impl ToString) -> Error {
    Error::new(ErrorClass::Other, error.to_string())
}

/// Starts the engine, and makes `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
pub(crate) fn start_world(mpi: &mut Mpi, _threads: bool) -> Result<()> {
    let (settings, job) = (crate::chapters::tool::settings::at_start(mpi)?, Job::join().map_err(failed)?);
    let file = SharedFile::from(job.shared_memory().map_err(failed)?);
    let (rank, nodes) = (job.rank(), job.nodes().into());
    mpi.install(Engine::new(Setup { settings, job: job.id(), rank, nodes, file, network: None })?);
    *JOB.borrow(mpi) = Some(Rc::new(job));
    let world = ("MPI_COMM_WORLD", mpi.abi.COMM_WORLD, rank, mpi.world());
    for (name, handle, rank, group) in [world, ("MPI_COMM_SELF", mpi.abi.COMM_SELF, 0, Group::consecutive(mpi.me(), 1))]
    {
        let channel = Channel::new(Rank(rank), group.clone(), group, mpi.open_context()?, &[]);
        channel.owner.set(handle.0);
        CommRef::predefine(mpi, name, handle, Communicator { channel });
    }
    Ok(())
}

/// The attributes of the two predefined communicators have been deleted, and their handles go next.
pub(crate) fn end_world(mpi: &mut Mpi) -> Result<()> {
    mpi.wait_until(Awaited::Other("its last messages to leave"), |engine| engine.is_flushed())?;
    mpi.uninstall();
    JOB.borrow(mpi).take().inspect(|job| job.finalize());
    Ok(())
}

/// Ends the job, which may not have been joined.
pub(crate) fn abort(mpi: &mut Mpi, code: i32, message: &str) -> ! {
    if let Some(job) = JOB.borrow(mpi).clone() {
        job.abort(code, &format!("rank {}: {message}", job.rank()));
    }
    eprintln!("rankwire: {message}");
    mpi.outside(|| std::process::exit(rankwire_pmi::exit_code(code).into()))
}

pub(crate) fn appnum(mpi: &Mpi) -> u32 {
    JOB.borrow(mpi).as_ref().map_or(0, |job| job.appnum())
}

pub(crate) fn universe_size(mpi: &Mpi) -> u32 {
    JOB.borrow(mpi).as_ref().map_or(1, |job| job.universe_size())
}
