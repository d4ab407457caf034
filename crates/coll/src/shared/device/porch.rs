//! Pinned shared memory where a rank leaves a side that it cannot export, for a worker's kernel to reach over the bus.
//!
//! The rank's own copies in and out use the copy engines, so the compute engine never changes hands.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rankwire_engine::{Engine, SharedAddress, SharedMemory};
use rankwire_gpu::Device;

use crate::tuning::DEVICE_STAGING;

/// The process's own two porches, one for each side of a call, and the other ranks' that it has mapped.
#[derive(Default)]
struct Porches {
    idle: RefCell<Vec<SharedAddress>>,
    made: Cell<usize>,
    /// Set once memory could not be had or pinned.
    is_unusable: Cell<bool>,
    mapped: RefCell<Vec<SharedMemory>>,
}

const SIDES: usize = 2;

/// Room for a side of up to [`DEVICE_STAGING`] bytes, held for one call.
pub struct Porch {
    pub name: SharedAddress,
    pub start: usize,
    home: Rc<Porches>,
}

impl Porch {
    /// `None` if memory cannot be pinned, or other threads hold both.
    pub fn take(engine: &mut Engine, device: Device) -> Option<Self> {
        let home = engine.extension::<Porches>();
        if home.is_unusable.get() {
            return None;
        }
        if home.idle.borrow().is_empty() && home.made.get() < SIDES {
            let mut memory = engine.share(DEVICE_STAGING as u64).inspect_err(|_| home.is_unusable.set(true)).ok()?;
            memory.outlive_owner();
            home.made.update(|made| made + 1);
            home.idle.borrow_mut().push(memory.address());
            home.mapped.borrow_mut().push(memory);
        }
        let name = home.idle.borrow_mut().pop()?;
        let start = pinned(engine, &home, name, device)?;
        Some(Self { name, start, home })
    }
}

impl Drop for Porch {
    fn drop(&mut self) {
        self.home.idle.borrow_mut().push(self.name);
    }
}

/// The address at which `device` reaches any rank's porch.
pub fn reach(engine: &mut Engine, name: SharedAddress, device: Device) -> Option<usize> {
    let home = engine.extension::<Porches>();
    let start = pinned(engine, &home, name, device)?;
    engine.gpus.mapped_address(device, start)
}

fn pinned(engine: &mut Engine, home: &Porches, name: SharedAddress, device: Device) -> Option<usize> {
    let mut mapped = home.mapped.borrow_mut();
    if !mapped.iter().any(|memory| memory.address() == name) {
        mapped.push(engine.map(name).ok()?);
    }
    let start = mapped.iter().find(|memory| memory.address() == name)?.start() as usize;
    // SAFETY: the mapping lives as long as the engine, whose drop first rests the GPUs.
    let is_pinned = !home.is_unusable.get() && unsafe { engine.gpus.register(device, start, name.size() as usize) };
    home.is_unusable.set(!is_pinned);
    is_pinned.then_some(start)
}
