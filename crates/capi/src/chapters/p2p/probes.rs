//! Probes, and receives of the messages that matched probes take.

use std::cell::Cell;

use rankwire_engine::{Message, Status};

use super::{pattern, receive_nothing, report, status_from_nobody};
use crate::objects::MessageRef;
use crate::prelude::*;

pub struct Matched {
    message: Cell<Option<Message>>,
    comm: CommRef,
}

impl Holds for kind::Message {
    type Payload = Matched;
}

/// Sets `status` if there is a message, for which it may wait.
fn look(
    mpi: &mut Mpi,
    source: Rank,
    tag: Option<Tag>,
    comm: &CommRef,
    wait: bool,
    status: StatusOut,
) -> Result<Option<Status>> {
    let route = comm.channel().user();
    let found = match pattern(comm, source, tag)? {
        None => Some(status_from_nobody(mpi.abi)),
        Some(pattern) if wait => Some(mpi.wait_for_message(route, pattern)?),
        Some(pattern) => match mpi.probe(route, pattern) {
            None => mpi.poll().map(|()| mpi.probe(route, pattern))?,
            known => known,
        },
    };
    Ok(found.inspect(|found| status.set(found)))
}

pub fn probe(mpi: &mut Mpi, source: Rank, tag: Option<Tag>, comm: CommRef, status: StatusOut) -> Result<()> {
    look(mpi, source, tag, &comm, true, status).map(drop)
}

pub fn iprobe(
    mpi: &mut Mpi,
    source: Rank,
    tag: Option<Tag>,
    comm: CommRef,
    flag: Out<bool>,
    status: StatusOut,
) -> Result<()> {
    flag.set(look(mpi, source, tag, &comm, false, status)?.is_some())
}

/// Takes the message that `look` has just seen. The gate has stayed shut since, so it is still first.
fn take(mpi: &mut Mpi, source: Rank, tag: Option<Tag>, comm: CommRef) -> Result<Handle> {
    let Some(pattern) = pattern(&comm, source, tag)? else { return Ok(mpi.abi.MESSAGE_NO_PROC) };
    let message = Cell::new(mpi.take_message(comm.channel().user(), pattern)?);
    Ok(MessageRef::create(mpi, Matched { message, comm }).handle())
}

pub fn mprobe(
    mpi: &mut Mpi,
    source: Rank,
    tag: Option<Tag>,
    comm: CommRef,
    message: Out<Handle>,
    status: StatusOut,
) -> Result<()> {
    look(mpi, source, tag, &comm, true, status)?;
    message.set(take(mpi, source, tag, comm)?)
}

pub fn improbe(
    mpi: &mut Mpi,
    source: Rank,
    tag: Option<Tag>,
    comm: CommRef,
    flag: Out<bool>,
    message: Out<Handle>,
    status: StatusOut,
) -> Result<()> {
    let found = look(mpi, source, tag, &comm, false, status)?.is_some();
    flag.set(found)?;
    message.set(if found { take(mpi, source, tag, comm)? } else { mpi.abi.MESSAGE_NULL })
}

pub fn mrecv(
    mpi: &mut Mpi,
    buf: Address,
    count: usize,
    datatype: TypeRef,
    message: InOut<MessageRef>,
    how: How,
) -> Result<()> {
    let abi = mpi.abi;
    let id = if message.cast::<Handle>().get(mpi)? == abi.MESSAGE_NO_PROC {
        message.set_null()?;
        receive_nothing(mpi, abi, Handle(0))?
    } else {
        mpi.blamed = message.get(mpi)?.comm.handle();
        let (buffer, matched) = (mpi.buffer(buf, count, &datatype)?, message.free(mpi)?);
        let (channel, taken) = (matched.comm.channel(), matched.message.take().expect("its handle is freed only here"));
        mpi.receive_message(taken, buffer, channel.owner.get(), channel.gpu_order.get())?
    };
    match how {
        How::Blocking(status) => report(mpi.wait(id)?, status),
        How::Nonblocking(request) | How::Persistent(request) => request.set(Request::plain(id)),
    }
}
