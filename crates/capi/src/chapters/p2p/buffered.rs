//! Buffered sends.
//!
//! An attached buffer is an allowance: the copies themselves are on the heap, and count against its size until they
//! have been sent. So it never fragments, and may be any kind of memory.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use rankwire_engine::{self as engine, Awaited, Mode, Status, Step};

use super::{destination, with_nobody};
use crate::buffers::Allocation;
use crate::prelude::*;
use crate::requests::Special;

/// The place for one buffer: the process's, a session's or a communicator's.
#[derive(Default)]
struct Allowance {
    attached: Cell<Option<(Address, u64)>>,
    used: Cell<u64>,
    last_serial: Cell<u64>,
    unsent: RefCell<BTreeSet<u64>>,
}

/// A message's copy, which the engine drops when it has been sent.
struct Held {
    allowance: Rc<Allowance>,
    serial: u64,
    len: u64,
    _copy: Allocation,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.allowance.used.update(|used| used - self.len);
        self.allowance.unsent.borrow_mut().remove(&self.serial);
    }
}

static OF_PROCESS: Gated<Option<Rc<Allowance>>> = Gated::new(None);

fn of_process(mpi: &Mpi) -> Rc<Allowance> {
    OF_PROCESS.borrow(mpi).get_or_insert_default().clone()
}

fn refusal(message: impl Into<String>) -> Error {
    Error::new(ErrorClass::Buffer, message)
}

impl Allowance {
    fn check_room(&self, abi: &Abi, len: u64) -> Result<()> {
        match self.attached.get() {
            Some((address, size)) if address.0 as i64 == abi.BUFFER_AUTOMATIC || self.used.get() + len <= size => {
                Ok(())
            }
            Some((_, size)) => Err(refusal(format!(
                "the message has {len} bytes, and {} of the buffer's {size} are free: attach a larger one",
                size - self.used.get()
            ))),
            None => Err(refusal(format!("no buffer is attached for {len} bytes: call MPI_Buffer_attach first"))),
        }
    }

    /// A test for whether the messages that are unsent now have gone.
    fn flushed(self: Rc<Self>) -> impl Fn() -> bool {
        let last = self.last_serial.get();
        move || self.unsent.borrow().first().is_none_or(|oldest| *oldest > last)
    }

    fn flush(self: Rc<Self>, mpi: &mut Mpi) -> Result<()> {
        let flushed = self.flushed();
        mpi.wait_until(Awaited::Other("buffered messages to be received"), |_| flushed())
    }

    fn start_flush(self: Rc<Self>, mpi: &mut Mpi, request: Out<Request>) -> Result<()> {
        let (flushed, id) = (self.flushed(), mpi.manual_request(0)?);
        mpi.spawn(move |engine, _| {
            if !flushed() {
                return Step::Waiting;
            }
            engine.complete(id, Ok(Status::default()));
            Step::Finished
        });
        request.set(Request::plain(id))
    }

    fn attach(&self, abi: &Abi, address: Address, size: i64) -> Result<()> {
        let size = if address.0 as i64 == abi.BUFFER_AUTOMATIC { 0 } else { size };
        let size =
            u64::try_from(size).map_err(|_| Error::new(ErrorClass::Arg, format!("the size {size} is negative")))?;
        if self.attached.get().is_some() {
            return Err(refusal("a buffer is attached already: detach it first"));
        }
        if address.0 == 0 && size != 0 {
            return Err(refusal(format!("the buffer is null, but should hold {size} bytes")));
        }
        self.attached.set(Some((address, size)));
        Ok(())
    }

    fn detach(self: Rc<Self>, mpi: &mut Mpi, address: Out<Address>, size: Out<u64>) -> Result<()> {
        self.clone().flush(mpi)?;
        let attached = self.attached.take().unwrap_or((Address(0), 0));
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
        let attached = nearer.into_iter().flatten().find(|it: &Rc<Allowance>| it.attached.get().is_some());
        let allowance = attached.unwrap_or_else(|| of_process(mpi));
        if allowance.check_room(mpi.abi, len).is_err() {
            while mpi.progress()? {}
        }
        let copy = mpi.packed_copy(self.buffer.clone())?;
        allowance.check_room(mpi.abi, len)?;

        let id =
            mpi.start_send(self.comm.channel().user(), self.to, self.tag.into(), copy.buffer(len), Mode::Standard)?;
        let serial = allowance.last_serial.get() + 1;
        allowance.last_serial.set(serial);
        allowance.unsent.borrow_mut().insert(serial);
        allowance.used.update(|used| used + len);
        mpi.release_with(id, Box::new(Held { allowance, serial, len, _copy: copy }));
        Ok(())
    }
}

pub fn bsend(
    mpi: &mut Mpi,
    buf: Address,
    count: usize,
    datatype: TypeRef,
    dest: Rank,
    tag: Tag,
    comm: CommRef,
    how: How,
) -> Result<()> {
    let buffer = mpi.buffer(buf, count, &datatype)?;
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
    owner.extension::<Allowance>().attach(mpi.abi, address, size)
}

pub fn detach_buffer(mpi: &mut Mpi, owner: AnyRef, address: Out<Address>, size: Out<u64>) -> Result<()> {
    owner.extension::<Allowance>().detach(mpi, address, size)
}

pub fn flush_buffer(mpi: &mut Mpi, owner: AnyRef) -> Result<()> {
    owner.extension::<Allowance>().flush(mpi)
}

pub fn iflush_buffer(mpi: &mut Mpi, owner: AnyRef, request: Out<Request>) -> Result<()> {
    owner.extension::<Allowance>().start_flush(mpi, request)
}
