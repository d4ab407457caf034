//! An origin's traffic with the servers of its targets.
//!
//! All messages of a request are posted without leaving the gate, so threads cannot interleave them. They are
//! numbered, and retired in that order; an operation is locally complete once its last number has been retired.

use crate::data::Data;
use crate::memory::Footprint;
use crate::window::Home;
use crate::wire::{self, Action, Header};
use rankwire_engine::{Awaited, Call, Engine, Error, Rank, RequestId, Result, Status, Step};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// After this many operations an origin waits for a receipt, which bounds the memory that a flood takes at both ends.
const MOST_UNCONFIRMED: u32 = 4096;
/// A target that is inside MPI answers sooner than this, and its service thread would only get in its way.
const PATIENCE: Duration = Duration::from_micros(10);

struct Transfer {
    request: RequestId,
    receipt: Option<Data>,
}

#[derive(Default)]
struct State {
    transfers: VecDeque<Transfer>,
    retired: u64,
    /// Operations since the last receipt was asked for.
    unconfirmed: u32,
    /// Whether only a receipt can show that one of those has ended well.
    needs_receipt: bool,
    /// The program's requests, each with the count of retired transfers that completes it. A task watches them.
    promises: VecDeque<(u64, RequestId)>,
    is_watched: bool,
    failure: Option<Error>,
}

impl State {
    fn posted(&self) -> u64 {
        self.retired + self.transfers.len() as u64
    }

    fn retire(&mut self, engine: &mut Engine) {
        while let Some(Transfer { request, receipt }) = self.transfers.pop_front_if(|it| engine.is_complete(it.request))
        {
            let read =
                |status: Status| receipt.map_or(Ok(()), |it| wire::read_receipt(&it.part(0..status.len).to_vec()));
            self.failure = self.failure.take().or(engine.finish(request).into_result().and_then(read).err());
            self.retired += 1;
            while let Some((_, promise)) = self.promises.pop_front_if(|(due, _)| *due <= self.retired) {
                engine.complete(promise, self.failure.take().map_or(Ok(Status::default()), Err));
            }
        }
    }
}

pub(crate) struct Link {
    home: Rc<Home>,
    target: Rank,
    can_fail_remotely: bool,
    state: RefCell<State>,
}

impl Link {
    pub fn new(home: Rc<Home>, target: Rank, can_fail_remotely: bool) -> Self {
        Self { home, target, can_fail_remotely, state: RefCell::default() }
    }

    /// Starts a put, a get or an update. `operand` or `result` is empty where the action has none.
    pub fn issue(&self, call: &mut Call, action: Action, at: &Footprint, operand: &Data, result: &Data) -> Result<()> {
        if self.state.borrow().unconfirmed >= MOST_UNCONFIRMED {
            self.ask(call, Action::Flush)?;
            self.wait(call, true)?;
        }
        let layout = at.layout.as_ref().map_or(&[][..], |layout| layout.as_bytes());
        let mut header = Header::new(action);
        (header.offset, header.len, header.layout_len) = (at.offset, at.len, layout.len() as u64);
        let is_whole =
            operand.is_on_host() && Header::SIZE + header.layout_len + operand.len() <= wire::LONGEST_REQUEST;
        header.is_whole = is_whole.into();
        if is_whole {
            self.send_request(call, &[bytemuck::bytes_of(&header), layout, &operand.to_vec()].concat())?;
        } else {
            self.send_request(call, bytemuck::bytes_of(&header))?;
            self.send_sequel(call, &Data::owning(layout.into()))?;
        }
        let mut done = 0;
        while done < at.len {
            let (piece, of_operand) = match action {
                Action::Update { update, .. } => {
                    (update.piece(done, at.len), update.operand_of(&update.piece(done, at.len)))
                }
                _ => (0..at.len, 0..operand.len()),
            };
            done = piece.end;
            if !is_whole {
                self.send_sequel(call, &operand.part(of_operand))?;
            }
            if !result.is_empty() {
                self.expect_reply(call, result.part(piece), false)?;
            }
        }
        let state = &mut *self.state.borrow_mut();
        state.unconfirmed += 1;
        state.needs_receipt |= !operand.is_empty() || self.can_fail_remotely;
        state.retire(call);
        Ok(())
    }

    /// Sends a request that is answered with a receipt.
    pub fn ask(&self, engine: &mut Engine, action: Action) -> Result<()> {
        self.send_request(engine, bytemuck::bytes_of(&Header::new(action)))?;
        self.expect_reply(engine, Data::scratch(wire::LONGEST_RECEIPT), true)?;
        let state = &mut *self.state.borrow_mut();
        (state.unconfirmed, state.needs_receipt) = (0, false);
        Ok(())
    }

    /// After this, `wait` also waits until the operations so far are complete at the target.
    pub fn start_flush(&self, engine: &mut Engine) -> Result<()> {
        let needs_receipt = self.state.borrow().needs_receipt;
        if needs_receipt { self.ask(engine, Action::Flush) } else { Ok(()) }
    }

    /// Wakes the target's service thread, if anything waits for the target.
    pub fn summon(&self, engine: &Engine) {
        let state = self.state.borrow();
        if state.needs_receipt || !state.transfers.is_empty() {
            engine.summon(self.home.peer(self.target));
        }
    }

    /// Waits for all messages so far. `may_be_away` is false if the target is sure to come into MPI.
    pub fn wait(&self, call: &mut Call, may_be_away: bool) -> Result<()> {
        let (due, mut summon_at) = (self.state.borrow().posted(), may_be_away.then(|| Instant::now() + PATIENCE));
        call.wait_until(Awaited::Members(&self.home.channel, Some(self.home.peer(self.target))), |engine| {
            if summon_at.take_if(|time| *time <= Instant::now()).is_some() {
                self.summon(engine);
            }
            let state = &mut *self.state.borrow_mut();
            state.retire(engine);
            state.retired >= due
        })?;
        self.state.borrow_mut().failure.take().map_or(Ok(()), Err)
    }

    /// A request that completes with all messages so far.
    pub fn promise(self: Rc<Self>, engine: &mut Engine) -> Result<RequestId> {
        self.summon(engine);
        let state = &mut *self.state.borrow_mut();
        if state.transfers.is_empty() {
            return state.failure.take().map_or(Ok(RequestId::DONE), Err);
        }
        let promise = engine.manual_request(self.home.channel.owner.get())?;
        state.promises.push_back((state.posted(), promise));
        if !std::mem::replace(&mut state.is_watched, true) {
            let link = self.clone();
            engine.spawn(move |engine, task| {
                let state = &mut *link.state.borrow_mut();
                state.retire(engine);
                state.is_watched = !state.promises.is_empty();
                let Some(oldest) = state.transfers.front().filter(|_| state.is_watched) else { return Step::Finished };
                engine.wake_on(oldest.request, task);
                Step::Parked
            });
        }
        Ok(promise)
    }

    fn send_request(&self, engine: &mut Engine, bytes: &[u8]) -> Result<()> {
        engine.send_copy(self.home.channel.user(), self.target, wire::REQUEST, bytes)
    }

    fn send_sequel(&self, engine: &mut Engine, data: &Data) -> Result<()> {
        if !data.is_empty() {
            let request = data.send(engine, &self.home.channel, self.target, wire::SEQUEL)?;
            self.state.borrow_mut().transfers.push_back(Transfer { request, receipt: None });
        }
        Ok(())
    }

    fn expect_reply(&self, engine: &mut Engine, data: Data, is_receipt: bool) -> Result<()> {
        let request = data.receive(engine, &self.home.channel, Some(self.target), wire::REPLY)?;
        self.state.borrow_mut().transfers.push_back(Transfer { request, receipt: is_receipt.then_some(data) });
        Ok(())
    }
}
