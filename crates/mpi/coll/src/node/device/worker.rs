//! A worker's part: one kernel, or one batch of copies, over all ranks' mapped buffers.
//!
//! With several GPUs, each worker folds an equal slice of a vector, and otherwise fills the outputs on its own GPU.

use std::ops::Range;

use rankwire_datatype::Reducer;
use rankwire_engine::{Engine, Place, RequestId, Result};
use rankwire_gpu::{Device, Imported, Span, WorkToken};

use super::export::{Descriptor, SideDescriptor};
use super::{Few, bounce};
use crate::arguments::operator::no_kernel;
use crate::node::member::Member;
use crate::node::shape::{Form, Shape};
use crate::node::stage::Side;
use crate::tuning::BYTES_FOR_A_DRIVER_CALL;

pub struct Work<'a> {
    shape: &'a Shape<'a>,
    device: Device,
    /// Every rank's sides, at this process's addresses.
    inputs: Few<Side<'static>>,
    outputs: Few<Side<'static>>,
    /// The ranks on this worker's GPU.
    served: Few<usize>,
    _mappings: Vec<Imported>,
}

impl<'a> Work<'a> {
    /// `None` if a buffer cannot be mapped, or there is no kernel and the host does better.
    pub fn new(member: &mut Member, shape: &'a Shape, device: Device, all: &[Descriptor]) -> Option<Self> {
        let (me, mut mappings) = (member.mapping.me, Vec::with_capacity(2 * all.len()));
        // A rank proposes a short call only if it has the kernel.
        let mut can_reduce = |reducer: &Reducer| member.caller.gpus.can_reduce(device, reducer.op(), reducer.basic());
        if shape.suits_devices() && shape.reducer().is_some_and(|reducer| !can_reduce(reducer)) {
            return None;
        }
        let served: Few<usize> = (0..all.len()).filter(|&rank| all[rank].gpu == all[me].gpu).collect();
        let has_many_short_copies = matches!(shape.form, Form::Allgather | Form::Alltoall)
            && served.len() > 2
            && shape.len < served.len() * BYTES_FOR_A_DRIVER_CALL;
        if has_many_short_copies && !member.caller.gpus.batches_copies(device) {
            return None;
        }
        let mut map = |rank: usize, side: &SideDescriptor| {
            if side.bounce.size() > 0 {
                return Some(Side::regular(
                    bounce::device_address(member.caller, side.bounce, device)?,
                    side.pitch as usize,
                ));
            }
            if rank == me || side.address == 0 {
                return Some(Side::regular(side.address as usize, side.pitch as usize));
            }
            let owner = member.peer(rank).0.into();
            mappings.push(member.caller.gpus.import(owner, &side.export, device).ok()?);
            Some(Side::regular(mappings.last()?.address(), side.pitch as usize))
        };
        let inputs = all.iter().enumerate().map(|(rank, sides)| map(rank, &sides.input)).collect::<Option<_>>()?;
        let outputs = all.iter().enumerate().map(|(rank, sides)| map(rank, &sides.output)).collect::<Option<_>>()?;
        Some(Self { shape, device, inputs, outputs, served, _mappings: mappings })
    }

    pub async fn run(self, member: &mut Member<'_, '_>, workers: &[usize], range: Range<usize>) -> Result<()> {
        let (caller, len, members) = (&mut *member.caller, range.len(), self.inputs.len());
        let index = workers.partition_point(|&worker| worker < member.mapping.me);
        let each = len.div_ceil(workers.len()).next_multiple_of(256 * self.shape.element());
        let slice = len.min(index * each)..len.min((index + 1) * each);
        let mut started = Few::new();
        match self.shape.form {
            Form::Reduce(_) => started.push(self.fold(caller, (members, 0), &self.outputs, slice)),
            Form::ReduceScatter => started.extend(self.served.iter().map(|&rank| {
                let len = self.shape.input.size(rank).min(range.end).saturating_sub(range.start);
                self.fold(caller, (members, rank), &self.outputs[rank..=rank], 0..len)
            })),
            // One at a time and from the last, since in place an output replaces an input of those after it.
            Form::Scan { inclusive } => {
                for rank in (usize::from(!inclusive)..members).rev() {
                    let count = rank + usize::from(inclusive);
                    let started = self.fold(caller, (count, 0), &self.outputs[rank..=rank], slice.clone());
                    caller.wait(started).await?;
                }
            }
            _ => started.push(self.copy(caller, range).and_then(|token| caller.request_for(token))),
        }
        let mut result = Ok(());
        for request in started {
            result = result.and(caller.wait(request).await);
        }
        result
    }

    /// Folds `slice` of input `block` of the first `count` members, into those of `outputs` that exist.
    fn fold(
        &self,
        engine: &mut Engine,
        (count, block): (usize, usize),
        outputs: &[Side],
        slice: Range<usize>,
    ) -> Result<RequestId> {
        if slice.is_empty() {
            return Ok(RequestId::DONE);
        }
        let reducer = self.shape.reducer().expect("a reduction has an operator");
        let inputs: Few<usize> = self.inputs[..count].iter().map(|input| input.block(block) + slice.start).collect();
        let outputs: Few<usize> = outputs.iter().filter(|it| it.start != 0).map(|it| it.start + slice.start).collect();
        let elements = slice.len() / self.shape.element();
        // SAFETY: every member waits, with its buffers as described, until this worker's verdict.
        let token =
            unsafe { engine.gpus.reduce(self.device, reducer.op(), reducer.basic(), elements, &inputs, &outputs) }?;
        engine.request_for(token.ok_or_else(no_kernel)?)
    }

    fn copy(&self, engine: &mut Engine, range: Range<usize>) -> Result<WorkToken> {
        let span = |address| Span::plain(address, Place::Device(self.device));
        let mut copies = Vec::with_capacity(self.inputs.len() * self.served.len());
        for (sender, input) in self.inputs.iter().enumerate().filter(|(_, input)| input.start != 0) {
            let len = self.shape.output.size(sender).min(range.end).saturating_sub(range.start);
            for &receiver in self.served.iter().filter(|&&rank| self.outputs[rank].start != 0) {
                let from = input.block(if self.shape.form == Form::Alltoall { receiver } else { 0 });
                let to = self.outputs[receiver].block(if self.shape.width > 1 { sender } else { 0 });
                if from != to {
                    copies.push((span(to), span(from), len as u64));
                }
            }
        }
        // SAFETY: as in `fold`; an input that an output would overwrite has been staged.
        Ok(unsafe { engine.gpus.copy_many(&copies) }?)
    }
}
