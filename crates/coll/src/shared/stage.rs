//! One segment of one side as packed blocks at plain addresses: where it lies, or in a copy.

use std::ops::Range;

use rankwire_engine::{Call, RequestId, Result};

use crate::Blocks;
use crate::memory::Memory;

#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub start: usize,
    pub pitch: usize,
    /// If present, these offsets take the place of the pitch.
    ranges: Option<&'a [Range<u64>]>,
}

impl<'a> Side<'a> {
    pub const fn regular(start: usize, pitch: usize) -> Self {
        Self { start, pitch, ranges: None }
    }

    /// The blocks from `offset` on, if they have no gaps.
    #[inline(always)]
    pub fn in_place(blocks: &'a Blocks, offset: usize) -> Option<Self> {
        let (all, pitch, ranges) = match blocks {
            Blocks::One(all) => (all, 0, None),
            Blocks::Equal { all, size } => (all, *size as usize, None),
            Blocks::Ranges { all, ranges } => (all, 0, Some(&ranges[..])),
            Blocks::Each(_) => return None,
        };
        Some(Self { start: all.contiguous()?.wrapping_add(offset), pitch, ranges })
    }

    #[inline(always)]
    pub fn on_host(blocks: &'a Blocks, offset: usize) -> Option<Self> {
        Self::in_place(blocks, offset).filter(|_| blocks.buffers()[0].is_on_host())
    }

    pub fn is_regular(&self) -> bool {
        self.ranges.is_none()
    }

    #[inline(always)]
    pub fn block(&self, block: usize) -> usize {
        self.start.wrapping_add(self.ranges.map_or(block * self.pitch, |ranges| ranges[block].start as usize))
    }
}

/// A copy of the same range of `count` blocks, one after the other.
pub struct Stage<'a> {
    pub memory: Memory,
    pub blocks: &'a Blocks,
    pub count: usize,
    pub range: Range<usize>,
}

impl Stage<'_> {
    pub fn side(&self) -> Side<'static> {
        Side::regular(self.memory.buffer().first_byte(), self.range.len())
    }

    /// The outer error means that waiting failed.
    pub fn fill(&self, call: &mut Call) -> Result<Result<()>> {
        self.copy(call, self.range.len(), true)
    }

    /// Copies the first `len` bytes of each block out.
    pub fn drain(&self, call: &mut Call, len: usize) -> Result<Result<()>> {
        self.copy(call, len, false)
    }

    fn copy(&self, call: &mut Call, len: usize, inward: bool) -> Result<Result<()>> {
        let whole = match self.blocks {
            Blocks::Equal { all, size } if *size == len as u64 => Some(all),
            _ => None,
        };
        let (mut result, mut pending) = (Ok(()), Vec::new());
        for block in 0..if whole.is_some() { 1 } else { self.count } {
            let theirs =
                whole.cloned().unwrap_or_else(|| self.blocks.part(block, self.range.start..self.range.start + len));
            let start = (block * self.range.len()) as u64;
            let ours = self.memory.buffer().part(start..start + theirs.len());
            match if inward { call.copy(&ours, &theirs) } else { call.copy(&theirs, &ours) } {
                Ok(RequestId::DONE) => {}
                Ok(request) => pending.push(request),
                Err(error) => result = Err(error),
            }
        }
        for request in pending {
            result = result.and(call.wait(request)?.into_result().map(drop));
        }
        Ok(result)
    }
}
