//! What we keep on one device between its first use and its reset.

use std::rc::Rc;

use foldhash::HashMap;

use crate::capability::Capability;
use crate::context::guard::ContextGuard;
use crate::context::modules::Kernels;
use crate::context::order::Order;
use crate::context::pool::{Pinned, Pool, Scratch, Source};
use crate::context::process::ProcessState;
use crate::context::streams::{CopyStreams, WorkToken};
use crate::copy::resident::Resident;
use crate::driver::{Attribute, Context, Driver, IpcHandle, Rows, Stream, Vendor};
use crate::error::Result;
use crate::handle::Region;
use crate::span::Device;

/// Short copies that are waiting to leave as one.
#[derive(Default)]
pub struct Coalesced {
    /// The length and number of the equal copies since the stream was last idle.
    pub streak: (usize, usize),
    pub held: Option<(Rows, WorkToken)>,
}

#[derive(Default)]
pub struct Exports {
    /// By allocation id. A refusal is remembered too.
    pub handles: HashMap<u64, Option<IpcHandle>>,
    /// Once tried: the canary and its seed, if it could be exported.
    pub canary: Option<Option<(Region, u64)>>,
}

pub struct Gpu {
    /// These two first, so that work has ended before anything that it uses is freed.
    pub streams: CopyStreams,
    pub resident: Option<Resident>,
    pub coalesced: [Coalesced; 2],
    pub kernels: Kernels,
    pub order: Order,
    pub exports: Exports,
    pub pinned: Pool,
    pageable: Pool,
    scratch: Pool,
    coherent: Pool,
    pub driver: &'static dyn Driver,
    pub guard: Rc<ContextGuard>,
    pub process: Rc<ProcessState>,
    pub name: String,
    pub multiprocessors: u32,
    pub max_pitch: usize,
    pub alone: bool,
    /// Whether the CPU faults on all managed memory from the start of any copy or kernel until the driver has been
    /// asked about its end, as on a Jetson before Thor.
    pub excludes_host: bool,
    /// Whether processes take turns on the compute engine.
    pub time_sliced: bool,
    pub is_known_shared: bool,
}

impl Gpu {
    pub fn new(
        driver: &'static dyn Driver,
        context: Context,
        device: Device,
        process: Rc<ProcessState>,
    ) -> Result<Self> {
        let guard = Rc::new(ContextGuard::new(driver, context, &process.settings)?);
        let attribute = |attribute| driver.attribute(context.ordinal(), attribute).unwrap_or(0).max(0) as u32;
        let pool = |source| Pool::new(source, guard.clone(), process.clone());
        Ok(Self {
            streams: CopyStreams::new(device, guard.clone(), process.clone())?,
            resident: None,
            coalesced: Default::default(),
            kernels: Kernels::new(guard.clone()),
            order: Order::new(guard.clone()),
            exports: Exports::default(),
            pinned: pool(Source::Pinned),
            pageable: pool(Source::Pageable),
            scratch: pool(Source::Device),
            coherent: pool(Source::Coherent),
            name: format!("GPU {}", driver.pci_bus_id(context.ordinal()).unwrap_or(context.ordinal().to_string())),
            multiprocessors: attribute(Attribute::Multiprocessors).max(1),
            max_pitch: attribute(Attribute::MaxPitch) as usize,
            alone: false,
            is_known_shared: false,
            excludes_host: driver.vendor() == Vendor::Cuda
                && attribute(Attribute::ManagedMemory) != 0
                && attribute(Attribute::ConcurrentManagedAccess) == 0,
            time_sliced: driver.vendor() == Vendor::Cuda
                && attribute(Attribute::Mps) == 0
                && attribute(Attribute::Integrated) == 0,
            driver,
            guard,
            process,
        })
    }

    /// Whether using the compute engine may cost a context switch.
    pub fn switches_contexts(&self) -> bool {
        self.time_sliced && !self.alone
    }

    /// Ends the work just queued, if the program could not touch its managed memory while that ran.
    pub fn wait_if_exclusive(&self, stream: Stream) -> Result<()> {
        if self.excludes_host { self.driver.synchronize(stream) } else { Ok(()) }
    }

    pub fn note(&self, capability: Capability, outcome: Result<&str, String>) {
        self.process.note(capability, &self.name, outcome);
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

    pub fn coherent_scratch(&mut self, len: usize) -> Result<Scratch> {
        self.coherent.take(len).map_or_else(|| self.coherent.grow(len), Ok).map(Scratch)
    }

    pub fn scratch(&mut self, len: usize) -> Result<Scratch> {
        let block = self.scratch.take(len).map_or_else(|| self.scratch.grow(len), Ok);
        block.map(Scratch).inspect_err(|error| self.note(Capability::DeviceMemory, Err(error.to_string())))
    }
}
