//! What bindings for other languages need: handles as integers, and the facts of the binary interface.

use crate::prelude::*;

pub fn handle_to_int(abi: &Abi, kind: Kind, raw: i64) -> i32 {
    abi.encode_integer(kind, abi.decode(kind, raw)) as i32
}

pub fn handle_from_int(abi: &Abi, kind: Kind, integer: i64) -> i64 {
    abi.encode(kind, abi.decode_integer(kind, integer as u32))
}

/// Other interfaces answer -1, the standard's "not supported", by which mpi4py tells the libraries apart.
pub fn abi_get_version(abi: &Abi, major: Out<i32>, minor: Out<i32>) -> Result<()> {
    let version = if abi.interface == Interface::Standard { (1, 0) } else { (-1, -1) };
    major.set(version.0).and(minor.set(version.1))
}

pub fn abi_get_info(mpi: &mut Mpi, info: Out<InfoRef>) -> Result<()> {
    let sizes = ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"].map(|key| (key, size_of::<i64>().to_string()));
    info.set(InfoRef::from_info(mpi, sizes.into_iter().collect()))
}

/// What a Fortran binding has said about its compiler.
struct Fortran {
    info: Option<Info>,
    /// For each size of `LOGICAL`, the bytes of true and of false.
    booleans: Vec<[Vec<u8>; 2]>,
}

static FORTRAN: Locked<Fortran> = Locked::new(Fortran { info: None, booleans: Vec::new() });

/// The sizes that the predefined datatypes give Fortran's default kinds.
const DEFAULT_KINDS: [(&str, &str); 4] =
    [("mpi_logical_size", "4"), ("mpi_integer_size", "4"), ("mpi_real_size", "4"), ("mpi_double_precision_size", "8")];

fn set_twice(what: &str) -> Error {
    Error::new(ErrorClass::Abi, format!("{what} can be set only once"))
}

pub fn abi_set_fortran_info(mpi: &mut Mpi, info: InfoRef) -> Result<()> {
    let (info, mut fortran) = (info.borrow().clone(), FORTRAN.borrow(mpi));
    if fortran.info.is_some() {
        return Err(set_twice("the Fortran info"));
    }
    for (key, size) in DEFAULT_KINDS {
        if let Some(other) = info.get(key).filter(|given| *given != size) {
            return Err(Error::new(ErrorClass::Abi, format!("{key} is {other:?}, and only {size} is supported")));
        }
    }
    fortran.info = Some(info);
    Ok(())
}

pub fn abi_get_fortran_info(mpi: &mut Mpi, info: Out<Option<InfoRef>>) -> Result<()> {
    info.set(FORTRAN.borrow(mpi).info.clone().map(|known| InfoRef::from_info(mpi, known)))
}

fn check_logical_size(size: usize) -> Result<()> {
    if size.is_power_of_two() && size <= 16 {
        return Ok(());
    }
    Err(Error::new(ErrorClass::Arg, format!("logical_size is {size}, and must be 1, 2, 4, 8 or 16")))
}

pub fn abi_set_fortran_booleans(mpi: &mut Mpi, size: usize, truth: Address, falsehood: Address) -> Result<()> {
    check_logical_size(size)?;
    let values = [mpi.read_bytes(truth, size)?, mpi.read_bytes(falsehood, size)?];
    let booleans = &mut FORTRAN.borrow(mpi).booleans;
    if booleans.iter().any(|known| known[0].len() == size) {
        return Err(set_twice("the Fortran booleans of one size"));
    }
    booleans.push(values);
    Ok(())
}

pub fn abi_get_fortran_booleans(
    mpi: &mut Mpi,
    size: usize,
    truth: Address,
    falsehood: Address,
    is_set: Out<bool>,
) -> Result<()> {
    check_logical_size(size)?;
    let known = FORTRAN.borrow(mpi).booleans.iter().find(|known| known[0].len() == size).cloned();
    is_set.set(known.is_some())?;
    known.into_iter().flatten().zip([truth, falsehood]).try_for_each(|(bytes, place)| mpi.write_bytes(place, &bytes))
}
