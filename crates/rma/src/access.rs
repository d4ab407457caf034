//! Put, get and the atomic operations: their checks, and the choice between the direct way and the server.

use crate::control::Control;
use crate::data::Data;
use crate::link::Link;
use crate::memory::Footprint;
use crate::update::Update;
use crate::window::{Flavor, Window};
use crate::wire::{Action, LONGEST_REQUEST};
use rankwire_datatype::{Datatype, Named, Op};
use rankwire_engine::{Buffer, Call, Engine, Error, ErrorClass, Path, Rank, RequestId, Result};
use std::rc::Rc;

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
pub struct Issued(Option<Rc<Link>>);

impl Issued {
    /// A request that completes when the operation's buffers are free.
    pub fn request(self, engine: &mut Engine) -> Result<RequestId> {
        self.0.map_or(Ok(RequestId::DONE), |link| link.promise(engine))
    }
}

impl Window {
    #[inline]
    pub fn put(&self, call: &mut Call, origin: Buffer, target: Target) -> Result<Issued> {
        check_fit(origin.len(), "origin", target.len()?, "target")?;
        self.perform(call, Action::Put, target, origin.len(), &origin.into(), &Data::EMPTY)
    }

    #[inline]
    pub fn get(&self, call: &mut Call, origin: Buffer, target: Target) -> Result<Issued> {
        let len = target.len()?;
        check_fit(len, "target", origin.len(), "origin")?;
        self.perform(call, Action::Get, target, len, &Data::EMPTY, &origin.part(0..len).into())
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
        op.check(target.datatype)?;
        let (room, element) = (target.len()?, target.datatype.element().unwrap_or(Named::Byte));
        let operand = if op == Op::NoOp { Data::EMPTY } else { origin.into() };
        let len = if op == Op::NoOp { room } else { operand.len() };
        check_fit(len, "origin", room, "target")?;
        let action = Action::Update { update: Update { op: Some(op), element }, fetch: result.is_some() };
        let Some(result) = result else { return self.perform(call, action, target, len, &operand, &Data::EMPTY) };
        check_fit(room, "target", result.len(), "result")?;
        if len < room {
            // The elements beyond a short origin are fetched too.
            self.accumulate(call, Buffer::EMPTY, Some(result.clone()), target, Op::NoOp)?;
            self.flush_links(call, Some(target.rank), false)?;
        }
        self.perform(call, action, target, len, &operand, &result.part(0..len).into())
    }

    /// Replaces the target's one element with `new` if it equals `expected`, and gives it as it was to `result`.
    /// Each buffer holds one element.
    pub fn compare_and_swap(
        &self,
        call: &mut Call,
        [new, expected, result]: [Buffer; 3],
        target: Target,
    ) -> Result<Issued> {
        let comparable = |&element: &Named| Op::Band.takes(element) || Op::Land.takes(element);
        let Some(element) = target.datatype.as_named().filter(comparable) else {
            let name = target.datatype.as_named().map_or("a derived datatype", Named::name);
            return Err(Error::new(ErrorClass::Type, format!("{name} cannot be swapped: use an integer type")));
        };
        let (len, operand) = (element.size(), Data::scratch(2 * element.size()));
        self.copy(call, &operand.part(0..len), &new.into())?;
        self.copy(call, &operand.part(len..2 * len), &expected.into())?;
        let action = Action::Update { update: Update { op: None, element }, fetch: true };
        self.perform(call, action, target, len, &operand, &result.into())
    }

    /// Acts on the target's first `len` packed bytes.
    #[inline]
    fn perform(
        &self,
        call: &mut Call,
        action: Action,
        target: Target,
        len: u64,
        operand: &Data,
        result: &Data,
    ) -> Result<Issued> {
        let Target { rank, displacement, count, datatype } = target;
        let member = self.member(rank)?;
        let target_joins_in = self.epochs.borrow().check_access(rank)?;
        if len == 0 {
            return Ok(Issued(None));
        }
        let dense = datatype.dense(count);
        let offset = displacement.saturating_mul(member.unit as i64).saturating_add(dense.unwrap_or(0));
        let footprint = Footprint { offset, len, layout: dense.is_none().then(|| datatype.layout().clone()) };

        let Some((region, control)) = member.direct.as_ref().zip(self.control(rank)) else {
            if self.flavor != Flavor::Dynamic {
                footprint.check_within(member.size, rank)?;
            }
            let link = self.link(rank);
            link.issue(call, action, &footprint, operand, result)?;
            // A long transfer should start before the flush.
            if !target_joins_in && len > LONGEST_REQUEST {
                link.summon(call);
            }
            return Ok(Issued(Some(link)));
        };
        let memory = region.resolve(&footprint, rank)?;
        match action {
            Action::Update { update, .. } => self.update_directly(call, control, update, &memory, operand, result)?,
            Action::Get => self.copy(call, result, &memory)?,
            _ => self.copy(call, &memory, operand)?,
        }
        call.count_sent(self.home.peer(rank), Path::SharedMemory, operand.len());
        Ok(Issued(None))
    }

    /// GPU buffers pass through the host outside the lock, whose holder must never wait.
    #[inline]
    fn update_directly(
        &self,
        call: &mut Call,
        control: &Control,
        update: Update,
        memory: &Data,
        operand: &Data,
        result: &Data,
    ) -> Result<()> {
        let on_host = |data: &Data| (!data.is_on_host()).then(|| Data::scratch(data.len()));
        let mut done = 0;
        while done < memory.len() {
            let piece = update.piece(done, memory.len());
            done = piece.end;
            let operand = operand.part(update.operand_of(&piece));
            let result = if result.is_empty() { Data::EMPTY } else { result.part(piece.clone()) };
            let (staged_operand, staged_result) = (on_host(&operand), on_host(&result));
            if let Some(staged) = &staged_operand {
                self.copy(call, staged, &operand)?;
            }
            let (input, output) =
                (staged_operand.as_ref().unwrap_or(&operand), staged_result.as_ref().unwrap_or(&result));
            control.atomically(|| update.apply(call, &memory.part(piece), input, output))?;
            if let Some(staged) = &staged_result {
                self.copy(call, &result, staged)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn copy(&self, call: &mut Call, to: &Data, from: &Data) -> Result<()> {
        match to.copy_from(call, self.channel(), from)? {
            RequestId::DONE => Ok(()),
            id => call.wait(id)?.into_result().map(drop),
        }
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
