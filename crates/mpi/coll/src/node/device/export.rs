//! A rank's buffers, made reachable for a worker: as they are, in a bounce buffer, or in device memory of our own.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rankwire_engine::{Engine, Result, SharedAddress};
use rankwire_gpu::{Device, Export};

use super::bounce::BounceBuffer;
use crate::arguments::Blocks;
use crate::caller::Caller;
use crate::memory::Memory;
use crate::node::shape::{Shape, kernel_alignment};
use crate::node::stage::{Side, Stage};
use crate::tuning::DEVICE_STAGING;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Descriptor {
    pub gpu: [u8; 16],
    /// See [`Shape::signature_length`].
    pub length: u64,
    /// A proposal's: that of the signature whose place it takes.
    pub kind: u64,
    pub input: SideDescriptor,
    pub output: SideDescriptor,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SideDescriptor {
    /// Of the first block, in its own process; 0 for a side that the rank does not have.
    pub address: u64,
    pub pitch: u64,
    pub export: Export,
    /// Takes the place of the export, unless it is the default.
    pub bounce: SharedAddress,
}

impl Descriptor {
    pub fn uses_host(&self) -> bool {
        self.input.bounce.size() + self.output.bounce.size() > 0
    }
}

/// The GPU that holds all this rank's buffers, if one does and they are long enough.
pub fn device_of(shape: &Shape) -> Option<Device> {
    let sides = [(shape.input, shape.inputs), (shape.output, shape.outputs)];
    let buffers = sides.into_iter().filter(|side| side.1 > 0).flat_map(|side| side.0.buffers());
    let mut places = buffers.filter(|buffer| !buffer.is_empty()).map(|buffer| buffer.place());
    let first = places.next()?;
    first.device().filter(|_| shape.fits && places.all(|place| place == first))
}

/// Holds what the descriptor names until the workers have finished.
pub struct Exported<'a> {
    pub descriptor: Descriptor,
    pub device: Device,
    staged_input: Option<Stage<'a>>,
    staged_output: Option<Stage<'a>>,
    _bounce_buffers: Vec<BounceBuffer>,
}

impl<'a> Exported<'a> {
    /// `None` if the host must do the part; it then meets and reports any fault of the GPU's itself.
    pub async fn new(
        caller: &mut Caller<'_>,
        shape: &Shape<'a>,
        range: Range<usize>,
        device: Device,
        exported: bool,
    ) -> Option<Self> {
        let sides =
            Sides { engine: caller, shape, range, device, exported, may_stage: true, bounce_buffers: Vec::new() };
        let this = sides.export_both()?;
        if let Some(stage) = &this.staged_input {
            stage.fill(caller).await.ok()?;
        }
        Some(this)
    }

    /// `None` unless others can map the buffers themselves.
    pub fn as_they_are(engine: &mut Engine, shape: &Shape<'a>, device: Device) -> Option<Self> {
        let range = 0..shape.len;
        Sides { engine, shape, range, device, exported: true, may_stage: false, bounce_buffers: Vec::new() }
            .export_both()
    }

    pub async fn finish(self, caller: &mut Caller<'_>) -> Result<()> {
        drop(self.staged_input);
        let Some(stage) = &self.staged_output else { return Ok(()) };
        stage.drain(caller).await
    }
}

struct Sides<'c, 'a> {
    engine: &'c mut Engine,
    shape: &'c Shape<'a>,
    range: Range<usize>,
    device: Device,
    exported: bool,
    may_stage: bool,
    bounce_buffers: Vec<BounceBuffer>,
}

impl<'a> Sides<'_, 'a> {
    fn export_both(mut self) -> Option<Exported<'a>> {
        let Self { shape, device, .. } = self;
        let (input, staged_input) = self.export(shape.input, shape.inputs, shape.overwrites_input)?;
        let (output, staged_output) = self.export(shape.output, shape.outputs, false)?;
        let (gpu, length) = (self.engine.gpus.uuid(device), shape.signature_length() as u64);
        let descriptor = Descriptor { gpu, length, kind: 0, input, output };
        Some(Exported { descriptor, device, staged_input, staged_output, _bounce_buffers: self.bounce_buffers })
    }

    fn export(
        &mut self,
        blocks: &'a Blocks,
        count: usize,
        must_copy: bool,
    ) -> Option<(SideDescriptor, Option<Stage<'a>>)> {
        // A rank's own block of uneven ones may be shorter than the part.
        let len = if count == 1 {
            blocks.size(0).min(self.range.end).saturating_sub(self.range.start)
        } else {
            self.range.len()
        };
        if count == 0 || len == 0 {
            return Some((SideDescriptor::zeroed(), None));
        }
        let alignment = self.shape.reducer().map_or(1, kernel_alignment);
        let usable = |side: &Side| !must_copy && side.start.is_multiple_of(alignment);
        if let Some(descriptor) = Side::in_place(blocks, self.range.start)
            .and_then(Side::as_regular)
            .filter(usable)
            .and_then(|side| self.describe(side, count, len))
        {
            return Some((descriptor, None));
        }
        if !self.may_stage {
            return None;
        }
        if self.exported && self.shape.bytes() <= DEVICE_STAGING {
            let bounce = BounceBuffer::take(self.engine, self.device)?;
            let (address, pitch) = (bounce.start as u64, self.range.len() as u64);
            let descriptor = SideDescriptor { address, pitch, bounce: bounce.name, ..Zeroable::zeroed() };
            // SAFETY: a bounce buffer has room for a side of this size, and is kept for as long as the stage.
            let memory = unsafe { Memory::borrowed(bounce.start, count * self.range.len()) };
            self.bounce_buffers.push(bounce);
            return Some((descriptor, Some(Stage { memory, blocks, count, range: self.range.clone() })));
        }
        let memory = Memory::on_device(self.engine, count * self.range.len(), self.device)?;
        let stage = Stage { memory, blocks, count, range: self.range.clone() };
        Some((self.describe(stage.side(), count, len)?, Some(stage)))
    }

    fn describe(&mut self, side: Side, count: usize, len: usize) -> Option<SideDescriptor> {
        let reach = 0..((count - 1) * side.pitch + len) as i64;
        let export = if self.exported { self.engine.gpus.export(side.start, reach)? } else { Export::zeroed() };
        Some(SideDescriptor {
            address: side.start as u64,
            pitch: side.pitch as u64,
            export,
            bounce: Zeroable::zeroed(),
        })
    }
}
