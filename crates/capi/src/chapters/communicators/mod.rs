//! Groups and communicators.

pub(crate) mod runtime;

use rankwire_engine::{Channel, Group};

use crate::prelude::*;

pub struct Communicator {
    channel: Channel,
}

impl Communicator {
    #[inline(always)]
    pub fn channel(&self) -> &Channel {
        &self.channel
    }
}

impl Holds for kind::Comm {
    type Payload = Communicator;
}

impl Holds for kind::Group {
    type Payload = Group;
}

pub fn comm_rank(_: &mut Mpi, comm: CommRef, rank: Out<u32>) -> Result<()> {
    rank.set(comm.channel().rank().0)
}

pub fn comm_size(_: &mut Mpi, comm: CommRef, size: Out<u32>) -> Result<()> {
    size.set(comm.channel().local().size())
}
