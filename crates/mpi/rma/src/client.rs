//! An origin's traffic with one target: requests to its server, and what an adapter does instead.
//!
//! All messages of a request are posted without leaving the global lock, so threads cannot interleave them. They are
//! numbered, and retired in that order; an operation is locally complete once its last number has been retired.
//! Short requests wait for each other, and leave as one message.

use crate::background::Waiting;
use crate::data::Data;
use crate::fifo_lock::FifoLock;
use crate::local::LocalWindow;
use crate::lock::WindowLock;
use crate::rdma::Rdma;
use crate::region::Footprint;
use crate::wire::{self, Action, Header};
use rankwire_engine::{Awaited, Call, Engine, Error, Path, Peer, Rank, RequestId, Result, Status, Step};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// After this many operations an origin waits for an ack, which bounds the memory that a flood takes at both ends.
const MOST_UNCONFIRMED: u32 = 4096;
/// A target that is inside MPI answers sooner than this, and its progress thread would only get in its way.
const WAKE_AFTER: Duration = Duration::from_micros(10);

struct Posted {
    request: RequestId,
    ack: Option<Data>,
}

#[derive(Default)]
struct State {
    transfers: VecDeque<Posted>,
    retired: u64,
    /// The count of retired transfers at which no message is among the rest.
    last_message: u64,
    /// Requests that have not been sent.
    unsent: Vec<u8>,
    /// The length that the server has been asked to make room for.
    inbox_len: u64,
    /// Operations since the last flush began.
    unconfirmed: u32,
    /// Whether only an ack can show that one of those has ended well.
    needs_ack: bool,
    /// Whether the adapter has put any of them.
    has_adapter_puts: bool,
    /// Whether an ack has been a `wire::REFUSAL`.
    was_refused: bool,
    /// The program's requests, each with the count of retired transfers that completes it. A task watches them.
    promises: VecDeque<(u64, RequestId)>,
    is_watched: bool,
    /// The operations that are deferred at the origin, by number, each with the program's request if it has one.
    deferred: BTreeMap<u64, Option<RequestId>>,
    ever_deferred: u64,
    failure: Option<Error>,
}

impl State {
    fn posted(&self) -> u64 {
        self.retired + self.transfers.len() as u64
    }

    fn push(&mut self, request: RequestId) {
        self.transfers.push_back(Posted { request, ack: None });
    }

    fn push_message(&mut self, request: RequestId, ack: Option<Data>) {
        self.transfers.push_back(Posted { request, ack });
        self.last_message = self.posted();
    }

    fn retire(&mut self, engine: &mut Engine) {
        while let Some(Posted { request, ack }) =
            self.transfers.pop_front_if(|it| engine.requests.is_complete(it.request))
        {
            let outcome = engine.requests.finish(request).into_result().and_then(|status| {
                let ack = ack.map(|ack| ack.part(0..status.len).to_vec()).unwrap_or_default();
                self.was_refused |= ack == wire::REFUSAL;
                if ack == wire::REFUSAL { Ok(()) } else { wire::read_ack(&ack) }
            });
            self.failure = self.failure.take().or(outcome.err());
            self.retired += 1;
            while let Some((_, promise)) = self.promises.pop_front_if(|(due, _)| *due <= self.retired) {
                engine.complete(promise, self.failure.take().map_or(Ok(Status::default()), Err));
            }
        }
    }
}

pub(crate) struct Client {
    pub local: Rc<LocalWindow>,
    pub target: Rank,
    pub rdma: Option<Rdma>,
    can_fail_remotely: bool,
    is_listed: Cell<bool>,
    /// Keeps deferred accumulates in order.
    pub updates: FifoLock,
    state: RefCell<State>,
}

impl Client {
    pub fn new(local: Rc<LocalWindow>, target: Rank, rdma: Option<Rdma>, can_fail_remotely: bool) -> Self {
        let (is_listed, updates, state) = Default::default();
        Self { local, target, rdma, can_fail_remotely, is_listed, updates, state }
    }

    #[inline]
    pub fn peer(&self) -> Peer {
        self.local.peer(self.target)
    }

    /// Starts a put, a get or an update. `operand` or `result` is empty where the action has none.
    pub fn issue(
        self: &Rc<Self>,
        call: &mut Call,
        action: Action,
        at: &Footprint,
        operand: &Data,
        result: &Data,
    ) -> Result<()> {
        if self.state.borrow().unconfirmed >= MOST_UNCONFIRMED {
            self.start_flush(call)?;
            self.wait(call, true)?;
        }
        self.post(call, action, at, operand, result)
    }

    /// As `issue`, without ever waiting.
    pub fn post(
        self: &Rc<Self>,
        engine: &mut Engine,
        action: Action,
        at: &Footprint,
        operand: &Data,
        result: &Data,
    ) -> Result<()> {
        if !self.post_by_adapter(engine, action, at, operand, result)? {
            self.post_request(engine, action, at, operand, result)?;
        }
        let state = &mut *self.state.borrow_mut();
        state.unconfirmed += 1;
        state.retire(engine);
        Ok(())
    }

    fn post_by_adapter(
        &self,
        engine: &mut Engine,
        action: Action,
        at: &Footprint,
        operand: &Data,
        result: &Data,
    ) -> Result<bool> {
        let (is_put, local) = match action {
            Action::Put if operand.is_on_host() || operand.contiguous().is_some() => (true, operand),
            Action::Get if result.contiguous().is_some() => (false, result),
            _ => return Ok(false),
        };
        let Some(rdma) = self.rdma.as_ref().filter(|rdma| rdma.can_copy(engine, at, local)) else { return Ok(false) };
        // Programs get away with reusing a short host operand at once.
        let is_copied =
            is_put && local.is_on_host() && (local.len() <= wire::LONGEST_REQUEST || local.contiguous().is_none());
        let local = if is_copied { Data::owning(local.to_vec()) } else { local.clone() };
        let state = &mut *self.state.borrow_mut();
        state.has_adapter_puts |= is_put;
        engine.transport.count_sent(self.peer(), Path::Network, operand.len());
        rdma.copy(engine, is_put, at, &local, |request| state.push(request)).map(|()| true)
    }

    fn post_request(
        self: &Rc<Self>,
        engine: &mut Engine,
        action: Action,
        at: &Footprint,
        operand: &Data,
        result: &Data,
    ) -> Result<()> {
        let layout = at.layout.as_ref().map_or(&[][..], |layout| layout.as_bytes());
        let mut header = Header::new(action);
        (header.offset, header.len, header.layout_len) = (at.offset, at.len, layout.len() as u64);
        let longest = if self.can_fail_remotely { wire::LONGEST_REQUEST } else { wire::LONGEST_HOST_REQUEST };
        let is_whole = operand.is_on_host() && Header::SIZE + header.layout_len + operand.len() <= longest;
        header.is_whole = is_whole.into();
        let (inside, outside) = if is_whole { ((layout, operand), &[][..]) } else { ((&[][..], &Data::EMPTY), layout) };
        self.queue_request(engine, header, inside.0, inside.1)?;
        if is_whole && result.len() <= wire::LONGEST_REQUEST {
            self.local.background.add(engine, self);
        } else {
            self.send_requests(engine)?;
        }
        let layout = if outside.is_empty() { Data::EMPTY } else { Data::owning(outside.into()) };
        if let Err(error) =
            self.send_payload(engine, &layout).and_then(|()| self.post_data(engine, header, operand, result))
        {
            // The server now waits for messages that will never come, and part of the result may yet be written.
            engine.end_job(&error);
        }
        // On the host, a result is sent once the target has been changed.
        self.state.borrow_mut().needs_ack |= result.is_empty() || self.can_fail_remotely;
        Ok(())
    }

    fn post_data(&self, engine: &mut Engine, header: Header, operand: &Data, result: &Data) -> Result<()> {
        let mut post_piece = |piece, of_operand| {
            if header.is_whole == 0 {
                self.send_payload(engine, &operand.part(of_operand))?;
            }
            if result.is_empty() { Ok(()) } else { self.expect_reply(engine, result.part(piece), false) }
        };
        match header.action() {
            Action::Update { update, .. } => {
                update.pieces(header.len).try_for_each(|piece| post_piece(piece.clone(), update.operand_of(&piece)))
            }
            _ => post_piece(0..header.len, 0..operand.len()),
        }
    }

    /// Numbers an operation that is deferred at the origin until `end_deferral`.
    pub fn defer(&self) -> u64 {
        let state = &mut *self.state.borrow_mut();
        state.ever_deferred += 1;
        state.deferred.insert(state.ever_deferred, None);
        self.local.deferred.update(|count| count + 1);
        state.ever_deferred
    }

    /// The operation has been performed directly, has posted its messages, or has failed.
    pub fn end_deferral(self: &Rc<Self>, engine: &mut Engine, number: u64, outcome: Result<()>) {
        self.local.deferred.update(|count| count - 1);
        let promise = self.state.borrow_mut().deferred.remove(&number).flatten();
        match (promise, outcome) {
            (Some(promise), Ok(())) => self.keep_promise(engine, promise),
            (Some(promise), Err(error)) => engine.complete(promise, Err(error)),
            (None, Err(error)) => _ = self.state.borrow_mut().failure.get_or_insert(error),
            (None, Ok(())) => {}
        }
    }

    /// Waits until none of the operations so far is deferred. A flush begins with this.
    pub fn wait_for_deferred(&self, call: &mut Call) {
        let last = self.state.borrow().ever_deferred;
        let has_left = |_: &mut Engine| self.state.borrow().deferred.keys().next().is_none_or(|&oldest| oldest > last);
        call.wait_until(Awaited::Other("the GPU's default stream"), has_left)
    }

    /// Sends a request that is answered with an ack.
    pub fn request_ack(&self, engine: &mut Engine, action: Action) -> Result<()> {
        self.queue_request(engine, Header::new(action), &[], &Data::EMPTY)?;
        self.send_requests(engine)?;
        self.state.borrow_mut().needs_ack = false;
        self.expect_reply(engine, Data::scratch(wire::LONGEST_ACK), true)
    }

    /// Whether the lock that was last asked for would have had to queue.
    pub fn take_refusal(&self) -> bool {
        std::mem::take(&mut self.state.borrow_mut().was_refused)
    }

    /// Whether the next two can be used.
    pub fn adapter_locks(&self, engine: &mut Engine) -> bool {
        self.rdma.as_ref().is_some_and(|rdma| rdma.lock_key(engine).is_some())
    }

    /// Gives what holds their earlier count after `wait`.
    pub fn add_to_lockers(&self, engine: &mut Engine, change: u64) -> Result<Data> {
        self.fetch(|rdma| rdma.add(engine, WindowLock::ADAPTER_LOCKERS, change))
    }

    /// Gives what holds them after `wait`.
    pub fn read_cpu_words(&self, engine: &mut Engine) -> Result<Data> {
        self.fetch(|rdma| rdma.read_cpu_words(engine))
    }

    fn fetch(&self, start: impl FnOnce(&Rdma) -> Result<(RequestId, Data)>) -> Result<Data> {
        let (request, data) = start(self.rdma.as_ref().expect("the adapter takes this target's lock"))?;
        self.state.borrow_mut().push(request);
        Ok(data)
    }

    /// After this, `wait` also waits until the operations so far are complete at the target.
    pub fn start_flush(&self, engine: &mut Engine) -> Result<()> {
        let mut state = self.state.borrow_mut();
        state.unconfirmed = 0;
        if let Some(rdma) = self.rdma.as_ref().filter(|_| std::mem::take(&mut state.has_adapter_puts)) {
            state.push(rdma.flush(engine)?);
        }
        let needs_ack = state.needs_ack;
        drop(state);
        if needs_ack { self.request_ack(engine, Action::Flush) } else { self.send_requests(engine) }
    }

    /// Whether all requests so far are known to have been served.
    #[inline]
    pub fn has_no_messages_out(&self) -> bool {
        let state = self.state.borrow();
        !state.needs_ack && state.retired >= state.last_message
    }

    /// Whether a flush would find nothing to do or to report.
    #[inline]
    pub fn is_idle(&self) -> bool {
        let state = self.state.borrow();
        !(state.needs_ack || state.has_adapter_puts)
            && state.transfers.is_empty()
            && state.deferred.is_empty()
            && state.failure.is_none()
    }

    /// Wakes the target's progress thread, if anything waits for the target.
    pub fn wake_progress_thread(&self, engine: &Engine) {
        if !self.has_no_messages_out() {
            engine.transport.wake_progress_thread(self.peer());
        }
    }

    /// Waits for all messages so far. `may_be_away` is false if the target is sure to come into MPI.
    pub fn wait(&self, call: &mut Call, may_be_away: bool) -> Result<()> {
        self.send_requests(call)?;
        let (due, mut wake_at) = (self.state.borrow().posted(), may_be_away.then(|| Instant::now() + WAKE_AFTER));
        call.wait_until(Awaited::Members(&self.local.comm_context, Some(self.peer())), |engine| {
            if wake_at.take_if(|time| *time <= Instant::now()).is_some() {
                self.wake_progress_thread(engine);
            }
            let state = &mut *self.state.borrow_mut();
            state.retire(engine);
            state.retired >= due
        });
        self.state.borrow_mut().failure.take().map_or(Ok(()), Err)
    }

    /// A request that completes with the operation of this number if it is still `deferred`, or else with all messages so far.
    pub fn promise(self: &Rc<Self>, engine: &mut Engine, deferred: Option<u64>) -> Result<RequestId> {
        self.send_requests(engine)?;
        let mut state = self.state.borrow_mut();
        let deferred = deferred.filter(|number| state.deferred.contains_key(number));
        if deferred.is_none() && state.transfers.is_empty() {
            drop(state);
            self.wake_progress_thread(engine);
            return self.state.borrow_mut().failure.take().map_or(Ok(RequestId::DONE), Err);
        }
        let promise = self.new_promise(engine)?;
        if let Some(number) = deferred {
            state.deferred.insert(number, Some(promise));
        } else {
            drop(state);
            self.keep_promise(engine, promise);
        }
        Ok(promise)
    }

    pub fn new_promise(&self, engine: &mut Engine) -> Result<RequestId> {
        engine.requests.manual(self.local.comm_context.owner.get())
    }

    /// Completes `promise` with all messages so far.
    pub fn keep_promise(self: &Rc<Self>, engine: &mut Engine, promise: RequestId) {
        self.advance(engine);
        self.wake_progress_thread(engine);
        let state = &mut *self.state.borrow_mut();
        if state.transfers.is_empty() {
            return engine.complete(promise, state.failure.take().map_or(Ok(Status::default()), Err));
        }
        state.promises.push_back((state.posted(), promise));
        if !std::mem::replace(&mut state.is_watched, true) {
            let client = self.clone();
            engine.tasks.spawn(move |engine, task| {
                let state = &mut *client.state.borrow_mut();
                state.retire(engine);
                state.is_watched = !state.promises.is_empty();
                let Some(oldest) = state.transfers.front().filter(|_| state.is_watched) else { return Step::Finished };
                engine.wake_on(oldest.request, task);
                Step::Parked
            });
        }
    }

    fn queue_request(&self, engine: &mut Engine, header: Header, layout: &[u8], operand: &Data) -> Result<()> {
        let len = Header::SIZE + layout.len() as u64 + operand.len();
        // A flush joins a request of any length.
        let is_access = matches!(header.action(), Action::Put | Action::Get | Action::Update { .. });
        if is_access && self.state.borrow().unsent.len() as u64 + len > wire::LONGEST_REQUEST {
            self.send_requests(engine)?;
        }
        let unsent = &mut self.state.borrow_mut().unsent;
        unsent.extend_from_slice(bytemuck::bytes_of(&header));
        unsent.extend_from_slice(layout);
        operand.append_to(unsent);
        Ok(())
    }

    fn send_requests(&self, engine: &mut Engine) -> Result<()> {
        let State { unsent, inbox_len, .. } = &mut *self.state.borrow_mut();
        let mut send = |bytes: &[u8]| {
            engine.send_copy(self.local.comm_context.point_to_point(), self.target, wire::REQUEST, bytes)
        };
        if unsent.len() as u64 > wire::LONGEST_FIRST_REQUEST.max(*inbox_len) {
            let mut grow = Header::new(Action::GrowInbox);
            grow.len = (unsent.len() as u64).next_multiple_of(wire::LONGEST_REQUEST);
            send(bytemuck::bytes_of(&grow))?;
            *inbox_len = grow.len;
        }
        if unsent.is_empty() { Ok(()) } else { send(unsent).map(|()| unsent.clear()) }
    }

    fn send_payload(&self, engine: &mut Engine, data: &Data) -> Result<()> {
        if !data.is_empty() {
            let request = data.send(engine, &self.local.comm_context, self.target, wire::PAYLOAD)?;
            self.state.borrow_mut().push_message(request, None);
        }
        Ok(())
    }

    fn expect_reply(&self, engine: &mut Engine, data: Data, is_ack: bool) -> Result<()> {
        let request = data.receive(engine, &self.local.comm_context, Some(self.target), wire::REPLY)?;
        self.state.borrow_mut().push_message(request, is_ack.then_some(data));
        Ok(())
    }
}

impl Waiting for Client {
    fn advance(&self, engine: &mut Engine) -> bool {
        self.send_requests(engine).unwrap_or_else(|error| engine.end_job(&error));
        true
    }

    fn is_listed(&self) -> &Cell<bool> {
        &self.is_listed
    }
}
