//! Starting the runtime, and the world model's communicators.

use std::rc::{Rc, Weak};

use rankwire_comm::{Communicator, ThreadLevel};
use rankwire_engine::Channel;

use crate::prelude::*;

/// The intercommunicator with the job that spawned this one. The program may have freed it since.
pub(super) static PARENT: Gated<Option<(Handle, Weak<Channel>)>> = Gated::new(None);

pub(super) fn start(mpi: &mut Mpi, thread_level: i32) -> Result<()> {
    let threads = if thread_level == mpi.abi.THREAD_MULTIPLE { ThreadLevel::Multiple } else { ThreadLevel::Serialized };
    let settings = crate::chapters::tool::settings::at_start(mpi)?;
    rankwire_comm::start(mpi, threads, settings)
}

/// Starts the runtime, and makes the predefined communicators.
pub(crate) fn start_world(mpi: &mut Mpi, thread_level: i32) -> Result<()> {
    start(mpi, thread_level)?;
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
