//! Sends and receives. The blocking and nonblocking forms of the standard ones are inlined whole into their
//! entries; everything else is out of line.

pub mod buffered;
mod pairing;
pub mod partitioned;
mod pieces;
pub mod probes;

use rankwire_engine::{self as engine, Completion, Mode, Pattern, Step};

use crate::buffers::Allocation;
use crate::prelude::*;
use crate::requests::FROM_NOBODY;

/// `None` is `MPI_PROC_NULL`.
#[inline(always)]
pub(crate) fn destination(comm: &CommRef, dest: Rank) -> Result<Option<engine::Rank>> {
    Ok(dest.or_null(comm.comm_context().remote().size() as usize)?.map(engine::Rank))
}

/// `None` is `MPI_PROC_NULL`.
#[inline(always)]
pub(crate) fn pattern(comm: &CommRef, source: Rank, tag: Option<Tag>) -> Result<Option<Pattern>> {
    let tag = tag.map(Into::into);
    match source {
        Rank::Any => Ok(Some(Pattern::new(None, tag))),
        _ => Ok(destination(comm, source)?.map(|source| Pattern::new(Some(source), tag))),
    }
}

/// A request that is complete, with the status of a receive from `MPI_PROC_NULL`.
#[inline(always)]
fn receive_nothing(engine: &mut Engine, owner: Handle) -> Result<RequestId> {
    engine.requests.finished(owner.0, FROM_NOBODY)
}

/// A rank at the edge of a grid does this at every step.
#[inline(always)]
fn with_nobody(mpi: &mut Mpi, comm: CommRef, how: How) -> Result<()> {
    let owner = comm.handle();
    match how {
        How::Blocking(status) => report(Completion { status: FROM_NOBODY, ..Completion::default() }, status),
        How::Nonblocking(request) => request.set(Request::plain(receive_nothing(mpi, owner)?)),
        _ => how.run(mpi, &comm, move |engine| receive_nothing(engine, owner)),
    }
}

#[inline(always)]
fn report(completion: Completion, status: StatusOut) -> Result<()> {
    status.set(&completion.status);
    completion.error.map_or(Ok(()), Err)
}

/// A ready send is a standard one.
#[inline(always)]
pub fn send(mpi: &mut Mpi, mode: Mode, data: Data, dest: Rank, tag: Tag, comm: CommRef, how: How) -> Result<()> {
    let buffer = mpi.buffer_for(dest, data.address, data.count, &data.datatype)?;
    let Some(to) = destination(&comm, dest)? else { return with_nobody(mpi, comm, how) };
    let (subcontext, tag) = (comm.comm_context().point_to_point(), tag.into());
    match how {
        How::Blocking(_) => mpi.send(subcontext, to, tag, buffer, mode),
        How::Nonblocking(request) => request.set(Request::plain(mpi.start_send(subcontext, to, tag, buffer, mode)?)),
        _ => how.run(mpi, &comm.clone(), move |engine| {
            engine.start_send(comm.comm_context().point_to_point(), to, tag, buffer.clone(), mode)
        }),
    }
}

#[inline(always)]
pub fn recv(mpi: &mut Mpi, data: Data, source: Rank, tag: Option<Tag>, comm: CommRef, how: How) -> Result<()> {
    let buffer = mpi.buffer_for(source, data.address, data.count, &data.datatype)?;
    let Some(pattern) = pattern(&comm, source, tag)? else { return with_nobody(mpi, comm, how) };
    let subcontext = comm.comm_context().point_to_point();
    match how {
        How::Blocking(status) => report(mpi.receive(subcontext, pattern, buffer)?, status),
        How::Nonblocking(request) => request.set(Request::plain(mpi.start_receive(subcontext, pattern, buffer)?)),
        _ => how.run(mpi, &comm.clone(), move |engine| {
            engine.start_receive(comm.comm_context().point_to_point(), pattern, buffer.clone())
        }),
    }
}

type Outgoing = Option<(engine::Rank, engine::Tag, Buffer)>;
type Incoming = Option<(Pattern, Buffer)>;

#[inline(always)]
pub fn sendrecv(
    mpi: &mut Mpi,
    sent: Data,
    dest: Rank,
    sendtag: Tag,
    received: Data,
    source: Rank,
    recvtag: Option<Tag>,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let out = mpi.buffer_for(dest, sent.address, sent.count, &sent.datatype)?;
    let into = mpi.buffer_for(source, received.address, received.count, &received.datatype)?;
    let outgoing = destination(&comm, dest)?.map(|to| (to, sendtag.into(), out));
    let incoming = pattern(&comm, source, recvtag)?.map(|pattern| (pattern, into));
    match how {
        How::Blocking(status) => {
            let unused = incoming.is_none().then_some(FROM_NOBODY);
            let done = mpi.exchange(comm.comm_context().point_to_point(), outgoing, incoming)?;
            report(Completion { status: unused.unwrap_or(done.status), ..done }, status)
        }
        _ => start_exchange(mpi, &comm, outgoing, incoming, None, how),
    }
}

pub fn sendrecv_replace(
    mpi: &mut Mpi,
    data: Data,
    dest: Rank,
    sendtag: Tag,
    source: Rank,
    recvtag: Option<Tag>,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let buffer = data.buffer(mpi)?;
    let (to, pattern) = (destination(&comm, dest)?, pattern(&comm, source, recvtag)?);
    let copy =
        to.and(pattern).map(|_| mpi.packed_copy(buffer.clone(), comm.comm_context().gpu_order.get())).transpose()?;
    let out = copy.as_ref().map_or_else(|| buffer.clone(), |copy| copy.buffer(buffer.len()));
    start_exchange(mpi, &comm, to.map(|to| (to, sendtag.into(), out)), pattern.map(|it| (it, buffer)), copy, how)
}

/// `copy` holds the outgoing bytes, if they are not the program's own.
#[inline(never)]
fn start_exchange(
    mpi: &mut Mpi,
    comm: &CommRef,
    outgoing: Outgoing,
    incoming: Incoming,
    copy: Option<Allocation>,
    how: How,
) -> Result<()> {
    let subcontext = comm.comm_context().point_to_point();
    let start = |(to, tag, buffer)| mpi.start_send(subcontext, to, tag, buffer, Mode::Standard);
    let send = outgoing.map_or(Ok(RequestId::DONE), start)?;
    if let Some(copy) = copy {
        mpi.requests.keep_with(send, Box::new(copy));
    }
    let receive = match incoming {
        Some((pattern, buffer)) => mpi.start_receive(subcontext, pattern, buffer),
        None => receive_nothing(mpi, comm.handle()),
    };
    let receive = receive.inspect_err(|_| abandon(mpi, send))?;
    match how {
        How::Blocking(_) => {
            let received = how.deliver(mpi, comm, receive);
            received.and(mpi.wait(send).into_result().map(drop))
        }
        _ => match both(mpi, comm.handle(), send, receive) {
            Ok(whole) => how.deliver(mpi, comm, whole),
            Err(error) => {
                [receive, send].into_iter().for_each(|id| abandon(mpi, id));
                Err(error)
            }
        },
    }
}

/// Ends an operation of a call that has failed, so that its buffer is the program's again on return.
#[cold]
fn abandon(mpi: &mut Mpi, id: RequestId) {
    // The call reports its own error.
    mpi.cancel(id);
    mpi.wait(id);
}

/// One request for two, with the receive's status.
fn both(engine: &mut Engine, owner: Handle, send: RequestId, receive: RequestId) -> Result<RequestId> {
    if send == RequestId::DONE {
        return Ok(receive);
    }
    let whole = engine.requests.manual(owner.0)?;
    engine.tasks.spawn(move |engine, task| {
        if let Some(pending) = [send, receive].into_iter().find(|id| !engine.requests.is_complete(*id)) {
            engine.wake_on(pending, task);
            return Step::Parked;
        }
        let (sent, received) =
            (engine.requests.finish(send).into_result(), engine.requests.finish(receive).into_result());
        engine.complete(whole, sent.and(received));
        Step::Finished
    });
    Ok(whole)
}
