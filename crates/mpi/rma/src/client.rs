//! An origin's traffic with the servers of its targets.
//!
//! All messages of a request are posted without leaving the global lock, so threads cannot interleave them. They are
//! numbered, and retired in that order; an operation is locally complete once its last number has been retired.

use crate::data::Data;
use crate::fifo_lock::FifoLock;
use crate::local::LocalWindow;
use crate::region::Footprint;
use crate::wire::{self, Action, Header};
use rankwire_engine::{Awaited, Call, Engine, Error, Rank, RequestId, Result, Status, Step};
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
    /// Operations since the last ack was asked for.
    unconfirmed: u32,
    /// Whether only an ack can show that one of those has ended well.
    needs_ack: bool,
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

    fn retire(&mut self, engine: &mut Engine) {
        while let Some(Posted { request, ack }) =
            self.transfers.pop_front_if(|it| engine.requests.is_complete(it.request))
        {
            let read = |status: Status| ack.map_or(Ok(()), |it| wire::read_ack(&it.part(0..status.len).to_vec()));
            self.failure = self.failure.take().or(engine.requests.finish(request).into_result().and_then(read).err());
            self.retired += 1;
            while let Some((_, promise)) = self.promises.pop_front_if(|(due, _)| *due <= self.retired) {
                engine.complete(promise, self.failure.take().map_or(Ok(Status::default()), Err));
            }
        }
    }
}

pub(crate) struct Client {
    local: Rc<LocalWindow>,
    target: Rank,
    can_fail_remotely: bool,
    has_grown_inbox: Cell<bool>,
    /// Keeps deferred accumulates in order.
    pub updates: FifoLock,
    state: RefCell<State>,
}

impl Client {
    pub fn new(local: Rc<LocalWindow>, target: Rank, can_fail_remotely: bool) -> Self {
        let (has_grown_inbox, updates, state) = Default::default();
        Self { local, target, can_fail_remotely, has_grown_inbox, updates, state }
    }

    /// Starts a put, a get or an update. `operand` or `result` is empty where the action has none.
    pub fn issue(&self, call: &mut Call, action: Action, at: &Footprint, operand: &Data, result: &Data) -> Result<()> {
        if self.state.borrow().unconfirmed >= MOST_UNCONFIRMED {
            self.request_ack(call, Action::Flush)?;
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
        let layout = at.layout.as_ref().map_or(&[][..], |layout| layout.as_bytes());
        let mut header = Header::new(action);
        (header.offset, header.len, header.layout_len) = (at.offset, at.len, layout.len() as u64);
        let is_whole =
            operand.is_on_host() && Header::SIZE + header.layout_len + operand.len() <= wire::LONGEST_REQUEST;
        header.is_whole = is_whole.into();
        if is_whole {
            self.send_request(engine, &[bytemuck::bytes_of(&header), layout, &operand.to_vec()].concat())?;
        } else {
            self.send_request(engine, bytemuck::bytes_of(&header))?;
        }
        let layout = if is_whole || layout.is_empty() { Data::EMPTY } else { Data::owning(layout.into()) };
        if let Err(error) =
            self.send_payload(engine, &layout).and_then(|()| self.post_data(engine, header, operand, result))
        {
            // The server now waits for messages that will never come, and part of the result may yet be written.
            engine.end_job(&error);
        }
        let state = &mut *self.state.borrow_mut();
        state.unconfirmed += 1;
        state.needs_ack |= !operand.is_empty() || self.can_fail_remotely;
        state.retire(engine);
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
        self.send_request(engine, bytemuck::bytes_of(&Header::new(action)))?;
        self.expect_reply(engine, Data::scratch(wire::LONGEST_ACK), true)?;
        let state = &mut *self.state.borrow_mut();
        (state.unconfirmed, state.needs_ack) = (0, false);
        Ok(())
    }

    /// After this, `wait` also waits until the operations so far are complete at the target.
    pub fn start_flush(&self, engine: &mut Engine) -> Result<()> {
        let needs_ack = self.state.borrow().needs_ack;
        if needs_ack { self.request_ack(engine, Action::Flush) } else { Ok(()) }
    }

    /// Whether all operations so far are known to be complete at the target.
    pub fn is_flushed(&self) -> bool {
        let state = self.state.borrow();
        !state.needs_ack && state.transfers.is_empty()
    }

    /// Wakes the target's progress thread, if anything waits for the target.
    pub fn wake_progress_thread(&self, engine: &Engine) {
        let state = self.state.borrow();
        if state.needs_ack || !state.transfers.is_empty() {
            engine.transport.wake_progress_thread(self.local.peer(self.target));
        }
    }

    /// Waits for all messages so far. `may_be_away` is false if the target is sure to come into MPI.
    pub fn wait(&self, call: &mut Call, may_be_away: bool) -> Result<()> {
        let (due, mut wake_at) = (self.state.borrow().posted(), may_be_away.then(|| Instant::now() + WAKE_AFTER));
        call.wait_until(Awaited::Members(&self.local.comm_context, Some(self.local.peer(self.target))), |engine| {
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
        let mut state = self.state.borrow_mut();
        let deferred = deferred.filter(|number| state.deferred.contains_key(number));
        if deferred.is_none() && state.transfers.is_empty() {
            drop(state);
            self.wake_progress_thread(engine);
            return self.state.borrow_mut().failure.take().map_or(Ok(RequestId::DONE), Err);
        }
        let promise = engine.requests.manual(self.local.comm_context.owner.get())?;
        if let Some(number) = deferred {
            state.deferred.insert(number, Some(promise));
        } else {
            drop(state);
            self.keep_promise(engine, promise);
        }
        Ok(promise)
    }

    /// Completes `promise` with all messages so far.
    fn keep_promise(self: &Rc<Self>, engine: &mut Engine, promise: RequestId) {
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

    fn send_request(&self, engine: &mut Engine, bytes: &[u8]) -> Result<()> {
        if bytes.len() as u64 > wire::LONGEST_FIRST_REQUEST && !self.has_grown_inbox.get() {
            self.send_request(engine, bytemuck::bytes_of(&Header::new(Action::GrowInbox)))?;
            self.has_grown_inbox.set(true);
        }
        engine.send_copy(self.local.comm_context.point_to_point(), self.target, wire::REQUEST, bytes)
    }

    fn send_payload(&self, engine: &mut Engine, data: &Data) -> Result<()> {
        if !data.is_empty() {
            let request = data.send(engine, &self.local.comm_context, self.target, wire::PAYLOAD)?;
            self.state.borrow_mut().transfers.push_back(Posted { request, ack: None });
        }
        Ok(())
    }

    fn expect_reply(&self, engine: &mut Engine, data: Data, is_ack: bool) -> Result<()> {
        let request = data.receive(engine, &self.local.comm_context, Some(self.target), wire::REPLY)?;
        self.state.borrow_mut().transfers.push_back(Posted { request, ack: is_ack.then_some(data) });
        Ok(())
    }
}
