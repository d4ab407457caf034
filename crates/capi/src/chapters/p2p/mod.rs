//! Sends and receives. The blocking and nonblocking forms of the standard ones are inlined whole into their exported
//! symbols; everything else is out of line.

pub mod buffered;
pub mod partitioned;
pub mod probes;

use rankwire_engine::{self as engine, Completion, Mode, Pattern, Status, Step};

use crate::buffers::Allocation;
use crate::prelude::*;

/// `None` is `MPI_PROC_NULL`.
#[inline(always)]
pub(crate) fn destination(comm: &CommRef, dest: Rank) -> Result<Option<engine::Rank>> {
    Ok(dest.or_null(comm.channel().remote().size() as usize)?.map(engine::Rank))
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

pub(crate) fn status_from_nobody(abi: &Abi) -> Status {
    Status { source: engine::Rank(abi.PROC_NULL as u32), tag: engine::Tag(abi.ANY_TAG), ..Status::default() }
}

/// A request that is complete, with the status of a receive from `MPI_PROC_NULL`.
#[inline(always)]
fn receive_nothing(engine: &mut Engine, abi: &Abi, owner: Handle) -> Result<RequestId> {
    engine.finished_request(owner.0, status_from_nobody(abi))
}

/// A rank at the edge of a grid does this at every step.
#[inline(always)]
fn with_nobody(mpi: &mut Mpi, comm: CommRef, how: How) -> Result<()> {
    let (abi, owner) = (mpi.abi, comm.handle());
    match how {
        How::Nonblocking(request) => request.set(Request::plain(receive_nothing(mpi, abi, owner)?)),
        _ => how.run(mpi, &comm, move |engine| receive_nothing(engine, abi, owner)),
    }
}

#[inline(always)]
fn report(completion: Completion, status: StatusOut) -> Result<()> {
    status.set(&completion.status);
    completion.error.map_or(Ok(()), Err)
}

#[inline(always)]
fn send_in_mode(
    mpi: &mut Mpi,
    buffer: Buffer,
    dest: Rank,
    tag: Tag,
    comm: CommRef,
    mode: Mode,
    how: How,
) -> Result<()> {
    let Some(to) = destination(&comm, dest)? else { return with_nobody(mpi, comm, how) };
    let (route, tag) = (comm.channel().user(), tag.into());
    match how {
        How::Blocking(_) => mpi.send(route, to, tag, buffer, mode),
        How::Nonblocking(request) => request.set(Request::plain(mpi.start_send(route, to, tag, buffer, mode)?)),
        How::Persistent(_) => how.run(mpi, &comm.clone(), move |engine| {
            engine.start_send(comm.channel().user(), to, tag, buffer.clone(), mode)
        }),
    }
}

/// This serves ready sends too.
#[inline(always)]
pub fn send(
    mpi: &mut Mpi,
    buf: Address,
    count: usize,
    datatype: TypeRef,
    dest: Rank,
    tag: Tag,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let buffer = mpi.buffer_for(dest, buf, count, &datatype)?;
    send_in_mode(mpi, buffer, dest, tag, comm, Mode::Standard, how)
}

pub fn ssend(
    mpi: &mut Mpi,
    buf: Address,
    count: usize,
    datatype: TypeRef,
    dest: Rank,
    tag: Tag,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let buffer = mpi.buffer_for(dest, buf, count, &datatype)?;
    send_in_mode(mpi, buffer, dest, tag, comm, Mode::Synchronous, how)
}

#[inline(always)]
pub fn recv(
    mpi: &mut Mpi,
    buf: Address,
    count: usize,
    datatype: TypeRef,
    source: Rank,
    tag: Option<Tag>,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let buffer = mpi.buffer_for(source, buf, count, &datatype)?;
    let Some(pattern) = pattern(&comm, source, tag)? else { return with_nobody(mpi, comm, how) };
    let route = comm.channel().user();
    match how {
        How::Blocking(status) => report(mpi.receive(route, pattern, buffer)?, status),
        How::Nonblocking(request) => request.set(Request::plain(mpi.start_receive(route, pattern, buffer)?)),
        How::Persistent(_) => how.run(mpi, &comm.clone(), move |engine| {
            engine.start_receive(comm.channel().user(), pattern, buffer.clone())
        }),
    }
}

type Outgoing = Option<(engine::Rank, engine::Tag, Buffer)>;
type Incoming = Option<(Pattern, Buffer)>;

#[inline(always)]
pub fn sendrecv(
    mpi: &mut Mpi,
    sendbuf: Address,
    sendcount: usize,
    sendtype: TypeRef,
    dest: Rank,
    sendtag: Tag,
    recvbuf: Address,
    recvcount: usize,
    recvtype: TypeRef,
    source: Rank,
    recvtag: Option<Tag>,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let out = mpi.buffer_for(dest, sendbuf, sendcount, &sendtype)?;
    let into = mpi.buffer_for(source, recvbuf, recvcount, &recvtype)?;
    let outgoing = destination(&comm, dest)?.map(|to| (to, sendtag.into(), out));
    let incoming = pattern(&comm, source, recvtag)?.map(|pattern| (pattern, into));
    match how {
        How::Blocking(status) if incoming.is_some() => {
            report(mpi.exchange(comm.channel().user(), outgoing, incoming)?, status)
        }
        _ => start_exchange(mpi, &comm, outgoing, incoming, None, how),
    }
}

pub fn sendrecv_replace(
    mpi: &mut Mpi,
    buf: Address,
    count: usize,
    datatype: TypeRef,
    dest: Rank,
    sendtag: Tag,
    source: Rank,
    recvtag: Option<Tag>,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let buffer = mpi.buffer(buf, count, &datatype)?;
    let (to, pattern) = (destination(&comm, dest)?, pattern(&comm, source, recvtag)?);
    let copy = to.and(pattern).map(|_| mpi.packed_copy(buffer.clone())).transpose()?;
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
    let (route, abi) = (comm.channel().user(), mpi.abi);
    let start = |(to, tag, buffer)| mpi.start_send(route, to, tag, buffer, Mode::Standard);
    let send = outgoing.map_or(Ok(RequestId::DONE), start)?;
    if let Some(copy) = copy {
        mpi.keep_with(send, Box::new(copy));
    }
    let receive = match incoming {
        Some((pattern, buffer)) => mpi.start_receive(route, pattern, buffer),
        None => receive_nothing(mpi, abi, comm.handle()),
    };
    let receive = receive.inspect_err(|_| mpi.release(send))?;
    match how {
        How::Blocking(_) => {
            let received = how.deliver(mpi, comm, receive);
            received.and(mpi.wait(send)?.into_result().map(drop))
        }
        _ => both(mpi, comm.handle(), send, receive).and_then(|id| how.deliver(mpi, comm, id)),
    }
}

/// One request for two, with the receive's status.
fn both(engine: &mut Engine, owner: Handle, send: RequestId, receive: RequestId) -> Result<RequestId> {
    if send == RequestId::DONE {
        return Ok(receive);
    }
    let whole = engine.manual_request(owner.0)?;
    engine.spawn(move |engine, task| {
        if let Some(pending) = [send, receive].into_iter().find(|id| !engine.is_complete(*id)) {
            engine.wake_on(pending, task);
            return Step::Parked;
        }
        let (sent, received) = (engine.finish(send).into_result(), engine.finish(receive).into_result());
        engine.complete(whole, sent.and(received));
        Step::Finished
    });
    Ok(whole)
}
