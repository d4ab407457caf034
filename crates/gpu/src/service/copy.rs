//! Chooses the way for a copy between any two spans, and stages the host end where the GPU cannot use it as it is.

use std::collections::VecDeque;
use std::rc::Rc;

use rankwire_datatype::Layout;

use super::gpu::Gpu;
use super::lane::Lane;
use super::rows::engine_is_fast;
use super::{Device, Gpus, Place, Span, Ticket};
use crate::Result;
use crate::driver::MemoryKind;

const STAGE_LEN: u64 = 1 << 20;
/// A longer copy waits for its own first stages, so that staging memory stays bounded.
const STAGES_IN_FLIGHT: usize = 16;

impl Gpus {
    /// Starts copying `len` packed bytes between any kinds of memory, with any layouts.
    ///
    /// # Safety
    /// The spans do not overlap, and stay valid and untouched until the ticket is done; their layouts need not.
    pub unsafe fn copy(&mut self, to: Span, from: Span, len: u64) -> Result<Ticket> {
        if len == 0 {
            return Ok(Ticket::DONE);
        }
        let (to, from) = (to.simplified(len), from.simplified(len));
        // SAFETY: the caller's contract.
        unsafe {
            match (to.place, from.place) {
                (Place::Host, Place::Host) => {
                    to.runs(len).fold(from, |from, (address, len)| (from.pack(address, len), from.skip(len)).1);
                    Ok(Ticket::DONE)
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
    pub unsafe fn copy_many(&mut self, copies: &[(Span, Span, u64)]) -> Result<Ticket> {
        let (mut all, mut together, mut home) = (Ticket::DONE, Vec::new(), None);
        for &(to, from, len) in copies.iter().filter(|copy| copy.2 > 0) {
            let (to, from) = (to.simplified(len), from.simplified(len));
            let plain = to.layout.is_none() && from.layout.is_none() && to.place == from.place;
            if plain && to.place.device().is_some_and(|device| *home.get_or_insert(device) == device) {
                together.push((to.address, from.address, len));
            } else {
                // SAFETY: the caller's contract.
                let ticket = unsafe { self.copy(to, from, len) }?;
                all = self.join(all, ticket)?;
            }
        }
        let Some(device) = home else { return Ok(all) };
        // SAFETY: the caller's contract.
        let ticket = unsafe { self.gpu(device)?.copy_together(&together) }?;
        self.join(all, ticket)
    }

    /// Whether a host span lies in memory that we pinned ourselves, which saves asking the driver.
    fn has_pinned(&self, device: Device, host: Span, len: u64) -> bool {
        let range = host.address..host.address + len as usize;
        let in_pool = || self.slot(device).gpu.as_ref().is_some_and(|gpu| gpu.pinned.covers(&range));
        host.layout.is_none() && (in_pool() || self.is_registered(&range))
    }

    /// Between two GPUs of one process. Peer access has not been proved for those, so it is not used.
    unsafe fn copy_through_host(&mut self, to: (Device, Span), from: (Device, Span), len: u64) -> Result<Ticket> {
        in_stages(self, len, Self::wait, |gpus, done, len| {
            let block = gpus.pinned(to.0, len as usize)?;
            let staged = Span::plain(block.address(), Place::Host);
            // SAFETY: the caller's contract; the block is kept until both copies have finished.
            unsafe {
                let down = gpus.copy(staged, from.1.skip(done), len)?;
                gpus.wait(down)?;
                let up = gpus.copy(to.1.skip(done), staged, len)?;
                gpus.gpu(to.0)?.lanes.afterwards(Lane::Up, move || drop(block));
                Ok(up)
            }
        })
    }
}

/// Runs `stage(owner, bytes done, length)` over `len` bytes. All its tickets are of one lane.
fn in_stages<T>(
    owner: &mut T,
    len: u64,
    wait: impl Fn(&mut T, Ticket) -> Result<()>,
    mut stage: impl FnMut(&mut T, u64, u64) -> Result<Ticket>,
) -> Result<Ticket> {
    let (mut earlier, mut last) = (VecDeque::new(), Ticket::DONE);
    for done in (0..len).step_by(STAGE_LEN as usize) {
        earlier.extend((done > 0).then_some(last));
        if earlier.len() == STAGES_IN_FLIGHT {
            earlier.pop_front().map_or(Ok(()), |oldest| wait(owner, oldest))?;
        }
        // After a failure the caller has no ticket, so nothing may be left running.
        last = stage(owner, done, STAGE_LEN.min(len - done)).inspect_err(|_| drop(wait(owner, last)))?;
    }
    Ok(last)
}

impl Gpu {
    /// Whether a host span needs no staging and, if so, whether it is pinned.
    fn usable_as_it_is(&self, host: Span, device: Span, len: u64) -> Option<bool> {
        let allocation = |address| self.driver.allocation(address);
        match host.layout.map_or_else(|| Ok(allocation(host.address)), Err) {
            Ok(Some(whole)) if whole.kind == MemoryKind::Pinned && whole.covers(host.address, len as usize) => {
                Some(true)
            }
            // The driver's own pipeline for pageable memory beats ours, but blocks.
            Ok(None) if len > STAGE_LEN && device.layout.is_none() => {
                allocation(host.address + len as usize - 1).is_none().then_some(false)
            }
            _ => None,
        }
    }

    unsafe fn upload(&mut self, to: Span, from: Span, len: u64, known_pinned: bool) -> Result<Ticket> {
        // SAFETY: the caller's contract; each block is kept until its copy has finished.
        unsafe {
            if let Some(pinned) = known_pinned.then_some(true).or_else(|| self.usable_as_it_is(from, to, len)) {
                return self.cross(Lane::Up, to, from.address, pinned, len);
            }
            in_stages(self, len, Self::wait, |gpu, done, len| {
                let block = gpu.pinned(len as usize)?;
                from.skip(done).pack(block.address(), len);
                let ticket =
                    gpu.cross(Lane::Up, to.skip(done).simplified(len), block.address(), block.is_pinned(), len);
                gpu.lanes.afterwards(Lane::Up, move || drop(block));
                ticket
            })
        }
    }

    unsafe fn download(&mut self, to: Span, from: Span, len: u64, known_pinned: bool) -> Result<Ticket> {
        // SAFETY: the caller's contract, which lasts until the ticket is done and so covers the unpacking.
        unsafe {
            if let Some(pinned) = known_pinned.then_some(true).or_else(|| self.usable_as_it_is(to, from, len)) {
                return self.cross(Lane::Down, from, to.address, pinned, len);
            }
            let layout = to.layout.map(|layout| Rc::new(Layout::clone(layout)));
            in_stages(self, len, Self::wait, |gpu, done, len| {
                let block = gpu.pinned(len as usize)?;
                let from = from.skip(done).simplified(len);
                let ticket = gpu.cross(Lane::Down, from, block.address(), block.is_pinned(), len)?;
                let (address, layout, offset) = (to.address, layout.clone(), to.offset + done);
                gpu.lanes.afterwards(Lane::Down, move || {
                    Span { address, layout: layout.as_deref(), offset, place: Place::Host }
                        .unpack(block.address(), len);
                });
                Ok(ticket)
            })
        }
    }

    /// Between a device span and consecutive host bytes, in the direction of the lane.
    unsafe fn cross(&mut self, lane: Lane, device: Span, host: usize, pinned: bool, len: u64) -> Result<Ticket> {
        let ends = |host| {
            let host = Span::plain(host, Place::Host);
            if lane == Lane::Up { (device, host) } else { (host, device) }
        };
        // SAFETY: the caller's contract.
        unsafe {
            if pinned
                && device.layout.is_none()
                && let Some(ticket) = self.join_burst(lane, ends(host).0.address, ends(host).1.address, len as usize)?
            {
                return Ok(ticket);
            }
            if pinned
                && !engine_is_fast(device, len, self)
                && let Ok(mapped) = self.driver.mapped_address(self.lease.context, host)
                && let Some(ticket) = self.repack(lane, ends(mapped), len)?
            {
                return Ok(ticket);
            }
            match lane {
                Lane::Down if pinned => self.download_to_pinned(ends(host), len),
                _ => self.copy_by_engine(lane, ends(host), len),
            }
        }
    }

    unsafe fn copy_within(&mut self, to: Span, from: Span, len: u64) -> Result<Ticket> {
        // SAFETY: the caller's contract.
        unsafe {
            if to.layout.or(from.layout).is_some()
                && let Some(ticket) = self.repack(Lane::Within, (to, from), len)?
            {
                return Ok(ticket);
            }
            self.copy_by_engine(Lane::Within, (to, from), len)
        }
    }
}
