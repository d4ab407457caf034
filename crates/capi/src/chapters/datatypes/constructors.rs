//! The constructors of derived datatypes.

use rankwire_datatype::{Datatype, Dimension, Distribution, Order, TypeClass};

use super::{PREDEFINED, TypeObject};
use crate::prelude::*;

type New = Out<TypeRef>;
type Numbers = Array<i64>;

fn deliver(mpi: &Mpi, new: New, core: Datatype) -> Result<()> {
    let core = if mpi.large { core.with_large_counts() } else { core };
    new.set(TypeRef::create(mpi, TypeObject::new(core, false)))
}

pub(super) fn orders(abi: &Abi) -> [(i32, Order); 2] {
    [(abi.ORDER_C, Order::C), (abi.ORDER_FORTRAN, Order::Fortran)]
}

pub(super) fn distributions(abi: &Abi) -> [(i32, Distribution); 3] {
    [
        (abi.DISTRIBUTE_BLOCK, Distribution::Block),
        (abi.DISTRIBUTE_CYCLIC, Distribution::Cyclic),
        (abi.DISTRIBUTE_NONE, Distribution::None),
    ]
}

pub fn type_contiguous(mpi: &mut Mpi, count: i64, old: TypeRef, new: New) -> Result<()> {
    deliver(mpi, new, old.core.contiguous(count)?)
}

pub fn type_vector(mpi: &mut Mpi, count: i64, length: i64, stride: i64, old: TypeRef, new: New) -> Result<()> {
    deliver(mpi, new, old.core.vector(count, length, stride)?)
}

pub fn type_create_hvector(mpi: &mut Mpi, count: i64, length: i64, stride: i64, old: TypeRef, new: New) -> Result<()> {
    deliver(mpi, new, old.core.hvector(count, length, stride)?)
}

pub fn type_indexed(
    mpi: &mut Mpi,
    count: usize,
    lengths: Numbers,
    starts: Numbers,
    old: TypeRef,
    new: New,
) -> Result<()> {
    deliver(mpi, new, old.core.indexed(&lengths.read(mpi, count)?, &starts.read(mpi, count)?)?)
}

pub fn type_create_hindexed(
    mpi: &mut Mpi,
    count: usize,
    lengths: Numbers,
    starts: Numbers,
    old: TypeRef,
    new: New,
) -> Result<()> {
    deliver(mpi, new, old.core.hindexed(&lengths.read(mpi, count)?, &starts.read(mpi, count)?)?)
}

pub fn type_create_indexed_block(
    mpi: &mut Mpi,
    count: usize,
    length: i64,
    starts: Numbers,
    old: TypeRef,
    new: New,
) -> Result<()> {
    deliver(mpi, new, old.core.indexed_block(length, &starts.read(mpi, count)?)?)
}

pub fn type_create_hindexed_block(
    mpi: &mut Mpi,
    count: usize,
    length: i64,
    starts: Numbers,
    old: TypeRef,
    new: New,
) -> Result<()> {
    deliver(mpi, new, old.core.hindexed_block(length, &starts.read(mpi, count)?)?)
}

pub fn type_create_struct(
    mpi: &mut Mpi,
    count: usize,
    lengths: Numbers,
    starts: Numbers,
    types: Array<TypeRef>,
    new: New,
) -> Result<()> {
    let types: Vec<_> = types.read(mpi, count)?.iter().map(|each| each.core.clone()).collect();
    deliver(mpi, new, Datatype::structure(&lengths.read(mpi, count)?, &starts.read(mpi, count)?, &types)?)
}

pub fn type_create_resized(mpi: &mut Mpi, old: TypeRef, lb: i64, extent: i64, new: New) -> Result<()> {
    deliver(mpi, new, old.core.resized(lb, extent)?)
}

pub fn type_create_subarray(
    mpi: &mut Mpi,
    ndims: usize,
    sizes: Numbers,
    subsizes: Numbers,
    starts: Numbers,
    order: i32,
    old: TypeRef,
    new: New,
) -> Result<()> {
    let order = one_of(&orders(mpi.abi), order, "order", "MPI_ORDER_")?;
    let (sizes, subsizes, starts) = (sizes.read(mpi, ndims)?, subsizes.read(mpi, ndims)?, starts.read(mpi, ndims)?);
    deliver(mpi, new, old.core.subarray(&sizes, &subsizes, &starts, order)?)
}

pub fn type_create_darray(
    mpi: &mut Mpi,
    size: i64,
    rank: i64,
    ndims: usize,
    sizes: Numbers,
    kinds: Array<i32>,
    blocks: Numbers,
    grid: Numbers,
    order: i32,
    old: TypeRef,
    new: New,
) -> Result<()> {
    let abi = mpi.abi;
    let dimension = |index| {
        Ok(Dimension {
            size: sizes.get(mpi, index)?,
            distribution: one_of(&distributions(abi), kinds.get(mpi, index)?, "a distribution", "MPI_DISTRIBUTE_")?,
            block: Some(blocks.get(mpi, index)?).filter(|block| *block != abi.DISTRIBUTE_DFLT_DARG.into()),
            processes: grid.get(mpi, index)?,
        })
    };
    let dimensions = (0..ndims).map(dimension).collect::<Result<Vec<_>>>()?;
    deliver(mpi, new, old.core.darray(size, rank, &dimensions, one_of(&orders(abi), order, "order", "MPI_ORDER_")?)?)
}

pub fn type_create_f90_integer(mpi: &mut Mpi, range: i32, new: New) -> Result<()> {
    fortran_kind(mpi, TypeClass::Integer, mpi.abi.UNDEFINED, range, new)
}

pub fn type_create_f90_real(mpi: &mut Mpi, precision: i32, range: i32, new: New) -> Result<()> {
    fortran_kind(mpi, TypeClass::Real, precision, range, new)
}

pub fn type_create_f90_complex(mpi: &mut Mpi, precision: i32, range: i32, new: New) -> Result<()> {
    fortran_kind(mpi, TypeClass::Complex, precision, range, new)
}

fn fortran_kind(mpi: &Mpi, class: TypeClass, precision: i32, range: i32, new: New) -> Result<()> {
    let defined = |value| (value != mpi.abi.UNDEFINED).then_some(i64::from(value));
    let core = Datatype::f90(class, defined(precision), defined(range))?;
    let mut kinds = PREDEFINED.borrow(mpi);
    let is_same =
        |known: &&TypeRef| known.core.combiner() == core.combiner() && known.core.contents() == core.contents();
    if let Some(known) = kinds.iter().find(is_same) {
        return new.set(known.clone());
    }
    let made = TypeRef::create(mpi, TypeObject::new(core, true));
    kinds.push(made.clone());
    new.set(made)
}
