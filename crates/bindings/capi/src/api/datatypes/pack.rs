//! Packing and unpacking. Either side may be on a GPU.

use crate::buffers::{packed_len, zeros};
use crate::prelude::*;

/// A buffer of `size` packed bytes, and the position in it.
pub struct Packed {
    pub address: Address,
    pub size: u64,
    pub position: InOut<u64>,
}

impl Packed {
    /// Gives `copy` the next `len` bytes. The position moves past them once it has succeeded.
    fn advance(self, mpi: &mut Mpi, len: u64, copy: impl FnOnce(&mut Mpi, Buffer) -> Result<()>) -> Result<()> {
        let Self { address, size, position } = self;
        let start = position.get(mpi)?;
        if len == 0 {
            return Ok(());
        }
        if start + len > size {
            let message = format!("{len} bytes at position {start} do not fit the packed buffer's {size}");
            return Err(Error::new(ErrorClass::Truncate, message));
        }
        let part = mpi.byte_buffer(address, start, len)?;
        copy(mpi, part)?;
        position.set(start + len)
    }
}

pub fn pack(mpi: &mut Mpi, data: Data, packed: Packed, comm: CommRef) -> Result<()> {
    let (data, order) = (data.buffer(mpi)?, comm.comm_context().gpu_order.get());
    packed.advance(mpi, data.len(), |mpi, packed| mpi.copy_now(data, packed, order))
}

pub fn unpack(mpi: &mut Mpi, packed: Packed, data: Data, comm: CommRef) -> Result<()> {
    let (data, order) = (data.buffer(mpi)?, comm.comm_context().gpu_order.get());
    packed.advance(mpi, data.len(), |mpi, packed| mpi.copy_now(packed, data, order))
}

pub fn pack_size(_: &mut Mpi, count: usize, datatype: TypeRef, _: CommRef, size: Out<u64>) -> Result<()> {
    size.set_or_undefined(Some(packed_len(count, datatype.core.size())?))
}

fn external_len(representation: &str, count: usize, datatype: &TypeRef) -> Result<u64> {
    // The standard leaves "internal" to the library.
    if !["external32", "internal"].iter().any(|known| known.eq_ignore_ascii_case(representation)) {
        let message = format!("the data representation is {representation:?}, and must be \"external32\"");
        return Err(Error::new(ErrorClass::UnsupportedDatarep, message));
    }
    packed_len(count, datatype.core.external32_size())
}

pub fn pack_external(mpi: &mut Mpi, representation: String, data: Data, packed: Packed) -> Result<()> {
    let (len, buffer) = (external_len(&representation, data.count, &data.datatype)?, data.buffer(mpi)?);
    packed.advance(mpi, len, |mpi, packed| {
        let mut external = zeros(len)?;
        data.datatype.core.to_external32(data.count as u64, &mpi.gather(buffer)?, &mut external)?;
        mpi.scatter(external, packed)
    })
}

pub fn unpack_external(mpi: &mut Mpi, representation: String, packed: Packed, data: Data) -> Result<()> {
    let (len, buffer) = (external_len(&representation, data.count, &data.datatype)?, data.buffer(mpi)?);
    packed.advance(mpi, len, |mpi, packed| {
        let mut native = zeros(buffer.len())?;
        data.datatype.core.from_external32(data.count as u64, &mpi.gather(packed)?, &mut native)?;
        mpi.scatter(native, buffer)
    })
}

pub fn pack_external_size(_: &mut Mpi, datarep: String, count: usize, datatype: TypeRef, size: Out<u64>) -> Result<()> {
    size.set(external_len(&datarep, count, &datatype)?)
}
