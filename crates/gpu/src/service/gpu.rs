//! What we keep on one device between its first use and its reset.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rankwire_settings::Settings;

use super::Device;
use super::burst::Burst;
use super::export::Exports;
use super::lane::Lanes;
use super::launch::Kernels;
use super::lease::Lease;
use super::order::Order;
use super::pool::{Pinned, Pool, Scratch, Source};
use super::sign::Words;
use crate::driver::{Attribute, Context, Driver};
use crate::{Capability, Finding, Result};

/// What all devices of one service have in common.
pub struct Shared {
    pub settings: Settings,
    pub findings: RefCell<Vec<Finding>>,
    /// The last number given to a piece of work. Numbers outlive a reset, so an old ticket reads as done.
    pub clock: Cell<u64>,
    /// Bytes that the pools hold from each [`Source`].
    pub held: [Cell<usize>; 3],
}

impl Shared {
    pub fn new(settings: &Settings) -> Self {
        Self { settings: settings.clone(), findings: RefCell::default(), clock: Cell::new(0), held: Default::default() }
    }

    /// Keeps the first success and the first failure of each capability and subject.
    pub fn note(&self, capability: Capability, subject: &str, outcome: Result<&str, String>) {
        let (mut findings, works) = (self.findings.borrow_mut(), outcome.is_ok());
        if !findings.iter().any(|old| (old.capability, &*old.subject, old.works) == (capability, subject, works)) {
            let reason = outcome.map_or_else(|reason| reason, Into::into);
            findings.push(Finding { capability, subject: subject.into(), works, reason });
        }
    }
}

pub struct Gpu {
    /// First, so that work has ended before anything that it uses is freed.
    pub lanes: Lanes,
    pub bursts: [Burst; 2],
    pub words: Words,
    pub kernels: Kernels,
    pub order: Order,
    pub exports: Exports,
    pub pinned: Pool,
    pageable: Pool,
    scratch: Pool,
    pub driver: &'static dyn Driver,
    pub lease: Rc<Lease>,
    pub shared: Rc<Shared>,
    pub name: String,
    pub multiprocessors: u32,
    pub max_pitch: usize,
    pub alone: bool,
    /// Whether processes take turns on the compute engine.
    time_sliced: bool,
}

impl Gpu {
    pub fn new(driver: &'static dyn Driver, context: Context, device: Device, shared: Rc<Shared>) -> Result<Self> {
        let lease = Rc::new(Lease::new(driver, context)?);
        let attribute = |attribute| driver.attribute(context.ordinal(), attribute).unwrap_or(0).max(0) as u32;
        let pool = |source| Pool::new(source, lease.clone(), shared.clone());
        Ok(Self {
            lanes: Lanes::new(device, lease.clone(), shared.clone())?,
            bursts: Default::default(),
            words: Words::Untried,
            kernels: Kernels::new(lease.clone()),
            order: Order::default(),
            exports: Exports::default(),
            pinned: pool(Source::Pinned),
            pageable: pool(Source::Pageable),
            scratch: pool(Source::Device),
            name: format!("GPU {}", driver.pci_bus_id(context.ordinal()).unwrap_or(context.ordinal().to_string())),
            multiprocessors: attribute(Attribute::Multiprocessors).max(1),
            max_pitch: attribute(Attribute::MaxPitch) as usize,
            alone: false,
            time_sliced: driver.vendor() == crate::Vendor::Cuda
                && attribute(Attribute::Mps) == 0
                && attribute(Attribute::Integrated) == 0,
            driver,
            lease,
            shared,
        })
    }

    /// Whether using the compute engine may cost a context switch.
    pub fn switches_contexts(&self) -> bool {
        self.time_sliced && !self.alone
    }

    pub fn note(&self, capability: Capability, outcome: Result<&str, String>) {
        self.shared.note(capability, &self.name, outcome);
    }

    pub fn pinned(&mut self, len: usize) -> Result<Pinned> {
        if let Some(block) = self.pinned.take(len).or_else(|| self.pageable.take(len)) {
            return Ok(Pinned(block));
        }
        match self.pinned.grow(len) {
            Err(error) if error.is_out_of_memory() => {
                self.note(Capability::PinnedMemory, Err(error.to_string()));
                self.pageable.grow(len)
            }
            grown => grown,
        }
        .map(Pinned)
    }

    pub fn scratch(&mut self, len: usize) -> Result<Scratch> {
        let block = self.scratch.take(len).map_or_else(|| self.scratch.grow(len), Ok);
        block.map(Scratch).inspect_err(|error| self.note(Capability::DeviceMemory, Err(error.to_string())))
    }
}
