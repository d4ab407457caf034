//! Buffered sends.
//!
//! An attached buffer only sets a limit: the copies themselves are on the heap, and count against its size until they
//! have been sent. So it never fragments, and may be any kind of memory.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use rankwire_engine::{self as engine, Awaited, Mode, Status, Step};

use super::{destination, with_nobody};
use crate::buffers::Allocation;
use crate::prelude::*;
use crate::requests::Special;

const AUTOMATIC: u64 = u64::MAX;

/// The place for one buffer: the process's, a session's or a communicator's.
#[derive(Default)]
struct Attachment {
    /// The address and the size, which is `AUTOMATIC` for `MPI_BUFFER_AUTOMATIC`.
    attached: Cell<Option<(Address, u64)>>,
    used: Cell<u64>,
    last_serial: Cell<u64>,
    unsent: RefCell<BTreeSet<u64>>,
    /// Pending flushes, oldest first, each with the last message that it covers. One task serves them all.
    flushes: RefCell<VecDeque<(u64, RequestId)>>,
}

/// A message's copy, which the engine drops when it has been sent.
struct Held {
    attachment: Rc<Attachment>,
    serial: u64,
    len: u64,
    _copy: Allocation,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.attachment.used.update(|used| used - self.len);
        self.attachment.unsent.borrow_mut().remove(&self.serial);
    }
}

static OF_PROCESS: Locked<Option<Rc<Attachment>>> = Locked::new(None);

fn of_process(mpi: &Mpi) -> Rc<Attachment> {
    OF_PROCESS.borrow(mpi).get_or_insert_default().clone()
}

fn refusal(message: impl Into<String>) -> Error {
    Error::new(ErrorClass::Buffer, message)
}

impl Attachment {
    fn check_room(&self, len: u64) -> Result<()> {
        match self.attached.get() {
            Some((_, size)) if self.used.get() + len <= size => Ok(()),
            Some((_, size)) => Err(refusal(format!(
                "the message has {len} bytes, and {} of the buffer's {size} are free: attach a larger one",
                size - self.used.get()
            ))),
            None => Err(refusal(format!("no buffer is attached for {len} bytes: call MPI_Buffer_attach first"))),
        }
    }

    fn has_sent_up_to(&self, serial: u64) -> bool {
        self.unsent.borrow().first().is_none_or(|oldest| *oldest > serial)
    }

    fn flush(&self, mpi: &mut Mpi) -> Result<()> {
        let last = self.last_serial.get();
        mpi.wait_until(Awaited::Other("buffered messages to be received"), |_| self.has_sent_up_to(last));
        Ok(())
    }

    fn start_flush(self: Rc<Self>, mpi: &mut Mpi, request: Out<Request>) -> Result<()> {
        let id = mpi.requests.manual(0)?;
        self.flushes.borrow_mut().push_back((self.last_serial.get(), id));
        if self.flushes.borrow().len() == 1 {
            mpi.tasks.spawn(move |engine, _| self.complete_flushes(engine));
        }
        request.set(Request::plain(id))
    }

    fn complete_flushes(&self, engine: &mut Engine) -> Step {
        let (mut flushes, mut step) = (self.flushes.borrow_mut(), Step::Waiting);
        while let Some(&(_, id)) = flushes.front().filter(|(last, _)| self.has_sent_up_to(*last)) {
            flushes.pop_front();
            engine.complete(id, Ok(Status::default()));
            step = Step::Moved;
        }
        if flushes.is_empty() { Step::Finished } else { step }
    }

    fn attach(&self, abi: &Abi, address: Address, size: i64) -> Result<()> {
        let size =
            if address.0 as i64 == abi.BUFFER_AUTOMATIC { Ok(AUTOMATIC) } else { u64::try_from(size).or(Err(size)) };
        let size = size.map_err(|size| Error::new(ErrorClass::Arg, format!("the size {size} is negative")))?;
        if self.attached.get().is_some_and(|(address, _)| address.0 != 0) {
            return Err(refusal("a buffer is attached already: detach it first"));
        }
        if address.0 == 0 && size != 0 {
            return Err(refusal(format!("the buffer is null, but should hold {size} bytes")));
        }
        self.attached.set(Some((address, size)));
        Ok(())
    }

    fn detach(&self, mpi: &mut Mpi, address: Out<Address>, size: Out<u64>) -> Result<()> {
        self.flush(mpi)?;
        let attached = match self.attached.take() {
            Some((_, AUTOMATIC)) => (Address(mpi.abi.BUFFER_AUTOMATIC as usize), 0),
            other => other.unwrap_or((Address(0), 0)),
        };
        address.set(attached.0).and(size.set_or_undefined(Some(attached.1)))
    }
}

struct BufferedSend {
    buffer: Buffer,
    to: engine::Rank,
    tag: Tag,
    comm: CommRef,
}

impl Special for BufferedSend {
    fn start(&self, mpi: &mut Mpi) -> Result<()> {
        let (object, len) = (self.comm.object(), self.buffer.len());
        let nearer = [object.existing_extension(), object.session().and_then(|session| session.existing_extension())];
        let attached = nearer.into_iter().flatten().find(|it: &Rc<Attachment>| it.attached.get().is_some());
        let attachment = attached.unwrap_or_else(|| of_process(mpi));
        if attachment.check_room(len).is_err() {
            while mpi.progress() {}
        }
        let subcontext = self.comm.comm_context().point_to_point();
        if attachment.check_room(len).is_ok() && mpi.try_send(subcontext, self.to, self.tag.into(), &self.buffer) {
            return Ok(());
        }
        let copy = mpi.packed_copy(self.buffer.clone(), self.comm.comm_context().gpu_order.get())?;
        attachment.check_room(len)?;

        let id = mpi.start_send(subcontext, self.to, self.tag.into(), copy.buffer(len), Mode::Standard)?;
        let serial = attachment.last_serial.get() + 1;
        attachment.last_serial.set(serial);
        attachment.unsent.borrow_mut().insert(serial);
        attachment.used.update(|used| used + len);
        mpi.requests.release_with(id, Box::new(Held { attachment, serial, len, _copy: copy }));
        Ok(())
    }
}

pub fn bsend(mpi: &mut Mpi, data: Data, dest: Rank, tag: Tag, comm: CommRef, how: How) -> Result<()> {
    let buffer = data.buffer(mpi)?;
    let Some(to) = destination(&comm, dest)? else { return with_nobody(mpi, comm, how) };
    let send = BufferedSend { buffer, to, tag, comm: comm.clone() };
    let How::Persistent(request) = how else {
        return send.start(mpi).and_then(|()| how.deliver(mpi, &comm, RequestId::DONE));
    };
    let id = mpi.persistent_request(comm.handle().0, |_| Ok(RequestId::DONE))?;
    request.set(mpi.special_request(id, comm.handle(), Rc::new(send)))
}

pub fn buffer_attach(mpi: &mut Mpi, address: Address, size: i64) -> Result<()> {
    of_process(mpi).attach(mpi.abi, address, size)
}

pub fn buffer_detach(mpi: &mut Mpi, address: Out<Address>, size: Out<u64>) -> Result<()> {
    of_process(mpi).detach(mpi, address, size)
}

pub fn buffer_flush(mpi: &mut Mpi) -> Result<()> {
    of_process(mpi).flush(mpi)
}

pub fn buffer_iflush(mpi: &mut Mpi, request: Out<Request>) -> Result<()> {
    of_process(mpi).start_flush(mpi, request)
}

/// This and the three below serve communicators and sessions alike.
pub fn attach_buffer(mpi: &mut Mpi, owner: AnyRef, address: Address, size: i64) -> Result<()> {
    owner.extension::<Attachment>().attach(mpi.abi, address, size)
}

pub fn detach_buffer(mpi: &mut Mpi, owner: AnyRef, address: Out<Address>, size: Out<u64>) -> Result<()> {
    owner.extension::<Attachment>().detach(mpi, address, size)
}

pub fn flush_buffer(mpi: &mut Mpi, owner: AnyRef) -> Result<()> {
    owner.extension::<Attachment>().flush(mpi)
}

pub fn iflush_buffer(mpi: &mut Mpi, owner: AnyRef, request: Out<Request>) -> Result<()> {
    owner.extension::<Attachment>().start_flush(mpi, request)
}
