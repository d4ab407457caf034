//! Calls in a GPU stream.

use crate::buffer::Loan;
use crate::collectives::sized;
use crate::lock::{end_job, enter};
use crate::watch::{Done, envelope};
use crate::{Buffer, BufferMut, Communicator, Element, Number, Op, Reduction};
use rankwire_coll::Operation;
use rankwire_engine::{self as engine, Call, Result};
use rankwire_gpu::Vendor;
use rankwire_stream::{Message, StreamCommunicator};
use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::rc::Rc;

/// Another library's stream.
#[derive(Clone, Copy, Debug)]
pub enum RawStream {
    /// A `cudaStream_t` or `CUstream`.
    Cuda(*mut c_void),
    /// A `hipStream_t`.
    Hip(*mut c_void),
}

/// Calls that take effect when a GPU stream reaches them, as a kernel does. They can be captured in a graph.
///
/// They match only other ranks' calls on the same `InStream`. An error that comes after its call has returned ends the
/// job. Synchronise the stream before dropping this.
pub struct InStream {
    calls: ManuallyDrop<Rc<StreamCommunicator>>,
    ranks: Communicator,
    /// Sends and receives that the stream has not been told to wait for.
    started: RefCell<Vec<rankwire_stream::StreamRequest>>,
}

impl Communicator {
    /// Collective: the same ranks, with calls that go in each rank's `stream`.
    ///
    /// # Safety
    /// `stream` belongs to the current device and outlives the result. Each call's buffers are used after it has
    /// returned: treat them as a kernel's, and keep them until the stream has passed the call or its
    /// [`wait`](InStream::wait), and for as long as a graph that holds it may run.
    pub unsafe fn in_stream(&self, stream: RawStream) -> Result<InStream> {
        let (vendor, raw) = match stream {
            RawStream::Cuda(raw) => (Vendor::Cuda, raw),
            RawStream::Hip(raw) => (Vendor::Rocm, raw),
        };
        let ranks = self.duplicate()?;
        let calls = ranks.collectively("in_stream", |call, inside| {
            // SAFETY: the caller's promise.
            let stream = Rc::new(unsafe { call.gpus.program_stream(vendor, raw.expose_provenance()) }?);
            StreamCommunicator::new(call, inside, Some(stream), Box::new(|_, error| end_job(&error)))
        })?;
        let calls = ManuallyDrop::new(calls.expect("this rank gave a stream"));
        Ok(InStream { calls, ranks, started: RefCell::default() })
    }
}

impl Drop for InStream {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        enter("drop", |_| unsafe { ManuallyDrop::drop(&mut self.calls) });
    }
}

/// Each is like the [`Communicator`]'s call of the same name.
impl InStream {
    /// Starts a send. The stream goes on until [`wait`](Self::wait).
    pub fn send<B: Buffer + ?Sized>(&self, data: &B, to: usize, tag: u32) -> Result<()> {
        let (to, tag) = self.ranks.envelope(to, tag)?;
        self.start("InStream::send", Message::Send(to, tag), Loan::of(data)?)
    }

    /// Starts a receive. The stream goes on until [`wait`](Self::wait).
    pub fn receive<B: BufferMut + ?Sized>(
        &self,
        data: &mut B,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<()> {
        self.start(
            "InStream::receive",
            Message::Receive(self.ranks.pattern(from.into(), tag.into())?),
            Loan::of_mut(data)?,
        )
    }

    /// Has the stream wait for all the sends and receives that have been started.
    pub fn wait(&self) -> Result<()> {
        let requests = self.started.take().into_iter().map(|request| (request, None)).collect();
        enter("InStream::wait", |call| self.calls.wait(call, requests))
    }

    /// Has the stream wait until all ranks' streams have reached it.
    pub fn barrier(&self) -> Result<()> {
        enter("InStream::barrier", |call| self.calls.collective(call, Operation::barrier()))
    }

    /// Copies the root's `data` to every rank's.
    pub fn broadcast<B: BufferMut + ?Sized>(&self, data: &mut B, root: usize) -> Result<()> {
        let root = self.ranks.root(root)?;
        self.enqueue("InStream::broadcast", &[], data, |_, _, data| Ok(Operation::broadcast(root, data)))
    }

    /// Combines all ranks' `input` into the root's `output`.
    pub fn reduce<T: Number>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        op: Op,
        root: usize,
    ) -> Result<()> {
        let (is_root, root) = (root == self.ranks.rank(), self.ranks.root(root)?);
        self.enqueue("InStream::reduce", input, output, |call, input, output| {
            let output = if is_root { sized::<T>(output, input.len(), "output")? } else { engine::Buffer::EMPTY };
            Ok(Operation::reduce(root, operator::<T>(op, call)?, Some(input), output))
        })
    }

    /// Combines all ranks' `input` into every rank's `output`.
    pub fn allreduce<T: Number>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        op: Op,
    ) -> Result<()> {
        self.enqueue("InStream::allreduce", input, output, |call, input, output| {
            let output = sized::<T>(output, input.len(), "output")?;
            Ok(Operation::allreduce(operator::<T>(op, call)?, Some(input), output))
        })
    }

    /// As [`allreduce`](Self::allreduce), with `data` as both input and output.
    pub fn allreduce_in_place<T: Number>(
        &self,
        data: &mut (impl BufferMut<Element = T> + ?Sized),
        op: Op,
    ) -> Result<()> {
        self.enqueue("InStream::allreduce_in_place", &[], data, |call, _, data| {
            Ok(Operation::allreduce(operator::<T>(op, call)?, None, data))
        })
    }

    /// Combines all ranks' `input`, and gives each rank its equal share of the result.
    pub fn reduce_scatter<T: Number>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        op: Op,
    ) -> Result<()> {
        self.enqueue("InStream::reduce_scatter", input, output, |call, input, output| {
            let input = self.ranks.equal::<T>(input, output.len(), "input")?;
            Ok(Operation::reduce_scatter(operator::<T>(op, call)?, self.ranks.rank(), input, Some(output)))
        })
    }

    /// As [`reduce_scatter`](Self::reduce_scatter), with `counts[r]` elements of the result for rank `r`.
    pub fn reduce_scatterv<T: Number>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        counts: &[usize],
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        op: Op,
    ) -> Result<()> {
        self.enqueue("InStream::reduce_scatterv", input, output, |call, input, output| {
            let input = self.ranks.counted::<T>(input, counts, Some(&output), "input")?;
            Ok(Operation::reduce_scatter(operator::<T>(op, call)?, self.ranks.rank(), input, Some(output)))
        })
    }

    /// Puts all ranks' equally long `input` end to end in every rank's `output`.
    pub fn allgather<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        self.enqueue("InStream::allgather", input, output, |_, input, output| {
            let output = self.ranks.equal::<T>(output, input.len(), "output")?;
            Ok(Operation::allgather(self.ranks.rank(), Some(input), output))
        })
    }

    /// As [`allgather`](Self::allgather), with `counts[r]` elements from rank `r`.
    pub fn allgatherv<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        counts: &[usize],
    ) -> Result<()> {
        self.enqueue("InStream::allgatherv", input, output, |_, input, output| {
            let output = self.ranks.counted::<T>(output, counts, Some(&input), "output")?;
            Ok(Operation::allgather(self.ranks.rank(), Some(input), output))
        })
    }

    /// Sends each rank its equal share of `input`, and puts the shares that come end to end in `output`.
    pub fn alltoall<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        self.enqueue("InStream::alltoall", input, output, |_, input, output| {
            let [input, output] = self.ranks.shares::<T>(input, output)?;
            Ok(Operation::alltoall(Some(input), output))
        })
    }

    /// As [`alltoall`](Self::alltoall), with `input_counts[r]` elements for rank `r` and `output_counts[r]` from it.
    pub fn alltoallv<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        input_counts: &[usize],
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        output_counts: &[usize],
    ) -> Result<()> {
        self.enqueue("InStream::alltoallv", input, output, |_, input, output| {
            let input = self.ranks.counted::<T>(input, input_counts, None, "input")?;
            Ok(Operation::alltoall(Some(input), self.ranks.counted::<T>(output, output_counts, None, "output")?))
        })
    }

    fn start<T: Element>(&self, name: &'static str, message: Message, data: Loan<T>) -> Result<()> {
        let to = if let Message::Send(to, tag) = message { Some((to, tag)) } else { None };
        let request = self.ranks.call(
            name,
            |call, _| {
                // SAFETY: the caller of `in_stream` has promised to keep it.
                let data = unsafe { data.lend(call) }?;
                self.calls.start(call, message, data)
            },
            |inside, _| Done {
                bytes: data.bytes(),
                to: to.and_then(|(to, tag)| envelope(inside, to, tag)),
                ..Done::default()
            },
        )?;
        self.started.borrow_mut().push(request);
        Ok(())
    }

    fn enqueue<T: Element>(
        &self,
        name: &'static str,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        describe: impl FnOnce(&mut Call, engine::Buffer, engine::Buffer) -> Result<Operation>,
    ) -> Result<()> {
        let (input, output) = (Loan::of(input)?, Loan::of_mut(output)?);
        self.ranks.call(
            name,
            |call, _| {
                // SAFETY: the caller of `in_stream` has promised to keep them.
                let (input, output) = unsafe { (input.lend(call)?, output.lend(call)?) };
                let operation = describe(call, input, output)?;
                self.calls.collective(call, operation)
            },
            |_, ()| Done::collective(name, input.bytes(), output.bytes()),
        )
    }
}

fn operator<T: Number>(op: Op, call: &mut Call) -> Result<rankwire_coll::Operator> {
    fn of<T>(op: impl Reduction<T>, call: &mut Call) -> Result<rankwire_coll::Operator> {
        op.operator(call)
    }
    of::<T>(op, call)
}
