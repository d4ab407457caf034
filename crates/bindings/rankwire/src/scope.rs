//! Nonblocking operations. The scope, not the request, owns each one and waits for it, so forgetting a request is safe.

use crate::buffer::Loan;
use crate::collectives::sized;
use crate::pending::{Pending, PendingTable};
use crate::watch::{Done, envelope};
use crate::{Buffer, BufferMut, Communicator, Element, Reduction, Status};
use rankwire_coll::Operation;
use rankwire_engine::{self as engine, Call, Mode, Result};
use std::marker::PhantomData;
use std::ptr::NonNull;

impl Communicator {
    /// Runs `work`, which can start operations, and then waits for all that it has not waited for itself.
    ///
    /// If `work` fails or panics, its unmatched sends and receives are cancelled first.
    ///
    /// ```
    /// # let world = rankwire::init()?;
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// let (edge, mut halo) = ([1.5; 100], [0.0; 100]);
    /// world.scope(|scope| {
    ///     scope.receive(&mut halo, previous, 0)?;
    ///     scope.send(&edge, next, 0)?;
    ///     // Work that needs no halo goes here.
    ///     Ok(())
    /// })?;
    /// assert_eq!(halo, edge);
    /// # Ok::<(), rankwire::Error>(())
    /// ```
    ///
    /// A buffer in flight cannot be freed,
    /// ```compile_fail,E0597
    /// # let world = rankwire::init().unwrap();
    /// world.scope(|scope| {
    ///     let data = vec![1, 2, 3];
    ///     scope.send(&data, 0, 0).map(drop)
    /// });
    /// ```
    /// or changed, even after its request has been forgotten,
    /// ```compile_fail,E0506
    /// # let world = rankwire::init().unwrap();
    /// let mut data = [1, 2, 3];
    /// world.scope(|scope| {
    ///     std::mem::forget(scope.send(&data, 0, 0)?);
    ///     data[0] = 4;
    ///     Ok(())
    /// });
    /// ```
    /// or read while it is being filled,
    /// ```compile_fail,E0503
    /// # let world = rankwire::init().unwrap();
    /// let mut data = [0; 3];
    /// world.scope(|scope| {
    ///     scope.receive(&mut data, 0, 0)?;
    ///     Ok(data[0])
    /// });
    /// ```
    /// and a request cannot leave its scope.
    /// ```compile_fail
    /// # let world = rankwire::init().unwrap();
    /// let request = world.scope(|scope| scope.send(&1, 0, 0));
    /// ```
    #[inline]
    pub fn scope<'env, R>(
        &'env self,
        work: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        let mut table = PendingTable::new();
        let result = work(&Scope { comm: self, table: &table, lifetimes: PhantomData })?;
        table.finish_all().map(|()| result)
    }
}

/// Starts operations on buffers that outlive it. See [`Communicator::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    comm: &'env Communicator,
    table: &'scope PendingTable,
    /// Invariant, so that neither lifetime can be shortened to fit a buffer.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a [`send`](Communicator::send).
    #[inline]
    pub fn send<B: Buffer + ?Sized>(&self, data: &'scope B, to: usize, tag: u32) -> Result<Request<'scope>> {
        let ((to, tag), data) = (self.comm.envelope(to, tag)?, Loan::of(data)?);
        let request = self.comm.call(
            "Scope::send",
            |call, inside| {
                // SAFETY: the buffer is borrowed for the whole scope.
                let data = unsafe { data.lend(call) }?;
                call.start_send(inside.comm_context().point_to_point(), to, tag, data, Mode::Standard)
            },
            |inside, _| Done { bytes: data.bytes(), to: envelope(inside, to, tag), ..Done::default() },
        )?;
        Ok(self.request(self.table.add_message(request)))
    }

    /// Starts a [`receive`](Communicator::receive).
    #[inline]
    pub fn receive<B: BufferMut + ?Sized>(
        &self,
        data: &'scope mut B,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Incoming<'scope, B>> {
        let (pattern, (buffer, data)) = (self.comm.pattern(from.into(), tag.into())?, borrow(data)?);
        let request = self.comm.call(
            "Scope::receive",
            |call, inside| {
                // SAFETY: the buffer is borrowed for the whole scope.
                let data = unsafe { data.lend(call) }?;
                let subcontext = inside.comm_context().point_to_point();
                call.try_post(subcontext, pattern, &data)
                    .map_or_else(|| call.start_receive(subcontext, pattern, data), Ok)
            },
            |inside, &request| {
                let from = pattern.source().zip(pattern.tag()).and_then(|(rank, tag)| envelope(inside, rank, tag));
                Done { bytes: data.bytes(), from, request: Some(request), ..Done::default() }
            },
        )?;
        Ok(Incoming {
            request: self.request(self.table.add_message(request)),
            buffer,
            filled: None,
            borrow: PhantomData,
        })
    }

    /// Starts a [`barrier`](Communicator::barrier).
    pub fn barrier(&self) -> Result<Request<'scope>> {
        let request = self
            .comm
            .collectively("Scope::barrier", |call, inside| inside.collectives().start(call, Operation::barrier()))?;
        Ok(self.request(self.table.add_collective(request)))
    }

    /// Starts a [`broadcast`](Communicator::broadcast).
    pub fn broadcast<B: BufferMut + ?Sized>(&self, data: &'scope mut B, root: usize) -> Result<Incoming<'scope, B>> {
        let from = self.comm.root(root)?;
        self.start_collective("Scope::broadcast", &[], data, root, |_, _, data| Ok(Operation::broadcast(from, data)))
    }

    /// Starts an [`allreduce`](Communicator::allreduce).
    pub fn allreduce<T: Element, B: BufferMut<Element = T> + ?Sized>(
        &self,
        input: &'scope (impl Buffer<Element = T> + ?Sized),
        output: &'scope mut B,
        op: impl Reduction<T>,
    ) -> Result<Incoming<'scope, B>> {
        let describe = |call: &mut Call, input: engine::Buffer, output| {
            let output = sized::<T>(output, input.len(), "output")?;
            Ok(Operation::allreduce(op.operator(call)?, Some(input), output))
        };
        self.start_collective("Scope::allreduce", input, output, self.comm.rank(), describe)
    }

    fn start_collective<B: BufferMut + ?Sized>(
        &self,
        name: &'static str,
        input: &'scope (impl Buffer<Element = B::Element> + ?Sized),
        output: &'scope mut B,
        source: usize,
        describe: impl FnOnce(&mut Call, engine::Buffer, engine::Buffer) -> Result<Operation>,
    ) -> Result<Incoming<'scope, B>> {
        let (input, (buffer, output)) = (Loan::of(input)?, borrow(output)?);
        let filled = Some(Status { source, tag: 0, count: output.len() });
        let request = self.comm.collectively_on(name, [input.bytes(), output.bytes()], |call, inside| {
            // SAFETY: both buffers are borrowed for the whole scope.
            let (input, output) = unsafe { (input.lend(call)?, output.lend(call)?) };
            let operation = describe(call, input, output)?;
            inside.collectives().start(call, operation)
        })?;
        Ok(Incoming { request: self.request(self.table.add_collective(request)), buffer, filled, borrow: PhantomData })
    }

    #[inline(always)]
    fn request(&self, pending: Pending) -> Request<'scope> {
        Request { table: self.table, pending }
    }
}

/// Lends a buffer through a pointer that can become a reference again afterwards.
#[inline(always)]
fn borrow<B: BufferMut + ?Sized>(data: &mut B) -> Result<(NonNull<B>, Loan<B::Element>)> {
    let mut buffer = NonNull::from(data);
    // SAFETY: the pointer has just come from a mutable reference.
    Ok((buffer, Loan::of_mut(unsafe { buffer.as_mut() })?))
}

/// An operation in flight. If it is dropped, its scope waits for it.
pub struct Request<'scope> {
    table: &'scope PendingTable,
    pending: Pending,
}

impl Request<'_> {
    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn is_complete(&self) -> Result<bool> {
        self.pending.is_complete()
    }

    /// Waits until the operation has finished.
    #[inline]
    pub fn wait(self) -> Result<()> {
        self.finish().map(drop)
    }

    #[inline]
    fn finish(self) -> Result<engine::Status> {
        self.table.finish(self.pending)
    }
}

/// An operation in flight that fills a buffer. If it is dropped, its scope waits for it.
pub struct Incoming<'scope, B: ?Sized> {
    request: Request<'scope>,
    buffer: NonNull<B>,
    /// The status of a collective.
    filled: Option<Status>,
    borrow: PhantomData<&'scope mut B>,
}

impl<'scope, B: BufferMut + ?Sized> Incoming<'scope, B> {
    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn is_complete(&self) -> Result<bool> {
        self.request.is_complete()
    }

    /// Waits until the buffer has been filled, and gives it back. A collective's status has the tag 0, and as its
    /// source the root, or else this rank.
    #[inline]
    pub fn wait(mut self) -> Result<(&'scope mut B, Status)> {
        let received = self.request.finish()?;
        let status = self.filled.map_or_else(|| Status::of::<B::Element>(received), Ok)?;
        // SAFETY: this is the mutable borrow that the operation was given, and the operation has finished.
        Ok((unsafe { self.buffer.as_mut() }, status))
    }
}
