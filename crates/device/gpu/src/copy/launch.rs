//! Loads kernels when they are first wanted, and launches the ones that copy.

use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use rankwire_datatype::Layout;

use crate::capability::Capability;
use crate::context::gpu::Gpu;
use crate::context::pool::{Pinned, Scratch};
use crate::context::streams::{DIRECTIONS, Direction, WorkToken};
use crate::copy::resident::{Job, Jobs, Resident, SLOTS_BYTES};
use crate::driver::{Function, Grid};
use crate::error::Result;
use crate::kernels::{CopyJob, CopyMany, End, Kernel, Repack, Signal, Words};
use crate::span::{Place, Span};

const THREADS: u64 = 256;
/// Enough blocks that the last few to finish leave little of the GPU idle.
const BLOCKS_PER_MULTIPROCESSOR: u64 = 32;
/// Past this many items, signalling from every block costs more than asking the driver.
const MOST_SIGNALLED: u64 = 4 << 20;
/// Each block of a launch that signals pays for a fence, so it has this many times fewer.
const FEWER_IF_SIGNALLED: u64 = 8;
const KEPT_LAYOUTS: usize = 8;
const KEPT_LAYOUT_BYTES: usize = 32 << 20;
/// Past this, the driver's copy beats a kernel that moves single bytes.
const LONG_UNALIGNED: u64 = 256 << 10;

/// The largest power of two, up to 16, that divides a number.
pub fn alignment(low_bits: u64) -> u64 {
    1 << (low_bits | 16).trailing_zeros()
}

impl Gpu {
    /// Loading waits for all work on the device, so it is not tried while a stream may be waiting for another rank.
    pub fn function(&mut self, kernel: Kernel) -> Option<Function> {
        if self.kernels.loaded[kernel as usize].is_none() && !self.guard.has_waiting_streams() {
            let loaded = match self.process.settings.gpu_kernels {
                true => kernel.load(self.driver, self.guard.context).map_err(|error| error.to_string()),
                false => Err("RANKWIRE_GPU_KERNELS is off".into()),
            };
            self.kernels.loaded[kernel as usize] = Some(loaded.as_ref().ok().copied());
            self.note(Capability::Kernels, loaded.map(|_| "they loaded"));
            if self.function(Kernel::CopyMany).is_some() && kernel == Kernel::CopyMany {
                self.prepare_signal();
                self.resident = self.make_resident();
            }
        }
        self.loaded(kernel)
    }

    /// As `function`, but it never loads the kernel.
    pub fn loaded(&self, kernel: Kernel) -> Option<Function> {
        self.kernels.loaded[kernel as usize].flatten().map(|(_, function)| function)
    }

    /// Launches `rows` rows of threads, each row enough for `items` of 16 bytes or less. The arguments start with a
    /// `Signal`, which this fills in.
    pub unsafe fn launch(
        &mut self,
        direction: Direction,
        function: Function,
        [items, rows]: [u64; 2],
        arguments: &mut impl Pod,
    ) -> Result<WorkToken> {
        let most = (u64::from(self.multiprocessors) * BLOCKS_PER_MULTIPROCESSOR).div_ceil(rows);
        let most = if items * rows <= MOST_SIGNALLED { most / FEWER_IF_SIGNALLED } else { most }.max(1);
        let blocks = [items.div_ceil(THREADS).clamp(1, most) as u32, rows as u32];
        let (stream, token) = self.begin(direction, items * rows * 16)?;
        let grid = Grid { blocks, threads: THREADS as u32 };
        let signal = (direction == Direction::Within && items * rows <= MOST_SIGNALLED)
            .then(|| self.streams.next_signal())
            .flatten();
        let signal = signal.map(|signal| Signal { blocks: u64::from(blocks[0]) * rows, ..signal }).unwrap_or_default();
        bytemuck::bytes_of_mut(arguments)[..size_of::<Signal>()].copy_from_slice(bytemuck::bytes_of(&signal));
        // SAFETY: the caller keeps the memory that the arguments name until the token is done.
        unsafe { self.driver.launch(stream, function, grid, bytemuck::bytes_of(arguments)) }?;
        self.wait_if_exclusive(stream).map(|()| token)
    }

    /// Copies words to the device ahead of what is next queued on a stream. `None` if there is no room for them.
    pub fn send_ahead(&mut self, direction: Direction, bytes: &[u8]) -> Result<Option<Scratch>> {
        let (Ok(copy), Ok(staged)) = (self.scratch(bytes.len()), self.pinned(bytes.len())) else { return Ok(None) };
        let (len, source) = (bytes.len() as u64, Span::plain(staged.address(), Place::Host));
        // SAFETY: both blocks are long enough. The caller keeps one and the stream the other.
        unsafe {
            source.unpack(bytes.as_ptr() as usize, len);
            let _ = self.copy_by_engine(direction, (Span::plain(copy.address(), Place::Host), source), len)?;
        }
        self.streams.afterwards(direction, move || drop(staged));
        Ok(Some(copy))
    }

    /// A large layout's copy on the device, for use on a stream.
    fn resident(&mut self, direction: Direction, layout: &Layout) -> Result<Option<Rc<Scratch>>> {
        // Each stream has its own copy, which the stream's order alone makes ready.
        let key = layout.id() * DIRECTIONS as u64 + direction as u64;
        let entry = match self.kernels.layouts.iter().position(|(id, ..)| *id == key) {
            Some(index) => self.kernels.layouts.remove(index),
            None => match self.send_ahead(direction, layout.as_bytes())? {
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
    pub unsafe fn repack(
        &mut self,
        direction: Direction,
        (to, from): (Span, Span),
        len: u64,
    ) -> Result<Option<WorkToken>> {
        let Some(function) = self.function(Kernel::Repack) else { return Ok(None) };
        let (mut ends, mut in_use) = ([End::zeroed(); 2], Vec::new());
        for (end, span) in ends.iter_mut().zip([to, from]) {
            (end.base, end.offset) = (span.address as u64, span.offset);
            if let Some(layout) = span.layout.filter(|layout| !carry(&mut end.layout, layout.as_bytes())) {
                let Some(copy) = self.resident(direction, layout)? else { return Ok(None) };
                end.layout[0] = copy.address() as u64;
                in_use.push(copy);
            }
        }
        let unit = alignment(to.unit() | from.unit() | len);
        let mut arguments = Repack { to: ends[0], from: ends[1], units: len / unit, unit, ..Repack::zeroed() };
        // SAFETY: the caller keeps both spans, and the stream keeps the layouts.
        let token = unsafe { self.launch(direction, function, [len / unit, 1], &mut arguments) }?;
        if !in_use.is_empty() {
            self.streams.afterwards(direction, move || drop(in_use));
        }
        Ok(Some(token))
    }

    fn prepare_signal(&mut self) {
        let Some(word) = self.pinned(8).ok().filter(Pinned::is_pinned) else { return };
        if let (Ok(mapped), Ok(counter)) =
            (self.driver.mapped_address(self.guard.context, word.address()), self.guard.counter())
        {
            self.streams.use_signal(word, mapped, counter);
        }
    }

    fn make_resident(&mut self) -> Option<Resident> {
        let function = (!self.excludes_host).then(|| self.function(Kernel::Resident))??;
        let slots = self.pinned(SLOTS_BYTES).ok().filter(Pinned::is_pinned)?;
        Resident::new(function, slots, self.multiprocessors, self.process.clock.get(), self.guard.clone()).ok()
    }

    /// The resident kernel, if it can do jobs that read `bytes` without a switch of contexts.
    pub fn resident_for(&mut self, bytes: u64) -> Option<&mut Resident> {
        let is_usable = self.copies_by_kernel();
        self.resident.as_mut().filter(|resident| is_usable && resident.can_take(bytes))
    }

    /// Gives jobs to the resident kernel if it is staying, or if they `must` go there. `None` if it has not taken them.
    pub unsafe fn by_resident(
        &mut self,
        bytes: u64,
        must: bool,
        jobs: impl FnOnce(&Self) -> Option<Jobs>,
    ) -> Result<Option<WorkToken>> {
        let is_wanted = self.resident_for(bytes).is_some_and(|resident| resident.wants_work() || must);
        let (Some(jobs), Some(resident)) = (is_wanted.then(|| jobs(self)).flatten(), &mut self.resident) else {
            return Ok(None);
        };
        let clock = &self.process.clock;
        // SAFETY: the caller keeps what the jobs name until the token is done.
        unsafe { resident.add(jobs.into_iter().map(|job| job.numbered(clock.replace(clock.get() + 1) + 1))) }?;
        Ok(Some(self.streams.resident_token(resident.issued)))
    }

    /// The engines can do plain copies too, so their kernel is never worth a wait for the device. It is loaded only
    /// along with another, or when MPI starts.
    fn batch_function(&self, copies: usize) -> Option<Function> {
        self.loaded(Kernel::CopyMany).filter(|_| copies > 1 || self.copies_by_kernel())
    }

    /// Whether even one copy within the device is a kernel, which is seen to end sooner than the driver's.
    pub fn copies_by_kernel(&self) -> bool {
        self.streams.has_signal() && !self.switches_contexts() && !self.excludes_host
    }

    /// Plain `(to, from, len)` copies within the device, in as few launches as will hold them.
    pub unsafe fn copy_together(&mut self, copies: &[(usize, usize, u64)]) -> Result<WorkToken> {
        let jobs = |_: &Self| copies.iter().map(|&(to, from, len)| Job::new(len, 0, &[from], &[to])).collect();
        // SAFETY: the caller keeps every range until the token is done.
        if let Some(token) = unsafe { self.by_resident(copies.iter().map(|copy| copy.2).sum(), false, jobs) }? {
            return Ok(token);
        }
        let function = self.batch_function(copies.len());
        let (mut batch, mut token) = (Batch::new(), WorkToken::DONE);
        // SAFETY: the caller keeps every range until the token is done.
        unsafe {
            for &(to, from, len) in copies {
                let Some(function) = function.filter(|_| len < LONG_UNALIGNED || (to | from) % 4 == 0) else {
                    let [to, from] = [to, from].map(|address| Span::plain(address, Place::Host));
                    token = self.copy_by_engine(Direction::Within, (to, from), len)?;
                    continue;
                };
                if batch.is_full() {
                    token = std::mem::replace(&mut batch, Batch::new()).launch(self, function)?;
                }
                batch.add(to as u64, from as u64, len);
            }
            function.filter(|_| batch.jobs > 0).map_or(Ok(token), |function| batch.launch(self, function))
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
            jobs[self.jobs] = CopyJob { from, len, first: self.targets, end: 0, alignment: alignment(from) as u32 };
            self.jobs += 1;
        }
        self.arguments.targets[self.targets as usize] = to;
        self.targets += 1;
        let job = &mut jobs[self.jobs - 1];
        (job.end, job.alignment) = (self.targets, job.alignment.min(alignment(to) as u32));
    }

    unsafe fn launch(mut self, gpu: &mut Gpu, function: Function) -> Result<WorkToken> {
        let items = self.arguments.jobs[..self.jobs].iter().map(|job| job.len / u64::from(job.alignment)).max();
        // SAFETY: the batch names only ranges that the caller of `copy_together` keeps.
        unsafe { gpu.launch(Direction::Within, function, [items.unwrap_or(0), self.jobs as u64], &mut self.arguments) }
    }
}
