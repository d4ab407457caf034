//! Between the engine's buffers and plain host bytes.
//!
//! All of it rests on two things. A transfer's steps return only when what they started has finished, and a transfer
//! that is abandoned halfway is leaked, never dropped.

use bytemuck::Pod;
use rankwire_engine::{Buffer, Error, ErrorClass, Place, Result};

use super::driver::Driver;
use crate::Direction;
use crate::disk::Disk;
use crate::view::ViewRange;

pub fn zeros<T: Pod>(count: u64) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(count as usize).map_err(|()| {
        Error::new(
            ErrorClass::NoMem,
            format!("cannot allocate {} bytes to stage file data", count * size_of::<T>() as u64),
        )
    })
}

/// Lets `work` use `values` as a buffer, which it must not keep.
pub async fn lend<T: Pod, R>(values: &mut [T], work: impl AsyncFnOnce(Buffer) -> Result<R>) -> Result<R> {
    // SAFETY: `values` is borrowed until `work` is done; see the module's comment.
    work(unsafe { Buffer::bytes(values.as_mut_ptr() as usize, size_of_val(values) as u64, Place::Host) }).await
}

impl Driver<'_> {
    pub async fn copy(&mut self, to: &Buffer, from: &Buffer) -> Result<()> {
        self.request(|engine, _| engine.copy(to, from)).await
    }

    /// A buffer's packed bytes.
    pub async fn load(&mut self, from: &Buffer) -> Result<Vec<u8>> {
        let mut bytes = zeros(from.len())?;
        lend(&mut bytes, async |to| self.copy(&to, from).await).await?;
        Ok(bytes)
    }

    /// Stores packed bytes in the start of a buffer.
    pub async fn store(&mut self, bytes: &mut [u8], to: &Buffer) -> Result<()> {
        lend(bytes, async |from| self.copy(to, &from).await).await
    }

    /// Reads or writes a contiguous host buffer with no copy of ours. Returns the bytes moved.
    pub async fn move_in_place(&mut self, direction: Direction, region: ViewRange, buffer: &Buffer) -> Result<u64> {
        let address = buffer.contiguous().filter(|_| buffer.is_on_host() && buffer.len() == region.len);
        let (address, len) = (address.expect("the caller staged it"), region.len as usize);
        if len == 0 {
            return Ok(0);
        }
        let bounds = region.bounds();
        // SAFETY: a buffer's maker leaves its bytes to this operation, which waits for the disk before it ends.
        let work = move |disk: &Disk| unsafe {
            let (bounds, pieces) = (region.bounds(), region.pieces());
            match direction {
                Direction::Read => disk.read(bounds, pieces, std::slice::from_raw_parts_mut(address as *mut u8, len)),
                Direction::Write => {
                    disk.write(bounds, pieces, std::slice::from_raw_parts(address as *const u8, len)).map(|()| len)
                }
            }
        };
        let moved = self.locked(direction, bounds, async |driver| driver.on_disk(work).await).await?;
        moved.map(|len| len as u64).map_err(|error| self.shared.failure(direction.verb(), &error))
    }
}
