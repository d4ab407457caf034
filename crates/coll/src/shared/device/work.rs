//! A worker's part: one kernel, or one batch of copies, over all ranks' mapped buffers.
//!
//! With several GPUs, each worker folds an equal slice of a vector, and otherwise fills the outputs on its own GPU.

use std::ops::Range;

use rankwire_engine::{Engine, Place, Result};
use rankwire_gpu::{Device, Imported, Span, Ticket};

use super::offer::{Exposed, Offer, SideOffer};
use super::porch;
use crate::messages::no_kernel;
use crate::shared::attachment::Member;
use crate::shared::shape::{Form, Shape};
use crate::shared::stage::Side;

pub struct Work<'a> {
    shape: &'a Shape<'a>,
    device: Device,
    /// Every rank's sides, at this process's addresses.
    inputs: Vec<Side<'static>>,
    outputs: Vec<Side<'static>>,
    /// The ranks on this worker's GPU.
    served: Vec<usize>,
    _mappings: Vec<Imported>,
}

impl<'a> Work<'a> {
    /// `None` if a buffer cannot be mapped, or there is no kernel.
    pub fn new(member: &mut Member, shape: &'a Shape, exposed: &Exposed, offers: &[Offer]) -> Option<Self> {
        let (me, device, mut mappings) = (member.party.me, exposed.device, Vec::new());
        if shape.reducer.is_some_and(|reducer| !member.call.gpus.can_reduce(device, reducer.op(), reducer.basic())) {
            return None;
        }
        let mut map = |rank: usize, side: &SideOffer| {
            if side.porch.size() > 0 {
                return Some(Side::regular(porch::reach(member.call, side.porch, device)?, side.pitch as usize));
            }
            if rank == me || side.address == 0 {
                return Some(Side::regular(side.address as usize, side.pitch as usize));
            }
            let owner = member.peer(rank).0.into();
            mappings.push(member.call.gpus.import(owner, &side.export, device).ok()?);
            Some(Side::regular(mappings.last()?.address(), side.pitch as usize))
        };
        let inputs = offers.iter().enumerate().map(|(rank, offer)| map(rank, &offer.input)).collect::<Option<_>>()?;
        let outputs = offers.iter().enumerate().map(|(rank, offer)| map(rank, &offer.output)).collect::<Option<_>>()?;
        let served = (0..offers.len()).filter(|&rank| offers[rank].gpu == offers[me].gpu).collect();
        Some(Self { shape, device, inputs, outputs, served, _mappings: mappings })
    }

    /// The outer error means that waiting failed.
    pub fn run(self, member: &mut Member, workers: &[usize], range: Range<usize>) -> Result<Result<()>> {
        let (call, len) = (&mut *member.call, range.len());
        let mut tickets = Vec::new();
        let mut result = match self.shape.form {
            Form::Reduce(_) => {
                let index = workers.partition_point(|&worker| worker < member.party.me);
                let each = len.div_ceil(workers.len()).next_multiple_of(256 * self.shape.element());
                let slice = len.min(index * each)..len.min((index + 1) * each);
                let outputs = self.outputs.iter().filter(|output| output.start != 0);
                self.fold(call, 0, outputs, slice).map(|ticket| tickets.push(ticket))
            }
            Form::ReduceScatter => self.served.iter().try_for_each(|&rank| {
                self.fold(call, rank, [&self.outputs[rank]].into_iter(), 0..len).map(|ticket| tickets.push(ticket))
            }),
            _ => self.copy(call, range).map(|ticket| tickets.push(ticket)),
        };
        for ticket in tickets {
            let request = call.request_for(ticket)?;
            result = result.and(call.wait(request)?.into_result().map(drop));
        }
        Ok(result)
    }

    /// Folds `slice` of every rank's input `block`.
    fn fold<'s>(
        &self,
        engine: &mut Engine,
        block: usize,
        outputs: impl Iterator<Item = &'s Side<'static>>,
        slice: Range<usize>,
    ) -> Result<Ticket> {
        let reducer = self.shape.reducer.expect("a reduction has an operator");
        let inputs: Vec<usize> = self.inputs.iter().map(|input| input.block(block) + slice.start).collect();
        let outputs: Vec<usize> = outputs.map(|output| output.start + slice.start).collect();
        let count = slice.len() / self.shape.element();
        // SAFETY: every rank waits, with its buffers as offered, until this worker's verdict.
        let ticket =
            unsafe { engine.gpus.reduce(self.device, reducer.op(), reducer.basic(), count, &inputs, &outputs) };
        ticket?.ok_or_else(no_kernel)
    }

    fn copy(&self, engine: &mut Engine, range: Range<usize>) -> Result<Ticket> {
        let span = |address| Span::plain(address, Place::Device(self.device));
        let mut copies = Vec::new();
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
