//! Describing a device buffer so that another process on the node can map it.

use crate::Engine;
use crate::memory::Buffer;
use crate::naming::Peer;
use crate::p2p::wire::{LONGEST_TAIL, split};
use crate::report::Finding;
use bytemuck::{Pod, Zeroable};
use rankwire_datatype::Layout;
use rankwire_gpu::{Device, Export, Imported, Place, Span};

/// Followed by the layout's bytes, unless the buffer is one run.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Exposure {
    export: Export,
    offset: u64,
}

/// Another process's buffer, mapped here.
pub(super) struct Mapped {
    memory: Imported,
    layout: Option<Layout>,
    offset: u64,
    onto: Device,
}

impl Mapped {
    pub fn span(&self) -> Span<'_> {
        Span {
            address: self.memory.address(),
            layout: self.layout.as_ref(),
            offset: self.offset,
            place: Place::Device(self.onto),
        }
    }
}

impl Engine {
    /// `None` if the memory cannot be exported, or its layout is too long for a packet.
    pub(super) fn expose(&mut self, buffer: &Buffer) -> Option<Vec<u8>> {
        let Span { address, layout, offset, .. } = buffer.span(0);
        let layout = layout.map_or(&[][..], Layout::as_bytes);
        let export = (layout.len() <= LONGEST_TAIL).then(|| self.gpus.export(address, buffer.reach()))??;
        Some([bytemuck::bytes_of(&Exposure { export, offset }), layout].concat())
    }

    /// `None`, with the reason recorded, if that memory cannot be used from `onto`.
    pub(super) fn map_exposed(&mut self, owner: Peer, exposure: &[u8], onto: Device) -> Option<Mapped> {
        let (Exposure { export, offset }, layout) = split(exposure).ok()?;
        let layout = if layout.is_empty() { None } else { Some(Layout::from_bytes(layout).ok()?) };
        match self.gpus.import(owner.0.into(), &export, onto) {
            Ok(memory) => Some(Mapped { memory, layout, offset, onto }),
            Err(refusal) => {
                if refusal.is_lasting() {
                    self.record(Finding::fails(
                        "GPU IPC",
                        Some(owner),
                        refusal.to_string(),
                        "staging through the host",
                    ));
                }
                None
            }
        }
    }
}
