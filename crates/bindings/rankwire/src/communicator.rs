//! Communicators. The runtime ends when the last communicator has been dropped.

use crate::lock::{end_job, enter, enter_and_tell};
use crate::watch::{self, Done};
use rankwire_comm as comm;
use rankwire_engine::{Call, Error, ErrorClass, Rank, Result};
use rankwire_runtime::{Model, ThreadLevel};
use rankwire_settings::Settings;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

static HAS_STARTED: AtomicBool = AtomicBool::new(false);
static COMMUNICATORS: AtomicUsize = AtomicUsize::new(0);

/// Joins the job, and returns the communicator of all its ranks. With no launcher the job has one rank.
///
/// A process can do this once. Dropping its last communicator waits for the other ranks and leaves the job, so let
/// `main` return instead of calling [`std::process::exit`], which the launcher reports as a failure.
pub fn init() -> Result<Communicator> {
    if HAS_STARTED.swap(true, Ordering::Relaxed) {
        return Err(Error::new(ErrorClass::Other, "rankwire::init has been called before: share its communicator"));
    }
    let settings = Settings::from_env()?;
    enter("init", |call| {
        rankwire_runtime::start(call, ThreadLevel::Multiple, settings)?;
        let world = rankwire_runtime::world(call)?;
        watch::start(call, &world).map(|()| Communicator::new(world))
    })
}

/// A group of ranks with messages of its own.
///
/// Threads may share one. All ranks call its collectives in the same order, so only one thread at a time may be in
/// one; give each thread a [`duplicate`](Self::duplicate) for that.
pub struct Communicator {
    inside: ManuallyDrop<comm::Communicator>,
    is_in_collective: Cell<bool>,
    rank: usize,
    size: usize,
}

// SAFETY: `inside` and `is_in_collective` are used and dropped only under the global lock.
unsafe impl Send for Communicator {}
// SAFETY: a shared reference reaches those two fields only under the global lock.
unsafe impl Sync for Communicator {}

impl Communicator {
    fn new(inside: comm::Communicator) -> Self {
        COMMUNICATORS.fetch_add(1, Ordering::Relaxed);
        let (rank, size) = (inside.rank().0 as usize, inside.size() as usize);
        Self { inside: ManuallyDrop::new(inside), is_in_collective: Cell::new(false), rank, size }
    }

    /// This process's rank, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Collective: the same ranks, with messages apart from these.
    pub fn duplicate(&self) -> Result<Self> {
        self.collectively("duplicate", |call, inside| inside.duplicate(call).map(Self::new))
    }

    /// Collective: the ranks that pass the same `color`, ordered by `key` and then by their rank here.
    pub fn split(&self, color: u32, key: i32) -> Result<Self> {
        self.collectively("split", |call, inside| {
            Ok(Self::new(inside.split(call, Some(color), key)?.expect("a rank with a color gets a communicator")))
        })
    }

    /// Collective: the ranks on this node, in the same order. Its rank is the usual way to choose a GPU.
    pub fn split_by_node(&self) -> Result<Self> {
        self.collectively("split_by_node", |call, inside| inside.split_by_node(call, 0).map(Self::new))
    }

    /// Ends the whole job, with this exit code.
    pub fn abort(&self, code: i32) -> ! {
        rankwire_runtime::abort_on_request(code, &format!("the program called abort with code {code}"))
    }

    /// Runs `work` under the global lock. The buffers that it has lent are free again on return, or in a
    /// [`Scope`](crate::Scope). If it succeeds while it is being watched, `tell` says what it did.
    #[inline(always)]
    pub(crate) fn call<R>(
        &self,
        name: &'static str,
        work: impl FnOnce(&mut Call, &comm::Communicator) -> Result<R>,
        tell: impl FnOnce(&comm::Communicator, &R) -> Done,
    ) -> Result<R> {
        enter_and_tell(
            name,
            #[inline(always)]
            |call| work(call, &self.inside),
            |result| result.as_ref().map_or(Done::default(), |result| tell(&self.inside, result)),
        )
    }

    /// A collective that has no buffers.
    #[inline(always)]
    pub(crate) fn collectively<R>(
        &self,
        name: &'static str,
        work: impl FnOnce(&mut Call, &comm::Communicator) -> Result<R>,
    ) -> Result<R> {
        self.collectively_on(name, [0, 0], work)
    }

    /// As `call`, for one thread at a time, with an input and an output of so many bytes.
    #[inline(always)]
    pub(crate) fn collectively_on<R>(
        &self,
        name: &'static str,
        [input, output]: [u64; 2],
        work: impl FnOnce(&mut Call, &comm::Communicator) -> Result<R>,
    ) -> Result<R> {
        self.call(
            name,
            #[inline(always)]
            |call, inside| {
                if self.is_in_collective.replace(true) {
                    let message =
                        "another thread is in a collective on this communicator: give each thread a duplicate";
                    return Err(Error::new(ErrorClass::Comm, message));
                }
                let result = work(call, inside);
                self.is_in_collective.set(false);
                result
            },
            |_, _| Done::collective(name, input, output),
        )
    }

    /// `class` says what the rank is for.
    #[inline(always)]
    pub(crate) fn member(&self, rank: usize, class: ErrorClass) -> Result<Rank> {
        if rank < self.size { Ok(Rank(rank as u32)) } else { Err(self.no_member(rank, class)) }
    }

    #[cold]
    fn no_member(&self, rank: usize, class: ErrorClass) -> Error {
        Error::new(class, format!("rank {rank} is not valid here: the ranks are 0 to {}", self.size - 1))
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        let was_last = enter("drop", |_| {
            // SAFETY: it is not used again, and this is under the global lock.
            unsafe { ManuallyDrop::drop(&mut self.inside) };
            COMMUNICATORS.fetch_sub(1, Ordering::Relaxed) == 1
        });
        // A rank that panics must not seem to have ended well: the launcher then ends the others at once.
        if was_last && !std::thread::panicking() {
            let end = |call: &mut Call| watch::finish(call).and_then(|()| rankwire_runtime::end(call, Model::World));
            enter("the end of the job", end).unwrap_or_else(|error| end_job(&error));
        }
    }
}

impl std::fmt::Debug for Communicator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Communicator").field("rank", &self.rank).field("size", &self.size).finish()
    }
}
