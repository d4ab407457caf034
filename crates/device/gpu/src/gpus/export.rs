//! Describes device memory so that another process on this machine can map it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use crate::capability::Capability;
use crate::context::gpu::Gpu;
use crate::driver::{Allocation, IpcHandle, MemoryKind};
use crate::error::Result;
use crate::gpus::state::Gpus;
use crate::handle::{Export, Region};

const REMEMBERED_HANDLES: usize = 4096;

impl Gpu {
    fn exported_canary(&mut self) -> Option<(Region, u64)> {
        if self.exports.canary.is_none() {
            let export = || -> Result<_> {
                let (canary, seed) = self.guard.canary()?;
                Ok((region(&canary, self.driver.export(self.guard.context, canary.base)?), seed))
            };
            let outcome = match self.process.settings.gpu_ipc {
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
            (&mut self.exports.handles, || self.driver.export(self.guard.context, allocation.base).ok());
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
        // An allocation that has been exported before shows that there has been no reset since.
        let is_known =
            self.slot(device).gpu.as_ref().is_some_and(|gpu| gpu.exports.handles.contains_key(&allocation.id));
        let (uuid, gpu) = (self.uuid(device), if is_known { self.gpu(device) } else { self.checked_gpu(device) }.ok()?);
        let (canary, seed) = gpu.exported_canary()?;
        let buffer = region(&allocation, gpu.handle(&allocation)?);
        let (driver, (sentinel, _)) = (gpu.driver, gpu.guard.canary().ok()?);
        let port = self.imports.monitor().map_or(0, |monitor| {
            monitor.watch([(canary.name(), sentinel), (buffer.name(), allocation)], driver);
            monitor.port()
        });
        Some(Export { buffer, address: address as u64, canary, seed, vendor: driver.vendor() as u32, port, uuid })
    }
}
