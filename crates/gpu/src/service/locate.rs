//! Says where an address is. This runs for every buffer of every call, so the driver is asked only when it must be.
//!
//! The driver's answers are never cached: a program may start CUDA, or free and allocate, at any time.

use std::ops::Range;

use super::{Device, Gpus, Place, Slot};
use crate::driver::{Allocation, Context, Driver, MemoryKind, Vendor};
use crate::loader::{Watch, loaded_libraries};

pub struct Locator {
    /// Fires whenever there is more to do than answer "host".
    attention: Watch,
    libraries: Watch,
    drivers: Vec<&'static dyn Driver>,
    heap_start: usize,
}

impl Locator {
    pub fn new(enabled: bool) -> Self {
        let attention = if enabled { Watch::always() } else { Watch::never() };
        Self { attention, libraries: Watch::always(), drivers: Vec::new(), heap_start: usize::MAX }
    }

    #[cold]
    fn find_drivers(&mut self) {
        let libraries = loaded_libraries();
        self.libraries = Watch::after(&libraries);
        let open =
            |vendor: Vendor| libraries.iter().filter(|path| vendor.owns(path)).find_map(|path| vendor.open(path).ok());
        self.drivers = Vendor::ALL.into_iter().filter_map(open).collect();
        self.attention = if self.drivers.is_empty() { Watch::after(&libraries) } else { Watch::always() };
        if !self.drivers.is_empty() && self.heap_start == usize::MAX {
            self.heap_start = heap_start().unwrap_or_else(heap_end);
        }
    }

    /// No driver puts device memory in the C heap or in the live part of this thread's stack.
    fn is_surely_host(&self, address: usize) -> bool {
        thread_local!(static STACK: Range<usize> = stack().unwrap_or_default());
        let here = &raw const address as usize;
        (self.heap_start..heap_end()).contains(&address)
            || STACK.with(|stack| stack.contains(&here) && (here..stack.end).contains(&address))
    }

    #[inline(never)]
    fn is_on_host(&mut self, address: usize) -> bool {
        self.drivers().is_empty()
            || self.is_surely_host(address)
            || self.drivers.iter().all(|driver| driver.is_on_host(address))
    }

    fn drivers(&mut self) -> &[&'static dyn Driver] {
        if self.attention.fired() && self.libraries.fired() {
            self.find_drivers();
        }
        &self.drivers
    }
}

fn heap_start() -> Option<usize> {
    const START_BRK: usize = 47;
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // The second field is a name in brackets that may hold anything.
    stat.rsplit_once(") ")?
        .1
        .split(' ')
        .nth(START_BRK - 3)?
        .parse()
        .ok()
        .filter(|&start| start != 0 && !emulated(start))
}

/// Under an emulator the kernel's figure is the emulator's own.
fn emulated(start: usize) -> bool {
    heap_end().checked_sub(start).is_none_or(|len| len > 1 << 30)
}

fn heap_end() -> usize {
    // SAFETY: asking for no more memory changes nothing.
    usize::try_from(unsafe { libc::sbrk(0) } as isize).unwrap_or(0)
}

fn stack() -> Option<Range<usize>> {
    let (mut attributes, mut start, mut len) = (std::mem::MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only once they have been filled in.
    unsafe {
        (libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0).then(|| {
            libc::pthread_attr_getstack(attributes.as_ptr(), &raw mut start, &raw mut len);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            start as usize..start as usize + len
        })
    }
}

impl Gpus {
    #[inline]
    pub fn locate(&mut self, address: usize) -> Place {
        if self.locator.attention.fired() { self.ask_drivers(address) } else { Place::Host }
    }

    /// Whether [`locate`](Self::locate) would answer "host". It costs less where the answer is no.
    #[inline]
    pub fn is_on_host(&mut self, address: usize) -> bool {
        !self.locator.attention.fired() || self.locator.is_on_host(address)
    }

    #[inline(never)]
    fn ask_drivers(&mut self, address: usize) -> Place {
        self.device_allocation(address).map_or(Place::Host, |(device, _)| Place::Device(device))
    }

    /// `None` for an address on the host.
    #[inline]
    pub(super) fn device_allocation(&mut self, address: usize) -> Option<(Device, Allocation)> {
        if self.locator.drivers().is_empty() || self.locator.is_surely_host(address) {
            return None;
        }
        let known = self.locator.drivers.iter().find_map(|&driver| Some((driver, driver.allocation(address)?)));
        let (driver, allocation) = known.filter(|(_, allocation)| allocation.kind != MemoryKind::Pinned)?;
        let device = match allocation.context {
            Some(context) => self.device_with(driver, context),
            None => self.primary_device(driver, allocation.ordinal),
        };
        Some((device, allocation))
    }

    /// The device of a GPU's primary context, which serves for memory that has no context.
    pub(super) fn primary_device(&mut self, driver: &'static dyn Driver, ordinal: u32) -> Device {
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

    pub(super) fn device_with(&mut self, driver: &'static dyn Driver, context: Context) -> Device {
        let known =
            self.slots.iter().position(|slot| std::ptr::addr_eq(slot.driver, driver) && slot.context == context);
        Device(known.unwrap_or_else(|| {
            let uuid = driver.uuid(context.ordinal()).unwrap_or_default();
            self.slots.push(Slot { driver, context, retained: false, uuid, gpu: None });
            self.slots.len() - 1
        }) as u32)
    }
}
