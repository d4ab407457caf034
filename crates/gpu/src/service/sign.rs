//! Learns from host memory that a short copy has finished, a microsecond or two before the driver would say so.
//!
//! A tiny download's target is filled with one value first, and a byte that no longer has it has arrived. Behind another
//! copy the stream can write a word. Neither shows a fault, so the driver is still asked until they show success.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::time::{Duration, Instant};

use super::gpu::Gpu;
use super::lane::Lane;
use super::pool::Pinned;
use super::{Gpus, Span, Ticket};
use crate::Result;

/// Longer copies come in pipelines, which the extra write would hold up.
const LONGEST_HASTENED: u64 = 256 << 10;
/// A longer download is likely to contain `BLANK`.
const LONGEST_WATCHED: u64 = 256;
const BLANK: u8 = 0xd7;
/// How long a word is awaited without asking the driver, which takes ten times as long as a look.
const PATIENCE: Duration = Duration::from_micros(20);
/// Between the two lanes' words.
const WORD_PITCH: usize = 128;

/// The words that a device's streams write.
#[derive(Default)]
pub enum Words {
    #[default]
    Untried,
    /// With the last value given to each.
    Ready(Pinned, [u32; 2]),
    /// Earlier writes may still be on their way to the block.
    Refused { _block: Option<Pinned> },
}

/// What shows that one copy has finished. Its memory outlasts the copy's ticket.
pub enum Sign {
    Word { address: usize, value: u32, since: Instant },
    Target { start: usize, len: usize },
}

impl Sign {
    /// `None` if the driver must be asked.
    pub fn is_done(&self) -> Option<bool> {
        match *self {
            Self::Word { address, value, since } => {
                // SAFETY: an aligned word in a block that the device's service keeps.
                let is_written = unsafe { AtomicU32::from_ptr(address as *mut u32) }.load(Acquire) == value;
                (is_written || since.elapsed() < PATIENCE).then_some(is_written)
            }
            Self::Target { start, len } => {
                // SAFETY: the target of a copy whose ticket is not yet done.
                unsafe { bytes(start, len) }.iter().all(|byte| byte.load(Acquire) != BLANK).then_some(true)
            }
        }
    }
}

/// # Safety
/// The range is writable host memory for as long as the result is used.
unsafe fn bytes<'a>(start: usize, len: usize) -> &'a [AtomicU8] {
    // SAFETY: the caller's contract.
    unsafe { std::slice::from_raw_parts(start as *const AtomicU8, len) }
}

impl Gpus {
    /// Makes a short copy to or from the host, just started, read as done sooner. Use it only when no other copy is
    /// likely to be under way, since processes that share a GPU take turns for each thing that they queue.
    pub fn hasten(&mut self, ticket: Ticket) {
        let Some(Ok(gpu)) = ticket.device().map(|device| self.gpu(device)) else { return };
        for lane in [Lane::Up, Lane::Down] {
            if gpu.lanes.holds_only(lane, ticket, LONGEST_HASTENED)
                && let Some(sign) = gpu.write_word(lane)
            {
                gpu.lanes.expect(lane, sign);
            }
        }
    }
}

impl Gpu {
    /// A copy by the engines from a device span to consecutive pinned bytes.
    ///
    /// # Safety
    /// As for [`Gpus::copy`].
    pub unsafe fn download_to_pinned(&mut self, ends: (Span, Span), len: u64) -> Result<Ticket> {
        let (start, is_watched) = (ends.0.address, len <= LONGEST_WATCHED && self.lanes.is_empty(Lane::Down));
        if is_watched {
            // SAFETY: the copy is about to overwrite these bytes.
            unsafe { bytes(start, len as usize) }.iter().for_each(|byte| byte.store(BLANK, Relaxed));
        }
        // SAFETY: the caller's contract.
        let ticket = unsafe { self.copy_by_engine(Lane::Down, ends, len) }?;
        if is_watched {
            self.lanes.expect(Lane::Down, Sign::Target { start, len: len as usize });
        }
        Ok(ticket)
    }

    fn write_word(&mut self, lane: Lane) -> Option<Sign> {
        if let Words::Untried = self.words {
            self.words = self.make_words().map_or(Words::Refused { _block: None }, |block| Words::Ready(block, [0; 2]));
        }
        let Words::Ready(block, last) = &mut self.words else { return None };
        let (address, value) = (block.address() + lane as usize * WORD_PITCH, last[lane as usize].wrapping_add(1));
        last[lane as usize] = value;
        // SAFETY: the block is pinned, and is kept until the lanes have drained.
        if unsafe { self.driver.write_value(self.lanes.stream(lane), address, value) }.is_ok() {
            return Some(Sign::Word { address, value, since: Instant::now() });
        }
        if let Words::Ready(block, _) = std::mem::take(&mut self.words) {
            self.words = Words::Refused { _block: Some(block) };
        }
        None
    }

    fn make_words(&mut self) -> Option<Pinned> {
        let block = self.pinned(2 * WORD_PITCH).ok().filter(Pinned::is_pinned)?;
        // SAFETY: the block is ours, and that long.
        unsafe { bytes(block.address(), 2 * WORD_PITCH) }.iter().for_each(|byte| byte.store(0, Relaxed));
        Some(block)
    }
}
