//! Subarrays and distributed arrays, spelt with the simpler constructors one dimension at a time.

use super::Datatype;
use super::constructors::check_same_length;
use super::recipe::too_large;
use crate::{ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    C,
    Fortran,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    Block,
    Cyclic,
    None,
}

/// One dimension of a distributed array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    pub size: i64,
    pub distribution: Distribution,
    /// Elements in a block; `None` is `MPI_DISTRIBUTE_DFLT_DARG`.
    pub block: Option<i64>,
    pub processes: i64,
}

impl Order {
    fn fastest_first(self, dimensions: usize) -> impl Iterator<Item = usize> {
        (0..dimensions).map(move |index| if self == Order::C { dimensions - 1 - index } else { index })
    }
}

impl Dimension {
    fn block_length(&self) -> i64 {
        match self.distribution {
            Distribution::None => self.size.max(1),
            Distribution::Cyclic => self.block.unwrap_or(1),
            Distribution::Block => self.block.unwrap_or((self.size - 1).max(0) / self.processes + 1),
        }
    }

    fn fault(&self) -> Option<String> {
        let Dimension { size, processes, .. } = *self;
        if size < 0 || processes < 1 {
            return Some(format!("{size} elements cannot be spread over {processes} processes"));
        }
        let block = self.block_length();
        if block < 1 {
            return Some(format!("the block length {block} must be positive, or MPI_DISTRIBUTE_DFLT_DARG"));
        }
        (self.distribution == Distribution::Block && block.saturating_mul(processes) < size)
            .then(|| format!("{processes} blocks of {block} do not cover {size} elements"))
    }
}

fn check_dimensions(count: usize, fault: impl Fn(usize) -> Option<String>) -> Result<()> {
    if count == 0 {
        return Err(ErrorKind::Arg.because("an array needs at least one dimension"));
    }
    match (0..count).find_map(|index| Some((index, fault(index)?))) {
        Some((index, fault)) => Err(ErrorKind::Arg.because(format!("in dimension {index}, {fault}"))),
        None => Ok(()),
    }
}

/// An empty subarray may start anywhere, since a decomposition can leave a rank with nothing.
pub(super) fn check_subarray(sizes: &[i64], subsizes: &[i64], starts: &[i64]) -> Result<()> {
    check_same_length(sizes.len(), subsizes.len())?;
    check_same_length(sizes.len(), starts.len())?;
    check_dimensions(sizes.len(), |index| {
        let (size, subsize, start) = (sizes[index], subsizes[index], starts[index]);
        (subsize < 0 || start < 0 || subsize > size || subsize != 0 && start > size - subsize)
            .then(|| format!("{subsize} elements from {start} do not lie within the array's {size}"))
    })
}

pub(super) fn check_darray(size: i64, rank: i64, dimensions: &[Dimension]) -> Result<()> {
    check_dimensions(dimensions.len(), |index| dimensions[index].fault())?;
    let grid = dimensions.iter().fold(1, |product, dimension| dimension.processes.saturating_mul(product));
    if grid != size {
        return Err(ErrorKind::Arg.because(format!("the process grid has {grid} places, but the size is {size}")));
    }
    if !(0..size).contains(&rank) {
        return Err(ErrorKind::Arg.because(format!("the rank {rank} is not one of {size} processes")));
    }
    Ok(())
}

fn bytes(count: i64, element: &Datatype) -> Result<i64> {
    count.checked_mul(element.extent()).ok_or_else(too_large)
}

pub(super) fn subarray(
    sizes: &[i64],
    subsizes: &[i64],
    starts: &[i64],
    order: Order,
    of: &Datatype,
) -> Result<Datatype> {
    order.fastest_first(sizes.len()).try_fold(of.clone(), |inner, index| {
        inner.indexed_block(subsizes[index], &[starts[index]])?.resized(0, bytes(sizes[index], &inner)?)
    })
}

pub(super) fn darray(rank: i64, dimensions: &[Dimension], order: Order, of: &Datatype) -> Result<Datatype> {
    order.fastest_first(dimensions.len()).try_fold(of.clone(), |inner, index| {
        // The process grid is row-major whatever the array's order.
        let later: i64 = dimensions[index + 1..].iter().map(|dimension| dimension.processes).product();
        cyclic(&dimensions[index], rank / later % dimensions[index].processes, &inner)
    })
}

/// Every distribution is a cyclic one: whole blocks a period apart, then what is left of one more.
fn cyclic(dimension: &Dimension, coordinate: i64, inner: &Datatype) -> Result<Datatype> {
    let (size, block) = (dimension.size, dimension.block_length());
    let period = block.saturating_mul(dimension.processes);
    let first = block.saturating_mul(coordinate).min(size);
    let whole = if size - first >= block { (size - first - block) / period + 1 } else { 0 };
    let last = first.saturating_add(whole.saturating_mul(period)).min(size);
    let parts = [inner.vector(whole, block, period)?, inner.clone()];
    Datatype::structure(&[1, size - last], &[bytes(first, inner)?, bytes(last, inner)?], &parts)?
        .resized(0, bytes(size, inner)?)
}
