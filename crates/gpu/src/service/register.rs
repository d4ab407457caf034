//! Pins shared host mappings, so that a GPU copies straight to and from them.

use std::ops::Range;
use std::rc::Rc;

use super::lease::Lease;
use super::{Device, Gpus};
use crate::Capability;

pub struct Registered {
    range: Range<usize>,
    device: Device,
    lease: Rc<Lease>,
}

impl Drop for Registered {
    fn drop(&mut self) {
        if self.lease.holds() {
            // SAFETY: we registered it, and its owner has finished with it.
            let _ = unsafe { self.lease.driver.unregister(self.lease.context, self.range.start) };
        }
    }
}

impl Gpus {
    /// Pins a mapping for all devices, and again after a reset. Copies work whether or not this succeeds.
    ///
    /// # Safety
    /// The range stays mapped until the service [rests](Self::rest) or is dropped.
    pub unsafe fn register(&mut self, device: Device, address: usize, len: usize) -> bool {
        if self.is_registered(&(address..address + len)) {
            return true;
        }
        let Ok(gpu) = self.checked_gpu(device) else { return false };
        let outcome = match gpu.shared.settings.gpu_register {
            // SAFETY: the caller's contract.
            true => unsafe { gpu.driver.register(gpu.lease.context, address, len) }.map_err(|error| error.to_string()),
            false => Err("RANKWIRE_GPU_REGISTER is off".into()),
        };
        let (works, lease) = (outcome.is_ok(), gpu.lease.clone());
        gpu.note(Capability::Registration, outcome.map(|()| "shared memory was pinned"));
        self.registered.extend(works.then(|| Registered { range: address..address + len, device, lease }));
        works
    }

    /// The address at which a device's kernels reach registered memory.
    pub fn mapped_address(&mut self, device: Device, address: usize) -> Option<usize> {
        let gpu = self.gpu(device).ok()?;
        gpu.driver.mapped_address(gpu.lease.context, address).ok()
    }

    pub(super) fn is_registered(&self, range: &Range<usize>) -> bool {
        self.registered.iter().any(|old| old.range.start <= range.start && range.end <= old.range.end)
    }

    pub(super) fn register_again(&mut self, device: Device) {
        let lost: Vec<_> = self.registered.extract_if(.., |old| old.device == device).collect();
        for Registered { range, .. } in &lost {
            // SAFETY: it was registered until now, so it is still mapped.
            unsafe { self.register(device, range.start, range.len()) };
        }
    }
}
