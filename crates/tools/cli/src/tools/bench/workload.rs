//! The data that the GPU benchmarks move, and the kernels that they time.

use std::sync::Arc;

use rankwire_gpu::driver::{Attribute, Function, Grid, Module, Stream};
use rankwire_gpu::{Kernel, Result};
use rankwire_shared_array::device::{Device, Memory, Timing};

pub const WORD: usize = size_of::<u64>();

/// Words that repeat with a prime period, so that no shifted or missing page goes unnoticed.
pub struct Pattern {
    pub words: Vec<u64>,
    pub sum: u64,
}

impl Pattern {
    pub fn new(bytes: usize) -> Self {
        const PERIOD: usize = 8191;
        let count = bytes / WORD;
        let tile: Vec<u64> = (1..=PERIOD as u64).map(|n| (n * n).wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
        let sum_of = |words: &[u64]| words.iter().fold(0, |sum: u64, &word| sum.wrapping_add(word));
        let sum = sum_of(&tile).wrapping_mul((count / PERIOD) as u64).wrapping_add(sum_of(&tile[..count % PERIOD]));
        let mut words = tile.repeat(count.div_ceil(PERIOD));
        words.truncate(count);
        Self { words, sum }
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.words)
    }

    pub fn upload(&self, device: &Arc<Device>) -> Result<Memory> {
        let mut memory = device.allocate(self.bytes().len())?;
        memory.write(0, self.bytes()).map(|()| memory)
    }
}

/// A GPU with the benchmark kernels loaded. Each `unsafe` method needs ranges that this GPU can reach.
pub struct Worker {
    pub device: Arc<Device>,
    kernels: Vec<(Module, Function)>,
    total: Memory,
    grid: Grid,
}

#[allow(clippy::missing_safety_doc)]
impl Worker {
    pub fn new(device: Arc<Device>) -> Result<Self> {
        let processors = device.driver().attribute(device.ordinal(), Attribute::Multiprocessors).unwrap_or(1);
        let grid = Grid { blocks: [8 * processors.max(1) as u32, 1], threads: 256 };
        let mut worker = Self { total: device.allocate(WORD)?, device, kernels: Vec::new(), grid };
        for kernel in [Kernel::CopyWords, Kernel::SumWords, Kernel::TableLookup] {
            worker.kernels.push(kernel.load(worker.device.driver(), worker.device.context())?);
        }
        Ok(worker)
    }

    pub unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<Timing> {
        // SAFETY: the GPU reaches both ranges, and the kernel touches only their `bytes`.
        self.device.best_time(|stream| unsafe { self.launch(stream, 0, &[to, from, bytes / WORD]) })
    }

    /// The wrapping sum of the words at `from`.
    pub unsafe fn sum(&mut self, from: usize, bytes: usize) -> Result<(u64, Timing)> {
        // SAFETY: the GPU reaches the words at `from`, and the total is a word of its own.
        unsafe { self.total_of(1, &[from, bytes / WORD, self.total.address()]) }
    }

    /// The sum of `lookups` scattered entries of a table of 32-bit numbers, whose length is a power of two.
    pub unsafe fn look_up(
        &mut self,
        table: usize,
        entries: usize,
        lookups: usize,
        cached: bool,
    ) -> Result<(u64, Timing)> {
        // SAFETY: the GPU reaches the table, and the kernel masks each index to its length.
        unsafe { self.total_of(2, &[table, entries - 1, lookups, cached.into(), self.total.address()]) }
    }

    unsafe fn total_of(&mut self, kernel: usize, arguments: &[usize]) -> Result<(u64, Timing)> {
        let mut total = [0; WORD];
        self.total.write(0, &total)?;
        // SAFETY: the arguments are the kernel's, and each run ends before the total is read.
        let run = |stream| unsafe { self.launch(stream, kernel, arguments) };
        self.device.time(run)?;
        self.total.read(0, &mut total)?;
        Ok((u64::from_ne_bytes(total), self.device.best_time(run)?))
    }

    unsafe fn launch(&self, stream: Stream, kernel: usize, arguments: &[usize]) -> Result<()> {
        // SAFETY: the kernel is loaded in this stream's context, and the arguments match its parameters.
        unsafe {
            self.device.driver().launch(stream, self.kernels[kernel].1, self.grid, bytemuck::cast_slice(arguments))
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        for &(module, _) in &self.kernels {
            // SAFETY: every launch has been waited for.
            let _ = unsafe { self.device.driver().unload(module) };
        }
    }
}

#[derive(Clone, Copy, serde::Serialize)]
pub struct Measured {
    pub bytes: u64,
    pub wall_seconds: f64,
    pub event_seconds: f64,
}

impl Measured {
    pub fn new(bytes: usize, timing: Timing) -> Self {
        Self { bytes: bytes as u64, wall_seconds: timing.wall.as_secs_f64(), event_seconds: timing.event.as_secs_f64() }
    }

    /// By the wall clock, in GB/s.
    pub fn rate(&self) -> f64 {
        crate::tools::output::units::rate(self.bytes, self.wall_seconds)
    }
}

/// `bytes`, or less if some GPU lacks room for a few buffers of that size.
pub fn fitted(bytes: usize, devices: &[Arc<Device>]) -> crate::console::Outcome<usize> {
    devices.iter().try_fold(bytes, |bytes, device| Ok(bytes.min(device.driver().free_memory(device.context())? / 4)))
}
