//! Starting the runtime, and the world model's communicators.

use std::rc::{Rc, Weak};

use rankwire_comm::Communicator;
use rankwire_engine::CommContext;
use rankwire_runtime::ThreadLevel;

use crate::prelude::*;

/// The intercommunicator with the job that spawned this one. The program may have freed it since.
pub(super) static PARENT: Locked<Option<(Handle, Weak<CommContext>)>> = Locked::new(None);

pub(super) fn start(mpi: &mut Mpi, thread_level: i32) -> Result<()> {
    let threads = if thread_level == mpi.abi.THREAD_MULTIPLE { ThreadLevel::Multiple } else { ThreadLevel::Serialized };
    let settings = crate::api::tool::settings::at_start(mpi)?;
    rankwire_runtime::start(mpi, threads, settings)?;
    crate::api::environment::profile::start(mpi)
}

/// Starts the runtime, and makes the predefined communicators.
pub(crate) fn start_world(mpi: &mut Mpi, thread_level: i32) -> Result<()> {
    start(mpi, thread_level)?;
    let (world, alone) = (rankwire_runtime::world(mpi)?, Communicator::alone(mpi)?);
    if let Some(parent) = rankwire_runtime::parent(mpi, &world)? {
        let parent = CommRef::adopt(mpi, parent);
        parent.object().name.replace("MPI_COMM_PARENT".into());
        *PARENT.borrow(mpi) = Some((parent.handle(), Rc::downgrade(parent.comm_context())));
    }
    for (name, handle, made) in
        [("MPI_COMM_WORLD", Handle::COMM_WORLD, world), ("MPI_COMM_SELF", Handle::COMM_SELF, alone)]
    {
        made.set_owner(handle.0);
        CommRef::predefine(mpi, name, handle, made);
    }
    Ok(())
}
