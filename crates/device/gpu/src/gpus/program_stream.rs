//! One of the program's own streams, and the kernels that MPI calls put in it.

use std::rc::Rc;
use std::sync::Weak;

use bytemuck::{Pod, Zeroable};

use crate::context::guard::ContextGuard;
use crate::context::unmapper::Waiting;
use crate::copy::launch::alignment;
use crate::driver::{Driver, Function, Grid, Stream, Vendor};
use crate::error::{Error, Result};
use crate::gpus::state::Gpus;
use crate::kernels::{End, Kernel, Repack};
use crate::span::{Device, Span};

/// What any thread may ask about the stream.
#[derive(Clone, Copy)]
pub struct StreamStatus {
    driver: &'static dyn Driver,
    stream: Stream,
}

impl StreamStatus {
    pub fn is_capturing(self) -> bool {
        self.driver.is_capturing(self.stream)
    }

    /// True during a capture, which a query would invalidate.
    pub fn is_idle(self) -> Result<bool> {
        Ok(self.is_capturing() || self.driver.stream_done(self.stream)?)
    }
}

pub struct ProgramStream {
    pub device: Device,
    pub status: StreamStatus,
    pub multiprocessors: u32,
    /// Those of `KERNELS`, if they all loaded.
    functions: Option<Vec<Function>>,
    guard: Rc<ContextGuard>,
}

const KERNELS: [Kernel; 3] = [Kernel::StreamMessages, Kernel::StreamCollective, Kernel::Repack];

impl ProgramStream {
    pub fn has_kernels(&self) -> bool {
        self.functions.is_some()
    }

    /// For as long as `user` lives and may be waiting, Rankwire does nothing that waits for the whole device.
    pub fn watch(&self, user: Weak<dyn Waiting>) {
        self.guard.unmapper.watch(user);
    }

    /// Launches `StreamMessages` or `StreamCollective`.
    ///
    /// # Safety
    /// The arguments are the kernel's, and what they name stays valid until the stream has passed it.
    pub unsafe fn launch(&self, kernel: Kernel, blocks: u32, arguments: &impl Pod) -> Result<()> {
        if !self.guard.is_alive() {
            return Err(Error::Reset);
        }
        let index = KERNELS.iter().position(|&known| known == kernel);
        let function =
            index.and_then(|index| Some(self.functions.as_ref()?[index])).ok_or(Error::Missing("kernels"))?;
        let grid = Grid { blocks: [blocks, 1], threads: kernel.threads() };
        self.guard.unmapper.let_close_start();
        // SAFETY: the function is of this context, and the caller keeps what the arguments name.
        unsafe { self.guard.driver.launch(self.status.stream, function, grid, bytemuck::bytes_of(arguments)) }
    }

    /// Copies `len` packed bytes. Each end comes with the address at which kernels read its layout, or 0.
    ///
    /// # Safety
    /// Both ends and their layouts stay valid until the stream has passed the copy.
    pub unsafe fn copy(&self, to: (Span, usize), from: (Span, usize), len: u64) -> Result<()> {
        let [to_end, from_end] = [to, from].map(|(span, layout)| {
            let mut end = End { base: span.address as u64, offset: span.offset, ..End::zeroed() };
            end.layout[0] = layout as u64;
            end
        });
        let unit = to.0.unit().min(from.0.unit()).min(alignment(len));
        let blocks =
            (len / unit).div_ceil(Kernel::Repack.threads().into()).clamp(1, 8 * u64::from(self.multiprocessors));
        let arguments = Repack { to: to_end, from: from_end, units: len / unit, unit, ..Repack::zeroed() };
        // SAFETY: these are the kernel's arguments, and the caller keeps what they name.
        unsafe { self.launch(Kernel::Repack, blocks as u32, &arguments) }
    }

    /// Holds the stream, with no kernel running, until a 32-bit word of pinned memory is 1.
    ///
    /// # Safety
    /// `address` is where kernels reach the word, which stays pinned until the stream has passed the wait.
    pub unsafe fn wait_for_word(&self, address: usize) -> Result<()> {
        // SAFETY: the caller keeps the word.
        unsafe { self.guard.driver.wait_for_value(self.status.stream, address, 1) }
    }
}

impl Gpus {
    /// Takes on a stream of the calling thread's current device.
    ///
    /// # Safety
    /// `raw` is such a stream, and outlives the result.
    pub unsafe fn program_stream(&mut self, vendor: Vendor, raw: usize) -> Result<ProgramStream> {
        let driver = vendor.load()?;
        let device = match driver.current() {
            Some(context) => self.device_with(driver, context),
            None => self.primary_device(driver, 0),
        };
        let gpu = self.checked_gpu(device)?;
        // Loading waits for the device, so it cannot be left until a kernel may be waiting for another rank.
        let functions = KERNELS.into_iter().map(|kernel| gpu.function(kernel)).collect();
        // SAFETY: the program keeps its stream for as long as the result lives.
        let status = StreamStatus { driver, stream: unsafe { Stream::from_raw(gpu.guard.context, raw) } };
        Ok(ProgramStream { device, status, multiprocessors: gpu.multiprocessors, functions, guard: gpu.guard.clone() })
    }
}
