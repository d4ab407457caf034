//! Copies between a device and the host, through pinned blocks where the GPU cannot use the host's end as it is.

use std::collections::VecDeque;
use std::rc::Rc;

use rankwire_datatype::Layout;

use crate::context::gpu::Gpu;
use crate::context::streams::{Direction, WorkToken};
use crate::copy::engine::engine_is_fast;
use crate::copy::resident::{Job, Jobs};
use crate::driver::MemoryKind;
use crate::error::Result;
use crate::span::{Place, Span};

const STAGE_LEN: u64 = 1 << 20;
/// A longer copy waits for its own first stages, so that staging memory stays bounded.
const STAGES_IN_FLIGHT: usize = 16;
/// Past this, the copy engines cross the bus sooner.
const LONGEST_BY_RESIDENT: u64 = 128 << 10;

/// Runs `stage(owner, bytes done, length)` over `len` bytes. All its tokens are of one stream.
pub fn in_stages<T>(
    owner: &mut T,
    len: u64,
    wait: impl Fn(&mut T, WorkToken) -> Result<()>,
    mut stage: impl FnMut(&mut T, u64, u64) -> Result<WorkToken>,
) -> Result<WorkToken> {
    let (mut earlier, mut last) = (VecDeque::new(), WorkToken::DONE);
    for done in (0..len).step_by(STAGE_LEN as usize) {
        earlier.extend((done > 0).then_some(last));
        if earlier.len() == STAGES_IN_FLIGHT {
            earlier.pop_front().map_or(Ok(()), |oldest| wait(owner, oldest))?;
        }
        // After a failure the caller has no token, so nothing may be left running.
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

    pub unsafe fn upload(&mut self, to: Span, from: Span, len: u64, known_pinned: bool) -> Result<WorkToken> {
        // SAFETY: the caller keeps both spans; each block is kept until its copy has finished.
        unsafe {
            if let Some(pinned) = known_pinned.then_some(true).or_else(|| self.usable_as_it_is(from, to, len)) {
                return self.cross_directly(Direction::Upload, to, from.address, pinned, len);
            }
            in_stages(self, len, Self::wait, |gpu, done, len| {
                let block = gpu.pinned(len as usize)?;
                from.skip(done).pack(block.address(), len);
                let token = gpu.cross(
                    Direction::Upload,
                    to.skip(done).simplified(len),
                    block.address(),
                    block.is_pinned(),
                    len,
                );
                gpu.streams.afterwards(Direction::Upload, move || drop(block));
                token
            })
        }
    }

    pub unsafe fn download(&mut self, to: Span, from: Span, len: u64, known_pinned: bool) -> Result<WorkToken> {
        // SAFETY: the caller keeps both spans until the token is done, which is after the unpacking.
        unsafe {
            if let Some(pinned) = known_pinned.then_some(true).or_else(|| self.usable_as_it_is(to, from, len)) {
                return self.cross_directly(Direction::Download, from, to.address, pinned, len);
            }
            let layout = to.layout.map(|layout| Rc::new(Layout::clone(layout)));
            in_stages(self, len, Self::wait, |gpu, done, len| {
                let block = gpu.pinned(len as usize)?;
                let from = from.skip(done).simplified(len);
                let token = gpu.cross(Direction::Download, from, block.address(), block.is_pinned(), len)?;
                let (address, layout, offset) = (to.address, layout.clone(), to.offset + done);
                gpu.streams.afterwards(Direction::Download, move || {
                    Span { address, layout: layout.as_deref(), offset, place: Place::Host }
                        .unpack(block.address(), len);
                });
                Ok(token)
            })
        }
    }

    /// As `cross`, where nothing has to follow the copy in its stream.
    unsafe fn cross_directly(
        &mut self,
        direction: Direction,
        device: Span,
        host: usize,
        pinned: bool,
        len: u64,
    ) -> Result<WorkToken> {
        let job = |gpu: &Self| {
            let host = gpu.driver.mapped_address(gpu.guard.context, host).ok()?;
            let (to, from) =
                if direction == Direction::Upload { (device.address, host) } else { (host, device.address) };
            Some(Jobs::from_iter([Job::new(len, 0, &[from], &[to])?]))
        };
        let is_short = pinned && device.layout.is_none() && len <= LONGEST_BY_RESIDENT;
        // SAFETY: both ways touch only the device span and `len` bytes at `host`, which the caller keeps.
        unsafe {
            let taken = if is_short { self.by_resident(len, false, job)? } else { None };
            taken.map_or_else(|| self.cross(direction, device, host, pinned, len), Ok)
        }
    }

    /// Between a device span and consecutive host bytes, in the direction of the stream.
    unsafe fn cross(
        &mut self,
        direction: Direction,
        device: Span,
        host: usize,
        pinned: bool,
        len: u64,
    ) -> Result<WorkToken> {
        let ends = |host| {
            let host = Span::plain(host, Place::Host);
            if direction == Direction::Upload { (device, host) } else { (host, device) }
        };
        // SAFETY: each way touches only the device span and `len` bytes at `host`, which the caller keeps.
        unsafe {
            if pinned
                && device.layout.is_none()
                && let Some(token) =
                    self.coalesce(direction, ends(host).0.address, ends(host).1.address, len as usize)?
            {
                return Ok(token);
            }
            if pinned
                && !engine_is_fast(device, len, self)
                && let Ok(mapped) = self.driver.mapped_address(self.guard.context, host)
                && let Some(token) = self.repack(direction, ends(mapped), len)?
            {
                return Ok(token);
            }
            self.copy_by_engine(direction, ends(host), len)
        }
    }

    pub unsafe fn copy_within(&mut self, to: Span, from: Span, len: u64) -> Result<WorkToken> {
        // SAFETY: each way touches only the two spans, which the caller keeps.
        unsafe {
            if to.layout.or(from.layout).is_some()
                && let Some(token) = self.repack(Direction::Within, (to, from), len)?
            {
                return Ok(token);
            }
            match to.layout.or(from.layout) {
                None => self.copy_together(&[(to.address, from.address, len)]),
                Some(_) => self.copy_by_engine(Direction::Within, (to, from), len),
            }
        }
    }
}
