//! Calls in the order of a GPU stream, with MPICH's interface. Each checks its arguments now and acts in its turn.

mod queue;

use std::cell::RefCell;
use std::rc::Rc;

use rankwire_engine::{Mode, Step};
use rankwire_gpu::Vendor;

use super::collectives::reductions;
use super::operators::OpObject;
use super::{communicators, p2p};
use crate::prelude::*;
use crate::requests::Special;
use queue::{Queue, Stream};

/// One with no GPU stream only names a serial context, which needs nothing here.
pub struct StreamObject(Option<Rc<Queue>>);

impl Holds for kind::Stream {
    type Payload = StreamObject;
}

impl Drop for StreamObject {
    fn drop(&mut self) {
        self.0.iter().for_each(|queue| queue.close());
    }
}

/// A communicator's stream.
#[derive(Default)]
struct Attached(RefCell<Option<StreamRef>>);

/// Marks a request that an enqueued call made.
struct Enqueued(CommRef);

impl Special for Enqueued {}

pub fn stream_create(mpi: &mut Mpi, info: Info, stream: Out<StreamRef>) -> Result<()> {
    let bad = |problem: String| Error::new(ErrorClass::InfoValue, problem);
    let vendor = match info.get("type") {
        None => return stream.set(StreamRef::create(mpi, StreamObject(None))),
        Some("cudaStream_t") => Vendor::Cuda,
        Some("hipStream_t") => Vendor::Rocm,
        Some(other) => return Err(bad(format!("the stream's type is {other:?}: use cudaStream_t or hipStream_t"))),
    };
    let digits = info.get("value").unwrap_or_default();
    let raw = usize::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 2 * size_of::<usize>());
    let raw = raw.ok_or_else(|| bad(format!("the stream's value is {digits:?}: set it with MPIX_Info_set_hex")))?;
    // The digits give the bytes in the order of memory.
    let queue = Queue::open(mpi, vendor, usize::from_be(raw))?;
    stream.set(StreamRef::create(mpi, StreamObject(Some(queue))))
}

pub fn stream_free(mpi: &mut Mpi, stream: InOut<StreamRef>) -> Result<()> {
    stream.free(mpi).map(drop)
}

pub fn stream_comm_create(
    mpi: &mut Mpi,
    comm: CommRef,
    stream: Option<StreamRef>,
    new: Out<Option<CommRef>>,
) -> Result<()> {
    let made = new.cast::<CommRef>();
    communicators::comm_dup(mpi, comm, new)?;
    *made.get(mpi)?.object().extension::<Attached>().0.borrow_mut() = stream;
    Ok(())
}

pub fn comm_get_stream(_: &mut Mpi, comm: CommRef, index: i32, stream: Out<Option<StreamRef>>) -> Result<()> {
    stream.set(stream_of(&comm).filter(|_| index == 0))
}

fn stream_of(comm: &CommRef) -> Option<StreamRef> {
    comm.object().existing_extension::<Attached>()?.0.borrow().clone()
}

fn queue_of(comm: &CommRef) -> Result<Rc<Queue>> {
    let problem = "the communicator has no GPU stream: make one that has with MPIX_Stream_comm_create";
    stream_of(comm).and_then(|stream| stream.0.clone()).ok_or_else(|| Error::new(ErrorClass::Comm, problem))
}

/// Starts an operation, unless its peer is `MPI_PROC_NULL`.
type Start = Option<Box<dyn FnOnce(&mut Engine) -> Result<RequestId>>>;

fn sending(buffer: Buffer, dest: Rank, tag: Tag, comm: &CommRef) -> Result<Start> {
    let (to, comm) = (p2p::destination(comm, dest)?, comm.clone());
    Ok(to.map(|to| {
        Box::new(move |engine: &mut Engine| {
            engine.start_send(comm.channel().user(), to, tag.into(), buffer, Mode::Standard)
        }) as _
    }))
}

fn receiving(buffer: Buffer, source: Rank, tag: Option<Tag>, comm: &CommRef) -> Result<Start> {
    let (pattern, comm) = (p2p::pattern(comm, source, tag)?, comm.clone());
    Ok(pattern.map(|pattern| {
        Box::new(move |engine: &mut Engine| engine.start_receive(comm.channel().user(), pattern, buffer)) as _
    }))
}

fn run_in_turn(mpi: &mut Mpi, comm: &CommRef, start: Start, status: StatusOut) -> Result<()> {
    let owner = comm.clone();
    queue_of(comm)?.push(mpi, comm, Stream::Waits, move |mpi| {
        status.set(&p2p::status_from_nobody(mpi.abi));
        let Some(start) = start else { return Ok(()) };
        let request = start(mpi)?;
        How::Blocking(status).deliver(mpi, &owner, request)
    })
}

/// The program's request stands for one that does not exist yet.
fn start_in_turn(mpi: &mut Mpi, comm: &CommRef, start: Start, request: Out<Request>) -> Result<()> {
    let (queue, outer) = (queue_of(comm)?, mpi.manual_request(comm.handle().0)?);
    request.set(mpi.special_request(outer, comm.handle(), Rc::new(Enqueued(comm.clone()))))?;
    queue.push(mpi, comm, Stream::GoesOn, move |mpi| {
        let nobody = p2p::status_from_nobody(mpi.abi);
        match start.map(|start| start(mpi)).transpose() {
            Ok(Some(inner)) => drop(mpi.spawn(move |engine, task| {
                if !engine.is_complete(inner) {
                    engine.wake_on(inner, task);
                    return Step::Parked;
                }
                let outcome = engine.finish(inner).into_result();
                engine.complete(outer, outcome);
                Step::Finished
            })),
            outcome => mpi.complete(outer, outcome.map(|_| nobody)),
        }
        Ok(())
    })
}

pub fn send_enqueue(
    mpi: &mut Mpi,
    buf: Address,
    count: usize,
    datatype: TypeRef,
    dest: Rank,
    tag: Tag,
    comm: CommRef,
) -> Result<()> {
    let start = sending(mpi.buffer(buf, count, &datatype)?, dest, tag, &comm)?;
    run_in_turn(mpi, &comm, start, StatusOut::ignored(mpi.abi))
}

pub fn isend_enqueue(
    mpi: &mut Mpi,
    buf: Address,
    count: usize,
    datatype: TypeRef,
    dest: Rank,
    tag: Tag,
    comm: CommRef,
    request: Out<Request>,
) -> Result<()> {
    let start = sending(mpi.buffer(buf, count, &datatype)?, dest, tag, &comm)?;
    start_in_turn(mpi, &comm, start, request)
}

pub fn recv_enqueue(
    mpi: &mut Mpi,
    buf: Address,
    count: usize,
    datatype: TypeRef,
    source: Rank,
    tag: Option<Tag>,
    comm: CommRef,
    status: StatusOut,
) -> Result<()> {
    let start = receiving(mpi.buffer(buf, count, &datatype)?, source, tag, &comm)?;
    run_in_turn(mpi, &comm, start, status)
}

pub fn irecv_enqueue(
    mpi: &mut Mpi,
    buf: Address,
    count: usize,
    datatype: TypeRef,
    source: Rank,
    tag: Option<Tag>,
    comm: CommRef,
    request: Out<Request>,
) -> Result<()> {
    let start = receiving(mpi.buffer(buf, count, &datatype)?, source, tag, &comm)?;
    start_in_turn(mpi, &comm, start, request)
}

pub fn wait_enqueue(mpi: &mut Mpi, request: InOut<Handle>, status: StatusOut) -> Result<()> {
    let handle = request.get(mpi)?;
    wait_in_turn(mpi, &[handle], status)?;
    request.set(mpi.abi.REQUEST_NULL)
}

pub fn waitall_enqueue(mpi: &mut Mpi, count: usize, requests: Array<Handle>, statuses: StatusOut) -> Result<()> {
    let handles = requests.read(mpi, count)?;
    wait_in_turn(mpi, &handles, statuses)?;
    requests.write(std::iter::repeat_n(mpi.abi.REQUEST_NULL, count))
}

/// Takes one turn in each stream that the requests belong to.
fn wait_in_turn(mpi: &mut Mpi, handles: &[Handle], statuses: StatusOut) -> Result<()> {
    let mut waits = Vec::new();
    for (index, &handle) in handles.iter().enumerate() {
        let Some(live) = mpi.find_request(handle)? else {
            statuses.at(index).set_bytes(0);
            continue;
        };
        let problem = || Error::new(ErrorClass::Request, format!("request {index} is not from an _enqueue call"));
        let comm = mpi.special::<Enqueued>(live).ok_or_else(problem)?.0.clone();
        waits.push((queue_of(&comm)?, comm, handle, statuses.at(index)));
    }
    while let Some((queue, comm, ..)) = waits.first().cloned() {
        let together: Vec<_> = waits.extract_if(.., |wait| Rc::ptr_eq(&wait.0, &queue)).collect();
        queue.push(mpi, &comm, Stream::Waits, move |mpi| {
            let outcomes = together.into_iter().map(|(.., handle, status)| {
                let live = mpi.real_request(handle)?;
                mpi.wait_for_all(&[live.id])?;
                mpi.finish_request(live, status).1
            });
            // Every request is finished, even after one has failed.
            outcomes.collect::<Vec<_>>().into_iter().collect()
        })?;
    }
    Ok(())
}

pub fn allreduce_enqueue(
    mpi: &mut Mpi,
    sendbuf: Address,
    recvbuf: Address,
    count: usize,
    datatype: TypeRef,
    op: OpRef,
    comm: CommRef,
) -> Result<()> {
    let (queue, owner) = (queue_of(&comm)?, comm.clone());
    mpi.buffer(recvbuf, count, &datatype)?;
    if let OpObject::Predefined(op) = *op {
        op.check(datatype.core())?;
        // A kernel cannot be loaded once the stream is held.
        datatype.core().basic().map(|basic| mpi.gpus.can_reduce(queue.device(), op, basic));
    }
    queue.push(mpi, &owner, Stream::Waits, move |mpi| {
        let how = How::Blocking(StatusOut::ignored(mpi.abi));
        reductions::allreduce(mpi, sendbuf, recvbuf, count, datatype, op, comm, how)
    })
}
