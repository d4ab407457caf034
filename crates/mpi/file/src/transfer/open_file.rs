//! The part of an open file that its transfers share, and keep alive.

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rankwire_comm::Communicator;
use rankwire_engine::{Awaited, Call, Error};
use rankwire_rma::FifoLock;

use super::workers::DiskWorker;
use crate::disk::Disk;

pub struct OpenFile {
    pub comm: Communicator,
    pub disk: Arc<Disk>,
    path: PathBuf,
    pub(super) worker: DiskWorker,
    /// Collective transfers communicate as they go, so they run one at a time, in the order of their calls.
    pub(super) collectives: FifoLock,
    /// Whether atomic accesses take their range locks from rank 0. They ask one at a time.
    pub(super) has_lock_server: Cell<bool>,
    pub(super) lock_requests: FifoLock,
    /// Transfers of any kind that have begun and not ended.
    pub(super) under_way: Cell<usize>,
}

impl OpenFile {
    pub fn new(comm: Communicator, disk: Arc<Disk>, path: PathBuf) -> OpenFile {
        let (worker, collectives, has_lock_server, lock_requests, under_way) = Default::default();
        OpenFile { comm, disk, path, worker, collectives, has_lock_server, lock_requests, under_way }
    }

    pub fn failure(&self, action: &str, error: &io::Error) -> Error {
        crate::failure::failure(action, &self.path, error)
    }

    pub(super) fn owner(&self) -> u32 {
        self.comm.comm_context().owner.get()
    }

    pub fn wait_for_collectives(&self, call: &mut Call) {
        call.wait_until(Awaited::Members(self.comm.comm_context(), None), |_| !self.collectives.is_taken())
    }

    pub fn wait_for_transfers(&self, call: &mut Call) {
        self.wait_for_collectives(call);
        call.wait_until(Awaited::Other("nonblocking accesses to a file"), |_| self.under_way.get() == 0)
    }
}
