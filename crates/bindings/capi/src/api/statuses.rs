//! Reading and setting a status.

use crate::args::StatusIn;
use crate::prelude::*;

pub fn get_count(_: &mut Mpi, status: StatusIn, datatype: TypeRef, count: Out<u64>) -> Result<()> {
    let (bytes, size) = (status.get().bytes, datatype.core().size());
    count.set_or_undefined(bytes.is_multiple_of(size).then(|| bytes.checked_div(size).unwrap_or(0)))
}

pub fn get_elements(_: &mut Mpi, status: StatusIn, datatype: TypeRef, count: Out<u64>) -> Result<()> {
    count.set_or_undefined(datatype.core().elements_in(status.get().bytes))
}

pub fn status_set_elements(_: &mut Mpi, status: StatusIn, datatype: TypeRef, count: u64) -> Result<()> {
    let count = if datatype.core().size() == 0 { 0 } else { count };
    let bytes = datatype.core().bytes_of_elements(count).filter(|bytes| i64::try_from(*bytes).is_ok());
    let uncountable = || Error::new(ErrorClass::Count, format!("no message holds {count} elements of this datatype"));
    let bytes = bytes.ok_or_else(uncountable)?;
    status.change(|status| status.bytes = bytes)
}

pub fn test_cancelled(_: &Abi, status: StatusIn, flag: Out<bool>) -> Result<()> {
    flag.set(status.get().cancelled)
}

pub fn status_set_cancelled(_: &Abi, status: StatusIn, flag: bool) -> Result<()> {
    status.change(|status| status.cancelled = flag)
}

pub fn status_get_source(_: &Abi, status: StatusIn, source: Out<i32>) -> Result<()> {
    source.set(status.get().source)
}

pub fn status_set_source(_: &Abi, status: StatusIn, source: i32) -> Result<()> {
    status.change(|status| status.source = source)
}

pub fn status_get_tag(_: &Abi, status: StatusIn, tag: Out<i32>) -> Result<()> {
    tag.set(status.get().tag)
}

pub fn status_set_tag(_: &Abi, status: StatusIn, tag: i32) -> Result<()> {
    status.change(|status| status.tag = tag)
}

pub fn status_get_error(_: &Abi, status: StatusIn, error: Out<i32>) -> Result<()> {
    error.set(status.error())
}

pub fn status_set_error(_: &Abi, status: StatusIn, error: i32) -> Result<()> {
    status.0.set_error(error);
    Ok(())
}

/// The C status and both of Fortran's have one layout.
pub fn copy_status(_: &Abi, from: StatusIn, to: StatusIn) -> Result<()> {
    to.0.set_raw(from.get());
    to.0.set_error(from.error());
    Ok(())
}
