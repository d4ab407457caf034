//! [`Gpus`]: everything that an engine asks of the GPUs.
//!
//! It has no threads, and makes nothing on a device until a buffer there is used. Work goes on streams of our own and
//! is followed by [`Ticket`]s. A call waits only where its name says so, or for a copy of its own that a staging
//! limit or the driver makes it wait for. Copies are not ordered with each other, except that reductions and copies
//! within one device run in the order given.

mod burst;
mod copy;
mod export;
mod gpu;
mod hold;
mod import;
mod lane;
mod launch;
mod lease;
mod locate;
mod mappings;
mod order;
mod pool;
mod reduce;
mod register;
mod rows;
mod sign;
mod span;

use std::rc::Rc;

use rankwire_settings::Settings;

use crate::driver::{Attribute, Context, Driver};
use crate::{Finding, Result, Vendor};
pub use export::Export;
use gpu::{Gpu, Shared};
pub use hold::{ProgramStream, Turn};
pub use lane::Ticket;
pub use mappings::Imported;
pub use pool::{Pinned, Scratch};
pub use span::Span;

/// A GPU, as this process reaches it. Two contexts on one GPU are two devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Device(u32);

/// Managed memory is on a device; pinned memory is on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Host,
    Device(Device),
}

impl Place {
    #[inline]
    pub fn device(self) -> Option<Device> {
        match self {
            Self::Host => None,
            Self::Device(device) => Some(device),
        }
    }
}

/// A device on which the program has a buffer.
struct Slot {
    driver: &'static dyn Driver,
    context: Context,
    /// Whether this is a primary context that we hold.
    retained: bool,
    uuid: [u8; 16],
    /// Made on first use, and again after a reset.
    gpu: Option<Gpu>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.retained {
            // SAFETY: we retained it, and whatever outlives it checks its lease before use.
            unsafe { self.driver.release(self.context) }
        }
    }
}

pub struct Gpus {
    locator: locate::Locator,
    imports: import::Imports,
    registered: Vec<register::Registered>,
    slots: Vec<Slot>,
    shared: Rc<Shared>,
}

impl Gpus {
    pub fn new(settings: &Settings) -> Self {
        Self {
            locator: locate::Locator::new(settings.gpu),
            imports: import::Imports::new(settings),
            registered: Vec::new(),
            slots: Vec::new(),
            shared: Rc::new(Shared::new(settings)),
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

    /// Says whether this is the only process that uses the device. If so, short uploads take the quickest way rather
    /// than the one that avoids a context switch.
    pub fn set_alone(&mut self, device: Device, alone: bool) {
        if let Ok(gpu) = self.gpu(device) {
            gpu.alone = alone;
        }
    }

    /// Each capability that has been tried so far.
    pub fn findings(&self) -> Vec<Finding> {
        self.shared.findings.borrow().clone()
    }

    /// Once this is true, the data is there for the host and for any stream. Poll it to make progress.
    #[inline]
    pub fn done(&mut self, ticket: Ticket) -> Result<bool> {
        ticket.device().map_or(Ok(true), |device| self.gpu(device)?.done(ticket))
    }

    pub fn wait(&mut self, ticket: Ticket) -> Result<()> {
        ticket.device().map_or(Ok(()), |device| self.gpu(device)?.wait(ticket))
    }

    /// A ticket for both. If they are of different devices, this waits for the first.
    pub fn join(&mut self, first: Ticket, second: Ticket) -> Result<Ticket> {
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

    /// Gives back everything that is not in use: memory, mappings, registrations and probes. For when MPI ends, and
    /// no peer is using this process's memory. The service still works afterwards.
    pub fn rest(&mut self) {
        // Mappings and registrations go next, and no copy may still be using them.
        self.slots.iter_mut().filter_map(|slot| slot.gpu.as_mut()).for_each(|gpu| gpu.lanes.drain());
        self.imports = import::Imports::new(&self.shared.settings);
        self.registered.clear();
        self.slots.iter_mut().for_each(|slot| slot.gpu = None);
    }

    fn slot(&self, device: Device) -> &Slot {
        &self.slots[device.0 as usize]
    }

    fn gpu(&mut self, device: Device) -> Result<&mut Gpu> {
        let slot = &mut self.slots[device.0 as usize];
        Ok(match &mut slot.gpu {
            Some(gpu) => gpu,
            empty => empty.insert(Gpu::new(slot.driver, slot.context, device, self.shared.clone())?),
        })
    }

    /// The same, after replacing whatever a reset of the device has destroyed.
    fn checked_gpu(&mut self, device: Device) -> Result<&mut Gpu> {
        if self.slots[device.0 as usize].gpu.take_if(|gpu| !gpu.lease.holds()).is_some() {
            self.imports.forget_device(device);
            self.register_again(device);
        }
        self.gpu(device)
    }
}

impl Drop for Gpus {
    fn drop(&mut self) {
        self.rest();
    }
}
