//! An origin's traffic with one target: requests to its server, and what an adapter does instead.
//!
//! All messages of a request are posted without leaving the global lock, so threads cannot interleave them.

use crate::background::Waiting;
use crate::data::Data;
use crate::fifo_lock::FifoLock;
use crate::local::LocalWindow;
use crate::lock::WindowLock;
use crate::outbox::Outbox;
use crate::rdma::Rdma;
use crate::region::Footprint;
use crate::transfers::Transfers;
use crate::wire::{self, Action, Header};
use rankwire_engine::{Awaited, Call, Engine, Path, Peer, Rank, RequestId, Result, Step};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// After this many operations an origin waits for an ack, which bounds the memory that a flood takes at both ends.
const MOST_UNCONFIRMED: u32 = 4096;
/// A target that is inside MPI answers sooner than this, and its progress thread would only get in its way.
const WAKE_AFTER: Duration = Duration::from_micros(10);

#[derive(Default)]
struct State {
    transfers: Transfers,
    /// Operations since the last flush began.
    unconfirmed: u32,
    /// Whether only an ack can show that one of those has ended well.
    needs_ack: bool,
    /// Whether the adapter has put any of them.
    has_adapter_puts: bool,
    /// Whether a task keeps the promises.
    is_watched: bool,
    /// The operations that are deferred at the origin, by number, each with the program's request if it has one.
    deferred: BTreeMap<u64, Option<RequestId>>,
    ever_deferred: u64,
}

pub(crate) struct Client {
    pub local: Rc<LocalWindow>,
    pub target: Rank,
    pub rdma: Option<Rdma>,
    can_fail_remotely: bool,
    outbox: Rc<Outbox>,
    /// Keeps deferred accumulates in order.
    pub updates: FifoLock,
    state: RefCell<State>,
}

impl Client {
    pub fn new(local: Rc<LocalWindow>, target: Rank, rdma: Option<Rdma>, can_fail_remotely: bool) -> Self {
        let (outbox, (updates, state)) = (Rc::new(Outbox::new(local.comm_context.clone(), target)), Default::default());
        Self { local, target, rdma, can_fail_remotely, outbox, updates, state }
    }

    #[inline]
    pub fn peer(&self) -> Peer {
        self.local.peer(self.target)
    }

    /// Starts a put, a get or an update. `operand` or `result` is empty where the action has none.
    pub fn issue(&self, call: &mut Call, action: Action, at: &Footprint, operand: &Data, result: &Data) -> Result<()> {
        if self.state.borrow().unconfirmed >= MOST_UNCONFIRMED {
            self.start_flush(call)?;
            self.wait(call, true)?;
        }
        self.post(call, action, at, operand, result)
    }

    /// As `issue`, without ever waiting.
    pub fn post(
        &self,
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
        state.transfers.retire(engine);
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
        rdma.copy(engine, is_put, at, &local, |request| state.transfers.push_access(request)).map(|()| true)
    }

    fn post_request(
        &self,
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
        self.outbox.add(engine, header, inside.0, inside.1)?;
        if is_whole && result.len() <= wire::LONGEST_REQUEST {
            self.local.background.add(engine, &self.outbox);
        } else {
            self.outbox.send(engine)?;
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
            (None, Err(error)) => _ = self.state.borrow_mut().transfers.failure.get_or_insert(error),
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
        self.outbox.add(engine, Header::new(action), &[], &Data::EMPTY)?;
        self.outbox.send(engine)?;
        self.state.borrow_mut().needs_ack = false;
        self.expect_reply(engine, Data::scratch(wire::LONGEST_ACK), true)
    }

    /// Whether the lock that was last asked for would have had to queue.
    pub fn take_refusal(&self) -> bool {
        std::mem::take(&mut self.state.borrow_mut().transfers.was_refused)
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
        self.state.borrow_mut().transfers.push_access(request);
        Ok(data)
    }

    /// After this, `wait` also waits until the operations so far are complete at the target.
    pub fn start_flush(&self, engine: &mut Engine) -> Result<()> {
        let mut state = self.state.borrow_mut();
        state.unconfirmed = 0;
        if let Some(rdma) = self.rdma.as_ref().filter(|_| std::mem::take(&mut state.has_adapter_puts)) {
            state.transfers.push_access(rdma.flush(engine)?);
        }
        let needs_ack = state.needs_ack;
        drop(state);
        if needs_ack { self.request_ack(engine, Action::Flush) } else { self.outbox.send(engine) }
    }

    /// Whether all requests so far are known to have been served.
    #[inline]
    pub fn has_no_messages_out(&self) -> bool {
        let state = self.state.borrow();
        !state.needs_ack && !state.transfers.has_messages()
    }

    /// Whether a flush would find nothing to do or to report.
    #[inline]
    pub fn is_idle(&self) -> bool {
        let state = self.state.borrow();
        !(state.needs_ack || state.has_adapter_puts)
            && state.transfers.is_empty()
            && state.deferred.is_empty()
            && state.transfers.failure.is_none()
    }

    /// Wakes the target's progress thread, if anything waits for the target.
    pub fn wake_progress_thread(&self, engine: &Engine) {
        if !self.has_no_messages_out() {
            engine.transport.wake_progress_thread(self.peer());
        }
    }

    /// Waits for all messages so far. `may_be_away` is false if the target is sure to come into MPI.
    pub fn wait(&self, call: &mut Call, may_be_away: bool) -> Result<()> {
        self.outbox.send(call)?;
        let (due, mut wake_at) =
            (self.state.borrow().transfers.posted(), may_be_away.then(|| Instant::now() + WAKE_AFTER));
        call.wait_until(Awaited::Members(&self.local.comm_context, Some(self.peer())), |engine| {
            if wake_at.take_if(|time| *time <= Instant::now()).is_some() {
                self.wake_progress_thread(engine);
            }
            let state = &mut *self.state.borrow_mut();
            state.transfers.retire(engine);
            state.transfers.retired >= due
        });
        self.state.borrow_mut().transfers.report()
    }

    /// A request that completes with the operation of this number if it is still `deferred`, or else with all messages so far.
    pub fn promise(self: &Rc<Self>, engine: &mut Engine, deferred: Option<u64>) -> Result<RequestId> {
        self.outbox.send(engine)?;
        let mut state = self.state.borrow_mut();
        let deferred = deferred.filter(|number| state.deferred.contains_key(number));
        if deferred.is_none() && state.transfers.is_empty() {
            drop(state);
            self.wake_progress_thread(engine);
            return self.state.borrow_mut().transfers.report().map(|()| RequestId::DONE);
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
        self.outbox.advance(engine);
        self.wake_progress_thread(engine);
        let state = &mut *self.state.borrow_mut();
        state.transfers.promise(promise);
        state.transfers.retire(engine);
        if state.transfers.awaited().is_some() && !std::mem::replace(&mut state.is_watched, true) {
            let client = self.clone();
            engine.tasks.spawn(move |engine, task| {
                let state = &mut *client.state.borrow_mut();
                state.transfers.retire(engine);
                state.is_watched = state.transfers.awaited().inspect(|&next| engine.wake_on(next, task)).is_some();
                if state.is_watched { Step::Parked } else { Step::Finished }
            });
        }
    }

    fn send_payload(&self, engine: &mut Engine, data: &Data) -> Result<()> {
        if !data.is_empty() {
            let request = data.send(engine, &self.local.comm_context, self.target, wire::PAYLOAD)?;
            self.state.borrow_mut().transfers.push_message(request, None);
        }
        Ok(())
    }

    fn expect_reply(&self, engine: &mut Engine, data: Data, is_ack: bool) -> Result<()> {
        let request = data.receive(engine, &self.local.comm_context, Some(self.target), wire::REPLY)?;
        self.state.borrow_mut().transfers.push_message(request, is_ack.then_some(data));
        Ok(())
    }
}
