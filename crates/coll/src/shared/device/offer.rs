//! A rank's buffers, made reachable for a worker: as they are, on a porch, or in device memory of our own.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rankwire_engine::{Call, Result, SharedAddress};
use rankwire_gpu::{Device, Export};

use super::porch::Porch;
use crate::Blocks;
use crate::memory::Memory;
use crate::messages::kernel_alignment;
use crate::shared::shape::{Form, Shape};
use crate::shared::stage::{Side, Stage};
use crate::tuning::DEVICE_STAGING;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Offer {
    pub gpu: [u8; 16],
    /// See [`Shape::terms`].
    pub terms: u64,
    pub input: SideOffer,
    pub output: SideOffer,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SideOffer {
    /// Of the first block, in its own process; 0 for a side that the rank does not have.
    pub address: u64,
    pub pitch: u64,
    pub export: Export,
    /// Takes the place of the export, unless it is the default.
    pub porch: SharedAddress,
}

impl Offer {
    pub fn uses_porch(&self) -> bool {
        self.input.porch.size() + self.output.porch.size() > 0
    }
}

/// The GPU that holds all this rank's buffers, if one does.
pub fn device_of(shape: &Shape) -> Option<Device> {
    let sides = [(shape.input, shape.inputs), (shape.output, shape.outputs)];
    let buffers = sides.into_iter().filter(|side| side.1 > 0).flat_map(|side| side.0.buffers());
    let mut places = buffers.filter(|buffer| !buffer.is_empty()).map(|buffer| buffer.place());
    let first = places.next()?;
    first.device().filter(|_| places.all(|place| place == first))
}

/// Holds what the offer names until the workers have finished.
pub struct Exposed<'a> {
    pub offer: Offer,
    pub device: Device,
    staged_input: Option<Stage<'a>>,
    staged_output: Option<Stage<'a>>,
    _porches: Vec<Porch>,
}

impl<'a> Exposed<'a> {
    /// `None` if the host must do the segment; it then meets and reports any fault of the GPU's itself.
    pub fn new(
        call: &mut Call,
        shape: &Shape<'a>,
        range: Range<usize>,
        device: Device,
        exported: bool,
    ) -> Result<Option<Self>> {
        let terms = shape.terms(&range);
        let mut sides = Sides { call, shape, range, device, exported, porches: Vec::new() };
        let Some((input, staged_input)) = sides.offer(shape.input, shape.inputs, shape.overwrites_input) else {
            return Ok(None);
        };
        let Some((output, staged_output)) = sides.offer(shape.output, shape.outputs, false) else { return Ok(None) };
        let porches = sides.porches;
        if staged_input.as_ref().map(|stage| stage.fill(call)).transpose()?.is_some_and(|filled| filled.is_err()) {
            return Ok(None);
        }
        let Ok(earlier_work) = call.gpus.settle(device) else { return Ok(None) };
        if let Some(ticket) = earlier_work {
            let request = call.request_for(ticket)?;
            if call.wait(request)?.into_result().is_err() {
                return Ok(None);
            }
        }
        let offer = Offer { gpu: call.gpus.uuid(device), terms, input, output };
        Ok(Some(Self { offer, device, staged_input, staged_output, _porches: porches }))
    }

    /// The outer error means that waiting failed.
    pub fn finish(self, call: &mut Call) -> Result<Result<()>> {
        drop(self.staged_input);
        self.staged_output.map_or(Ok(Ok(())), |stage| stage.drain(call, stage.range.len()))
    }
}

struct Sides<'c, 'a> {
    call: &'c mut Call,
    shape: &'c Shape<'a>,
    range: Range<usize>,
    device: Device,
    exported: bool,
    porches: Vec<Porch>,
}

impl<'a> Sides<'_, 'a> {
    fn offer(&mut self, blocks: &'a Blocks, count: usize, must_copy: bool) -> Option<(SideOffer, Option<Stage<'a>>)> {
        // An allgather's own block may be shorter than the segment.
        let len = if count == 1 {
            blocks.size(0).min(self.range.end).saturating_sub(self.range.start)
        } else {
            self.range.len()
        };
        if count == 0 || len == 0 && self.shape.form == Form::Allgather {
            return Some((SideOffer::zeroed(), None));
        }
        let alignment = self.shape.reducer.map_or(1, kernel_alignment);
        let usable = |side: &Side| !must_copy && side.is_regular() && side.start.is_multiple_of(alignment);
        if let Some(offer) =
            Side::in_place(blocks, self.range.start).filter(usable).and_then(|side| self.describe(side, count, len))
        {
            return Some((offer, None));
        }
        if self.exported && self.shape.bytes() <= DEVICE_STAGING {
            let porch = Porch::take(self.call, self.device)?;
            let (address, pitch) = (porch.start as u64, self.range.len() as u64);
            let offer = SideOffer { address, pitch, porch: porch.name, ..Zeroable::zeroed() };
            // SAFETY: a porch has room for a side of this size, and is kept for as long as the stage.
            let memory = unsafe { Memory::borrowed(porch.start, count * self.range.len()) };
            self.porches.push(porch);
            return Some((offer, Some(Stage { memory, blocks, count, range: self.range.clone() })));
        }
        let memory = Memory::on_device(self.call, count * self.range.len(), self.device)?;
        let stage = Stage { memory, blocks, count, range: self.range.clone() };
        Some((self.describe(stage.side(), count, len)?, Some(stage)))
    }

    fn describe(&mut self, side: Side, count: usize, len: usize) -> Option<SideOffer> {
        let reach = 0..((count - 1) * side.pitch + len) as i64;
        let export = if self.exported { self.call.gpus.export(side.start, reach)? } else { Export::zeroed() };
        Some(SideOffer { address: side.start as u64, pitch: side.pitch as u64, export, porch: Zeroable::zeroed() })
    }
}
