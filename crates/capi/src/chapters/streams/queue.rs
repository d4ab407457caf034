//! The calls that wait for their turn in one GPU stream, and the thread that makes them.
//!
//! The thread enters the gate as one of the program's would, so a call behaves here as it does anywhere. Where the
//! stream cannot be held, the program's own thread waits for the call instead.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::thread::Thread;
use std::time::{Duration, Instant};

use rankwire_engine::{Status, Waker};
use rankwire_gpu::{Device, ProgramStream, Turn, Vendor};
use rankwire_settings::GpuOrder;

use crate::abi::Form;
use crate::errors::Culprit;
use crate::prelude::*;

/// A stream that has not reached a call by now is in a long kernel.
const EAGER: Duration = Duration::from_micros(200);
const LONGEST_NAP: Duration = Duration::from_micros(500);

/// Queues on their way to a new thread. They may change hands only inside the gate.
static HANDED_OVER: Gated<Vec<Rc<Queue>>> = Gated::new(Vec::new());

/// Whether what follows a call in the stream waits for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Waits,
    GoesOn,
}

type Queued = Box<dyn FnOnce(&mut Mpi) -> Result<()>>;

struct Entry {
    turn: Turn,
    call: Queued,
    /// Whose handler hears of an error, unless a thread is waiting for this request.
    comm: CommRef,
    awaited: Option<RequestId>,
    /// Tells the search for deadlocks that this rank can still act.
    _busy: Waker,
}

pub struct Queue {
    stream: RefCell<ProgramStream>,
    entries: RefCell<VecDeque<Entry>>,
    thread: OnceCell<Thread>,
    closed: Cell<bool>,
}

impl Queue {
    #[allow(unsafe_code)]
    pub fn open(mpi: &mut Mpi, vendor: Vendor, raw: usize) -> Result<Rc<Self>> {
        // SAFETY: the program passed this as its stream, and keeps it for as long.
        let stream = RefCell::new(unsafe { mpi.gpus.program_stream(vendor, raw) }?);
        Ok(Rc::new(Self { stream, entries: RefCell::default(), thread: OnceCell::new(), closed: Cell::new(false) }))
    }

    pub fn device(&self) -> Device {
        self.stream.borrow().device()
    }

    pub fn close(&self) {
        self.closed.set(true);
        self.thread.get().into_iter().for_each(Thread::unpark);
    }

    pub fn push(
        self: &Rc<Self>,
        mpi: &mut Mpi,
        comm: &CommRef,
        stream: Stream,
        call: impl FnOnce(&mut Mpi) -> Result<()> + 'static,
    ) -> Result<()> {
        let (thread, _busy) = (self.thread(mpi)?, mpi.waker()?);
        let order = [comm.channel().gpu_order.get(), mpi.settings().gpu_order];
        let order = order.into_iter().find(|&order| order != GpuOrder::None).unwrap_or(GpuOrder::None);
        let turn = self.stream.borrow_mut().take_turn(stream == Stream::Waits, order)?;
        let must_wait = stream == Stream::Waits && !turn.holds_stream();
        let awaited = must_wait.then(|| mpi.manual_request(comm.handle().0)).transpose()?;
        self.entries.borrow_mut().push_back(Entry { turn, call: Box::new(call), comm: comm.clone(), awaited, _busy });
        thread.unpark();
        awaited.map_or(Ok(()), |request| mpi.wait(request)?.into_result().map(drop))
    }

    fn thread(self: &Rc<Self>, mpi: &Mpi) -> Result<&Thread> {
        if let Some(thread) = self.thread.get() {
            return Ok(thread);
        }
        let form = Form { abi: mpi.abi, large: false };
        let started = rankwire_os::process::spawn_quiet_thread("rankwire-stream", move || serve(form));
        let refused = |error| Error::new(ErrorClass::Other, format!("cannot start a stream's thread: {error}"));
        let started = started.map_err(refused)?;
        HANDED_OVER.borrow(mpi).push(self.clone());
        Ok(self.thread.get_or_init(|| started.thread().clone()))
    }
}

fn serve(form: Form) {
    let mut mpi = Mpi::enter(form, "a call in a GPU stream");
    let mine = |queue: &mut Rc<Queue>| queue.thread.get().is_some_and(|own| own.id() == std::thread::current().id());
    let Some(queue) = HANDED_OVER.borrow(&mpi).extract_if(.., mine).next() else { return };
    while mpi.has_engine() && !queue.closed.get() {
        let next = queue.entries.borrow_mut().pop_front();
        let Some(Entry { turn, call, comm, awaited, _busy }) = next else {
            mpi.outside(std::thread::park);
            continue;
        };
        match (await_turn(&mut mpi, &turn).and_then(|()| call(&mut mpi)), awaited) {
            (outcome, Some(request)) => mpi.complete(request, outcome.map(|()| Status::default())),
            (Err(error), None) => drop(mpi.raise(Culprit::Handle(Kind::Comm, comm.handle().0.into()), error)),
            (Ok(()), None) => {}
        }
        _busy.wake();
    }
}

/// Earlier nonblocking calls make progress meanwhile.
fn await_turn(mpi: &mut Mpi, turn: &Turn) -> Result<()> {
    let start = Instant::now();
    while !turn.has_come()? {
        mpi.progress()?;
        match start.elapsed() {
            waited if waited < EAGER => mpi.outside(std::thread::yield_now),
            waited => mpi.outside(|| std::thread::sleep(LONGEST_NAP.min(waited / 16))),
        }
        if !mpi.has_engine() {
            crate::errors::fatal(&Error::new(ErrorClass::Other, "MPI ended with a call still in a GPU stream"));
        }
    }
    Ok(())
}
