//! A part of one side of a call as packed blocks at plain addresses: where it lies, or in a copy.

use std::ops::Range;

use rankwire_engine::{Buffer, RequestId, Result};

use crate::arguments::Blocks;
use crate::caller::Caller;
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

    /// The same side, if its blocks are equal and follow each other.
    pub fn as_regular(self) -> Option<Self> {
        let Some(ranges) = self.ranges else { return Some(self) };
        let size = ranges[0].end - ranges[0].start;
        let is_regular = (0..).zip(ranges).all(|(block, range)| *range == (block * size..(block + 1) * size));
        is_regular.then_some(Self::regular(self.start, size as usize))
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

    fn places(&self, block: usize) -> [Place<'_>; 2] {
        let (len, start) = (self.range.len() as u64, (block * self.range.len()) as u64);
        [(self.memory.buffer(), start..start + len), self.blocks.find_part(block, self.range.clone())]
    }

    pub async fn fill(&self, caller: &mut Caller<'_>) -> Result<()> {
        copy_blocks(caller, (0..self.count).map(|block| self.places(block))).await
    }

    /// Copies as much out as each block has room for.
    pub async fn drain(&self, caller: &mut Caller<'_>) -> Result<()> {
        copy_blocks(caller, (0..self.count).map(|block| self.places(block)).map(|[ours, theirs]| [theirs, ours])).await
    }
}

/// A range of a buffer's packed bytes.
pub type Place<'a> = (&'a Buffer, Range<u64>);

/// Copies to the first of each pair from the second, as much as the shorter has. Each copy to or from a GPU costs
/// microseconds, so those that follow each other at both ends become one.
pub async fn copy_blocks(caller: &mut Caller<'_>, pairs: impl Iterator<Item = [Place<'_>; 2]>) -> Result<()> {
    let (mut started, mut run) = (Vec::new(), None::<[Place; 2]>);
    let mut start = |[to, from]: [Place; 2]| match caller.copy(&to.0.part(to.1), &from.0.part(from.1)) {
        Ok(RequestId::DONE) => {}
        other => started.push(other),
    };
    for mut pair in pairs {
        let len = pair.iter().map(|(_, range)| range.end - range.start).min().unwrap_or(0);
        pair.iter_mut().for_each(|(_, range)| range.end = range.start + len);
        let follows = |(run, next): (&Place, &Place)| std::ptr::eq(run.0, next.0) && run.1.end == next.1.start;
        match &mut run {
            _ if len == 0 => {}
            Some(run) if run.iter().zip(&pair).all(follows) => run.iter_mut().for_each(|(_, range)| range.end += len),
            _ => run.replace(pair).into_iter().for_each(&mut start),
        }
    }
    run.into_iter().for_each(start);
    let mut result = Ok(());
    for request in started {
        result = result.and(caller.wait(request).await);
    }
    result
}
