//! One side of a collective: a buffer for each rank or neighbour.

use std::ops::Range;

use rankwire_engine::Buffer;
use rankwire_gpu::Device;

#[derive(Clone, Debug)]
pub enum Blocks {
    /// The same buffer for all.
    One(Buffer),
    /// Consecutive blocks of `size` packed bytes.
    Equal { all: Buffer, size: u64 },
    /// Any ranges of one packed stream, as the `v` calls have.
    Ranges { all: Buffer, ranges: Vec<Range<u64>> },
    /// Unrelated buffers, as the `w` calls have.
    Each(Vec<Buffer>),
}

impl Blocks {
    #[inline(always)]
    pub fn is_on_host(&self) -> bool {
        self.buffers().iter().all(Buffer::is_on_host)
    }

    /// Whether it is on the host and has no gaps.
    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        self.buffers().iter().all(|buffer| buffer.is_on_host() && buffer.contiguous().is_some())
    }

    /// The first GPU that holds any of it.
    pub(crate) fn device(&self) -> Option<Device> {
        self.buffers().iter().find_map(|buffer| buffer.place().device())
    }

    /// For a side that this rank does not have.
    pub const NONE: Blocks = Blocks::One(Buffer::EMPTY);

    /// The buffer that holds a block, and the block's range in it.
    #[inline(always)]
    pub(crate) fn find(&self, block: usize) -> (&Buffer, Range<u64>) {
        match self {
            Self::One(buffer) => (buffer, 0..buffer.len()),
            Self::Equal { all, size } => (all, block as u64 * size..(block as u64 + 1) * size),
            Self::Ranges { all, ranges } => (all, ranges[block].clone()),
            Self::Each(buffers) => (&buffers[block], 0..buffers[block].len()),
        }
    }

    #[inline(always)]
    pub(crate) fn size(&self, block: usize) -> usize {
        let (_, range) = self.find(block);
        (range.end - range.start) as usize
    }

    /// As much of `range` as the block has.
    #[inline(always)]
    pub(crate) fn find_part(&self, block: usize, range: Range<usize>) -> (&Buffer, Range<u64>) {
        let (buffer, within) = self.find(block);
        let clip = |offset: usize| within.end.min(within.start.saturating_add(offset as u64));
        (buffer, clip(range.start)..clip(range.end))
    }

    #[inline(always)]
    pub(crate) fn part(&self, block: usize, range: Range<usize>) -> Buffer {
        let (buffer, range) = self.find_part(block, range);
        buffer.part(range)
    }

    #[inline(always)]
    pub fn block(&self, block: usize) -> Buffer {
        let (buffer, range) = self.find(block);
        buffer.part(range)
    }

    #[inline(always)]
    pub(crate) fn buffers(&self) -> &[Buffer] {
        match self {
            Self::One(all) | Self::Equal { all, .. } | Self::Ranges { all, .. } => std::slice::from_ref(all),
            Self::Each(buffers) => buffers,
        }
    }
}
