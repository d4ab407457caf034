//! Says where an address is. This runs for every buffer of every call, so the driver is asked only when it must be.
//!
//! The driver is asked every time, since a program may start CUDA, or free and allocate, at any time. But of a recent
//! allocation it is asked only whether that still exists, which is several times quicker.

use crate::driver::{Allocation, Context, Driver, MemoryKind};
use crate::gpus::state::{Gpus, Slot};
use crate::span::{Device, Place};

const RECENT_ALLOCATIONS: usize = 8;

impl Gpus {
    #[inline]
    pub fn locate(&mut self, address: usize) -> Place {
        if self.locator.attention.fired() { self.ask_drivers(address) } else { Place::Host }
    }

    /// If not, every address is on the host.
    #[inline]
    pub fn may_have_driver(&self) -> bool {
        self.locator.attention.fired()
    }

    /// True only if [`locate`](Self::locate) would answer "host", and nearly always then. It costs less otherwise.
    #[inline]
    pub fn is_on_host(&mut self, address: usize) -> bool {
        !self.locator.attention.fired() || self.asks_if_on_host(address)
    }

    #[inline(never)]
    fn asks_if_on_host(&mut self, address: usize) -> bool {
        self.find_recent(address).is_none() && self.locator.is_on_host(address)
    }

    fn find_recent(&self, address: usize) -> Option<usize> {
        self.recent.iter().position(|(_, allocation)| allocation.covers(address, 1))
    }

    #[inline(never)]
    fn ask_drivers(&mut self, address: usize) -> Place {
        self.device_allocation(address).map_or(Place::Host, |(device, _)| Place::Device(device))
    }

    /// `None` for an address on the host.
    #[inline]
    pub(crate) fn device_allocation(&mut self, address: usize) -> Option<(Device, Allocation)> {
        if let Some(index) = self.find_recent(address) {
            let (device, allocation) = self.recent[index];
            if self.slot(device).driver.still_has(&allocation) {
                return Some((device, allocation));
            }
            self.recent.remove(index);
        }
        let known = self.locator.drivers().iter().find_map(|&driver| Some((driver, driver.allocation(address)?)));
        let (driver, allocation) = known.filter(|(_, allocation)| allocation.kind != MemoryKind::Pinned)?;
        let device = match allocation.context {
            Some(context) => self.device_with(driver, context),
            None => self.primary_device(driver, allocation.ordinal),
        };
        if allocation.kind == MemoryKind::Device && allocation.id != 0 {
            self.recent.truncate(RECENT_ALLOCATIONS - 1);
            self.recent.insert(0, (device, allocation));
        }
        Some((device, allocation))
    }

    /// The device of a GPU's primary context, which serves for memory that has no context.
    pub(crate) fn primary_device(&mut self, driver: &'static dyn Driver, ordinal: u32) -> Device {
        let fits =
            |slot: &Slot| slot.retained && std::ptr::addr_eq(slot.driver, driver) && slot.context.ordinal() == ordinal;
        if let Some(index) = self.slots.iter().position(fits) {
            return Device(index as u32);
        }
        let primary = driver.retain(ordinal).ok();
        // With no context to be had, the first use of the device fails with the driver's reason.
        let device = self.device_with(driver, primary.unwrap_or(Context::none(ordinal)));
        self.slots[device.0 as usize].retained = primary.is_some();
        device
    }

    pub(crate) fn device_with(&mut self, driver: &'static dyn Driver, context: Context) -> Device {
        let known =
            self.slots.iter().position(|slot| std::ptr::addr_eq(slot.driver, driver) && slot.context == context);
        Device(known.unwrap_or_else(|| {
            let uuid = driver.uuid(context.ordinal()).unwrap_or_default();
            self.slots.push(Slot { driver, context, retained: false, uuid, gpu: None });
            self.slots.len() - 1
        }) as u32)
    }
}
