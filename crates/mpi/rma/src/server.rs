//! The task that serves a rank's memory to the origins that cannot reach it.
//!
//! It finishes each request before it takes the next, which orders accumulates and makes them atomic in GPU memory
//! too. It waits only for messages that an origin has already posted, so servers cannot deadlock. A request that
//! fails still takes and gives all its messages; the origin hears of the failure in its next ack.

use crate::data::Data;
use crate::local::LocalWindow;
use crate::lock::{Entry, LockTicket};
use crate::region::Footprint;
use crate::update::Update;
use crate::wire::{self, Action, Header};
use rankwire_datatype::Layout;
use rankwire_engine::{Engine, Error, Rank, RequestId, Result, Status, Step, TaskId};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

/// Steps in one turn, after which the rest of the engine gets its own.
const STEPS_PER_TURN: usize = 256;

/// It gets no status if the request failed.
type Then = Box<dyn FnOnce(&mut Server, &mut Engine, Option<Status>) -> Next>;
/// `None` at the end.
type Next = Result<Option<Continuation>>;

/// A request to wait for, and what to do then.
struct Continuation(RequestId, Then);

fn after(request: RequestId, then: impl FnOnce(&mut Server, &mut Engine, Option<Status>) -> Next + 'static) -> Next {
    Ok(Some(Continuation(request, Box::new(then))))
}

/// An update in progress.
struct Updating {
    update: Update,
    fetch: bool,
    len: u64,
    done: u64,
    /// `None` if it was refused.
    target: Option<Data>,
    /// `None` if it follows in pieces.
    operand: Option<Data>,
}

pub(crate) struct Server {
    local: Rc<LocalWindow>,
    inbox: Data,
    /// The part of the inbox that holds further requests.
    unread: Range<u64>,
    /// Whose request is being served.
    origin: Rank,
    lock_waiters: VecDeque<(Rank, LockTicket)>,
    failures: BTreeMap<Rank, Error>,
}

impl Server {
    pub fn spawn(engine: &mut Engine, local: Rc<LocalWindow>) -> Result<()> {
        let inbox = Data::scratch(wire::LONGEST_FIRST_REQUEST);
        let (unread, lock_waiters, failures) = Default::default();
        let mut server = Self { local, inbox, unread, origin: Rank(0), lock_waiters, failures };
        let mut next = server.listen(engine)?;
        engine.tasks.spawn(move |engine, task| {
            server.take_turn(engine, task, &mut next).unwrap_or_else(|error| engine.end_job(&error))
        });
        Ok(())
    }

    fn take_turn(&mut self, engine: &mut Engine, task: TaskId, next: &mut Option<Continuation>) -> Result<Step> {
        for _ in 0..STEPS_PER_TURN {
            self.grant_locks(engine)?;
            let Some(Continuation(request, then)) =
                next.take_if(|Continuation(request, _)| engine.requests.is_complete(*request))
            else {
                let Some(Continuation(request, _)) = next else { return Ok(Step::Finished) };
                engine.wake_on(*request, task);
                // A rank that holds the lock directly, or by an adapter, frees it without a message.
                return Ok(if self.lock_waiters.is_empty() { Step::Parked } else { Step::Waiting });
            };
            let status = self.keep_failure(engine.requests.finish(request).into_result());
            *next = then(self, engine, status)?;
        }
        Ok(Step::Moved)
    }

    /// Keeps a failure for the origin's next ack.
    fn keep_failure<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.failures.entry(self.origin).or_insert(error)).ok()
    }

    fn listen(&mut self, engine: &mut Engine) -> Next {
        if !self.unread.is_empty() {
            return after(RequestId::DONE, |server, engine, _| server.open_request(engine));
        }
        after(self.inbox.receive(engine, &self.local.comm_context, None, wire::REQUEST)?, |server, engine, message| {
            let Some(message) = message else { return server.listen(engine) };
            (server.origin, server.unread) = (message.source, 0..message.len);
            server.open_request(engine)
        })
    }

    fn take_unread(&mut self, len: u64) -> Data {
        self.unread.start += len;
        self.inbox.part(self.unread.start - len..self.unread.start)
    }

    fn open_request(&mut self, engine: &mut Engine) -> Next {
        let header: Header = self.take_unread(Header::SIZE).value();
        let lock = self.local.lock_memory.lock();
        match header.action() {
            Action::Close => return Ok(None),
            Action::GrowInbox if header.len > self.inbox.len() => self.inbox = Data::scratch(header.len),
            Action::GrowInbox => {}
            Action::Lock(Entry::Queued(kind)) => self.lock_waiters.push_back((self.origin, lock.queue(kind))),
            Action::Lock(Entry::Unqueued) if !lock.try_share() => {
                self.release(engine, Entry::Unqueued);
                engine.send_copy(self.local.comm_context.point_to_point(), self.origin, wire::REPLY, &wire::REFUSAL)?;
            }
            Action::Unlock(entry) => {
                self.release(engine, entry);
                self.send_ack(engine, self.origin)?;
            }
            Action::Flush | Action::Lock(Entry::Unqueued) => self.send_ack(engine, self.origin)?,
            action if header.is_whole != 0 => {
                let [layout, operand] =
                    [header.layout_len, action.operand_len(header.len)].map(|len| self.take_unread(len));
                return self.access(engine, header, &layout, Some(operand));
            }
            _ if header.layout_len == 0 => return self.access(engine, header, &Data::EMPTY, None),
            _ => {
                let layout = Data::scratch(header.layout_len);
                let arrival = self.receive(engine, &layout)?;
                return after(arrival, move |server, engine, _| server.access(engine, header, &layout, None));
            }
        }
        self.listen(engine)
    }

    fn access(&mut self, engine: &mut Engine, header: Header, layout: &Data, operand: Option<Data>) -> Next {
        let Header { offset, len, .. } = header;
        let layout = (!layout.is_empty()).then(|| Layout::from_bytes(&layout.to_vec()).map(Arc::new)).transpose()?;
        let target = self.local.exposed.resolve(&Footprint { offset, len, layout }, self.local.comm_context.rank());
        let target = self.keep_failure(target);
        let transfer = match (header.action(), operand) {
            (Action::Update { update, fetch }, operand) => {
                return self.take_operand(engine, Updating { update, fetch, len, done: 0, target, operand });
            }
            (Action::Get, _) => self.reply(engine, &target.unwrap_or(Data::EMPTY))?,
            (_, None) => self.receive(engine, &target.unwrap_or(Data::EMPTY))?,
            (_, Some(operand)) => target.map_or(Ok(RequestId::DONE), |target| self.copy(engine, &target, &operand))?,
        };
        after(transfer, |server, engine, _| server.listen(engine))
    }

    fn take_operand(&mut self, engine: &mut Engine, mut work: Updating) -> Next {
        if work.done == work.len {
            return self.listen(engine);
        }
        let piece = work.update.piece(work.done, work.len);
        work.done = piece.end;
        let target = work.target.as_ref().map_or(Data::EMPTY, |target| target.part(piece.clone()));
        let range = work.update.operand_of(&piece);
        if let Some(operand) = work.operand.as_ref().map(|whole| whole.part(range.clone())) {
            return self.update_piece(engine, work, target, operand);
        }
        let (len, suits_kernel) = (range.end - range.start, work.update.suits_kernel(engine, &target));
        let on_gpu = suits_kernel.then(|| Data::gpu_scratch(engine, target.place(), len)).flatten();
        let operand = on_gpu.unwrap_or_else(|| Data::scratch(len));
        let arrival = if operand.is_empty() { RequestId::DONE } else { self.receive(engine, &operand)? };
        after(arrival, move |server, engine, arrived| {
            let target = if arrived.is_some() { target } else { Data::EMPTY };
            server.update_piece(engine, work, target, operand)
        })
    }

    /// An empty `target` is one that must be left alone.
    fn update_piece(&mut self, engine: &mut Engine, work: Updating, target: Data, operand: Data) -> Next {
        if !operand.is_on_host() && !target.is_empty() {
            return self.update_by_kernel(engine, work, target, operand);
        }
        let old = if work.fetch { Data::scratch(target.len()) } else { Data::EMPTY };
        if target.is_empty() || target.is_on_host() {
            if !target.is_empty() {
                self.local
                    .lock_memory
                    .lock()
                    .atomically(engine, |engine| work.update.apply(engine, &target, &operand, &old))?;
            }
            return self.end_piece(engine, work, &old);
        }
        let staged = Data::scratch(target.len());
        after(self.copy(engine, &staged, &target)?, move |server, engine, loaded| {
            work.update.apply(engine, &staged, &operand, &old)?;
            let writes = loaded.is_some() && !operand.is_empty();
            let stored = if writes { server.copy(engine, &target, &staged)? } else { RequestId::DONE };
            after(stored, move |server, engine, _| server.end_piece(engine, work, &old))
        })
    }

    fn update_by_kernel(&mut self, engine: &mut Engine, work: Updating, target: Data, operand: Data) -> Next {
        let fetched = if work.fetch { self.reply(engine, &target)? } else { RequestId::DONE };
        after(fetched, move |_, engine, _| {
            let prepared = engine.after_default_stream([&*target], None);
            let started = prepared.and_then(|_| work.update.start_kernel(engine, &target, &operand));
            after(engine.requests.or_failure(started)?, move |server, engine, _| server.take_operand(engine, work))
        })
    }

    fn end_piece(&mut self, engine: &mut Engine, work: Updating, old: &Data) -> Next {
        let sent = if work.fetch { self.reply(engine, old)? } else { RequestId::DONE };
        after(sent, move |server, engine, _| server.take_operand(engine, work))
    }

    fn release(&self, engine: &Engine, entry: Entry) {
        if self.local.lock_memory.lock().release(entry) {
            engine.transport.wake(self.local.comm_context.local().peers());
        }
    }

    fn grant_locks(&mut self, engine: &mut Engine) -> Result<()> {
        while let Some((origin, _)) =
            self.lock_waiters.pop_front_if(|(_, ticket)| self.local.lock_memory.lock().admits(*ticket))
        {
            self.send_ack(engine, origin)?;
        }
        Ok(())
    }

    fn send_ack(&mut self, engine: &mut Engine, to: Rank) -> Result<()> {
        engine.send_copy(
            self.local.comm_context.point_to_point(),
            to,
            wire::REPLY,
            &wire::write_ack(self.failures.remove(&to)),
        )
    }

    fn copy(&self, engine: &mut Engine, to: &Data, from: &Data) -> Result<RequestId> {
        let started = to.copy_from(engine, from);
        engine.requests.or_failure(started)
    }

    fn receive(&self, engine: &mut Engine, data: &Data) -> Result<RequestId> {
        let id = data.receive(engine, &self.local.comm_context, Some(self.origin), wire::PAYLOAD)?;
        Ok(self.with_origins_help(engine, id))
    }

    fn reply(&self, engine: &mut Engine, data: &Data) -> Result<RequestId> {
        let id = data.send(engine, &self.local.comm_context, self.origin, wire::REPLY)?;
        Ok(self.with_origins_help(engine, id))
    }

    /// The origin may have left MPI since it asked, and other origins wait behind it.
    fn with_origins_help(&self, engine: &Engine, transfer: RequestId) -> RequestId {
        if !engine.requests.is_complete(transfer) {
            engine.transport.wake_progress_thread(self.local.peer(self.origin));
        }
        transfer
    }
}
