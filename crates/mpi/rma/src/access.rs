//! Put, get and the atomic operations: their checks, and the choice of a way to the target.

use crate::client::Client;
use crate::data::Data;
use crate::deferred::Deferred;
use crate::neighbour::Neighbour;
use crate::region::Footprint;
use crate::update::Update;
use crate::window::{Access, Flavor, Member, Window};
use crate::wire::{Action, LONGEST_REQUEST};
use rankwire_datatype::{Datatype, Named, Op};
use rankwire_engine::{Buffer, Call, Engine, Error, ErrorClass, Path, Rank, RequestId, Result};
use std::rc::Rc;

/// An adapter's atomic takes three round trips, and the call waits for them. So it serves a few between two flushes, and
/// the rest of a flood goes as messages.
const MOST_ADAPTER_UPDATES: u32 = 4;

/// `count` elements of `datatype`, at `displacement` units into the memory of `rank`.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub rank: Rank,
    pub displacement: i64,
    pub count: u64,
    pub datatype: &'a Datatype,
}

impl Target<'_> {
    #[inline]
    fn len(&self) -> Result<u64> {
        self.count.checked_mul(self.datatype.size()).filter(|&len| len <= i64::MAX as u64).ok_or_else(|| {
            Error::new(ErrorClass::Count, format!("{} elements at the target are more than 2^63 bytes", self.count))
        })
    }
}

/// An operation that has started. Its buffers are in use until a flush, the end of its epoch, or its request's end.
#[derive(Default)]
pub struct Issued(Progress);

#[derive(Default)]
enum Progress {
    #[default]
    Done,
    Batched(Rc<Neighbour>),
    /// With its number if it is deferred.
    Posted(Rc<Client>, Option<u64>),
}

impl Issued {
    /// A request that completes when the operation's buffers are free.
    pub fn request(self, engine: &mut Engine) -> Result<RequestId> {
        match self.0 {
            Progress::Done => Ok(RequestId::DONE),
            Progress::Batched(neighbour) => neighbour.promise(engine),
            Progress::Posted(client, deferred) => client.promise(engine, deferred),
        }
    }
}

/// An operation's buffers at its origin. Either is empty where the action has none.
#[derive(Clone, Copy)]
struct Origin<'a> {
    operand: &'a Data,
    result: &'a Data,
    /// As in `Deferred`.
    operand_parts: &'a [Data],
    result_comes_first: bool,
}

impl<'a> Origin<'a> {
    #[inline]
    fn new(operand: &'a Data, result: &'a Data) -> Self {
        Self { operand, result, operand_parts: &[], result_comes_first: false }
    }

    /// Whether there is nothing here to wait for.
    #[inline]
    fn is_plain(&self) -> bool {
        self.operand.is_on_host()
            && self.result.is_on_host()
            && self.operand_parts.is_empty()
            && !self.result_comes_first
    }
}

impl Window {
    #[inline]
    pub fn put(&self, call: &mut Call, origin: Buffer, target: Target) -> Result<Issued> {
        check_fit(origin.len(), "origin", target.len()?, "target")?;
        self.perform(call, Action::Put, target, origin.len(), Origin::new(&origin.into(), &Data::EMPTY))
    }

    /// An empty `origin` asks for nothing, whatever the target holds.
    #[inline]
    pub fn get(&self, call: &mut Call, origin: Buffer, target: Target) -> Result<Issued> {
        let len = if origin.is_empty() { 0 } else { target.len()? };
        check_fit(len, "target", origin.len(), "origin")?;
        self.perform(call, Action::Get, target, len, Origin::new(&Data::EMPTY, &origin.part(0..len).into()))
    }

    /// Combines `origin` into the target, each element atomically, and gives the elements as they were to `result`.
    /// `Op::NoOp` ignores `origin`. Both buffers hold elements of the same predefined type as the target.
    #[inline]
    pub fn accumulate(
        &self,
        call: &mut Call,
        origin: Buffer,
        result: Option<Buffer>,
        target: Target,
        op: Op,
    ) -> Result<Issued> {
        let (room, element) = (target.len()?, target.datatype.element().unwrap_or(Named::Byte));
        let operand = if op == Op::NoOp { Data::EMPTY } else { origin.into() };
        if !operand.is_empty() {
            op.check(target.datatype)?;
        }
        let len = if op == Op::NoOp { room } else { operand.len() };
        check_fit(len, "origin", room, "target")?;
        let update = |op| Action::Update { update: Update { op: Some(op), element }, fetch: result.is_some() };
        let Some(result) = &result else {
            return self.perform(call, update(op), target, len, Origin::new(&operand, &Data::EMPTY));
        };
        check_fit(room, "target", result.len(), "result")?;
        if len < room {
            // The elements beyond a short origin are fetched too.
            let (nothing, all) = (Data::EMPTY, result.part(0..room).into());
            let origin = Origin { result_comes_first: true, ..Origin::new(&nothing, &all) };
            let fetched = self.perform(call, update(Op::NoOp), target, room, origin)?;
            if len == 0 {
                return Ok(fetched);
            }
        }
        self.perform(call, update(op), target, len, Origin::new(&operand, &result.part(0..len).into()))
    }

    /// Replaces the target's one element with `new` if it equals `expected`, and gives it as it was to `result`.
    /// Each buffer holds one element.
    pub fn compare_and_swap(
        &self,
        call: &mut Call,
        [new, expected, result]: [Buffer; 3],
        target: Target,
    ) -> Result<Issued> {
        let comparable = |&element: &Named| {
            let is_logical = Op::Land.takes(element) && !Op::Sum.takes(element);
            Op::Band.takes(element) || is_logical || matches!(element, Named::Wchar | Named::Character)
        };
        let Some(element) = target.datatype.as_named().filter(comparable) else {
            let name = target.datatype.as_named().map_or("a derived datatype", Named::name);
            return Err(Error::new(ErrorClass::Type, format!("{name} cannot be swapped: use an integer type")));
        };
        let (len, operand, result) = (element.size(), Data::scratch(2 * element.size()), result.into());
        let (parts, mut origin) = ([new, expected].map(Data::from), Origin::new(&operand, &result));
        if parts.iter().all(|part| part.is_on_host()) {
            operand.copy_from(call, &parts[0])?;
            operand.part(len..2 * len).copy_from(call, &parts[1])?;
        } else {
            origin.operand_parts = &parts;
        }
        let action = Action::Update { update: Update { op: None, element }, fetch: true };
        self.perform(call, action, target, len, origin)
    }

    /// Acts on the target's first `len` packed bytes.
    #[inline]
    fn perform(&self, call: &mut Call, action: Action, target: Target, len: u64, origin: Origin) -> Result<Issued> {
        let (Target { rank, displacement, count, datatype }, Origin { operand, result, .. }) = (target, origin);
        let member = self.member(rank)?;
        let target_joins_in = self.epochs.borrow().check_access(rank)?;
        if len == 0 {
            return Ok(Issued::default());
        }
        let dense = datatype.dense(count);
        let offset = displacement.saturating_mul(member.unit as i64).saturating_add(dense.unwrap_or(0));
        let footprint = Footprint { offset, len, layout: dense.is_none().then(|| datatype.layout().clone()) };

        let is_plain = origin.is_plain() && self.local.deferred.get() == 0;
        let Some((region, lock_memory)) = member.direct.as_ref().zip(member.lock_memory.as_ref()) else {
            if self.flavor != Flavor::Dynamic {
                footprint.check_within(member.size, rank)?;
            }
            if let Some(neighbour) = self.neighbour(call, rank, member) {
                if is_plain && neighbour.add(call, action, &footprint, [operand, result]) {
                    return Ok(Issued(Progress::Batched(neighbour)));
                }
                // Accumulates keep their order.
                neighbour.drain(call);
                if is_plain && neighbour.copy_now(call, action, &footprint, [operand, result])? {
                    return Ok(Issued::default());
                }
            }
            // This rank's own memory may be on a GPU.
            if !(is_plain && rank != self.comm_context().rank())
                && let Some(deferred) = self.defer(call, action, rank, &footprint, origin)?
            {
                return Ok(deferred);
            }
            let client = self.client(rank);
            if is_plain && !target_joins_in && self.try_adapter(call, &client, action, &footprint, origin)? {
                return Ok(Issued::default());
            }
            client.issue(call, action, &footprint, operand, result)?;
            // A long transfer should start before the flush.
            if !target_joins_in && len > LONGEST_REQUEST {
                client.wake_progress_thread(call);
            }
            return Ok(Issued(Progress::Posted(client, None)));
        };
        let memory = region.resolve(&footprint, rank)?;
        call.transport.count_sent(self.local.peer(rank), Path::SharedMemory, operand.len());
        if !is_plain && let Some(deferred) = self.defer(call, action, rank, &footprint, origin)? {
            return Ok(deferred);
        }
        match action {
            Action::Update { update, .. } => update.pieces(len).try_for_each(|piece| {
                let old = if result.is_empty() { Data::EMPTY } else { result.part(piece.clone()) };
                let (operand, target) = (operand.part(update.operand_of(&piece)), memory.part(piece));
                lock_memory.lock().atomically(call, |engine| update.apply(engine, &target, &operand, &old)).map(drop)
            })?,
            Action::Get => _ = call.copy(result, &memory)?,
            _ => _ = call.copy(&memory, operand)?,
        }
        Ok(Issued::default())
    }

    /// The way to a target whose memory this process may copy to and from.
    #[inline]
    fn neighbour(&self, engine: &mut Engine, rank: Rank, member: &Member) -> Option<Rc<Neighbour>> {
        let Member { access: Access::Cma(location), lock_memory: Some(lock), .. } = member else { return None };
        if let Some(known) = self.neighbours.borrow().get(&rank) {
            return Some(known.clone());
        }
        let neighbour =
            Neighbour::new(engine.cma_pid(self.local.peer(rank))?, *location, lock.clone(), self.client(rank));
        Some(self.neighbours.borrow_mut().entry(rank).or_insert(Rc::new(neighbour)).clone())
    }

    /// Has an adapter perform an accumulate on host buffers, if it can and the target may be outside MPI.
    fn try_adapter(
        &self,
        engine: &mut Engine,
        client: &Client,
        action: Action,
        at: &Footprint,
        origin: Origin,
    ) -> Result<bool> {
        let (Action::Update { update, .. }, Some(rdma)) = (action, &client.rdma) else { return Ok(false) };
        // Accumulates keep their order, so one cannot overtake another that has gone as a message.
        let is_done = self.adapter_updates.get() < MOST_ADAPTER_UPDATES
            && client.has_no_messages_out()
            && rdma.update(engine, update, at, [origin.operand, origin.result])?;
        if is_done {
            self.adapter_updates.update(|count| count + 1);
            engine.transport.count_sent(client.peer(), Path::Network, origin.operand.len());
        }
        Ok(is_done)
    }

    /// Leaves the operation to the background, unless it has nothing to wait for.
    #[inline(never)]
    fn defer(
        &self,
        call: &mut Call,
        action: Action,
        rank: Rank,
        at: &Footprint,
        origin: Origin,
    ) -> Result<Option<Issued>> {
        let Origin { operand, result, operand_parts, result_comes_first } = origin;
        let (member, client) = (self.member(rank)?, self.client(rank));
        // The server reports a range error.
        let own = (rank == self.comm_context().rank()).then(|| self.local.exposed.resolve(at, rank).ok()).flatten();
        let buffers = [operand, result].into_iter().chain(operand_parts).chain(&own);
        let ready = call.after_default_stream(buffers.map(|data| &**data), self.comm_context().gpu_order.get())?;

        let on_gpu = match (&member.access, operand.place().device().or(result.place().device()), action) {
            (Access::Gpu(memory), Some(device), Action::Put | Action::Get) => memory.region(call, device),
            _ => None,
        };
        if on_gpu.is_some() {
            call.transport.count_sent(self.local.peer(rank), Path::GpuIpc, operand.len());
        }
        let direct = member.direct.or(on_gpu).map(|region| region.resolve(at, rank)).transpose();
        let direct = direct.inspect_err(|_| call.requests.release(ready))?.zip(member.lock_memory.clone());
        // Messages take GPU buffers as they are. The direct way must copy them, which takes time.
        let starts_at_once = origin.is_plain() || direct.is_none() && operand_parts.is_empty() && !result_comes_first;
        let follows_deferred = matches!(action, Action::Update { .. }) && client.updates.is_taken();
        if ready == RequestId::DONE && starts_at_once && !follows_deferred {
            return Ok(None);
        }
        // Programs get away with reusing a short host operand at once.
        let is_short = operand.is_on_host() && operand.len() <= LONGEST_REQUEST;
        let operand = if is_short { Data::owning(operand.to_vec()) } else { operand.clone() };
        let (footprint, result, operand_parts) = (at.clone(), result.clone(), operand_parts.into());
        let deferred = Deferred { action, footprint, operand, result, operand_parts, direct, result_comes_first };
        let number = deferred.start(call, client.clone(), ready)?;
        Ok(Some(Issued(Progress::Posted(client, Some(number)))))
    }
}

#[inline]
fn check_fit(len: u64, from: &str, room: u64, to: &str) -> Result<()> {
    if len <= room {
        return Ok(());
    }
    let message = format!("the {from} has {len} bytes, but the {to} holds {room}: make their counts and types agree");
    Err(Error::new(ErrorClass::Truncate, message))
}
