//! Packing and unpacking. Either side may be on a GPU.

use crate::buffers::{packed_len, zeros};
use crate::prelude::*;

/// The next `len` bytes of a packed buffer. `position` moves past them once `copy` has succeeded.
fn at_position(
    mpi: &mut Mpi,
    (packed, size, position): (Address, u64, InOut<u64>),
    len: u64,
    copy: impl FnOnce(&mut Mpi, Buffer) -> Result<()>,
) -> Result<()> {
    let start = position.get(mpi)?;
    if start + len > size {
        let message = format!("{len} bytes at position {start} do not fit the packed buffer's {size}");
        return Err(Error::new(ErrorClass::Truncate, message));
    }
    let part = mpi.byte_buffer(packed, start, len)?;
    copy(mpi, part)?;
    position.set(start + len)
}

pub fn pack(
    mpi: &mut Mpi,
    inbuf: Address,
    count: usize,
    datatype: TypeRef,
    outbuf: Address,
    size: u64,
    position: InOut<u64>,
    _: CommRef,
) -> Result<()> {
    let data = mpi.buffer(inbuf, count, &datatype)?;
    at_position(mpi, (outbuf, size, position), data.len(), |mpi, packed| mpi.copy_now(data, packed))
}

pub fn unpack(
    mpi: &mut Mpi,
    inbuf: Address,
    size: u64,
    position: InOut<u64>,
    outbuf: Address,
    count: usize,
    datatype: TypeRef,
    _: CommRef,
) -> Result<()> {
    let data = mpi.buffer(outbuf, count, &datatype)?;
    at_position(mpi, (inbuf, size, position), data.len(), |mpi, packed| mpi.copy_now(packed, data))
}

pub fn pack_size(_: &mut Mpi, count: usize, datatype: TypeRef, _: CommRef, size: Out<u64>) -> Result<()> {
    size.set_or_undefined(Some(packed_len(count, datatype.core.size())?))
}

fn external_len(representation: &str, count: usize, datatype: &TypeRef) -> Result<u64> {
    if representation != "external32" {
        let message = format!("the data representation is {representation:?}, and must be \"external32\"");
        return Err(Error::new(ErrorClass::UnsupportedDatarep, message));
    }
    packed_len(count, datatype.core.external32_size())
}

pub fn pack_external(
    mpi: &mut Mpi,
    representation: String,
    inbuf: Address,
    count: usize,
    datatype: TypeRef,
    outbuf: Address,
    size: u64,
    position: InOut<u64>,
) -> Result<()> {
    let (len, data) = (external_len(&representation, count, &datatype)?, mpi.buffer(inbuf, count, &datatype)?);
    at_position(mpi, (outbuf, size, position), len, |mpi, packed| {
        let mut external = zeros(len)?;
        datatype.core.to_external32(count as u64, &mpi.gather(data)?, &mut external)?;
        mpi.scatter(external, packed)
    })
}

pub fn unpack_external(
    mpi: &mut Mpi,
    representation: String,
    inbuf: Address,
    size: u64,
    position: InOut<u64>,
    outbuf: Address,
    count: usize,
    datatype: TypeRef,
) -> Result<()> {
    let (len, data) = (external_len(&representation, count, &datatype)?, mpi.buffer(outbuf, count, &datatype)?);
    at_position(mpi, (inbuf, size, position), len, |mpi, packed| {
        let mut native = zeros(data.len())?;
        datatype.core.from_external32(count as u64, &mpi.gather(packed)?, &mut native)?;
        mpi.scatter(native, data)
    })
}

pub fn pack_external_size(
    _: &mut Mpi,
    representation: String,
    count: usize,
    datatype: TypeRef,
    size: Out<u64>,
) -> Result<()> {
    size.set(external_len(&representation, count, &datatype)?)
}
