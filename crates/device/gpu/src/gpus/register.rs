//! Pins shared host mappings, so that a GPU copies straight to and from them.

use std::ops::Range;

use crate::capability::Capability;
use crate::context::registered::Registered;
use crate::gpus::state::Gpus;
use crate::span::Device;

impl Gpus {
    /// Pins a mapping for all devices, and again after a reset. Copies work whether or not this succeeds.
    ///
    /// # Safety
    /// The range stays mapped until [`release_all`](Self::release_all) or the drop of `self`.
    pub unsafe fn register(&mut self, device: Device, address: usize, len: usize) -> bool {
        if self.is_registered(&(address..address + len)) {
            return true;
        }
        let Ok(gpu) = self.checked_gpu(device) else { return false };
        let outcome = match gpu.process.settings.gpu_register {
            // SAFETY: the caller keeps the range mapped until `release_all` unregisters it.
            true => unsafe { gpu.driver.register(gpu.guard.context, address, len) }.map_err(|error| error.to_string()),
            false => Err("RANKWIRE_GPU_REGISTER is off".into()),
        };
        let (works, guard) = (outcome.is_ok(), gpu.guard.clone());
        gpu.note(Capability::Registration, outcome.map(|()| "shared memory was pinned"));
        self.registered.extend(works.then(|| Registered { range: address..address + len, device, guard }));
        works
    }

    /// The address at which a device's kernels reach registered memory.
    pub fn mapped_address(&mut self, device: Device, address: usize) -> Option<usize> {
        let gpu = self.gpu(device).ok()?;
        gpu.driver.mapped_address(gpu.guard.context, address).ok()
    }

    pub(crate) fn is_registered(&self, range: &Range<usize>) -> bool {
        self.registered.iter().any(|old| old.range.start <= range.start && range.end <= old.range.end)
    }

    pub(crate) fn register_again(&mut self, device: Device) {
        let lost: Vec<_> = self.registered.extract_if(.., |old| old.device == device).collect();
        for Registered { range, .. } in &lost {
            // SAFETY: it was registered until now, so it is still mapped.
            unsafe { self.register(device, range.start, range.len()) };
        }
    }
}
