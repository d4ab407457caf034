//! Fortran's array sections that have gaps, such as `a(1:n:2, :)`. MPI treats one as if its elements were contiguous.
//!
//! Where a buffer has a count and a datatype of its own, the call gets one datatype that has the section's gaps, and
//! nothing is copied. A collective gets a contiguous copy, which is written back when it completes.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use rankwire_datatype::Datatype;

use crate::args::RawStatus;
use crate::buffers::{Allocation, packed_len};
use crate::prelude::*;
use crate::requests::Special;

#[derive(Clone, Copy)]
struct Dimension {
    extent: i64,
    /// In bytes.
    stride: i64,
}

/// The first `count` items of an array, whose first dimension varies fastest.
fn first_items(item: &Datatype, dimensions: &[Dimension], count: i64) -> Result<Datatype> {
    let Some((last, inner)) = dimensions.split_last() else { return Ok(item.clone()) };
    let slice_len: i64 = inner.iter().map(|dimension| dimension.extent).product();
    let (slices, rest) = (count / slice_len, count % slice_len);
    let whole = first_items(item, inner, slice_len)?.hvector(slices, 1, last.stride)?;
    if rest == 0 {
        return Ok(whole);
    }
    Ok(Datatype::structure(&[1, 1], &[0, slices * last.stride], &[whole, first_items(item, inner, rest)?])?)
}

/// For a datatype whose items cross the section's elements: each of its runs of bytes, cut at the gaps.
fn run_by_run(section: &Datatype, datatype: &Datatype, count: u64) -> Result<Datatype> {
    let (mut lengths, mut displacements, mut types, mut packed) = (Vec::new(), Vec::new(), Vec::new(), 0);
    datatype.try_for_each_run(count, &mut |named, items| {
        let runs = datatype.layout().runs(packed, items * named.size());
        packed += items * named.size();
        for (displacement, len) in runs.flat_map(|(start, len)| section.layout().runs(start as u64, len)) {
            // A pair such as `MPI_2INTEGER` may lie in two elements.
            let halves = named.pair().filter(|(value, index)| value == index).map(|(value, _)| value);
            let Some(part) = [Some(named), halves].into_iter().flatten().find(|part| len % part.size() == 0) else {
                return Err(Error::new(
                    ErrorClass::Type,
                    format!("an {} lies across a gap in the section", named.name()),
                ));
            };
            lengths.push((len / part.size()) as i64);
            displacements.push(displacement);
            types.push(part.into());
        }
        Ok(())
    })?;
    Ok(Datatype::structure(&lengths, &displacements, &types)?)
}

pub fn section_type(
    mpi: &mut Mpi,
    element_size: i64,
    ndims: usize,
    extents: Array<i64>,
    strides: Array<i64>,
    count: usize,
    datatype: TypeRef,
    new: Out<TypeRef>,
) -> Result<()> {
    let shape = extents.read(mpi, ndims)?.into_iter().zip(strides.read(mpi, ndims)?);
    let shape: Vec<_> = shape.map(|(extent, stride)| Dimension { extent, stride }).collect();
    let bytes = element_size * shape.iter().map(|dimension| dimension.extent).product::<i64>();
    // With one more dimension, for the items of this size in each element.
    let in_items = |size| [&[Dimension { extent: element_size / size, stride: size }], &shape[..]].concat();

    let datatype = datatype.committed()?;
    let (span, extent) = (datatype.layout().span(packed_len(count, datatype.size())?), datatype.extent());
    if span.start < 0 || span.end > bytes {
        let message = format!("{count} of {datatype:?} reach beyond the array section's {bytes} bytes");
        return Err(Error::new(ErrorClass::Buffer, message));
    }
    let fills_elements =
        extent > 0 && element_size % extent == 0 && datatype.true_lb() + datatype.true_extent() <= extent;
    let made = match fills_elements {
        true => first_items(datatype, &in_items(extent), count as i64)?,
        false => run_by_run(&first_items(&Datatype::BYTE, &in_items(1), bytes)?, datatype, count as u64)?,
    };
    new.set(TypeRef::from_core(mpi, made))
}

pub fn section_refuse(_: &mut Mpi, call: String) -> Result<()> {
    Err(Error::new(ErrorClass::Buffer, format!("{call} needs a contiguous buffer, not an array section with gaps")))
}

struct SectionCopy {
    section: Buffer,
    copy: Buffer,
    is_written: bool,
    /// From the start of an operation until its completion has been reported.
    is_in_use: Cell<bool>,
    memory: Option<Allocation>,
}

/// By address, between the two calls below.
static COPIES: Locked<BTreeMap<usize, SectionCopy>> = Locked::new(BTreeMap::new());

/// `datatype` is the whole section's. Even a receive buffer is copied, since the call may leave parts as they are.
pub fn section_copy(
    mpi: &mut Mpi,
    base: Address,
    datatype: TypeRef,
    is_written: bool,
    out: Out<Address>,
) -> Result<()> {
    let section = mpi.buffer(base, 1, &datatype)?;
    let memory = mpi.packed_copy(section.clone(), mpi.settings().gpu_order)?;
    let (address, copy, is_in_use) = (memory.address, memory.buffer(section.len()), Cell::new(true));
    COPIES.borrow(mpi).insert(address.0, SectionCopy { section, copy, is_written, is_in_use, memory: Some(memory) });
    out.set(address)
}

/// Ends a copy now, or gives it to the request that uses it.
pub fn section_release(mpi: &mut Mpi, address: Address, request: Option<InOut<Handle>>) -> Result<()> {
    let Some(copy) = COPIES.borrow(mpi).remove(&address.0) else { return Ok(()) };
    let Some(request) = request else { return copy.status(mpi).map(drop) };
    let live = mpi.real_request(request.get(mpi)?)?;
    copy.is_in_use.set(!mpi.requests.is_persistent(live.id));
    request.cast().set(mpi.add_special(live, Rc::new(copy)))
}

impl Special for SectionCopy {
    fn start(&self, mpi: &mut Mpi) -> Result<()> {
        self.is_in_use.set(true);
        mpi.copy_now(self.section.clone(), self.copy.clone(), mpi.settings().gpu_order)
    }

    fn status(&self, mpi: &mut Mpi) -> Result<Option<RawStatus>> {
        if self.is_in_use.replace(false) && self.is_written {
            mpi.copy_now(self.copy.clone(), self.section.clone(), mpi.settings().gpu_order)?;
        }
        Ok(None)
    }
}

impl Drop for SectionCopy {
    fn drop(&mut self) {
        // The program has freed an active collective, which the standard forbids. It goes on with the copy.
        if self.is_in_use.get() {
            std::mem::forget(self.memory.take());
        }
    }
}
