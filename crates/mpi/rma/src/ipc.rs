//! A neighbour's window in GPU memory, mapped here so that puts and gets are copies on this rank's GPU.

use crate::region::Region;
use rankwire_engine::{Engine, Peer, Place};
use rankwire_gpu::{Device, Export, Imported, Vendor};
use std::cell::RefCell;

pub(crate) struct GpuMemory {
    owner: Peer,
    export: Export,
    size: u64,
    /// For each of this rank's GPUs that has used it. The mappings last as long as the window.
    mapped: RefCell<Vec<(Device, Imported)>>,
}

impl GpuMemory {
    pub fn new(owner: Peer, export: Export, size: u64) -> Self {
        Self { owner, export, size, mapped: RefCell::default() }
    }

    /// `None` if it cannot be used from `device`, or not yet.
    pub fn region(&self, engine: &mut Engine, device: Device) -> Option<Region> {
        let mut mapped = self.mapped.borrow_mut();
        if !mapped.iter().any(|&(onto, _)| onto == device) {
            // HIP may wait for all of the device's work when it maps memory, and a one-sided call must not block.
            if engine.gpus.vendor(device) != Vendor::Cuda {
                return None;
            }
            mapped.push((device, engine.gpus.import(self.owner.0.into(), &self.export, device).ok()?));
        }
        let (_, memory) = mapped.iter().find(|&&(onto, _)| onto == device)?;
        // SAFETY: the owner exported that many bytes, and keeps them until the window, which keeps the mapping, is freed.
        Some(unsafe { Region::new(memory.address(), self.size, Place::Device(device)) })
    }
}
