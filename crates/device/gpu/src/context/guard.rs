//! Knows whether a context still holds what we made in it.
//!
//! `cudaDeviceReset` destroys our streams, modules, memory and mappings without a word, and using or freeing one
//! afterwards crashes. One allocation of ours serves as a sentinel: while the driver knows it by the same id, there has
//! been no reset. Whatever must be freed holds the guard, and frees itself only if the context is alive.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::sync::Arc;

use rankwire_settings::Settings;

use crate::context::unmapper::Unmapper;
use crate::driver::{Allocation, Context, Driver};
use crate::error::{Error, Result};
use crate::verify::{CANARY_LEN, COUNTER, Verifier};

pub struct ContextGuard {
    pub driver: &'static dyn Driver,
    pub context: Context,
    pub unmapper: Arc<Unmapper>,
    sentinel: Allocation,
    /// The seed of the pattern in the sentinel, which is also the canary, unless it had to go on the host.
    seed: Result<u64>,
    /// Freeing that must wait until no stream is waiting.
    deferred: RefCell<Vec<Freeing>>,
}

type Freeing = Box<dyn FnOnce(&dyn Driver, Context) -> Result<()>>;

impl ContextGuard {
    pub fn new(driver: &'static dyn Driver, context: Context, settings: &Settings) -> Result<Self> {
        let (base, seed) = match driver.allocate(context, CANARY_LEN) {
            Ok(canary) => {
                let seed = std::hash::RandomState::new().hash_one(canary) | 1;
                // SAFETY: that is a canary's length.
                unsafe { Verifier::new(driver, context)?.fill(canary, seed) }?;
                (canary, Ok(seed))
            }
            Err(error) if error.is_out_of_memory() => (driver.allocate_host(context, 1)?, Err(error)),
            Err(error) => return Err(error),
        };
        let sentinel = driver.allocation(base).ok_or(Error::Missing("record of its own allocations"))?;
        let sentinel = Allocation { base, ..sentinel };
        Ok(Self {
            driver,
            context,
            unmapper: Unmapper::new(driver, context, sentinel, settings.gpu_idle_mappings.0),
            sentinel,
            seed,
            deferred: RefCell::default(),
        })
    }

    pub fn is_alive(&self) -> bool {
        self.driver.still_has(&self.sentinel)
    }

    /// Frees something that was made under this guard, as soon as that cannot wait for ever.
    pub fn free(&self, freeing: impl FnOnce(&dyn Driver, Context) -> Result<()> + 'static) {
        self.deferred.borrow_mut().push(Box::new(freeing));
        if !self.has_waiting_streams() {
            self.free_deferred();
        }
    }

    fn free_deferred(&self) {
        let deferred = self.deferred.take();
        if self.is_alive() {
            deferred.into_iter().for_each(|freeing| drop(freeing(self.driver, self.context)));
        }
    }

    /// Whether an MPI call in one of the program's streams may be waiting for another rank. Nothing that waits for the
    /// whole device, such as loading a kernel or freeing memory, is done meanwhile: that rank may be waiting for us.
    pub fn has_waiting_streams(&self) -> bool {
        self.unmapper.has_waiting_streams()
    }

    /// A word of device memory for kernels to count in, which is zero between kernels.
    pub fn counter(&self) -> Result<usize> {
        self.canary().map(|(canary, _)| canary.base + COUNTER)
    }

    pub fn canary(&self) -> Result<(Allocation, u64)> {
        self.seed.clone().map(|seed| (self.sentinel, seed))
    }
}

impl Drop for ContextGuard {
    fn drop(&mut self) {
        let Self { driver, context, sentinel: Allocation { base, .. }, .. } = *self;
        self.unmapper.finish();
        self.free_deferred();
        if self.is_alive() {
            // SAFETY: the allocation is ours and still exists.
            let _ =
                unsafe { if self.seed.is_ok() { driver.free(context, base) } else { driver.free_host(context, base) } };
        }
    }
}
