//! Loads kernels when they are first wanted, and launches the ones that copy.

use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use rankwire_datatype::Layout;

use super::gpu::Gpu;
use super::lane::Lane;
use super::lease::Lease;
use super::{Place, Scratch, Span, Ticket};
use crate::driver::{Function, Grid, Module, Stream};
use crate::kernels::{CopyMany, End, Job, Repack, Words};
use crate::{Capability, Kernel, Result};

const THREADS: u64 = 256;
/// Enough blocks that the last few to finish leave little of the GPU idle.
const BLOCKS_PER_MULTIPROCESSOR: u64 = 32;
const KEPT_LAYOUTS: usize = 8;
const KEPT_LAYOUT_BYTES: usize = 32 << 20;
/// Past this, the driver's copy beats a kernel that moves single bytes.
const LONG_UNALIGNED: u64 = 256 << 10;
/// Fewer plain copies at once gain too little from a kernel to load one.
const WORTH_LOADING: usize = 3;

pub struct Kernels {
    /// By kernel: whether it has been tried, and whether it loaded.
    loaded: Vec<Option<Option<(Module, Function)>>>,
    /// Layouts too large to travel with a launch: id, length and copy, the most recently used last.
    layouts: Vec<(u64, usize, Rc<Scratch>)>,
    lease: Rc<Lease>,
}

impl Kernels {
    pub fn new(lease: Rc<Lease>) -> Self {
        Self { loaded: vec![None; Kernel::ALL.len()], layouts: Vec::new(), lease }
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        for (module, _) in self.loaded.iter().flatten().flatten().filter(|_| self.lease.holds()) {
            // SAFETY: the lanes have been drained, so no kernel is running.
            let _ = unsafe { self.lease.driver.unload(*module) };
        }
    }
}

/// The largest power of two, up to 16, that divides a number.
pub fn alignment(low_bits: u64) -> u64 {
    1 << (low_bits | 16).trailing_zeros()
}

impl Gpu {
    /// Loading waits for all work on the device, so it is not tried while we hold a stream.
    pub fn function(&mut self, kernel: Kernel) -> Option<Function> {
        if self.kernels.loaded[kernel as usize].is_none() && !self.lease.is_holding_streams() {
            let loaded = match self.shared.settings.gpu_kernels {
                true => kernel.load(self.driver, self.lease.context).map_err(|error| error.to_string()),
                false => Err("RANKWIRE_GPU_KERNELS is off".into()),
            };
            self.kernels.loaded[kernel as usize] = Some(loaded.as_ref().ok().copied());
            self.note(Capability::Kernels, loaded.map(|_| "they loaded"));
        }
        self.kernels.loaded[kernel as usize].flatten().map(|(_, function)| function)
    }

    /// Launches `rows` rows of threads, each row enough for `items` of 16 bytes or less.
    pub unsafe fn launch(
        &mut self,
        lane: Lane,
        function: Function,
        [items, rows]: [u64; 2],
        arguments: &impl Pod,
    ) -> Result<Ticket> {
        let most = (u64::from(self.multiprocessors) * BLOCKS_PER_MULTIPROCESSOR).div_ceil(rows);
        let blocks = [items.div_ceil(THREADS).clamp(1, most) as u32, rows as u32];
        let (stream, ticket) = self.begin(lane, items * rows * 16)?;
        let grid = Grid { blocks, threads: THREADS as u32 };
        // SAFETY: the caller's contract.
        unsafe { self.driver.launch(stream, function, grid, bytemuck::bytes_of(arguments)) }.map(|()| ticket)
    }

    /// Copies words to the device ahead of what is next queued on a lane. `None` if there is no room for them.
    pub fn send_ahead(&mut self, lane: Lane, bytes: &[u8]) -> Result<Option<Scratch>> {
        let (Ok(copy), Ok(staged)) = (self.scratch(bytes.len()), self.pinned(bytes.len())) else { return Ok(None) };
        let (len, source) = (bytes.len() as u64, Span::plain(staged.address(), Place::Host));
        // SAFETY: both blocks are long enough. The caller keeps one and the lane the other.
        unsafe {
            source.unpack(bytes.as_ptr() as usize, len);
            let _ = self.copy_by_engine(lane, (Span::plain(copy.address(), Place::Host), source), len)?;
        }
        self.lanes.afterwards(lane, move || drop(staged));
        Ok(Some(copy))
    }

    /// A large layout's copy on the device, for use on a lane.
    fn resident(&mut self, lane: Lane, layout: &Layout) -> Result<Option<Rc<Scratch>>> {
        // Each lane has its own copy, which the lane's order alone makes ready.
        let key = layout.id() * 3 + lane as u64;
        let entry = match self.kernels.layouts.iter().position(|(id, ..)| *id == key) {
            Some(index) => self.kernels.layouts.remove(index),
            None => match self.send_ahead(lane, layout.as_bytes())? {
                Some(copy) => (key, layout.as_bytes().len(), Rc::new(copy)),
                None => return Ok(None),
            },
        };
        let kept = &mut self.kernels.layouts;
        while kept.len() >= KEPT_LAYOUTS || kept.iter().map(|(_, len, _)| len).sum::<usize>() > KEPT_LAYOUT_BYTES {
            kept.remove(0);
        }
        let copy = entry.2.clone();
        kept.push(entry);
        Ok(Some(copy))
    }

    /// Copies between any layouts with one kernel. `None` if that cannot be done.
    pub unsafe fn repack(&mut self, lane: Lane, (to, from): (Span, Span), len: u64) -> Result<Option<Ticket>> {
        let Some(function) = self.function(Kernel::Repack) else { return Ok(None) };
        let (mut ends, mut in_use) = ([End::zeroed(); 2], Vec::new());
        for (end, span) in ends.iter_mut().zip([to, from]) {
            (end.base, end.offset) = (span.address as u64, span.offset);
            if let Some(layout) = span.layout.filter(|layout| !carry(&mut end.layout, layout.as_bytes())) {
                let Some(copy) = self.resident(lane, layout)? else { return Ok(None) };
                end.layout[0] = copy.address() as u64;
                in_use.push(copy);
            }
        }
        let unit = alignment(to.low_bits() | from.low_bits() | len);
        let arguments = Repack { to: ends[0], from: ends[1], units: len / unit, unit };
        // SAFETY: the caller's contract, and the lane keeps the layouts.
        let ticket = unsafe { self.launch(lane, function, [arguments.units, 1], &arguments) }?;
        if !in_use.is_empty() {
            self.lanes.afterwards(lane, move || drop(in_use));
        }
        Ok(Some(ticket))
    }

    /// Whether copies meet in a batch is a matter of timing, and the engines can do them too. So loading their kernel
    /// must not make an exchange wait for work that the program has on the default stream.
    fn batch_function(&mut self, copies: usize) -> Option<Function> {
        let is_tried = self.kernels.loaded[Kernel::CopyMany as usize].is_some();
        let is_quiet = || self.driver.stream_done(Stream::default_of(self.lease.context)).is_ok_and(|done| done);
        let is_wanted = if is_tried { copies > 1 } else { copies >= WORTH_LOADING && is_quiet() };
        is_wanted.then(|| self.function(Kernel::CopyMany)).flatten()
    }

    /// Plain `(to, from, len)` copies within the device, in as few launches as will hold them.
    pub unsafe fn copy_together(&mut self, copies: &[(usize, usize, u64)]) -> Result<Ticket> {
        let function = self.batch_function(copies.len());
        let (mut batch, mut ticket) = (Batch::new(), Ticket::DONE);
        // SAFETY: the caller's contract.
        unsafe {
            for &(to, from, len) in copies {
                let Some(function) = function.filter(|_| len < LONG_UNALIGNED || (to | from) % 4 == 0) else {
                    let [to, from] = [to, from].map(|address| Span::plain(address, Place::Host));
                    ticket = self.copy_by_engine(Lane::Within, (to, from), len)?;
                    continue;
                };
                if batch.is_full() {
                    ticket = std::mem::replace(&mut batch, Batch::new()).launch(self, function)?;
                }
                batch.add(to as u64, from as u64, len);
            }
            function.filter(|_| batch.jobs > 0).map_or(Ok(ticket), |function| batch.launch(self, function))
        }
    }
}

/// Puts words in a launch's arguments, if they fit.
pub fn carry<const N: usize>(words: &mut Words<N>, bytes: &[u8]) -> bool {
    let room = bytemuck::cast_slice_mut::<u64, u8>(&mut words[1..]);
    room.get_mut(..bytes.len()).map(|room| room.copy_from_slice(bytes)).is_some()
}

struct Batch {
    arguments: CopyMany,
    jobs: usize,
    targets: u16,
}

impl Batch {
    fn new() -> Self {
        Self { arguments: CopyMany::zeroed(), jobs: 0, targets: 0 }
    }

    fn is_full(&self) -> bool {
        self.jobs == self.arguments.jobs.len() || self.targets as usize == self.arguments.targets.len()
    }

    fn add(&mut self, to: u64, from: u64, len: u64) {
        let jobs = &mut self.arguments.jobs;
        if jobs[..self.jobs].last().is_none_or(|last| (last.from, last.len) != (from, len)) {
            jobs[self.jobs] = Job { from, len, first: self.targets, end: 0, alignment: alignment(from) as u32 };
            self.jobs += 1;
        }
        self.arguments.targets[self.targets as usize] = to;
        self.targets += 1;
        let job = &mut jobs[self.jobs - 1];
        (job.end, job.alignment) = (self.targets, job.alignment.min(alignment(to) as u32));
    }

    unsafe fn launch(&self, gpu: &mut Gpu, function: Function) -> Result<Ticket> {
        let items = self.arguments.jobs[..self.jobs].iter().map(|job| job.len / u64::from(job.alignment)).max();
        // SAFETY: the caller's contract.
        unsafe { gpu.launch(Lane::Within, function, [items.unwrap_or(0), self.jobs as u64], &self.arguments) }
    }
}
