//! The hook for `--profile`, `--trace` and the vendors' profilers. Calls appear under the names that they have in C.

use rankwire_comm::Communicator;
use rankwire_engine::{Call, Rank, RequestId, Result, Tag};
use rankwire_profile::{Envelope, Kind, Timing, watchers};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// By the name under which each takes the global lock. Others are not watched.
const CALLS: &[(&str, &str)] = &[
    ("send", "MPI_Send"),
    ("receive", "MPI_Recv"),
    ("send_receive", "MPI_Sendrecv"),
    ("Scope::send", "MPI_Isend"),
    ("Scope::receive", "MPI_Irecv"),
    ("wait", "MPI_Wait"),
    ("the end of a scope", "MPI_Wait"),
    ("is_complete", "MPI_Test"),
    ("probe", "MPI_Iprobe"),
    ("receive_vec", "MPI_Recv"),
    ("barrier", "MPI_Barrier"),
    ("broadcast", "MPI_Bcast"),
    ("allreduce", "MPI_Allreduce"),
    ("allreduce_in_place", "MPI_Allreduce"),
    ("reduce", "MPI_Reduce"),
    ("scan", "MPI_Scan"),
    ("reduce_scatter", "MPI_Reduce_scatter_block"),
    ("gather", "MPI_Gather"),
    ("gatherv", "MPI_Gatherv"),
    ("scatter", "MPI_Scatter"),
    ("scatterv", "MPI_Scatterv"),
    ("allgather", "MPI_Allgather"),
    ("allgatherv", "MPI_Allgatherv"),
    ("alltoall", "MPI_Alltoall"),
    ("alltoallv", "MPI_Alltoallv"),
    ("Scope::barrier", "MPI_Ibarrier"),
    ("Scope::broadcast", "MPI_Ibcast"),
    ("Scope::allreduce", "MPI_Iallreduce"),
    ("duplicate", "MPI_Comm_dup"),
    ("split", "MPI_Comm_split"),
    ("split_by_node", "MPI_Comm_split_type"),
    ("share_array", "MPIX_Shared_array_create_all"),
    ("InStream::send", "MPIX_Isend_enqueue"),
    ("InStream::receive", "MPIX_Irecv_enqueue"),
    ("InStream::wait", "MPIX_Waitall_enqueue"),
    ("InStream::barrier", "MPIX_Barrier_enqueue"),
    ("InStream::broadcast", "MPIX_Bcast_enqueue"),
    ("InStream::reduce", "MPIX_Reduce_enqueue"),
    ("InStream::allreduce", "MPIX_Allreduce_enqueue"),
    ("InStream::allreduce_in_place", "MPIX_Allreduce_enqueue"),
    ("InStream::reduce_scatter", "MPIX_Reduce_scatter_block_enqueue"),
    ("InStream::allgather", "MPIX_Allgather_enqueue"),
    ("InStream::alltoall", "MPIX_Alltoall_enqueue"),
    ("the end of the job", "MPI_Finalize"),
];

static IS_ON: AtomicBool = AtomicBool::new(false);

/// What the hook keeps beside the engine.
#[derive(Default)]
struct Kept {
    /// For the ranks to gather their records on, since the program may drop its own communicators in any order.
    world: RefCell<Option<Communicator>>,
    /// For a trace: the pending receives, each with the time at which it was posted.
    receives: RefCell<BTreeMap<RequestId, (Envelope, u64)>>,
}

/// What a call did.
#[derive(Default)]
pub(crate) struct Done {
    pub bytes: u64,
    pub to: Option<Envelope>,
    pub from: Option<Envelope>,
    /// The receive that it has started, or with no `from` the request that it has completed.
    pub request: Option<RequestId>,
    pub found_nothing: bool,
}

impl Done {
    /// A rank's own block of a scatter is the one that it receives, and a broadcast has only an output.
    pub fn collective(name: &str, input: u64, output: u64) -> Self {
        let is_output = name.starts_with("scatter") || name.ends_with("broadcast") || name.ends_with("in_place");
        Self { bytes: if is_output { output } else { input }, ..Self::default() }
    }
}

pub(crate) fn envelope(comm: &Communicator, rank: Rank, tag: Tag) -> Option<Envelope> {
    Some((comm.comm_context().remote().peer(rank).0, tag.0))
}

#[inline(always)]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

pub(crate) fn start(call: &mut Call, world: &Communicator) -> Result<()> {
    IS_ON.store(rankwire_profile::start(call, CALLS.iter().map(|(_, in_c)| *in_c))?, Relaxed);
    if rankwire_profile::ranks_must_gather() {
        let own = world.duplicate(call)?;
        call.extension::<Kept>().world.replace(Some(own));
    }
    Ok(())
}

pub(crate) fn finish(call: &mut Call) -> Result<()> {
    let world = call.extension::<Kept>().world.take();
    rankwire_profile::finish(call, world.as_ref())
}

/// A call in progress.
pub(crate) struct Watched(Option<Timing<'static>>);

impl Watched {
    #[cold]
    pub fn begin(name: &str) -> Option<Self> {
        let index = CALLS.iter().position(|(own, _)| *own == name)?;
        watchers().ranges.iter().for_each(|ranges| ranges.push(index));
        Some(Self(watchers().log.as_ref().map(|log| Timing::begin(log, index, Kind::Other))))
    }

    #[cold]
    pub fn end(self, call: &mut Call, Done { bytes, to, from, request, found_nothing }: Done) {
        watchers().ranges.iter().for_each(|ranges| ranges.pop());
        let Some(mut timing) = self.0 else { return };
        timing.stop();
        to.into_iter().for_each(|to| timing.sent(to, bytes));
        if timing.is_tracing() && call.has_engine() {
            let (kept, receive) = (call.extension::<Kept>(), from.map(|from| (from, timing.began)));
            let completed = match (request.filter(|request| *request != RequestId::DONE), receive) {
                (Some(request), Some(receive)) => kept.receives.borrow_mut().insert(request, receive).and(None),
                (Some(request), None) => kept.receives.borrow_mut().remove(&request),
                (None, receive) => receive,
            };
            completed.into_iter().for_each(|(from, posted)| timing.received(from, posted));
        }
        timing.end(bytes, found_nothing);
        if !call.has_engine() {
            watchers().log.iter().for_each(|log| log.pause());
        }
    }
}
