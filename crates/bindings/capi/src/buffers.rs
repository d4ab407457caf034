//! The program's memory as the engine's buffers, and memory that the library allocates for it.
//!
//! This is where the C caller is trusted: an address, a count and a datatype describe memory that stays valid, and
//! otherwise untouched, until the operation on it has finished.

use std::alloc::Layout;

use rankwire_engine::{Buffer, Error, ErrorClass, Place, RequestId, Result};
use rankwire_settings::GpuOrder;

use crate::args::{Address, Later, Rank};
use crate::context::Mpi;
use crate::objects::TypeRef;

/// Null, and the addresses that are constants in some binary interface.
#[inline(always)]
pub(crate) fn is_special(address: usize) -> bool {
    address.wrapping_add(2) <= 4
}

/// The arguments that describe `count` elements of `datatype` at `address`.
pub struct Data<C = usize, T = TypeRef> {
    pub address: Address,
    pub count: C,
    pub datatype: T,
}

/// The same where they matter only sometimes, and may otherwise be garbage.
pub type LaterData = Data<Later<usize>, Later<TypeRef>>;

impl Data {
    #[inline(always)]
    pub fn buffer(&self, mpi: &mut Mpi) -> Result<Buffer> {
        mpi.buffer(self.address, self.count, &self.datatype)
    }
}

impl LaterData {
    #[inline(always)]
    pub fn get(&self, mpi: &Mpi) -> Result<Data> {
        Ok(Data { address: self.address, count: self.count.get(mpi)?, datatype: self.datatype.get(mpi)? })
    }
}

impl Mpi {
    #[inline(always)]
    pub fn is_in_place(&self, address: Address) -> bool {
        address.0 as i64 == self.abi.IN_PLACE
    }

    /// `count` elements of `datatype` at `address`, on the host or on a GPU.
    #[inline(always)]
    pub fn buffer(&mut self, address: Address, count: usize, datatype: &TypeRef) -> Result<Buffer> {
        self.buffer_for(Rank::Any, address, count, datatype)
    }

    /// The same for a message to or from `peer`. One for `MPI_PROC_NULL` is only checked, so no driver is asked.
    #[inline(always)]
    pub(crate) fn buffer_for(
        &mut self,
        peer: Rank,
        address: Address,
        count: usize,
        datatype: &TypeRef,
    ) -> Result<Buffer> {
        let mut buffer = match datatype.plain_size().zip(i32::try_from(count).ok()) {
            Some((size, _)) if !is_special(address.0) => {
                // SAFETY: the standard makes the program keep this much memory here; the length is below 2^63.
                unsafe { Buffer::bytes(address.0, count as u64 * u64::from(size), Place::Host) }
            }
            _ => self.any_buffer(address, count, datatype)?,
        };
        if !matches!(peer, Rank::Null) {
            self.locate(&mut buffer);
        }
        Ok(buffer)
    }

    #[inline(never)]
    fn any_buffer(&self, address: Address, count: usize, datatype: &TypeRef) -> Result<Buffer> {
        if count == 0 {
            return Ok(Buffer::EMPTY);
        }
        let core = datatype.committed()?;
        let len = packed_len(count, core.size())?;
        // With absolute addresses in the datatype, null is `MPI_BOTTOM`.
        if len != 0 && is_special(address.0) && (address.0 != 0 || (0..4096).contains(&core.true_lb())) {
            return Err(self.no_data_at(address, len));
        }
        // SAFETY: the standard makes the program keep these elements here, and the length was checked.
        Ok(if len == 0 { Buffer::EMPTY } else { unsafe { Buffer::new(address.0, count as u64, core) } })
    }

    #[cold]
    fn no_data_at(&self, address: Address, len: u64) -> Error {
        let message = match self.is_in_place(address) {
            true => "MPI_IN_PLACE is not allowed for this buffer".into(),
            false if address.0 == 0 => format!("the buffer is null, but should hold {len} bytes"),
            false => format!("the buffer is {:#x}, but should hold {len} bytes", address.0),
        };
        Error::new(ErrorClass::Buffer, message)
    }

    fn host_bytes(&self, address: Address, len: u64) -> Result<Buffer> {
        if len != 0 && is_special(address.0) {
            return Err(self.no_data_at(address, len));
        }
        // SAFETY: the program passed the address with this length, and it is not null.
        Ok(unsafe { Buffer::bytes(address.0, len, Place::Host) })
    }

    /// `len` bytes at `offset` from `address`, on the host or on a GPU.
    pub(crate) fn byte_buffer(&mut self, address: Address, offset: u64, len: u64) -> Result<Buffer> {
        let mut buffer = self.host_bytes(address, offset + len)?.part(offset..offset + len);
        self.locate(&mut buffer);
        Ok(buffer)
    }

    /// Copies all of `from` to the start of `to`, wherever they are.
    pub fn copy_now(&mut self, from: Buffer, to: Buffer, order: GpuOrder) -> Result<()> {
        self.wait_for_default_stream([&from, &to], order)?;
        match self.copy(&to, &from)? {
            RequestId::DONE => Ok(()),
            id => self.wait(id).into_result().map(drop),
        }
    }

    /// A buffer's packed bytes, in host memory for a request to keep.
    pub(crate) fn packed_copy(&mut self, from: Buffer, order: GpuOrder) -> Result<Allocation> {
        let copy = Allocation::new(from.len() as usize, align_of::<u128>())?;
        let to = copy.buffer(from.len());
        self.copy_now(from, to, order).map(|()| copy)
    }

    /// The packed bytes of a buffer.
    pub fn gather(&mut self, from: Buffer) -> Result<Vec<u8>> {
        let mut bytes = zeros(from.len())?;
        // SAFETY: the vector outlives the copy, which has stopped on return even if it has failed.
        let to = unsafe { Buffer::bytes(bytes.as_mut_ptr() as usize, from.len(), Place::Host) };
        self.copy_now(from, to, self.settings().gpu_order).map(|()| bytes)
    }

    /// Stores packed bytes in the start of a buffer.
    pub fn scatter(&mut self, bytes: Vec<u8>, to: Buffer) -> Result<()> {
        // SAFETY: the vector outlives the copy, which only reads it.
        let from = unsafe { Buffer::bytes(bytes.as_ptr() as usize, bytes.len() as u64, Place::Host) };
        self.copy_now(from, to, self.settings().gpu_order)
    }

    /// Reads host memory; this needs no engine.
    pub(crate) fn read_bytes(&self, address: Address, len: usize) -> Result<Vec<u8>> {
        let (from, mut bytes) = (self.host_bytes(address, len as u64)?, zeros(len as u64)?);
        // SAFETY: both are on the host and have `len` bytes.
        unsafe { from.read(0, bytes.as_mut_ptr(), len) };
        Ok(bytes)
    }

    pub(crate) fn write_bytes(&self, address: Address, bytes: &[u8]) -> Result<()> {
        let to = self.host_bytes(address, bytes.len() as u64)?;
        // SAFETY: both are on the host and are as long.
        unsafe { to.write(0, bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}

/// The bytes in `count` elements of `size`, which must fit an `MPI_Count`.
pub(crate) fn packed_len(count: usize, size: u64) -> Result<u64> {
    let len = (count as u64).checked_mul(size).filter(|len| i64::try_from(*len).is_ok());
    len.ok_or_else(|| Error::new(ErrorClass::Count, format!("{count} elements of {size} bytes exceed 2^63 bytes")))
}

fn no_memory(len: u64) -> Error {
    Error::new(ErrorClass::NoMem, format!("cannot allocate {len} bytes"))
}

pub(crate) fn zeros(len: u64) -> Result<Vec<u8>> {
    bytemuck::try_zeroed_vec(len as usize).map_err(|()| no_memory(len))
}

/// Uninitialised host memory, freed when dropped.
pub(crate) struct Allocation {
    pub address: Address,
    layout: Layout,
}

impl Allocation {
    /// `alignment` is a power of two.
    pub fn new(len: usize, alignment: usize) -> Result<Self> {
        let layout = Layout::from_size_align(len.max(1), alignment).map_err(|_| no_memory(len as u64))?;
        // SAFETY: the size is not zero.
        match unsafe { std::alloc::alloc(layout) }.expose_provenance() {
            0 => Err(no_memory(len as u64)),
            address => Ok(Self { address: Address(address), layout }),
        }
    }

    /// What a receive has stored at the start.
    pub fn read<T: bytemuck::Pod>(&self) -> T {
        assert!(size_of::<T>() <= self.layout.size());
        // SAFETY: the bytes are there, and any value of them is a `T`.
        unsafe { (self.address.0 as *const T).read_unaligned() }
    }

    /// The buffer may be used until this is dropped.
    pub fn buffer(&self, len: u64) -> Buffer {
        assert!(len <= self.layout.size() as u64);
        // SAFETY: callers hand this allocation to the request that uses the buffer.
        unsafe { Buffer::bytes(self.address.0, len, Place::Host) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { std::alloc::dealloc(self.address.0 as *mut u8, self.layout) }
    }
}
