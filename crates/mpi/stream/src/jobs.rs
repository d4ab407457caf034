//! What the proxy does for kernels. A kernel names a job, and the job says which ordinary call to make.
//!
//! Every send and receive has one, since only its kernel learns whether it needs the proxy.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use rankwire_coll::Operation;
use rankwire_comm::Communicator;
use rankwire_engine::{
    Buffer, Call, CommContext, Engine, Error, ErrorClass, Mode, Pattern, Place, Rank, RequestId, Result, Status, Tag,
};

use crate::abi::WINDOW_BYTES;
use crate::control::{ONE_WILDCARD, PROXY_HAS_MESSAGES, STOP, Word};
use crate::group::Group;

/// Takes a receive's status, before the stream goes on. A graph calls it at each replay.
pub type StatusSink = Box<dyn Fn(Status)>;

/// Hears of an error that comes after its call has returned, on the proxy thread.
pub type ErrorHandler = Box<dyn Fn(&mut Call, Error)>;

#[derive(Clone, Copy)]
pub enum Message {
    Send(Rank, Tag),
    Receive(Pattern),
}

impl Message {
    /// `None` for any source.
    pub(crate) fn rank(self) -> Option<Rank> {
        match self {
            Self::Send(to, _) => Some(to),
            Self::Receive(pattern) => pattern.source(),
        }
    }

    pub(crate) fn start(
        self,
        engine: &mut Engine,
        context: &CommContext,
        buffer: Buffer,
        mode: Mode,
    ) -> Result<RequestId> {
        match self {
            Self::Send(to, tag) => engine.start_send(context.enqueued(), to, tag, buffer, mode),
            Self::Receive(pattern) => engine.start_receive(context.enqueued(), pattern, buffer),
        }
    }
}

/// Host memory that stands in for a device buffer.
pub struct HostCopy {
    pub buffer: Buffer,
    _bytes: Vec<u8>,
}

impl HostCopy {
    pub fn new(len: u64) -> Result<Self> {
        let mut bytes = Vec::new();
        let refused =
            |_| Error::new(ErrorClass::NoMem, format!("cannot get {len} bytes for a host copy of a GPU buffer"));
        bytes.try_reserve_exact(len as usize).map_err(refused)?;
        // SAFETY: the vector has that capacity, and the job that uses the buffer keeps the vector.
        Ok(Self { buffer: unsafe { Buffer::bytes(bytes.as_mut_ptr() as usize, len, Place::Host) }, _bytes: bytes })
    }
}

pub enum Action {
    Message(Message),
    /// Only moves bytes between a kernel and the job's buffer, once no collective is writing that.
    Copy,
    /// Starts when it is waited for. It must not block the proxy, which has to notice a rank's death.
    Collective(Box<(Rc<Communicator>, Operation)>),
    /// Sets the word that the stream waits for when these jobs are complete.
    WaitAll(Vec<u32>),
}

pub struct Job {
    action: Action,
    /// The program's, or a copy that something else keeps.
    buffer: Buffer,
    /// Takes the place of a buffer that is on the device, once it is needed.
    copy: OnceCell<HostCopy>,
    /// Whether the kernel takes the bytes when the job is complete.
    pub uploads: bool,
    outcome: RefCell<Option<Result<Status>>>,
    pub status: OnceCell<StatusSink>,
    /// What the sink has been given in advance, until it is given the truth.
    pub foreseen: Cell<Option<Status>>,
    /// What the kernel reads.
    pub kept: RefCell<Vec<Rc<dyn Any>>>,
}

impl Job {
    pub fn new(action: Action, buffer: Buffer, uploads: bool) -> Self {
        let (copy, outcome, status, foreseen, kept) = Default::default();
        Self { action, buffer, copy, uploads, outcome, status, foreseen, kept }
    }

    fn host_buffer(&self) -> Result<&Buffer> {
        if !self.buffer.is_on_host() && self.copy.get().is_none() {
            let _ = self.copy.set(HostCopy::new(self.buffer.len())?);
        }
        Ok(self.copy.get().map_or(&self.buffer, |copy| &copy.buffer))
    }
}

pub struct Jobs {
    pub group: Rc<Group>,
    pub context: Rc<CommContext>,
    table: RefCell<BTreeMap<u32, Rc<Job>>>,
    last_id: Cell<u32>,
    active: RefCell<Vec<(Rc<Job>, RequestId)>>,
    /// The jobs of a `WaitAll` that are not yet complete.
    awaited: RefCell<Vec<u32>>,
    errors: RefCell<Vec<Error>>,
    pub on_error: ErrorHandler,
}

/// The kernel's `Request`.
mod request {
    pub const START: u64 = 0;
    pub const PUT: u64 = 1;
    pub const POLL: u64 = 2;
    pub const GET: u64 = 3;
    pub const INCOMPLETE: u64 = u64::MAX;
}

impl Jobs {
    pub fn new(group: Rc<Group>, context: Rc<CommContext>, on_error: ErrorHandler) -> Self {
        let (table, last_id, active, awaited, errors) = Default::default();
        Self { group, context, table, last_id, active, awaited, errors, on_error }
    }

    pub fn add(&self, job: Job) -> u32 {
        let mut table = self.table.borrow_mut();
        // Those of graphs stay while the numbers go round.
        while table.contains_key(&self.last_id.get()) {
            self.last_id.update(|id| id.wrapping_add(1));
        }
        table.insert(self.last_id.get(), Rc::new(job));
        self.last_id.replace(self.last_id.get().wrapping_add(1))
    }

    pub fn get(&self, id: u32) -> Rc<Job> {
        self.table.borrow()[&id].clone()
    }

    pub fn remove(&self, id: u32) {
        self.table.borrow_mut().remove(&id);
    }

    pub fn has_active(&self) -> bool {
        !self.active.borrow().is_empty()
    }

    /// Answers the kernel's request, and looks after the calls under way. True if anything happened.
    pub fn serve(&self, call: &mut Call) -> bool {
        let control = self.group.control;
        let has_request = control.has_request();
        if has_request {
            let [number, kind, job, argument] =
                std::array::from_fn(|index| control.element(Word::Request, index).load(Acquire));
            let answer =
                self.answer(call, kind, job as u32, argument, Tag((job >> 32) as i32)).unwrap_or_else(|error| {
                    self.errors.borrow_mut().push(error);
                    control.set_flag(STOP);
                    request::INCOMPLETE
                });
            // A handler hears of an error before the stream goes on.
            self.errors.take().into_iter().for_each(|error| (self.on_error)(call, error));
            control.set(Word::Answer, answer);
            control.set(Word::Answered, number);
        }
        let moved = self.has_active() && call.progress();
        self.reap(call);
        self.signal_if_all_complete(call);
        has_request || moved
    }

    fn answer(&self, call: &mut Call, kind: u64, id: u32, argument: u64, tag: Tag) -> Result<u64> {
        let job = self.get(id);
        match kind {
            request::START => self.start(call, job)?,
            request::PUT => {
                let buffer = job.host_buffer()?;
                let len = (buffer.len() - argument).min(WINDOW_BYTES);
                // SAFETY: the kernel has filled the window, and leaves it alone until it has the answer.
                unsafe { buffer.write(argument, self.group.control.window(argument), len as usize) };
                if argument + len == buffer.len() {
                    self.start(call, job)?;
                }
            }
            request::POLL => return self.poll(call, &job),
            request::GET => self.fill_window(&job, argument, job.buffer.len())?,
            _ => self.report(&job, argument, tag),
        }
        Ok(0)
    }

    fn fill_window(&self, job: &Job, position: u64, len: u64) -> Result<()> {
        // SAFETY: the buffer holds `len` bytes, and the kernel reads this window only once it has the answer.
        unsafe {
            job.host_buffer()?.read(
                position,
                self.group.control.window(position),
                (len - position).min(WINDOW_BYTES) as usize,
            )
        };
        Ok(())
    }

    fn start(&self, engine: &mut Engine, job: Rc<Job>) -> Result<()> {
        let control = self.group.control;
        match job.action {
            Action::Message(message) => {
                let request = message.start(engine, &self.context, job.host_buffer()?.clone(), Mode::Standard)?;
                let peer = message.rank().map(|rank| self.group.peer_index(rank));
                if peer != Some(None) {
                    control.set_flag(PROXY_HAS_MESSAGES);
                }
                match (message, peer) {
                    (Message::Send(..), Some(Some(peer))) => {
                        _ = control.element(Word::Sent, peer).fetch_add(1, Release)
                    }
                    (_, Some(Some(peer))) => self.count_receives(peer, 1, 0),
                    (_, None) => _ = control.word(Word::Flags).fetch_add(ONE_WILDCARD, SeqCst),
                    (_, Some(None)) => {}
                }
                self.active.borrow_mut().push((job, request));
            }
            Action::WaitAll(ref jobs) => {
                control.set(Word::AllComplete, 0);
                self.awaited.borrow_mut().clone_from(jobs);
            }
            Action::Copy | Action::Collective(_) => {}
        }
        Ok(())
    }

    fn count_receives(&self, peer: usize, posted: u32, completed: u32) {
        let word = self.group.control.element(Word::Receives, peer);
        let old = word.load(Acquire);
        let (posted, completed) = (posted.wrapping_add((old >> 32) as u32), completed.wrapping_add(old as u32));
        word.store(u64::from(posted) << 32 | u64::from(completed), Release);
    }

    fn reap(&self, engine: &mut Engine) {
        self.active.borrow_mut().retain(|(job, request)| {
            if !engine.requests.is_complete(*request) {
                return true;
            }
            let completion = engine.requests.finish(*request);
            if let Action::Message(Message::Receive(pattern)) = job.action {
                let is_wildcard = pattern.source().is_none();
                if let Some(peer) = self.group.peer_index(pattern.source().unwrap_or(completion.status.source)) {
                    self.count_receives(peer, is_wildcard.into(), 1);
                }
                if is_wildcard {
                    self.group.control.word(Word::Flags).fetch_sub(ONE_WILDCARD, SeqCst);
                }
            }
            job.outcome.replace(Some(completion.into_result()));
            self.group.control.word(Word::Completions).fetch_add(1, Release);
            false
        });
    }

    fn is_complete(&self, call: &mut Call, job: &Rc<Job>) -> bool {
        let is_in_collective =
            || self.active.borrow().iter().any(|(job, _)| matches!(job.action, Action::Collective(_)));
        match &job.action {
            _ if job.outcome.borrow().is_some() => return true,
            Action::Message(_) => {}
            Action::Collective(_) | Action::Copy if is_in_collective() => {}
            Action::Collective(both) => {
                match both.0.collectives().start(call, both.1.clone()) {
                    Ok(request) => self.active.borrow_mut().push((job.clone(), request)),
                    Err(error) => _ = job.outcome.replace(Some(Err(error))),
                }
                self.reap(call);
            }
            Action::Copy | Action::WaitAll(_) => {
                job.outcome.replace(Some(Ok(Status { len: job.buffer.len(), ..Status::default() })));
            }
        }
        job.outcome.borrow().is_some()
    }

    fn signal_if_all_complete(&self, call: &mut Call) {
        let mut jobs = self.awaited.take();
        let is_waiting = !jobs.is_empty();
        jobs.retain(|&id| !self.is_complete(call, &self.get(id)));
        if is_waiting && jobs.is_empty() {
            self.group.control.set(Word::AllComplete, 1);
        }
        self.awaited.replace(jobs);
    }

    fn poll(&self, call: &mut Call, job: &Rc<Job>) -> Result<u64> {
        self.is_complete(call, job);
        let status = match job.outcome.take() {
            None => return Ok(request::INCOMPLETE),
            Some(Ok(status)) => status,
            Some(Err(error)) => {
                self.errors.borrow_mut().push(error);
                return Ok(0);
            }
        };
        self.give_status(job, status);
        if job.uploads {
            self.fill_window(job, 0, status.len)?;
        }
        Ok(status.len)
    }

    /// For a receive that the kernels have matched.
    fn report(&self, job: &Job, len: u64, tag: Tag) {
        if let Action::Message(message) = job.action {
            self.give_status(job, Status { source: message.rank().unwrap_or(Rank(0)), tag, len, cancelled: false });
        }
    }

    fn give_status(&self, job: &Job, status: Status) {
        let Some(sink) = job.status.get() else { return };
        sink(status);
        job.foreseen.take();
        // A later call may have been given the same place for its status, and has written it in advance.
        for later in self.table.borrow().values().skip_while(|other| !std::ptr::eq(&***other, job)) {
            later.status.get().zip(later.foreseen.get()).into_iter().for_each(|(sink, status)| sink(status));
        }
    }
}
