//! What the runtime keeps beside the engine.

use rankwire_comm::Communicator;
use rankwire_net::OutOfBand;
use rankwire_os::process::thread_token;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    World,
    Session,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadLevel {
    #[default]
    Single,
    Funneled,
    Serialized,
    Multiple,
}

#[derive(Default)]
pub(crate) struct Runtime {
    /// A user counts until its `end` has finished waiting.
    pub users: Cell<u32>,
    /// The highest that a user has asked for since there were none.
    pub threads: Cell<ThreadLevel>,
    /// The thread that called `MPI_Init`, and so must call `MPI_Finalize`.
    pub main_thread: Cell<Option<usize>>,
    /// The thread that waits in `MPI_Finalize` for other processes to reach it.
    pub finalizing_thread: Cell<Option<usize>>,
    /// Whether this rank has seen all of its job reach `MPI_Finalize`.
    pub has_finalized: Cell<bool>,
    /// Once there are peers on other nodes.
    pub oob: OnceCell<Rc<OutOfBand>>,
    /// Made with the engine, so that its context has the same id at every rank.
    pub world: RefCell<Option<Communicator>>,
}

impl Runtime {
    pub fn is_main_thread(&self) -> bool {
        self.main_thread.get() == Some(thread_token())
    }

    /// Whether this thread waits for other processes to reach `MPI_Finalize`.
    pub fn awaits_finalize(&self) -> bool {
        self.finalizing_thread.get() == Some(thread_token())
    }

    pub fn has_one_user(&self) -> bool {
        self.users.get() == 1
    }
}
