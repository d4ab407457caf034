//! Sends, receives and waits in a GPU stream.

use std::cell::Cell;
use std::rc::Rc;

use rankwire_engine::Status;
use rankwire_stream::{Message, StatusSink, StreamRequest};

use super::calls_of;
use crate::api::{Requests, p2p};
use crate::args::RawStatus;
use crate::prelude::*;
use crate::requests::{FROM_NOBODY, Special};

/// A request from an `_enqueue` call. To the engine it is complete from the start.
struct Enqueued {
    comm: CommRef,
    /// `None` once it has been waited for, or if its peer is `MPI_PROC_NULL`.
    request: Cell<Option<StreamRequest>>,
    status: Rc<Cell<Status>>,
}

impl Special for Enqueued {
    /// For an ordinary wait, which enqueues one and then waits for the stream.
    fn status(&self, mpi: &mut Mpi) -> Result<Option<RawStatus>> {
        if let Some(request) = self.request.take() {
            let (calls, status) = (calls_of(&self.comm)?, self.status.clone());
            calls.wait(mpi, vec![(request, Some(Box::new(move |known| status.set(known))))])?;
            calls.synchronize(mpi)?;
        }
        Ok(Some(RawStatus::of(mpi.abi, &self.status.get())))
    }

    fn freed(&self, mpi: &mut Mpi) -> Result<()> {
        self.request.take().map_or(Ok(()), |request| calls_of(&self.comm)?.release(mpi, request))
    }
}

fn sink(status: StatusOut) -> Option<StatusSink> {
    (!status.is_ignored()).then(|| Box::new(move |known| status.set(&known)) as _)
}

fn sending(comm: &CommRef, dest: Rank, tag: Tag) -> Result<Option<Message>> {
    Ok(p2p::destination(comm, dest)?.map(|to| Message::Send(to, tag.into())))
}

fn receiving(comm: &CommRef, source: Rank, tag: Option<Tag>) -> Result<Option<Message>> {
    Ok(p2p::pattern(comm, source, tag)?.map(Message::Receive))
}

fn transfer(mpi: &mut Mpi, comm: &CommRef, message: Option<Message>, buffer: Buffer, status: StatusOut) -> Result<()> {
    let calls = calls_of(comm)?;
    let Some(message) = message else {
        status.set(&FROM_NOBODY);
        return Ok(());
    };
    calls.transfer(mpi, message, buffer, sink(status))
}

fn start(mpi: &mut Mpi, comm: CommRef, message: Option<Message>, buffer: Buffer, out: Out<Request>) -> Result<()> {
    let (calls, handle) = (calls_of(&comm)?, comm.handle());
    let request = Cell::new(message.map(|message| calls.start(mpi, message, buffer)).transpose()?);
    let enqueued = Enqueued { comm, request, status: Rc::new(Cell::new(FROM_NOBODY)) };
    out.set(mpi.special_request(RequestId::DONE, handle, Rc::new(enqueued)))
}

pub fn send_enqueue(mpi: &mut Mpi, data: Data, dest: Rank, tag: Tag, comm: CommRef) -> Result<()> {
    let buffer = data.buffer(mpi)?;
    transfer(mpi, &comm, sending(&comm, dest, tag)?, buffer, StatusOut::ignored(mpi.abi))
}

pub fn isend_enqueue(
    mpi: &mut Mpi,
    data: Data,
    dest: Rank,
    tag: Tag,
    comm: CommRef,
    request: Out<Request>,
) -> Result<()> {
    let (buffer, message) = (data.buffer(mpi)?, sending(&comm, dest, tag)?);
    start(mpi, comm, message, buffer, request)
}

pub fn recv_enqueue(
    mpi: &mut Mpi,
    data: Data,
    source: Rank,
    tag: Option<Tag>,
    comm: CommRef,
    status: StatusOut,
) -> Result<()> {
    let buffer = data.buffer(mpi)?;
    transfer(mpi, &comm, receiving(&comm, source, tag)?, buffer, status)
}

pub fn irecv_enqueue(
    mpi: &mut Mpi,
    data: Data,
    source: Rank,
    tag: Option<Tag>,
    comm: CommRef,
    request: Out<Request>,
) -> Result<()> {
    let (buffer, message) = (data.buffer(mpi)?, receiving(&comm, source, tag)?);
    start(mpi, comm, message, buffer, request)
}

pub fn wait_enqueue(mpi: &mut Mpi, request: InOut<Handle>, status: StatusOut) -> Result<()> {
    wait(mpi, &[request.get(mpi)?], status)?;
    request.set(Handle::REQUEST_NULL)
}

pub fn waitall_enqueue(mpi: &mut Mpi, requests: Requests, statuses: StatusOut) -> Result<()> {
    let handles = requests.handles.read(mpi, requests.count)?;
    wait(mpi, &handles, statuses)?;
    requests.handles.write(std::iter::repeat_n(Handle::REQUEST_NULL, requests.count))
}

/// Enqueues one wait for each communicator that the requests belong to.
fn wait(mpi: &mut Mpi, handles: &[Handle], statuses: StatusOut) -> Result<()> {
    let mut waits = Vec::with_capacity(handles.len());
    for (index, &handle) in handles.iter().enumerate() {
        let Some(live) = mpi.find_request(handle)? else {
            statuses.at(index).set_bytes(0);
            continue;
        };
        let problem = || Error::new(ErrorClass::Request, format!("request {index} is not from an _enqueue call"));
        waits.push((live, mpi.special::<Enqueued>(live).ok_or_else(problem)?, statuses.at(index)));
    }
    while let Some(&(first, ref enqueued, _)) = waits.first() {
        let (comm, mut together) = (enqueued.comm.clone(), Vec::new());
        mpi.set_error_owner(first);
        for (live, enqueued, status) in waits.extract_if(.., |wait| wait.1.comm.handle() == comm.handle()) {
            match enqueued.request.take() {
                Some(request) => together.push((request, sink(status))),
                None => status.set(&enqueued.status.get()),
            }
            mpi.free_request(live)?;
        }
        calls_of(&comm)?.wait(mpi, together)?;
    }
    Ok(())
}
