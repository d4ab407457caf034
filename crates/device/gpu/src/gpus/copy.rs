//! Chooses the way for a copy between any two spans.

use rankwire_settings::Settings;
use smallvec::SmallVec;

use crate::context::streams::{Direction, PEER_DIRECTIONS, WorkToken};
use crate::copy::staging::in_stages;
use crate::driver::Vendor;
use crate::error::Result;
use crate::gpus::state::Gpus;
use crate::kernels::Kernel;
use crate::span::{Device, Place, Span};

/// A copy of this length takes about as long as a launch.
const WORTH_A_STREAM: u64 = 256 << 10;

impl Gpus {
    /// Starts copying `len` packed bytes between any kinds of memory, with any layouts.
    ///
    /// # Safety
    /// The spans do not overlap, and stay valid and untouched until the token is done; their layouts need not.
    pub unsafe fn copy(&mut self, to: Span, from: Span, len: u64) -> Result<WorkToken> {
        if len == 0 {
            return Ok(WorkToken::DONE);
        }
        let (to, from) = (to.simplified(len), from.simplified(len));
        // SAFETY: each way touches only the two spans, which the caller keeps until the token is done.
        unsafe {
            match (to.place, from.place) {
                (Place::Host, Place::Host) => {
                    to.runs(len).fold(from, |from, (address, len)| (from.pack(address, len), from.skip(len)).1);
                    Ok(WorkToken::DONE)
                }
                (Place::Device(device), Place::Host) => {
                    let ours = self.has_pinned(device, from, len);
                    self.gpu(device)?.upload(to, from, len, ours)
                }
                (Place::Host, Place::Device(device)) => {
                    let ours = self.has_pinned(device, to, len);
                    self.gpu(device)?.download(to, from, len, ours)
                }
                (Place::Device(a), Place::Device(b)) if a == b => self.gpu(a)?.copy_within(to, from, len),
                (Place::Device(a), Place::Device(b)) => self.copy_through_host((a, to), (b, from), len),
            }
        }
    }

    /// Starts several copies, as `(to, from, len)`. Plain ones within a device share a kernel launch, in which
    /// neighbours with the same source read it once.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy), and no copy writes what another reads or writes.
    pub unsafe fn copy_many(&mut self, copies: &[(Span, Span, u64)]) -> Result<WorkToken> {
        let (mut all, mut together, mut home) = (WorkToken::DONE, SmallVec::<[_; 16]>::new(), None);
        for &(to, from, len) in copies.iter().filter(|copy| copy.2 > 0) {
            let (to, from) = (to.simplified(len), from.simplified(len));
            let plain = to.layout.is_none() && from.layout.is_none() && to.place == from.place;
            if plain && to.place.device().is_some_and(|device| *home.get_or_insert(device) == device) {
                together.push((to.address, from.address, len));
            } else {
                // SAFETY: the caller keeps these spans until the joined token is done.
                let token = unsafe { self.copy(to, from, len) }?;
                all = self.join(all, token)?;
            }
        }
        let Some(device) = home else { return Ok(all) };
        // SAFETY: the caller keeps the spans, and no copy overlaps another.
        let token = unsafe { self.gpu(device)?.copy_together(&together) }?;
        self.join(all, token)
    }

    /// Starts a copy to or from the mapped memory of another GPU, if it is long enough to gain from a stream of its own.
    /// The copy engines make it, which leaves the program its multiprocessors. `peer` is any number for that GPU.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy).
    pub unsafe fn copy_with_peer(&mut self, peer: usize, to: Span, from: Span, len: u64) -> Option<Result<WorkToken>> {
        let (to, from, direction) =
            (to.simplified(len), from.simplified(len), PEER_DIRECTIONS[peer % PEER_DIRECTIONS.len()]);
        let gpu = self
            .gpu(to.place.device().filter(|_| len >= WORTH_A_STREAM && to.layout.or(from.layout).is_none())?)
            .ok()?;
        // Making a stream can wait for one that waits for this message.
        if !gpu.streams.has(direction)
            && (gpu.guard.has_waiting_streams() || gpu.streams.make_streams(direction).is_err())
        {
            return None;
        }
        // SAFETY: the caller keeps both spans until the token is done.
        Some(unsafe { gpu.copy_by_engine(direction, (to, from), len) })
    }

    /// Whether a copy between GPU buffers takes one kernel and no switch of contexts, and so beats two through the host.
    pub fn copies_by_kernel(&mut self, device: Device) -> bool {
        self.gpu(device).is_ok_and(|gpu| gpu.copies_by_kernel())
    }

    /// Whether [`copy_many`](Self::copy_many) has its kernel. If not, each copy is a call of the driver.
    pub fn batches_copies(&mut self, device: Device) -> bool {
        self.gpu(device).is_ok_and(|gpu| gpu.loaded(Kernel::CopyMany).is_some())
    }

    /// For the start of MPI. It loads the kernel that copies, if the calling thread has a CUDA context already: loading
    /// waits for the device, which is safe only before any kernel can be waiting for a message.
    pub fn started(settings: &Settings) -> Self {
        let mut gpus = Self::new(settings);
        gpus.preload();
        gpus
    }

    fn preload(&mut self) {
        let Some(&driver) = self.locator.drivers().iter().find(|driver| driver.vendor() == Vendor::Cuda) else {
            return;
        };
        if let Some(context) = driver.current().filter(|&context| driver.default_stream_is_idle(context) == Ok(true)) {
            let device = self.device_with(driver, context);
            let _ = self.checked_gpu(device).map(|gpu| gpu.function(Kernel::CopyMany));
        }
    }

    /// Whether a host span lies in memory that we pinned ourselves, which saves asking the driver.
    fn has_pinned(&self, device: Device, host: Span, len: u64) -> bool {
        let range = host.address..host.address + len as usize;
        let in_pool = || self.slot(device).gpu.as_ref().is_some_and(|gpu| gpu.pinned.covers(&range));
        host.layout.is_none() && (in_pool() || self.is_registered(&range))
    }

    /// Between two GPUs of one process. Peer access has not been verified for those, so it is not used.
    unsafe fn copy_through_host(&mut self, to: (Device, Span), from: (Device, Span), len: u64) -> Result<WorkToken> {
        in_stages(self, len, Self::wait, |gpus, done, len| {
            let block = gpus.pinned(to.0, len as usize)?;
            let staged = Span::plain(block.address(), Place::Host);
            // SAFETY: the caller keeps the spans; the block is kept until both copies have finished.
            unsafe {
                let down = gpus.copy(staged, from.1.skip(done), len)?;
                gpus.wait(down)?;
                let up = gpus.copy(to.1.skip(done), staged, len)?;
                gpus.gpu(to.0)?.streams.afterwards(Direction::Upload, move || drop(block));
                Ok(up)
            }
        })
    }
}
