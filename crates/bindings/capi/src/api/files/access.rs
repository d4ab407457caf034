//! Reading and writing. The calls differ in direction, in where they start, in who takes part, and in how they end.

use rankwire_engine::Status;
use rankwire_file::Start::{self, At, Ordered};
use rankwire_file::{Access, Direction};

use super::representations::Converter;
use crate::prelude::*;

#[derive(Clone, Copy)]
pub struct AccessMode {
    direction: Direction,
    start: Start,
    collective: bool,
}

pub fn independent(direction: Direction, start: Start) -> AccessMode {
    AccessMode { direction, start, collective: false }
}

pub fn collective(direction: Direction, start: Start) -> AccessMode {
    AccessMode { direction, start, collective: true }
}

impl AccessMode {
    /// `data` is checked this late because a rank whose arguments are bad must still take part in a collective call.
    fn access(self, mpi: &mut Mpi, data: &LaterData) -> Access {
        let Self { direction, start, collective } = self;
        let memory = data.get(mpi).and_then(|data| Ok((data.buffer(mpi)?, data.datatype.core().clone())));
        Access { direction, start, collective, memory }
    }

    fn block(self, mpi: &mut Mpi, file: &FileRef, data: &LaterData) -> Result<u64> {
        let access = self.access(mpi, data);
        match Converter::of(file, self.direction).zip(data.datatype.get(mpi).ok()) {
            Some((converter, datatype)) => converter.access(mpi, file, access, data.address, &datatype),
            None => file.core.access(mpi, access),
        }
    }

    fn start(self, mpi: &mut Mpi, file: &FileRef, data: &LaterData) -> Result<RequestId> {
        if Converter::of(file, self.direction).is_none() {
            let access = self.access(mpi, data);
            return file.core.start(mpi, access, file.handle().0);
        }
        // The program's functions run in this call, which therefore does everything and waits for no other rank.
        let len = Self { collective: false, ..self }.block(mpi, file, data)?;
        mpi.requests.finished(file.handle().0, Status { len, ..Status::default() })
    }
}

pub fn file_access(mpi: &mut Mpi, mode: AccessMode, file: FileRef, data: LaterData, how: How) -> Result<()> {
    if let How::Blocking(status) = how {
        let moved = mode.block(mpi, &file, &data);
        status.set_bytes(*moved.as_ref().unwrap_or(&0));
        return moved.map(drop);
    }
    let request = mode.start(mpi, &file, &data)?;
    how.deliver(mpi, &file, request)
}

pub fn file_begin(mpi: &mut Mpi, mode: AccessMode, file: FileRef, data: LaterData) -> Result<()> {
    if file.split.get().is_some() {
        return Err(Error::new(ErrorClass::Io, "a split collective is active on the file: call its _end first"));
    }
    file.split.set(Some(mode.start(mpi, &file, &data)?));
    Ok(())
}

/// Any `_end` call ends the file's one split collective, as in MPICH.
pub fn file_end(mpi: &mut Mpi, file: FileRef, _: Address, status: StatusOut) -> Result<()> {
    let not_begun = || Error::new(ErrorClass::Io, "the matching _begin has not been called on the file");
    How::Blocking(status).deliver(mpi, &file, file.split.take().ok_or_else(not_begun)?)
}

pub fn file_access_at(mpi: &mut Mpi, mode: AccessMode, fh: FileRef, at: i64, data: LaterData, how: How) -> Result<()> {
    file_access(mpi, AccessMode { start: At(at), ..mode }, fh, data, how)
}

pub fn file_access_ordered(
    mpi: &mut Mpi,
    way: Direction,
    fh: FileRef,
    data: LaterData,
    status: StatusOut,
) -> Result<()> {
    file_access(mpi, collective(way, Ordered), fh, data, How::Blocking(status))
}

pub fn file_begin_at(mpi: &mut Mpi, way: Direction, fh: FileRef, at: i64, data: LaterData) -> Result<()> {
    file_begin(mpi, collective(way, At(at)), fh, data)
}
