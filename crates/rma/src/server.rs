//! The task that serves a rank's memory to the origins that cannot reach it.
//!
//! It finishes each request before it takes the next, which orders accumulates and makes them atomic in GPU memory
//! too. It waits only for messages that an origin has already posted, so servers cannot deadlock. A request that
//! fails still takes and gives all its messages; the origin hears of the failure in its next receipt.

use crate::control::Ticket;
use crate::data::Data;
use crate::memory::Footprint;
use crate::update::Update;
use crate::window::Home;
use crate::wire::{self, Action, Header};
use rankwire_datatype::Layout;
use rankwire_engine::{Engine, Error, Rank, RequestId, Result, Status, Step, TaskId};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

/// Steps in one turn, after which the rest of the engine gets its own.
const STEPS_PER_TURN: usize = 256;

/// It gets no status if the request failed.
type Then = Box<dyn FnOnce(&mut Server, &mut Engine, Option<Status>) -> Next>;
/// `None` at the end.
type Next = Result<Option<Pause>>;

/// A request to wait for, and what to do then.
struct Pause(RequestId, Then);

fn after(request: RequestId, then: impl FnOnce(&mut Server, &mut Engine, Option<Status>) -> Next + 'static) -> Next {
    Ok(Some(Pause(request, Box::new(then))))
}

/// GPU work that could not start becomes a request that has failed.
fn request_of(engine: &mut Engine, started: Result<RequestId>) -> Result<RequestId> {
    started.or_else(|error| engine.manual_request(0).inspect(|&failed| engine.complete(failed, Err(error))))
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
    home: Rc<Home>,
    inbox: Data,
    /// Whose request is being served.
    origin: Rank,
    lockers: Vec<(Rank, Ticket)>,
    failures: BTreeMap<Rank, Error>,
}

impl Server {
    pub fn spawn(engine: &mut Engine, home: Rc<Home>) -> Result<()> {
        let inbox = Data::scratch(wire::LONGEST_REQUEST);
        let mut server = Self { home, inbox, origin: Rank(0), lockers: Vec::new(), failures: BTreeMap::new() };
        let mut next = server.listen(engine)?;
        engine.spawn(move |engine, task| {
            server.take_turn(engine, task, &mut next).unwrap_or_else(|error| {
                engine.defer(|_| Err(error));
                Step::Finished
            })
        });
        Ok(())
    }

    fn take_turn(&mut self, engine: &mut Engine, task: TaskId, next: &mut Option<Pause>) -> Result<Step> {
        for _ in 0..STEPS_PER_TURN {
            self.admit_lockers(engine)?;
            let Some(Pause(request, then)) = next.take_if(|Pause(request, _)| engine.is_complete(*request)) else {
                let Some(Pause(request, _)) = next else { return Ok(Step::Finished) };
                engine.wake_on(*request, task);
                // A rank that holds the lock directly frees it without a message.
                return Ok(if self.lockers.is_empty() { Step::Parked } else { Step::Waiting });
            };
            let status = self.noting(engine.finish(request).into_result());
            *next = then(self, engine, status)?;
        }
        Ok(Step::Moved)
    }

    /// Keeps a failure for the origin's next receipt.
    fn noting<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.failures.entry(self.origin).or_insert(error)).ok()
    }

    fn listen(&mut self, engine: &mut Engine) -> Next {
        after(self.inbox.receive(engine, &self.home.channel, None, wire::REQUEST)?, Self::open_request)
    }

    fn open_request(&mut self, engine: &mut Engine, message: Option<Status>) -> Next {
        let Some(message) = message else { return self.listen(engine) };
        self.origin = message.source;
        let header: Header = bytemuck::pod_read_unaligned(&self.inbox.part(0..Header::SIZE).to_vec());
        match header.action() {
            Action::Close => return Ok(None),
            Action::Lock(kind) => self.lockers.push((self.origin, self.home.guard.control().queue(kind))),
            Action::Unlock(kind) => {
                if self.home.guard.control().release(kind) {
                    engine.nudge(self.home.channel.local().peers());
                }
                self.send_receipt(engine, self.origin)?;
            }
            Action::Flush => self.send_receipt(engine, self.origin)?,
            _ if header.is_whole != 0 => {
                let layout_end = Header::SIZE + header.layout_len;
                let (layout, operand) = (Header::SIZE..layout_end, layout_end..message.len);
                return self.access(engine, header, &self.inbox.part(layout), Some(self.inbox.part(operand)));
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
        let target = self.home.exposed.resolve(&Footprint { offset, len, layout }, self.home.channel.rank());
        let target = self.noting(target);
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
                self.home.guard.control().atomically(|| work.update.apply(engine, &target, &operand, &old))?;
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
        after(fetched, move |server, engine, _| {
            let admitted = engine.admit(&target, server.home.channel.gpu_order.get());
            let started = admitted.and_then(|()| work.update.start_kernel(engine, &target, &operand));
            after(request_of(engine, started)?, move |server, engine, _| server.take_operand(engine, work))
        })
    }

    fn end_piece(&mut self, engine: &mut Engine, work: Updating, old: &Data) -> Next {
        let sent = if work.fetch { self.reply(engine, old)? } else { RequestId::DONE };
        after(sent, move |server, engine, _| server.take_operand(engine, work))
    }

    fn admit_lockers(&mut self, engine: &mut Engine) -> Result<()> {
        while let Some(&(origin, _)) =
            self.lockers.first().filter(|(_, ticket)| self.home.guard.control().admits(*ticket))
        {
            self.lockers.remove(0);
            self.send_receipt(engine, origin)?;
        }
        Ok(())
    }

    fn send_receipt(&mut self, engine: &mut Engine, to: Rank) -> Result<()> {
        engine.send_copy(self.home.channel.user(), to, wire::REPLY, &wire::write_receipt(self.failures.remove(&to)))
    }

    fn copy(&self, engine: &mut Engine, to: &Data, from: &Data) -> Result<RequestId> {
        let started = to.copy_from(engine, &self.home.channel, from);
        request_of(engine, started)
    }

    fn receive(&self, engine: &mut Engine, data: &Data) -> Result<RequestId> {
        let id = data.receive(engine, &self.home.channel, Some(self.origin), wire::SEQUEL)?;
        Ok(self.with_origins_help(engine, id))
    }

    fn reply(&self, engine: &mut Engine, data: &Data) -> Result<RequestId> {
        let id = data.send(engine, &self.home.channel, self.origin, wire::REPLY)?;
        Ok(self.with_origins_help(engine, id))
    }

    /// The origin may have left MPI since it asked, and other origins wait behind it.
    fn with_origins_help(&self, engine: &Engine, transfer: RequestId) -> RequestId {
        if !engine.is_complete(transfer) {
            engine.summon(self.home.peer(self.origin));
        }
        transfer
    }
}
