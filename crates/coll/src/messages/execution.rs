//! A plan under way. Nothing here blocks.
//!
//! A step that fails does not stop the plan: the other ranks still get their messages, and this one reports the first
//! error at the end. Folds run where the scratch is, and operands that are elsewhere or have gaps are staged there.

use std::rc::Rc;

use rankwire_datatype::Reducer;
use rankwire_engine::{Buffer, Engine, Error, ErrorClass, Mode, Pattern, Place, Rank, RequestId, Result};
use rankwire_gpu::Device;
use rankwire_plan::{Area, Plan, Span, Step};

use super::{Link, planning};
use crate::Operation;
use crate::collectives::{Party, unequal_blocks};
use crate::memory::{Memory, Spare};
use crate::operation::Kind;
use crate::operator::{Function, UserFunction};
use crate::tuning::FOLD_ON_DEVICE;

#[derive(Default)]
pub struct Execution {
    plan: Plan,
    next_step: usize,
    scratch: Option<Memory>,
    pub pending: Vec<RequestId>,
    addresses: Vec<*const u8>,
    failure: Option<Error>,
}

/// The part of a round that is left to the caller, because one that may block can do it better.
pub enum Rest {
    Nothing,
    /// The round's last receive.
    Receive(Rank, Buffer),
    Fold(UserFold),
}

pub struct UserFold {
    function: Rc<UserFunction>,
    operands: Vec<usize>,
    into: usize,
    len: usize,
}

impl UserFold {
    /// Call it outside the gate, and before the next round.
    pub fn run(&self) -> Result<()> {
        // SAFETY: the spans are a checked plan's, packed on the host, and no other step is using them.
        unsafe { self.function.fold(&self.operands, self.into, self.len) }
    }
}

impl Execution {
    #[inline(always)]
    pub fn prepare(
        &mut self,
        engine: &mut Engine,
        spare: &Spare,
        party: Option<&Party>,
        operation: &Operation,
    ) -> Result<()> {
        self.next_step = 0;
        planning::plan(&mut self.plan, engine, party, operation);
        if operation.operator.is_none() && self.plan.scratch_bytes() == 0 && operation.is_on_host() {
            return Ok(());
        }
        self.find_scratch(engine, spare, party, operation)
    }

    #[inline(never)]
    fn find_scratch(
        &mut self,
        engine: &mut Engine,
        spare: &Spare,
        party: Option<&Party>,
        operation: &Operation,
    ) -> Result<()> {
        let device = operation.device();
        if let Some(device) = device {
            let admitted = operation.admit(engine, party.map(|party| &*party.channel));
            self.note(admitted);
            if works_on_device(engine, device, operation) {
                self.stage_folds(operation, Place::Device(device));
                self.scratch = Memory::on_device(engine, self.plan.scratch_bytes(), device);
                if self.scratch.is_some() {
                    return Ok(());
                }
                planning::plan(&mut self.plan, engine, party, operation);
            }
        }
        self.stage_folds(operation, Place::Host);
        if self.plan.scratch_bytes() > 0 {
            self.scratch = Some(Memory::on_host(engine, spare, self.plan.scratch_bytes(), device)?);
        }
        Ok(())
    }

    fn stage_folds(&mut self, operation: &Operation, place: Place) {
        let Some(operator) = &operation.operator else { return };
        let alignment = operator.reducer().filter(|_| place != Place::Host).map_or(1, kernel_alignment);
        let foldable = |buffer: &Buffer| {
            buffer.is_empty()
                || buffer.place() == place && buffer.contiguous().is_some_and(|start| start % alignment == 0)
        };
        let (input, output) = (foldable(operation.input.find(0).0), foldable(operation.output.find(0).0));
        if !(input && output) {
            self.plan.stage_folds(|area| match area {
                Area::Input(_) => input,
                Area::Output(_) => output,
                Area::Scratch => true,
            });
        }
    }

    /// Whether every round has been started.
    #[inline(always)]
    pub fn is_finished(&self) -> bool {
        self.next_step == self.plan.steps().len()
    }

    #[inline(always)]
    fn buffer(&self, operation: &Operation, Span { area, offset, len }: Span) -> Buffer {
        let range = offset..offset + len;
        match (area, &self.scratch) {
            (Area::Input(_), _) if matches!(operation.kind, Kind::ReduceScatter) => {
                operation.input.find(0).0.part(offset as u64..range.end as u64)
            }
            (Area::Input(block), _) => operation.input.part(block, range),
            (Area::Output(block), _) => operation.output.part(block, range),
            (Area::Scratch, Some(scratch)) => scratch.buffer().part(offset as u64..range.end as u64),
            (Area::Scratch, None) => Buffer::EMPTY,
        }
    }

    #[inline(always)]
    pub fn start_round(&mut self, engine: &mut Engine, link: Link, operation: &Operation) -> Rest {
        let mut rest = Rest::Nothing;
        loop {
            self.next_step += 1;
            let started = match (&self.plan.steps()[self.next_step - 1], link) {
                (Step::Wait, _) => return rest,
                (&Step::Send { to, span }, Some((party, tag))) => {
                    let buffer = self.buffer(operation, span);
                    engine.start_send(party.channel.library(), party.rank(to), tag, buffer, Mode::Standard)
                }
                (&Step::Receive { from, span }, Some((party, tag))) => {
                    let latest = Rest::Receive(party.rank(from), self.buffer(operation, span));
                    let Rest::Receive(from, buffer) = std::mem::replace(&mut rest, latest) else { continue };
                    engine.start_receive(party.channel.library(), Pattern::exactly(from, tag), buffer)
                }
                (&Step::Copy { from, to }, _) => self.copy(engine, operation, from, to),
                (Step::Fold { operands, into }, _) => self.fold(engine, operation, operands.clone(), *into, &mut rest),
                (_, None) => unreachable!("a local plan has no messages"),
            };
            self.track(started);
        }
    }

    #[inline(always)]
    fn copy(&self, engine: &mut Engine, operation: &Operation, from: Span, to: Span) -> Result<RequestId> {
        if operation.in_place && matches!((from.area, to.area), (Area::Input(_), Area::Output(_))) {
            return Ok(RequestId::DONE);
        }
        let (from, to) = (self.buffer(operation, from), self.buffer(operation, to));
        if from.len() > to.len() {
            return Err(unequal_blocks(from.len() as usize, to.len() as usize));
        }
        engine.copy(&to, &from)
    }

    #[inline(never)]
    fn fold(
        &mut self,
        engine: &mut Engine,
        operation: &Operation,
        operands: std::ops::Range<usize>,
        into: Span,
        rest: &mut Rest,
    ) -> Result<RequestId> {
        let mut addresses = std::mem::take(&mut self.addresses);
        let locate = |span: Span| {
            let buffer = self.buffer(operation, span);
            assert!(buffer.len() == span.len as u64, "a reduction's buffers are equally long");
            (buffer.contiguous().expect("an operand with gaps is staged"), buffer.place())
        };
        addresses.clear();
        addresses.extend(self.plan.operands(operands).iter().map(|&span| locate(span).0 as *const u8));
        let (len, (into, place)) = (into.len, locate(into));
        self.addresses = addresses;
        let operands = || self.addresses.iter().map(|&address| address as usize).collect::<Vec<_>>();
        let reducer = match &operation.operator.as_ref().expect("a reduction has an operator").0 {
            Function::Predefined(reducer) => reducer,
            Function::User(function) => {
                *rest = Rest::Fold(UserFold { function: function.clone(), operands: operands(), into, len });
                return Ok(RequestId::DONE);
            }
        };
        let count = len / reducer.basic().size() as usize;
        // SAFETY: the spans are a checked plan's, packed and in one place, and the round waits for the ticket.
        unsafe {
            let Place::Device(device) = place else {
                reducer.fold(&self.addresses, &[into as *mut u8], count);
                return Ok(RequestId::DONE);
            };
            let ticket = engine.gpus.reduce(device, reducer.op(), reducer.basic(), count, &operands(), &[into])?;
            engine.request_for(ticket.ok_or_else(no_kernel)?)
        }
    }

    #[inline(always)]
    pub fn track(&mut self, started: Result<RequestId>) {
        match started {
            Ok(RequestId::DONE) => {}
            Ok(request) => self.pending.push(request),
            Err(error) => self.note(Err(error)),
        }
    }

    #[inline(always)]
    pub fn note(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.failure.get_or_insert(error);
        }
    }

    /// Finishes pending requests from the last, until one is not complete.
    #[inline]
    pub fn reap(&mut self, engine: &mut Engine) {
        while let Some(request) = self.pending.pop_if(|request| engine.is_complete(*request)) {
            self.note(engine.finish(request).into_result().map(drop));
        }
    }

    #[inline(always)]
    pub fn finish(&mut self, spare: &Spare) -> Result<()> {
        if self.scratch.is_some() {
            self.scratch.take().into_iter().for_each(|scratch| scratch.give_back(spare));
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    /// After a wait has failed. The scratch lasts until whatever could not be cancelled has finished.
    #[cold]
    pub fn abandon(&mut self, engine: &mut Engine) {
        let scratch = Rc::new(self.scratch.take());
        for request in self.pending.drain(..) {
            let _ = engine.cancel(request);
            engine.release_with(request, Box::new(scratch.clone()));
        }
    }
}

fn works_on_device(engine: &mut Engine, device: Device, operation: &Operation) -> bool {
    let is_large = operation.buffers().any(|buffer| buffer.len() >= FOLD_ON_DEVICE as u64);
    let can_fold = |reducer: &Reducer| engine.gpus.can_reduce(device, reducer.op(), reducer.basic());
    is_large
        && operation.operator.as_ref().map_or(operation.overwrites_input(), |it| it.reducer().is_some_and(can_fold))
}

/// An alignment that is enough for the GPU's kernel.
pub fn kernel_alignment(reducer: &Reducer) -> usize {
    (1 << reducer.basic().size().trailing_zeros()).min(8)
}

#[cold]
pub fn no_kernel() -> Error {
    Error::new(
        ErrorClass::Other,
        "the GPU could not start a reduction: set RANKWIRE_GPU_KERNELS=off to reduce on the host",
    )
}
