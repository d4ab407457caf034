//! Pinned shared memory where a rank leaves a side that it cannot export, for a worker's kernel to reach over the bus.
//!
//! The rank's own copies in and out use the copy engines, so the compute engine never changes hands.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rankwire_engine::{Engine, SharedAddress, SharedMemory};
use rankwire_gpu::Device;

use crate::tuning::DEVICE_STAGING;

/// The process's own two buffers, one for each side of a call, and the other ranks' that it has mapped.
#[derive(Default)]
struct Pool {
    idle: RefCell<Vec<SharedAddress>>,
    made: Cell<usize>,
    /// Set once memory could not be had or pinned.
    is_unusable: Cell<bool>,
    mapped: RefCell<Vec<SharedMemory>>,
}

const SIDES: usize = 2;

/// Room for a side of up to [`DEVICE_STAGING`] bytes, held for one call.
pub struct BounceBuffer {
    pub name: SharedAddress,
    pub start: usize,
    pool: Rc<Pool>,
}

impl BounceBuffer {
    /// `None` if memory cannot be pinned, or other threads hold both.
    pub fn take(engine: &mut Engine, device: Device) -> Option<Self> {
        let pool = engine.extension::<Pool>();
        if pool.is_unusable.get() {
            return None;
        }
        if pool.idle.borrow().is_empty() && pool.made.get() < SIDES {
            let mut memory =
                engine.transport.share(DEVICE_STAGING as u64).inspect_err(|_| pool.is_unusable.set(true)).ok()?;
            memory.outlive_owner();
            pool.made.update(|made| made + 1);
            pool.idle.borrow_mut().push(memory.address());
            pool.mapped.borrow_mut().push(memory);
        }
        let name = pool.idle.borrow_mut().pop()?;
        let start = pinned(engine, &pool, name, device)?;
        Some(Self { name, start, pool })
    }
}

impl Drop for BounceBuffer {
    fn drop(&mut self) {
        self.pool.idle.borrow_mut().push(self.name);
    }
}

/// The address at which `device` reaches any rank's bounce buffer.
pub fn device_address(engine: &mut Engine, name: SharedAddress, device: Device) -> Option<usize> {
    let pool = engine.extension::<Pool>();
    let start = pinned(engine, &pool, name, device)?;
    engine.gpus.mapped_address(device, start)
}

fn pinned(engine: &mut Engine, pool: &Pool, name: SharedAddress, device: Device) -> Option<usize> {
    let mut mapped = pool.mapped.borrow_mut();
    if !mapped.iter().any(|memory| memory.address() == name) {
        mapped.push(engine.transport.map(name).ok()?);
    }
    let start = mapped.iter().find(|memory| memory.address() == name)?.start() as usize;
    // SAFETY: the mapping lives as long as the engine, whose drop first rests the GPUs.
    let is_pinned = !pool.is_unusable.get() && unsafe { engine.gpus.register(device, start, name.size() as usize) };
    pool.is_unusable.set(!is_pinned);
    is_pinned.then_some(start)
}
