//! Partitioned communication. The data goes in `Pieces`, each as soon as all its bytes are ready, with its number as its tag.
//!
//! Transfers match in the order of their making, but become ready in any order, so each gets a context of its own.
//! The receiver opens it, and tells the sender in a pairing message.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use rankwire_engine::{self as engine, CommContext, Context, ContextId, Group, Mode, Pattern, Status, Step, TaskId};

use super::pairing::{self, Pairing};
use super::pieces::Pieces;
use super::{destination, receive_nothing};
use crate::buffers::packed_len;
use crate::prelude::*;
use crate::requests::{Live, Special};

const ONLY_PEER: engine::Rank = engine::Rank(0);

/// A context with one rank of `comm`, whose messages seem to come from our rank in `comm`.
fn private_context(comm: &CommRef, other: engine::Rank, context: Context, remote: &[ContextId]) -> CommContext {
    let whole = comm.comm_context();
    let pair = Group::consecutive(whole.remote().peer(other), 1);
    let comm_context = CommContext::new(whole.rank(), whole.local().clone(), pair, context, remote);
    comm_context.owner.set(whole.owner.get());
    comm_context.gpu_order.set(whole.gpu_order.get());
    comm_context.label.replace(whole.label.borrow().clone());
    comm_context
}

/// Whether the request is complete. If not, it will wake `task`.
fn has_completed(engine: &mut Engine, id: RequestId, task: TaskId) -> bool {
    let is_complete = engine.requests.is_complete(id);
    if !is_complete {
        engine.wake_on(id, task);
    }
    is_complete
}

/// The messages of one start, at either end.
#[derive(Default)]
struct Transfers {
    started: Vec<RequestId>,
    /// How many of the first are known to be complete.
    complete: usize,
}

impl Transfers {
    /// Once all are complete, finishes them and gives their total length or the first error.
    fn finish(&mut self, engine: &mut Engine, whole: RequestId, task: TaskId) -> Option<Result<Status>> {
        while let Some(&id) = self.started.get(self.complete) {
            if !has_completed(engine, id, task) {
                engine.requests.set_step(whole, id);
                return None;
            }
            self.complete += 1;
        }
        let add = |total: Result<Status>, id| {
            let piece = engine.requests.finish(id).into_result();
            total.and_then(|total| piece.map(|piece| Status { len: total.len + piece.len, ..piece }))
        };
        Some(std::mem::take(self).started.into_iter().fold(Ok(Status::default()), add))
    }
}

/// Completes a request of `owner`'s with what `advance` gives in the end. Until then, that must have asked for a waking.
fn spawn(
    engine: &mut Engine,
    owner: u32,
    mut advance: impl FnMut(&mut Engine, RequestId, TaskId) -> Option<Result<Status>> + 'static,
) -> Result<(RequestId, TaskId)> {
    let whole = engine.requests.manual(owner)?;
    let task = engine.tasks.spawn(move |engine, task| {
        advance(engine, whole, task)
            .map(|outcome| engine.complete(whole, outcome))
            .map_or(Step::Parked, |()| Step::Finished)
    });
    Ok((whole, task))
}

struct Sender {
    comm: CommRef,
    /// `None` is `MPI_PROC_NULL`.
    to: Option<(engine::Rank, Rc<Pairing>)>,
    buffer: Buffer,
    /// Made once the pairing has come.
    route: OnceCell<Result<(CommContext, Pieces)>>,
    is_ready: RefCell<Vec<bool>>,
    /// The partitions of each call that has made some ready, behind the GPU work from before that call.
    marked: RefCell<VecDeque<(RequestId, Vec<usize>)>>,
    task: Cell<Option<TaskId>>,
}

/// How far one start of a sender has got.
#[derive(Default)]
struct Sending {
    /// How many partitions have been dealt with.
    partitions: usize,
    /// The bytes that each piece still lacks. Empty until the pieces are known.
    missing: Vec<u64>,
    /// If GPU work has failed, every later piece carries the error, so that the receiver does not wait for ever.
    failure: Option<Error>,
    transfers: Transfers,
}

impl Sender {
    fn start(self: Rc<Self>, engine: &mut Engine) -> Result<RequestId> {
        self.is_ready.borrow_mut().fill(false);
        let (sender, mut state) = (self.clone(), Sending::default());
        let advance = move |engine: &mut Engine, whole, task| sender.advance(engine, &mut state, whole, task);
        spawn(engine, self.comm.handle().0, advance).map(|(whole, task)| {
            self.task.set(Some(task));
            whole
        })
    }

    fn partition_bytes(&self) -> u64 {
        self.buffer.len() / self.is_ready.borrow().len().max(1) as u64
    }

    /// `None` until the pairing has come, which then wakes `task`.
    fn route(&self, engine: &mut Engine, task: TaskId) -> Option<&Result<(CommContext, Pieces)>> {
        let (to, pairing) = self.to.as_ref()?;
        pairing.task.set(Some(task));
        let message = pairing.message.get()?;
        Some(self.route.get_or_init(|| {
            let pairing::Message { context, partitions, each, .. } = message.clone()?;
            let comm_context = private_context(&self.comm, *to, engine.open_context()?, &[context]);
            Ok((comm_context, Pieces::new(partitions, each, self.buffer.len())))
        }))
    }

    fn advance(
        &self,
        engine: &mut Engine,
        state: &mut Sending,
        whole: RequestId,
        task: TaskId,
    ) -> Option<Result<Status>> {
        let route = if self.to.is_some() { Some(self.route(engine, task)?) } else { None };
        let (each, usable) = (self.partition_bytes(), route.and_then(|route| route.as_ref().ok()));
        if let Some((_, pieces)) = usable.filter(|_| state.missing.is_empty()) {
            state.missing = (0..pieces.count()).map(|piece| pieces.bytes(piece)).map(|it| it.end - it.start).collect();
        }
        let next = |engine: &mut Engine| self.marked.borrow_mut().pop_front_if(|it| has_completed(engine, it.0, task));
        while let Some((ordered, partitions)) = next(engine) {
            state.failure = state.failure.take().or(engine.requests.finish(ordered).error);
            state.partitions += partitions.len();
            let Some(route @ (_, pieces)) = usable.filter(|_| each != 0) else { continue };
            for bytes in partitions.into_iter().map(|it| it as u64 * each..(it as u64 + 1) * each) {
                for piece in pieces.holding(bytes.clone()).filter(|&piece| !pieces.bytes(piece).is_empty()) {
                    let held = pieces.bytes(piece);
                    state.missing[piece] -= held.end.min(bytes.end) - held.start.max(bytes.start);
                    if state.missing[piece] == 0 {
                        self.send(engine, state, route, piece);
                    }
                }
            }
        }
        if state.partitions < self.is_ready.borrow().len() {
            return None;
        }
        if let Some(route @ (_, pieces)) = usable.filter(|(_, pieces)| state.transfers.started.len() < pieces.count()) {
            (0..pieces.count())
                .filter(|&piece| pieces.bytes(piece).is_empty())
                .for_each(|piece| self.send(engine, state, route, piece));
        }
        let sent = state.transfers.finish(engine, whole, task)?;
        Some(state.failure.take().or(route.and_then(|route| route.as_ref().err().cloned())).map_or(sent, Err))
    }

    fn send(&self, engine: &mut Engine, state: &mut Sending, (context, pieces): &(CommContext, Pieces), piece: usize) {
        let (subcontext, tag) = (context.point_to_point().unordered(), engine::Tag(piece as i32));
        let start =
            || engine.start_send(subcontext, ONLY_PEER, tag, self.buffer.part(pieces.bytes(piece)), Mode::Standard);
        let id = state.failure.clone().map_or_else(start, Err).unwrap_or_else(|error| {
            engine.send_error(subcontext, ONLY_PEER, tag, &format!("the sender failed: {error}"));
            state.failure = Some(error);
            RequestId::DONE
        });
        state.transfers.started.push(id);
    }
}

impl Special for Sender {}

struct Receiver {
    partitions: usize,
    buffer: Buffer,
    pieces: Pieces,
    /// One for each piece, while the request is active.
    transfers: RefCell<Transfers>,
}

impl Receiver {
    fn start(self: Rc<Self>, engine: &mut Engine, context: &CommContext, tag: engine::Tag) -> Result<RequestId> {
        let mut transfers = self.transfers.borrow_mut();
        for piece in 0..self.pieces.count() {
            let (pattern, part) =
                (Pattern::new(None, Some(engine::Tag(piece as i32))), self.buffer.part(self.pieces.bytes(piece)));
            // With some pieces posted and others not, the two ends could never agree again.
            let started = engine.start_receive(context.point_to_point(), pattern, part);
            transfers.started.push(started.unwrap_or_else(|error| engine.end_job(&error)));
        }
        let receiver = self.clone();
        let advance = move |engine: &mut Engine, whole, task| {
            Some(receiver.transfers.borrow_mut().finish(engine, whole, task)?.map(|status| Status { tag, ..status }))
        };
        Ok(spawn(engine, context.owner.get(), advance).unwrap_or_else(|error| engine.end_job(&error)).0)
    }

    fn has_arrived(&self, engine: &Engine, partition: usize) -> bool {
        let (each, transfers) = (self.buffer.len() / self.partitions as u64, self.transfers.borrow());
        let pieces = self.pieces.holding(partition as u64 * each..(partition as u64 + 1) * each);
        transfers.started.get(pieces).is_none_or(|ids| ids.iter().all(|&id| engine.requests.is_complete(id)))
    }
}

impl Special for Receiver {}

fn whole_buffer(mpi: &mut Mpi, buf: Address, partitions: usize, count: usize, datatype: &TypeRef) -> Result<Buffer> {
    mpi.buffer(buf, packed_len(count, partitions as u64)? as usize, datatype)
}

pub fn psend_init(
    mpi: &mut Mpi,
    buf: Address,
    partitions: usize,
    count: usize,
    datatype: TypeRef,
    dest: Rank,
    tag: Tag,
    comm: CommRef,
    _: Option<InfoRef>,
    request: Out<Request>,
) -> Result<()> {
    let (buffer, to) = (whole_buffer(mpi, buf, partitions, count, &datatype)?, destination(&comm, dest)?);
    let owner = comm.handle();
    let to = to.map(|to| pairing::expect(mpi, &comm, to, tag).map(|coming| (to, coming))).transpose()?;
    let (route, marked, task) = Default::default();
    let sender =
        Rc::new(Sender { comm, to, buffer, route, is_ready: RefCell::new(vec![false; partitions]), marked, task });
    let special = sender.clone();
    let id = mpi.persistent_request(owner.0, move |engine| sender.clone().start(engine))?;
    request.set(mpi.special_request(id, owner, special))
}

pub fn precv_init(
    mpi: &mut Mpi,
    buf: Address,
    partitions: usize,
    count: usize,
    datatype: TypeRef,
    source: Rank,
    tag: Tag,
    comm: CommRef,
    _: Option<InfoRef>,
    request: Out<Request>,
) -> Result<()> {
    let (buffer, owner) = (whole_buffer(mpi, buf, partitions, count, &datatype)?, comm.handle());
    let each = buffer.len() / partitions.max(1) as u64;
    let pieces = Pieces::new(partitions as u64, each, buffer.len());
    let receiver = Rc::new(Receiver { partitions, buffer, pieces, transfers: RefCell::default() });
    let id = match destination(&comm, source)? {
        Some(from) => {
            let context = mpi.open_context()?;
            let message = pairing::Message { context: context.id(), tag: tag.0, partitions: partitions as u64, each };
            pairing::announce(mpi, &comm, from, message)?;
            let (context, receiver) = (private_context(&comm, from, context, &[]), receiver.clone());
            mpi.persistent_request(owner.0, move |engine| receiver.clone().start(engine, &context, tag.into()))
        }
        None => mpi.persistent_request(owner.0, move |engine| receive_nothing(engine, owner)),
    };
    request.set(mpi.special_request(id?, owner, receiver))
}

fn find<T: Special>(mpi: &mut Mpi, request: Handle, maker: &str) -> Result<(Live, Rc<T>)> {
    let live = mpi.real_request(request)?;
    mpi.set_error_owner(live);
    let other = || Error::new(ErrorClass::Request, format!("the request was not made by {maker}"));
    Ok((live, mpi.special(live).ok_or_else(other)?))
}

fn no_such_partition(partition: usize, partitions: usize) -> Error {
    Error::new(ErrorClass::Arg, format!("there is no partition {partition}: the request has {partitions}"))
}

fn mark_ready(mpi: &mut Mpi, request: Handle, partitions: impl IntoIterator<Item = usize>) -> Result<()> {
    let (live, sender) = find::<Sender>(mpi, request, "MPI_Psend_init")?;
    let task = sender.task.get().filter(|_| mpi.requests.is_active(live.id));
    let task =
        task.ok_or_else(|| Error::new(ErrorClass::Request, "the request is not active: call MPI_Start first"))?;
    let mut marked = Vec::new();
    let checked = partitions.into_iter().try_for_each(|partition| {
        let mut is_ready = sender.is_ready.borrow_mut();
        let count = is_ready.len();
        if std::mem::replace(is_ready.get_mut(partition).ok_or_else(|| no_such_partition(partition, count))?, true) {
            return Err(Error::new(ErrorClass::Arg, format!("partition {partition} is ready already")));
        }
        marked.push(partition);
        Ok(())
    });
    if !marked.is_empty() {
        let (buffer, bytes) =
            (sender.to.as_ref().map(|_| &sender.buffer), marked.len() as u64 * sender.partition_bytes());
        let ordered = mpi.after_default_stream(buffer, sender.comm.comm_context().gpu_order.get());
        sender.marked.borrow_mut().push_back((mpi.requests.or_failure(ordered)?, marked));
        mpi.tasks.wake(task);
        mpi.progress();
        mpi.offload(bytes);
    }
    checked
}

pub fn pready(mpi: &mut Mpi, partition: usize, request: Handle) -> Result<()> {
    mark_ready(mpi, request, [partition])
}

pub fn pready_range(mpi: &mut Mpi, low: usize, high: usize, request: Handle) -> Result<()> {
    mark_ready(mpi, request, low..=high)
}

pub fn pready_list(mpi: &mut Mpi, length: usize, partitions: Array<usize>, request: Handle) -> Result<()> {
    mark_ready(mpi, request, partitions.read(mpi, length)?)
}

pub fn parrived(mpi: &mut Mpi, request: Handle, partition: usize, flag: Out<bool>) -> Result<()> {
    if request == Handle::REQUEST_NULL {
        return flag.set(true);
    }
    let (_, receiver) = find::<Receiver>(mpi, request, "MPI_Precv_init")?;
    if partition >= receiver.partitions {
        return Err(no_such_partition(partition, receiver.partitions));
    }
    mpi.poll();
    flag.set(receiver.has_arrived(mpi, partition))
}
