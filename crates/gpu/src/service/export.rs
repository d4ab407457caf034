//! Describes device memory so that another process on this machine can map it.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::Gpus;
use super::gpu::Gpu;
use crate::driver::{Allocation, IpcHandle, MemoryKind};
use crate::{Capability, Vendor};

const REMEMBERED_HANDLES: usize = 4096;

/// One allocation, in its owner's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Region {
    pub handle: IpcHandle,
    /// Tells this allocation from any other that has had its address.
    pub id: u64,
    pub base: u64,
    pub size: u64,
}

/// What a peer needs to [import](Gpus::import) a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Export {
    pub(super) buffer: Region,
    pub(super) address: u64,
    pub(super) canary: Region,
    pub(super) seed: u64,
    pub(super) vendor: u64,
    pub(super) uuid: [u8; 16],
}

impl Export {
    /// The GPU that holds the buffer.
    pub fn uuid(&self) -> [u8; 16] {
        self.uuid
    }

    pub fn vendor(&self) -> Vendor {
        if self.vendor == Vendor::Cuda as u64 { Vendor::Cuda } else { Vendor::Rocm }
    }
}

#[derive(Default)]
pub struct Exports {
    /// By allocation id. A refusal is remembered too.
    handles: HashMap<u64, Option<IpcHandle>>,
    /// Once tried: the canary and its seed, if it could be exported.
    canary: Option<Option<(Region, u64)>>,
}

impl Gpu {
    fn exported_canary(&mut self) -> Option<(Region, u64)> {
        if self.exports.canary.is_none() {
            let export = || -> crate::Result<_> {
                let (canary, seed) = self.lease.canary()?;
                Ok((region(&canary, self.driver.export(self.lease.context, canary.base)?), seed))
            };
            let outcome = match self.shared.settings.gpu_ipc {
                true => export().map_err(|error| error.to_string()),
                false => Err("RANKWIRE_GPU_IPC is off".into()),
            };
            self.exports.canary = Some(outcome.as_ref().ok().copied());
            self.note(Capability::Export, outcome.map(|_| "the driver gave a handle"));
        }
        self.exports.canary.flatten()
    }

    fn handle(&mut self, allocation: &Allocation) -> Option<IpcHandle> {
        let (handles, export) =
            (&mut self.exports.handles, || self.driver.export(self.lease.context, allocation.base).ok());
        if handles.len() == REMEMBERED_HANDLES {
            handles.clear();
        }
        if allocation.id == 0 { export() } else { *handles.entry(allocation.id).or_insert_with(export) }
    }
}

fn region(allocation: &Allocation, handle: IpcHandle) -> Region {
    let id = match allocation.id {
        0 => BuildHasherDefault::<DefaultHasher>::new().hash_one(handle.0),
        id => id,
    };
    Region { handle, id, base: allocation.base as u64, size: allocation.size as u64 }
}

impl Gpus {
    /// Describes the bytes at `address` plus `span`. `None` unless they lie in one allocation that can be shared,
    /// which managed, pool and virtual memory cannot.
    pub fn export(&mut self, address: usize, span: Range<i64>) -> Option<Export> {
        let first = address.wrapping_add(span.start as usize);
        let len = span.end.checked_sub(span.start)?.try_into().ok()?;
        let can_share = |it: &Allocation| it.kind == MemoryKind::Device && it.covers(first, len);
        let (device, allocation) = self.device_allocation(first).filter(|(_, it)| can_share(it))?;
        let (uuid, gpu) = (self.uuid(device), self.checked_gpu(device).ok()?);
        let (canary, seed) = gpu.exported_canary()?;
        let buffer = region(&allocation, gpu.handle(&allocation)?);
        Some(Export { buffer, address: address as u64, canary, seed, vendor: gpu.driver.vendor() as u64, uuid })
    }
}
