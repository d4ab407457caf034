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
    /// The range stays mapped until it is [unregistered](Self::unregister) or the service is dropped.
    pub unsafe fn register(&mut self, device: Device, address: usize, len: usize) -> bool {
        if self.registered.iter().any(|old| old.range.start <= address && address + len <= old.range.end) {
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

    /// Undoes [`register`](Self::register), if it succeeded for this address. No copy may be using the range.
    pub fn unregister(&mut self, address: usize) {
        self.registered.retain(|old| old.range.start != address);
    }

    pub(super) fn register_again(&mut self, device: Device) {
        let lost: Vec<_> = self.registered.extract_if(.., |old| old.device == device).collect();
        for Registered { range, .. } in &lost {
            // SAFETY: its owner has not unregistered it, so it is still mapped.
            unsafe { self.register(device, range.start, range.len()) };
        }
    }
}
