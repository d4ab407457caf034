//! Calls in the order of a GPU stream, with MPICH's interface.
//!
//! Its stream alone orders a call, as it does a kernel. The default stream may be waiting for that very call.

pub mod messages;

use std::cell::OnceCell;
use std::rc::Rc;

use rankwire_coll::Operation;
use rankwire_gpu::{ProgramStream, Vendor};
use rankwire_stream::StreamCommunicator;

use super::communicators;
use crate::abi::Form;
use crate::errors::ErrorOwner;
use crate::prelude::*;

/// One with no GPU stream only names a serial context, which needs nothing here.
pub struct StreamObject(Option<Rc<ProgramStream>>);

impl Holds for kind::Stream {
    type Payload = StreamObject;
}

/// A communicator's stream, and its calls in that stream.
#[derive(Default)]
struct Attached(OnceCell<(Option<StreamRef>, Option<Rc<StreamCommunicator>>)>);

#[allow(unsafe_code)]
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
    // SAFETY: the program passed this as its stream, and keeps it for as long. The digits are in the order of memory.
    let gpu_stream = unsafe { mpi.gpus.program_stream(vendor, usize::from_be(raw)) }?;
    stream.set(StreamRef::create(mpi, StreamObject(Some(Rc::new(gpu_stream)))))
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
    let made = made.get(mpi)?;
    let (form, handle) = (Form { abi: mpi.abi, large: false }, made.handle());
    let on_error = move |call: &mut rankwire_engine::Call, error| {
        call.unlocked(|| {
            _ = Mpi::enter(form, "a call in a GPU stream").raise(ErrorOwner::Handle(Kind::Comm, handle), error)
        });
    };
    let calls =
        StreamCommunicator::new(mpi, &made, stream.as_ref().and_then(|stream| stream.0.clone()), Box::new(on_error))?;
    let _ = made.object().extension::<Attached>().0.set((stream, calls));
    Ok(())
}

pub fn comm_get_stream(_: &mut Mpi, comm: CommRef, index: i32, stream: Out<Option<StreamRef>>) -> Result<()> {
    let attached = comm.object().existing_extension::<Attached>();
    stream.set(attached.and_then(|attached| attached.0.get()?.0.clone()).filter(|_| index == 0))
}

fn calls_of(comm: &CommRef) -> Result<Rc<StreamCommunicator>> {
    let problem = "the communicator has no GPU stream: make one that has with MPIX_Stream_comm_create";
    let calls = comm.object().existing_extension::<Attached>().and_then(|attached| attached.0.get()?.1.clone());
    calls.ok_or_else(|| Error::new(ErrorClass::Comm, problem))
}

pub(crate) fn enqueue_collective(mpi: &mut Mpi, comm: &CommRef, operation: Operation) -> Result<()> {
    calls_of(comm)?.collective(mpi, operation)
}
