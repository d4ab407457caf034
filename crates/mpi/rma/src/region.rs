//! Runs of window memory. Every access is checked against one here, before it becomes a buffer.

use crate::data::Data;
use rankwire_datatype::Layout;
use rankwire_engine::{Buffer, Error, ErrorClass, Place, Rank, Result};
use std::ops::Range;
use std::sync::Arc;

/// The kernel and an adapter each spend as much on a run as it costs to pack this many bytes into a message.
const SHORTEST_MEAN_RUN: u64 = 1 << 10;
/// This many runs cost less than asking the target, however short they are.
const FEW_RUNS: u64 = 16;

/// Which bytes of a target an operation touches.
#[derive(Clone)]
pub(crate) struct Footprint {
    /// From the start of the target's memory, or from address 0 in a dynamic window.
    pub offset: i64,
    pub len: u64,
    pub layout: Option<Arc<Layout>>,
}

impl Footprint {
    #[inline]
    pub fn reach(&self) -> Range<i64> {
        let span = self.layout.as_ref().map_or(0..self.len as i64, |layout| layout.span(self.len));
        self.offset.saturating_add(span.start)..self.offset.saturating_add(span.end)
    }

    /// The offset and the length of each.
    pub fn runs(&self) -> impl Iterator<Item = (i64, u64)> {
        let runs = self.layout.iter().flat_map(|layout| layout.runs(0, self.len));
        runs.chain(self.layout.is_none().then_some((0, self.len))).map(|(start, len)| (self.offset + start, len))
    }

    /// Whether it is better moved run by run than packed.
    pub fn has_long_runs(&self) -> bool {
        self.layout.is_none() || self.runs().nth(FEW_RUNS.max(self.len / SHORTEST_MEAN_RUN) as usize).is_none()
    }

    #[inline]
    pub fn check_within(&self, size: u64, target: Rank) -> Result<()> {
        let reach = self.reach();
        if reach.start >= 0 && reach.end as u64 <= size && reach.end >= 0 {
            return Ok(());
        }
        let problem = format!("bytes {reach:?} lie outside rank {}'s window of {size} bytes", target.0);
        Err(Error::new(ErrorClass::RmaRange, format!("{problem}: check the displacement, its unit and the count")))
    }

    /// # Safety
    /// The footprint from `base` lies in a window's memory, at `place`.
    #[inline]
    pub unsafe fn data(&self, base: usize, place: Place) -> Data {
        let address = base.wrapping_add_signed(self.offset as isize);
        // SAFETY: the bytes lie in a window, which stays allocated, and the program's epochs keep conflicting accesses apart.
        unsafe { Buffer::with_layout(address, self.len, self.layout.clone(), place) }.into()
    }
}

/// One run of a window's memory in this address space.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    start: usize,
    size: u64,
    place: Place,
}

impl Region {
    /// # Safety
    /// The bytes are at `place`, and stay allocated while the region is part of a window.
    pub unsafe fn new(start: usize, size: u64, place: Place) -> Self {
        Self { start, size, place }
    }

    pub fn start(&self) -> usize {
        self.start
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn place(&self) -> Place {
        self.place
    }

    pub fn is_on_host(&self) -> bool {
        self.place == Place::Host
    }

    #[inline]
    pub fn resolve(&self, footprint: &Footprint, owner: Rank) -> Result<Data> {
        footprint.check_within(self.size, owner)?;
        // SAFETY: just checked.
        Ok(unsafe { footprint.data(self.start, self.place) })
    }

    pub fn addresses(&self) -> Range<u64> {
        self.start as u64..(self.start as u64).saturating_add(self.size)
    }

    pub fn buffer(&self) -> Buffer {
        // SAFETY: the bytes are part of a window, and the program's epochs keep conflicting accesses apart.
        unsafe { Buffer::bytes(self.start, self.size, self.place) }
    }
}
