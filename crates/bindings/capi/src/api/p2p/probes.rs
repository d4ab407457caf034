//! Probes, and receives of the messages that matched probes take.

use std::cell::Cell;

use rankwire_engine::{Message, Status};

use super::{pattern, receive_nothing, report};
use crate::objects::MessageRef;
use crate::prelude::*;
use crate::requests::FROM_NOBODY;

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
    let subcontext = comm.comm_context().point_to_point();
    let found = match pattern(comm, source, tag)? {
        None => Some(FROM_NOBODY),
        Some(pattern) if wait => Some(mpi.wait_for_message(subcontext, pattern)),
        Some(pattern) => match mpi.probe(subcontext, pattern) {
            None => {
                mpi.poll();
                mpi.probe(subcontext, pattern)
            }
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

/// Takes the message that `look` has just seen. The global lock has been held since, so it is still first.
fn take(mpi: &mut Mpi, source: Rank, tag: Option<Tag>, comm: CommRef) -> Result<Handle> {
    let Some(pattern) = pattern(&comm, source, tag)? else { return Ok(Handle::MESSAGE_NO_PROC) };
    let message = Cell::new(mpi.take_message(comm.comm_context().point_to_point(), pattern));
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
    message.set(if found { take(mpi, source, tag, comm)? } else { Handle::MESSAGE_NULL })
}

pub fn mrecv(mpi: &mut Mpi, data: Data, message: InOut<MessageRef>, how: How) -> Result<()> {
    let id = if message.cast::<Handle>().get(mpi)? == Handle::MESSAGE_NO_PROC {
        message.set_null()?;
        receive_nothing(mpi, Handle(0))?
    } else {
        mpi.error_owner = message.get(mpi)?.comm.handle();
        let (buffer, matched) = (data.buffer(mpi)?, message.free(mpi)?);
        let (comm_context, taken) =
            (matched.comm.comm_context(), matched.message.take().expect("its handle is freed only here"));
        mpi.receive_message(taken, buffer, comm_context.owner.get(), comm_context.gpu_order.get())?
    };
    match how {
        How::Blocking(status) => report(mpi.wait(id), status),
        How::Nonblocking(request) | How::Persistent(request) => request.set(Request::plain(id)),
        How::Enqueued => unreachable!("only collectives have this form"),
    }
}
