//! Partitioned communication. The data goes as one message, once its last partition is ready.
//!
//! Transfers match in the order of their making, but become ready in any order, so each gets a channel of its own.
//! The receiver opens a context for it and tells the sender, on the communicator's library lane, with a tag made
//! from the program's. That message's matching is the transfer's.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use rankwire_engine::{self as engine, Channel, Context, ContextId, Group, Mode, Pattern, Status, Step, TaskId};

use super::{destination, receive_nothing};
use crate::buffers::{Allocation, packed_len};
use crate::prelude::*;
use crate::requests::{Live, Special};

const ONLY_PEER: engine::Rank = engine::Rank(0);

/// The receiver's context, and its whole tag.
type Introduction = [u32; 2];

/// Partitioned communication has the library lane's lowest 2^30 tags, so two of the program's share each.
fn introduction_tag(tag: Tag) -> engine::Tag {
    engine::Tag(i32::MIN + 1 + tag.0 % (1 << 30))
}

/// A channel to one rank of `comm`, whose messages seem to come from our rank in `comm`.
fn private_channel(comm: &CommRef, other: engine::Rank, context: Context, remote: &[ContextId]) -> Channel {
    let whole = comm.channel();
    let pair = Group::consecutive(whole.remote().peer(other), 1);
    let channel = Channel::new(whole.rank(), whole.local().clone(), pair, context, remote);
    channel.owner.set(whole.owner.get());
    channel.gpu_order.set(whole.gpu_order.get());
    channel.label.replace(whole.label.borrow().clone());
    channel
}

struct Sender {
    comm: CommRef,
    /// `None` is `MPI_PROC_NULL`.
    to: Option<engine::Rank>,
    tag: Tag,
    buffer: Buffer,
    /// The receive of the [`Introduction`], and where that lands.
    introduction: (RequestId, Rc<Allocation>),
    channel: OnceCell<Result<Channel>>,
    ready: RefCell<Vec<bool>>,
    unready: Cell<usize>,
    task: Cell<Option<TaskId>>,
}

impl Sender {
    fn start(self: Rc<Self>, engine: &mut Engine) -> Result<RequestId> {
        self.ready.borrow_mut().fill(false);
        self.unready.set(self.ready.borrow().len());
        let (whole, sender, mut send) = (engine.manual_request(self.comm.handle().0)?, self.clone(), None);
        let task = engine.spawn(move |engine, task| match sender.advance(engine, task, &mut send).transpose() {
            Some(outcome) => {
                engine.complete(whole, outcome);
                Step::Finished
            }
            None => Step::Parked,
        });
        self.task.set(Some(task));
        Ok(whole)
    }

    /// `None` until the data has gone.
    fn advance(&self, engine: &mut Engine, task: TaskId, send: &mut Option<RequestId>) -> Result<Option<Status>> {
        let is_complete = |engine: &mut Engine, id| engine.is_complete(id) || (engine.wake_on(id, task), false).1;
        let Some(to) = self.to.filter(|_| self.unready.get() == 0) else {
            return Ok((self.unready.get() == 0).then(Status::default));
        };
        if self.channel.get().is_none() && !is_complete(engine, self.introduction.0) {
            return Ok(None);
        }
        let channel = self.channel.get_or_init(|| {
            engine.finish(self.introduction.0).into_result()?;
            let [context, tag]: Introduction = self.introduction.1.read();
            if tag as i32 != self.tag.0 {
                let message =
                    format!("make the transfers with tags {tag} and {} in one order at both ends", self.tag.0);
                return Err(Error::new(ErrorClass::Tag, message));
            }
            Ok(private_channel(&self.comm, to, engine.open_context()?, &[ContextId(context)]))
        });
        let route = channel.as_ref().map_err(Error::clone)?.user();
        let id = match *send {
            Some(id) => id,
            None => *send.insert(engine.start_send(
                route,
                ONLY_PEER,
                self.tag.into(),
                self.buffer.clone(),
                Mode::Standard,
            )?),
        };
        if is_complete(engine, id) { engine.finish(id).into_result().map(Some) } else { Ok(None) }
    }
}

impl Special for Sender {
    fn freed(&self, mpi: &mut Mpi) -> Result<()> {
        if self.channel.get().is_none() {
            mpi.release(self.introduction.0);
        }
        Ok(())
    }
}

struct Receiver {
    partitions: usize,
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
    let (owner, place) =
        (comm.handle(), Rc::new(Allocation::new(size_of::<Introduction>(), align_of::<Introduction>())?));
    let receive = |from| {
        let pattern = Pattern::exactly(from, introduction_tag(tag));
        mpi.start_receive(comm.channel().library(), pattern, place.buffer(size_of::<Introduction>() as u64))
    };
    let introduction = to.map_or(Ok(RequestId::DONE), receive)?;
    mpi.keep_with(introduction, Box::new(place.clone()));
    let sender = Rc::new(Sender {
        comm,
        to,
        tag,
        buffer,
        introduction: (introduction, place),
        channel: OnceCell::new(),
        ready: RefCell::new(vec![false; partitions]),
        unready: Cell::new(0),
        task: Cell::new(None),
    });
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
    let (buffer, owner, abi) = (whole_buffer(mpi, buf, partitions, count, &datatype)?, comm.handle(), mpi.abi);
    let id = match destination(&comm, source)? {
        Some(from) => {
            let context = mpi.open_context()?;
            let introduction: Introduction = [context.id().0, tag.0 as u32];
            mpi.send_copy(comm.channel().library(), from, introduction_tag(tag), bytemuck::bytes_of(&introduction))?;
            let channel = private_channel(&comm, from, context, &[]);
            mpi.persistent_request(owner.0, move |engine| {
                engine.start_receive(channel.user(), Pattern::ANY, buffer.clone())
            })
        }
        None => mpi.persistent_request(owner.0, move |engine| receive_nothing(engine, abi, owner)),
    };
    request.set(mpi.special_request(id?, owner, Rc::new(Receiver { partitions })))
}

fn find<T: Special>(mpi: &mut Mpi, request: Handle, maker: &str) -> Result<(Live, Rc<T>)> {
    let live = mpi.real_request(request)?;
    mpi.blame(live);
    let other = || Error::new(ErrorClass::Request, format!("the request was not made by {maker}"));
    Ok((live, mpi.special(live).ok_or_else(other)?))
}

fn no_such_partition(partition: usize, partitions: usize) -> Error {
    Error::new(ErrorClass::Arg, format!("there is no partition {partition}: the request has {partitions}"))
}

fn mark_ready(mpi: &mut Mpi, request: Handle, partitions: impl IntoIterator<Item = usize>) -> Result<()> {
    let (live, sender) = find::<Sender>(mpi, request, "MPI_Psend_init")?;
    let task = sender.task.get().filter(|_| mpi.is_active(live.id));
    let task =
        task.ok_or_else(|| Error::new(ErrorClass::Request, "the request is not active: call MPI_Start first"))?;
    for partition in partitions {
        let mut ready = sender.ready.borrow_mut();
        let count = ready.len();
        if std::mem::replace(ready.get_mut(partition).ok_or_else(|| no_such_partition(partition, count))?, true) {
            return Err(Error::new(ErrorClass::Arg, format!("partition {partition} is ready already")));
        }
        sender.unready.update(|unready| unready - 1);
    }
    if sender.unready.get() == 0 {
        mpi.wake_task(task);
        mpi.progress()?;
    }
    Ok(())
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
    if request == mpi.abi.REQUEST_NULL {
        return flag.set(true);
    }
    let (live, receiver) = find::<Receiver>(mpi, request, "MPI_Precv_init")?;
    if partition >= receiver.partitions {
        return Err(no_such_partition(partition, receiver.partitions));
    }
    mpi.poll()?;
    flag.set(mpi.is_complete(live.id))
}
