//! Giving a constructor's arguments back.

use rankwire_datatype::{Combiner, Contents, Integer};

use super::constructors::{distributions, orders};
use crate::prelude::*;

fn combiner_constant(abi: &Abi, combiner: Combiner) -> i32 {
    match combiner {
        Combiner::Named => abi.COMBINER_NAMED,
        Combiner::Dup => abi.COMBINER_DUP,
        Combiner::Contiguous => abi.COMBINER_CONTIGUOUS,
        Combiner::Vector => abi.COMBINER_VECTOR,
        Combiner::Hvector => abi.COMBINER_HVECTOR,
        Combiner::Indexed => abi.COMBINER_INDEXED,
        Combiner::Hindexed => abi.COMBINER_HINDEXED,
        Combiner::IndexedBlock => abi.COMBINER_INDEXED_BLOCK,
        Combiner::HindexedBlock => abi.COMBINER_HINDEXED_BLOCK,
        Combiner::Struct => abi.COMBINER_STRUCT,
        Combiner::Subarray => abi.COMBINER_SUBARRAY,
        Combiner::Darray => abi.COMBINER_DARRAY,
        Combiner::F90Real => abi.COMBINER_F90_REAL,
        Combiner::F90Complex => abi.COMBINER_F90_COMPLEX,
        Combiner::F90Integer => abi.COMBINER_F90_INTEGER,
        Combiner::Resized => abi.COMBINER_RESIZED,
    }
}

fn constant_for<T: PartialEq>(constants: &[(i32, T)], meaning: T) -> i32 {
    constants.iter().find(|(_, own)| *own == meaning).expect("every meaning has a constant").0
}

fn integer_value(abi: &Abi, integer: Integer) -> i64 {
    i64::from(match integer {
        Integer::Plain(value) => return value,
        Integer::Order(order) => constant_for(&orders(abi), order),
        Integer::Distribution(distribution) => constant_for(&distributions(abi), distribution),
        Integer::DefaultBlock => abi.DISTRIBUTE_DFLT_DARG,
        Integer::Undefined => abi.UNDEFINED,
    })
}

fn without_large_counts(datatype: &TypeRef) -> Result<Contents> {
    let message = "a _c constructor made this datatype, so call the _c form of this function";
    Some(datatype.core.contents())
        .filter(|it| it.large_counts.is_empty())
        .ok_or_else(|| Error::new(ErrorClass::Type, message))
}

pub fn type_get_envelope(
    mpi: &mut Mpi,
    datatype: TypeRef,
    integers: Out<usize>,
    addresses: Out<usize>,
    types: Out<usize>,
    combiner: Out<i32>,
) -> Result<()> {
    envelope(mpi.abi, &datatype, &without_large_counts(&datatype)?, [integers, addresses, types], combiner)
}

pub fn type_get_envelope_c(
    mpi: &mut Mpi,
    datatype: TypeRef,
    integers: Out<usize>,
    addresses: Out<usize>,
    large_counts: Out<usize>,
    types: Out<usize>,
    combiner: Out<i32>,
) -> Result<()> {
    let contents = datatype.core.contents();
    large_counts.set(contents.large_counts.len())?;
    envelope(mpi.abi, &datatype, &contents, [integers, addresses, types], combiner)
}

fn lengths(contents: &Contents) -> [usize; 3] {
    [contents.integers.len(), contents.addresses.len(), contents.datatypes.len()]
}

fn envelope(
    abi: &Abi,
    datatype: &TypeRef,
    contents: &Contents,
    places: [Out<usize>; 3],
    combiner: Out<i32>,
) -> Result<()> {
    places.iter().zip(lengths(contents)).try_for_each(|(place, length)| place.set(length))?;
    combiner.set(combiner_constant(abi, datatype.core.combiner()))
}

fn check_room(room: usize, needed: usize) -> Result<()> {
    if room >= needed {
        return Ok(());
    }
    let message = format!("an array has room for {room} entries and needs {needed}: ask MPI_Type_get_envelope");
    Err(Error::new(ErrorClass::Arg, message))
}

pub fn type_get_contents(
    mpi: &mut Mpi,
    datatype: TypeRef,
    max_integers: usize,
    max_addresses: usize,
    max_types: usize,
    integers: Array<i64>,
    addresses: Array<i64>,
    types: Array<TypeRef>,
) -> Result<()> {
    let contents = without_large_counts(&datatype)?;
    deliver(mpi, &datatype, contents, [max_integers, max_addresses, max_types], [integers, addresses], types)
}

pub fn type_get_contents_c(
    mpi: &mut Mpi,
    datatype: TypeRef,
    max_integers: usize,
    max_addresses: usize,
    max_large_counts: usize,
    max_types: usize,
    integers: Array<i64>,
    addresses: Array<i64>,
    large_counts: Array<i64>,
    types: Array<TypeRef>,
) -> Result<()> {
    let contents = datatype.core.contents();
    check_room(max_large_counts, contents.large_counts.len())?;
    large_counts.write(contents.large_counts.iter().copied())?;
    deliver(mpi, &datatype, contents, [max_integers, max_addresses, max_types], [integers, addresses], types)
}

fn deliver(
    mpi: &Mpi,
    datatype: &TypeRef,
    contents: Contents,
    rooms: [usize; 3],
    [integers, addresses]: [Array<i64>; 2],
    types: Array<TypeRef>,
) -> Result<()> {
    if contents == Contents::default() {
        return Err(Error::new(ErrorClass::Type, "a named datatype has no contents"));
    }
    rooms.into_iter().zip(lengths(&contents)).try_for_each(|(room, needed)| check_room(room, needed))?;
    integers.write(contents.integers.into_iter().map(|integer| integer_value(mpi.abi, integer)))?;
    addresses.write(contents.addresses)?;
    types.write(datatype.share_parts(mpi, contents.datatypes))
}
