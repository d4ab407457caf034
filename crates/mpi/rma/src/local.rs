//! This rank's own part of a window, which its server and its clients share.

use crate::background::Background;
use crate::memory::{Exposed, LockMemory};
use rankwire_engine::{CommContext, Peer, Rank};
use std::cell::Cell;
use std::rc::Rc;

pub(crate) struct LocalWindow {
    pub comm_context: Rc<CommContext>,
    pub lock_memory: Rc<LockMemory>,
    pub exposed: Exposed,
    pub background: Rc<Background>,
    /// This rank's operations that are deferred, on all clients.
    pub deferred: Cell<usize>,
}

impl LocalWindow {
    pub fn peer(&self, rank: Rank) -> Peer {
        self.comm_context.local().peer(rank)
    }
}
