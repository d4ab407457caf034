//! The constructors of derived datatypes.

use rankwire_datatype::{Datatype, Dimension, Distribution, Order, TypeClass};

use super::{PREDEFINED, TypeObject};
use crate::prelude::*;

type New = Out<TypeRef>;
type Made = Result<Datatype, rankwire_datatype::Error>;
type Numbers = Array<i64>;

fn deliver(mpi: &Mpi, new: New, core: Datatype, parts: &[TypeRef]) -> Result<()> {
    let core = if mpi.large { core.with_large_counts() } else { core };
    new.set(TypeRef::derived(mpi, core, parts))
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
    deliver(mpi, new, old.core.contiguous(count)?, &[old])
}

/// Here and below, `make` is the constructor that counts in elements or its twin that counts in bytes.
pub fn type_vector(
    mpi: &mut Mpi,
    make: fn(&Datatype, i64, i64, i64) -> Made,
    count: i64,
    length: i64,
    stride: i64,
    old: TypeRef,
    new: New,
) -> Result<()> {
    deliver(mpi, new, make(&old.core, count, length, stride)?, &[old])
}

pub fn type_indexed(
    mpi: &mut Mpi,
    make: fn(&Datatype, &[i64], &[i64]) -> Made,
    count: usize,
    lengths: Numbers,
    starts: Numbers,
    old: TypeRef,
    new: New,
) -> Result<()> {
    deliver(mpi, new, make(&old.core, &lengths.read(mpi, count)?, &starts.read(mpi, count)?)?, &[old])
}

pub fn type_indexed_block(
    mpi: &mut Mpi,
    make: fn(&Datatype, i64, &[i64]) -> Made,
    count: usize,
    length: i64,
    starts: Numbers,
    old: TypeRef,
    new: New,
) -> Result<()> {
    deliver(mpi, new, make(&old.core, length, &starts.read(mpi, count)?)?, &[old])
}

pub fn type_create_struct(
    mpi: &mut Mpi,
    count: usize,
    lengths: Numbers,
    starts: Numbers,
    types: Array<TypeRef>,
    new: New,
) -> Result<()> {
    let parts = types.read(mpi, count)?;
    let types: Vec<_> = parts.iter().map(|each| each.core.clone()).collect();
    deliver(mpi, new, Datatype::structure(&lengths.read(mpi, count)?, &starts.read(mpi, count)?, &types)?, &parts)
}

pub fn type_create_resized(mpi: &mut Mpi, old: TypeRef, lb: i64, extent: i64, new: New) -> Result<()> {
    deliver(mpi, new, old.core.resized(lb, extent)?, &[old])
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
    deliver(mpi, new, old.core.subarray(&sizes, &subsizes, &starts, order)?, &[old])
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
    let order = one_of(&orders(abi), order, "order", "MPI_ORDER_")?;
    deliver(mpi, new, old.core.darray(size, rank, &dimensions, order)?, &[old])
}

pub fn type_create_f90_integer(mpi: &mut Mpi, range: i32, new: New) -> Result<()> {
    fortran_kind(mpi, TypeClass::Integer, mpi.abi.UNDEFINED, range, new)
}

pub fn fortran_kind(mpi: &mut Mpi, class: TypeClass, precision: i32, range: i32, new: New) -> Result<()> {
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
