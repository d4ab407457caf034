//! Knows whether a context still holds what we made in it.
//!
//! `cudaDeviceReset` destroys our streams, modules, memory and mappings without a word, and using or freeing one
//! afterwards crashes. One allocation of ours serves as a witness: while the driver knows it by the same id, there has
//! been no reset. Everything that must be freed holds the lease, and frees itself only if the lease holds.

use std::cell::{Cell, RefCell};
use std::hash::BuildHasher;

use crate::driver::{Allocation, Context, Driver};
use crate::proof::{CANARY_LEN, Prover};
use crate::{Error, Result};

pub struct Lease {
    pub driver: &'static dyn Driver,
    pub context: Context,
    witness: Allocation,
    /// The seed of the pattern in the witness, which is also the canary, unless it had to go on the host.
    seed: Result<u64>,
    held_streams: Cell<usize>,
    /// Freeing that must wait until no stream is held.
    put_off: RefCell<Vec<Freeing>>,
}

type Freeing = Box<dyn FnOnce(&dyn Driver, Context) -> Result<()>>;

impl Lease {
    pub fn new(driver: &'static dyn Driver, context: Context) -> Result<Self> {
        let (base, seed) = match driver.allocate(context, CANARY_LEN) {
            Ok(canary) => {
                let seed = std::hash::RandomState::new().hash_one(canary) | 1;
                // SAFETY: that is a canary's length.
                unsafe { Prover::new(driver, context)?.fill(canary, seed) }?;
                (canary, Ok(seed))
            }
            Err(error) if error.is_out_of_memory() => (driver.allocate_host(context, 1)?, Err(error)),
            Err(error) => return Err(error),
        };
        let witness = driver.allocation(base).ok_or(Error::Missing("record of its own allocations"))?;
        Ok(Self {
            driver,
            context,
            witness: Allocation { base, ..witness },
            seed,
            held_streams: Cell::new(0),
            put_off: RefCell::default(),
        })
    }

    pub fn holds(&self) -> bool {
        self.driver.still_has(&self.witness)
    }

    /// Frees something that was made under this lease, as soon as that cannot wait for ever.
    pub fn free(&self, freeing: impl FnOnce(&dyn Driver, Context) -> Result<()> + 'static) {
        if self.is_holding_streams() {
            self.put_off.borrow_mut().push(Box::new(freeing));
        } else if self.holds() {
            let _ = freeing(self.driver, self.context);
        }
    }

    pub fn is_holding_streams(&self) -> bool {
        self.held_streams.get() > 0
    }

    pub fn hold_stream(&self) {
        self.held_streams.update(|held| held + 1);
    }

    pub fn release_stream(&self) {
        self.held_streams.update(|held| held - 1);
        if !self.is_holding_streams() {
            self.put_off.take().into_iter().for_each(|freeing| self.free(freeing));
        }
    }

    pub fn canary(&self) -> Result<(Allocation, u64)> {
        self.seed.clone().map(|seed| (self.witness, seed))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Self { driver, context, witness: Allocation { base, .. }, .. } = *self;
        if self.holds() {
            // SAFETY: the allocation is ours and still exists.
            let _ =
                unsafe { if self.seed.is_ok() { driver.free(context, base) } else { driver.free_host(context, base) } };
        }
    }
}
