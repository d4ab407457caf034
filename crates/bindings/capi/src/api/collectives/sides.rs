//! The ways in which C describes one side of a collective. Nothing is looked at until it is known to matter.

use rankwire_coll::Blocks;

use crate::buffers::packed_len;
use crate::prelude::*;

pub trait Side {
    /// Whether its blocks all have one size.
    const EQUAL: bool = false;

    /// The side as `blocks` blocks.
    fn blocks(&self, mpi: &mut Mpi, blocks: usize) -> Result<Blocks>;

    fn address(&self) -> Address;

    /// `None` for `MPI_IN_PLACE`, if that is allowed.
    #[inline(always)]
    fn blocks_or_in_place(&self, mpi: &mut Mpi, blocks: usize, allowed: bool) -> Result<Option<Blocks>> {
        if allowed && mpi.is_in_place(self.address()) { Ok(None) } else { self.blocks(mpi, blocks).map(Some) }
    }
}

impl LaterData {
    /// `None` for `MPI_IN_PLACE`, if that is allowed.
    #[inline(always)]
    pub fn buffer_or_in_place(&self, mpi: &mut Mpi, allowed: bool) -> Result<Option<Buffer>> {
        if allowed && mpi.is_in_place(self.address) { Ok(None) } else { self.get(mpi)?.buffer(mpi).map(Some) }
    }
}

impl Data {
    /// This is the first of `blocks` equal blocks in a row.
    #[inline(always)]
    pub fn equal_blocks(&self, mpi: &mut Mpi, blocks: usize) -> Result<Blocks> {
        let all = mpi.buffer(self.address, self.count.saturating_mul(blocks), &self.datatype)?;
        Ok(Blocks::Equal { all, size: self.count as u64 * self.datatype.core().size() })
    }
}

impl Side for LaterData {
    const EQUAL: bool = true;

    #[inline(always)]
    fn blocks(&self, mpi: &mut Mpi, blocks: usize) -> Result<Blocks> {
        self.get(mpi)?.equal_blocks(mpi, blocks)
    }

    #[inline(always)]
    fn address(&self) -> Address {
        self.address
    }
}

/// A side of a `v` call, whose displacements are in extents.
pub struct Varying {
    pub address: Address,
    pub counts: Array<usize>,
    pub displacements: Array<i64>,
    pub datatype: Later<TypeRef>,
}

impl Side for Varying {
    /// The blocks are ranges of one run of elements, which starts at the lowest that holds anything.
    #[inline(always)]
    fn blocks(&self, mpi: &mut Mpi, blocks: usize) -> Result<Blocks> {
        let Self { address, counts, displacements, datatype } = self;
        let datatype = datatype.get(mpi)?;
        let (mut first, mut end, mut ranges) = (i64::MAX, i64::MIN, Vec::with_capacity(blocks));
        for block in 0..blocks {
            let (count, start) = (counts.get(mpi, block)?, displacements.get(mpi, block)?);
            let stop = start.saturating_add(count as i64);
            if count > 0 {
                (first, end) = (first.min(start), end.max(stop));
            }
            ranges.push(start as u64..stop as u64);
        }
        let (first, elements) = if first < end { (first, end.abs_diff(first) as usize) } else { (0, 0) };
        let all = displaced(mpi, *address, first.wrapping_mul(datatype.core().extent()), elements, &datatype)?;
        let size = datatype.core().size();
        let packed = |element: u64| element.wrapping_sub(first as u64) * size;
        for range in &mut ranges {
            *range = if range.start == range.end { 0..0 } else { packed(range.start)..packed(range.end) };
        }
        Ok(Blocks::Ranges { all, ranges })
    }

    #[inline(always)]
    fn address(&self) -> Address {
        self.address
    }
}

/// A side of a `w` call, whose displacements are in bytes.
pub struct Typed {
    pub address: Address,
    pub counts: Array<usize>,
    pub displacements: Array<i64>,
    pub datatypes: Array<TypeRef>,
}

impl Side for Typed {
    fn blocks(&self, mpi: &mut Mpi, blocks: usize) -> Result<Blocks> {
        let Self { address, counts, displacements, datatypes } = self;
        let block = |block| match counts.get(mpi, block)? {
            // Programs pass `MPI_DATATYPE_NULL` for these.
            0 => Ok(Buffer::EMPTY),
            count => {
                let (bytes, datatype) = (displacements.get(mpi, block)?, datatypes.get(mpi, block)?);
                displaced(mpi, *address, bytes, count, &datatype)
            }
        };
        (0..blocks).map(block).collect::<Result<_>>().map(Blocks::Each)
    }

    fn address(&self) -> Address {
        self.address
    }
}

/// The buffer at `bytes` from `address`. A displacement must not hide `MPI_IN_PLACE` or a null pointer from the
/// usual checks, but a large one from null is an absolute address.
#[inline(always)]
fn displaced(mpi: &mut Mpi, address: Address, bytes: i64, count: usize, datatype: &TypeRef) -> Result<Buffer> {
    if bytes != 0 && (mpi.is_in_place(address) || address.0 == 0 && bytes < 1 << 16) {
        mpi.buffer(address, count, datatype)?;
    }
    mpi.buffer(Address(address.0.wrapping_add_signed(bytes as isize)), count, datatype)
}

/// Blocks of `counts` elements that follow each other, as `MPI_Reduce_scatter` has.
pub fn consecutive_blocks(mpi: &mut Mpi, address: Address, counts: &[usize], datatype: &TypeRef) -> Result<Blocks> {
    let total = counts.iter().fold(0_usize, |total, &count| total.saturating_add(count));
    let all = mpi.buffer(address, total, datatype)?;
    let mut end = 0;
    let next = |&count: &usize| {
        let start = end;
        end += packed_len(count, datatype.core().size())?;
        Ok(start..end)
    };
    Ok(Blocks::Ranges { all, ranges: counts.iter().map(next).collect::<Result<_>>()? })
}
