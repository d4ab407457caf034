//! [`Gpus`] itself: the devices in use, and the calls that only pass on to one of them.

use std::rc::Rc;

use rankwire_settings::{Finding, Settings};

use crate::context::gpu::Gpu;
use crate::context::pool::{Pinned, Scratch};
use crate::context::process::ProcessState;
use crate::context::registered::Registered;
use crate::context::streams::WorkToken;
use crate::driver::{Allocation, Attribute, Context, Driver, Vendor};
use crate::error::Result;
use crate::ipc::imports::Imports;
use crate::locator::Locator;
use crate::span::Device;

/// A device on which the program has a buffer.
pub struct Slot {
    pub(crate) driver: &'static dyn Driver,
    pub(crate) context: Context,
    /// Whether this is a primary context that we hold.
    pub(crate) retained: bool,
    pub(crate) uuid: [u8; 16],
    /// Made on first use, and again after a reset.
    pub(crate) gpu: Option<Gpu>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.retained {
            // SAFETY: we retained it, and whatever outlives it checks its guard before use.
            unsafe { self.driver.release(self.context) }
        }
    }
}

pub struct Gpus {
    pub(crate) locator: Locator,
    /// Where buffers have lately been found, the newest first.
    pub(crate) recent: Vec<(Device, Allocation)>,
    pub(crate) imports: Imports,
    pub(crate) registered: Vec<Registered>,
    pub(crate) slots: Vec<Slot>,
    pub(crate) process: Rc<ProcessState>,
}

impl Gpus {
    pub fn new(settings: &Settings) -> Self {
        Self {
            locator: Locator::new(settings.gpu),
            recent: Vec::new(),
            imports: Imports::new(settings),
            registered: Vec::new(),
            slots: Vec::new(),
            process: Rc::new(ProcessState::new(settings)),
        }
    }

    /// The same in every process.
    pub fn uuid(&self, device: Device) -> [u8; 16] {
        self.slot(device).uuid
    }

    pub fn vendor(&self, device: Device) -> Vendor {
        self.slot(device).driver.vendor()
    }

    /// Whether the GPU shares the host's memory, as a Jetson's does.
    pub fn integrated(&self, device: Device) -> bool {
        let slot = self.slot(device);
        slot.driver.attribute(slot.context.ordinal(), Attribute::Integrated) == Some(1)
    }

    /// Makes the device ready for a call's work, after a reset too. `alone` says that no other process uses it, so that
    /// short uploads take the quickest way rather than the one that avoids a context switch.
    pub fn prepare(&mut self, device: Device, alone: bool) -> Result<()> {
        self.checked_gpu(device).map(|gpu| gpu.alone = alone)
    }

    /// A token for all the work that has been started on the device.
    pub fn all_work(&self, device: Device) -> WorkToken {
        self.slot(device).gpu.as_ref().map_or(WorkToken::DONE, |gpu| {
            gpu.streams.all_work(gpu.resident.as_ref().map_or(0, |resident| resident.issued))
        })
    }

    /// Each capability that has been tried so far.
    pub fn findings(&self) -> Vec<Finding<String>> {
        self.process.findings.borrow().clone()
    }

    /// Once this is true, the data is there for the host and for any stream. Poll it to make progress.
    #[inline]
    pub fn done(&mut self, token: WorkToken) -> Result<bool> {
        token.device().map_or(Ok(true), |device| self.gpu(device)?.done(token))
    }

    pub fn wait(&mut self, token: WorkToken) -> Result<()> {
        token.device().map_or(Ok(()), |device| self.gpu(device)?.wait(token))
    }

    /// A token for both. If they are of different devices, this waits for the first.
    pub fn join(&mut self, first: WorkToken, second: WorkToken) -> Result<WorkToken> {
        first.merge(second).map_or_else(|| self.wait(first).map(|()| second), Ok)
    }

    /// Host memory that the device copies at full speed, or pageable memory if no more can be pinned.
    pub fn pinned(&mut self, device: Device, len: usize) -> Result<Pinned> {
        self.gpu(device)?.pinned(len)
    }

    /// Device memory that can be exported.
    pub fn scratch(&mut self, device: Device, len: usize) -> Result<Scratch> {
        self.gpu(device)?.scratch(len)
    }

    /// The same, where a running kernel must see what other GPUs write.
    pub fn coherent_scratch(&mut self, device: Device, len: usize) -> Result<Scratch> {
        self.gpu(device)?.coherent_scratch(len)
    }

    /// Whether this process takes turns with others on the GPU, if any share it.
    pub fn is_time_sliced(&mut self, device: Device) -> bool {
        self.gpu(device).is_ok_and(|gpu| gpu.time_sliced)
    }

    /// As `is_time_sliced`, for a GPU that another rank is known to use. The first answer becomes a finding.
    pub fn takes_turns(&mut self, device: Device) -> bool {
        let Ok(gpu) = self.gpu(device) else { return false };
        if !std::mem::replace(&mut gpu.is_known_shared, true) {
            let outcome = if gpu.time_sliced { Err("MPS is not running".into()) } else { Ok("its ranks run at once") };
            gpu.note(crate::Capability::Sharing, outcome);
        }
        gpu.time_sliced
    }

    /// Gives back everything that is not in use: memory, mappings, registrations and probes. For when MPI ends, and
    /// no peer is using this process's memory. Everything still works afterwards.
    pub fn release_all(&mut self) {
        // Mappings and registrations go next, and no copy may still be using them.
        self.slots.iter_mut().filter_map(|slot| slot.gpu.as_mut()).for_each(|gpu| {
            gpu.guard.unmapper.forget_streams();
            gpu.streams.drain();
            gpu.resident = None;
        });
        self.imports = Imports::new(&self.process.settings);
        self.registered.clear();
        self.slots.iter_mut().for_each(|slot| slot.gpu = None);
    }

    pub(crate) fn slot(&self, device: Device) -> &Slot {
        &self.slots[device.0 as usize]
    }

    pub(crate) fn gpu(&mut self, device: Device) -> Result<&mut Gpu> {
        let slot = &mut self.slots[device.0 as usize];
        Ok(match &mut slot.gpu {
            Some(gpu) => gpu,
            empty => empty.insert(Gpu::new(slot.driver, slot.context, device, self.process.clone())?),
        })
    }

    /// The same, after replacing whatever a reset of the device has destroyed.
    pub(crate) fn checked_gpu(&mut self, device: Device) -> Result<&mut Gpu> {
        if let Some(lost) = self.slots[device.0 as usize].gpu.take_if(|gpu| !gpu.guard.is_alive()) {
            self.imports.cache.forget_device(device);
            // A close from before the reset must not meet a new mapping at its address.
            lost.guard.unmapper.catch_up();
            drop(lost);
            self.register_again(device);
        }
        self.gpu(device)
    }
}

impl Drop for Gpus {
    fn drop(&mut self) {
        self.release_all();
    }
}
