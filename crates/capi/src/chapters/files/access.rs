//! Reading and writing. The calls differ in direction, in where they start, in who takes part, and in how they end.

use rankwire_engine::Status;
use rankwire_file::Access;
use rankwire_file::Direction::{self, Read, Write};
use rankwire_file::Start::{self, At, Individual, Ordered, Shared};

use super::FileObject;
use super::representations::Converter;
use crate::prelude::*;

/// What tells one pair of `_begin` and `_end` calls from another.
pub(super) type Split = (Direction, std::mem::Discriminant<Start>);

type Data = (Address, usize, TypeRef);

#[derive(Clone, Copy)]
struct Form {
    direction: Direction,
    start: Start,
    collective: bool,
}

fn alone(direction: Direction, start: Start) -> Form {
    Form { direction, start, collective: false }
}

fn together(direction: Direction, start: Start) -> Form {
    Form { direction, start, collective: true }
}

impl FileObject {
    pub(super) fn check_no_split(&self) -> Result<()> {
        match self.split.get() {
            Some(_) => Err(Error::new(ErrorClass::Io, "a split collective is active on the file: call its _end first")),
            None => Ok(()),
        }
    }
}

impl Form {
    fn access(self, mpi: &mut Mpi, (address, count, datatype): &Data) -> Result<Access> {
        let Self { direction, start, collective } = self;
        let buffer = mpi.buffer(*address, *count, datatype)?;
        Ok(Access { direction, start, collective, buffer, datatype: datatype.core().clone() })
    }

    fn block(self, mpi: &mut Mpi, file: &FileRef, data: &Data) -> Result<u64> {
        let access = self.access(mpi, data)?;
        match Converter::of(file, self.direction) {
            Some(converter) => converter.access(mpi, file, access, data.0, &data.2),
            None => file.core.access(mpi, access),
        }
    }

    fn start(self, mpi: &mut Mpi, file: &FileRef, data: &Data) -> Result<RequestId> {
        if Converter::of(file, self.direction).is_none() {
            let access = self.access(mpi, data)?;
            return file.core.start(mpi, access, file.handle().0);
        }
        // The program's functions run in this call, which therefore does everything and waits for no other rank.
        let len = Self { collective: false, ..self }.block(mpi, file, data)?;
        mpi.finished_request(file.handle().0, Status { len, ..Status::default() })
    }

    fn run(self, mpi: &mut Mpi, file: FileRef, data: Data, how: How) -> Result<()> {
        if let How::Blocking(status) = how {
            let moved = self.block(mpi, &file, &data);
            status.set_bytes(*moved.as_ref().unwrap_or(&0));
            return moved.map(drop);
        }
        let request = self.start(mpi, &file, &data)?;
        how.deliver(mpi, &file, request)
    }

    fn split(self) -> Split {
        (self.direction, std::mem::discriminant(&self.start))
    }

    fn begin(self, mpi: &mut Mpi, file: FileRef, data: Data) -> Result<()> {
        file.check_no_split()?;
        file.split.set(Some((self.split(), self.start(mpi, &file, &data)?)));
        Ok(())
    }

    fn end(self, mpi: &mut Mpi, file: FileRef, status: StatusOut) -> Result<()> {
        let Some((_, request)) = file.split.get().filter(|(begun, _)| *begun == self.split()) else {
            return Err(Error::new(ErrorClass::Io, "the matching _begin has not been called on the file"));
        };
        file.split.set(None);
        How::Blocking(status).deliver(mpi, &file, request)
    }
}

pub fn file_read(mpi: &mut Mpi, file: FileRef, buf: Address, count: usize, of: TypeRef, how: How) -> Result<()> {
    alone(Read, Individual).run(mpi, file, (buf, count, of), how)
}

pub fn file_read_at(
    mpi: &mut Mpi,
    fh: FileRef,
    at: i64,
    buf: Address,
    count: usize,
    of: TypeRef,
    how: How,
) -> Result<()> {
    alone(Read, At(at)).run(mpi, fh, (buf, count, of), how)
}

pub fn file_read_shared(mpi: &mut Mpi, file: FileRef, buf: Address, count: usize, of: TypeRef, how: How) -> Result<()> {
    alone(Read, Shared).run(mpi, file, (buf, count, of), how)
}

pub fn file_read_all(mpi: &mut Mpi, file: FileRef, buf: Address, count: usize, of: TypeRef, how: How) -> Result<()> {
    together(Read, Individual).run(mpi, file, (buf, count, of), how)
}

pub fn file_read_all_begin(mpi: &mut Mpi, file: FileRef, buf: Address, count: usize, of: TypeRef) -> Result<()> {
    together(Read, Individual).begin(mpi, file, (buf, count, of))
}

pub fn file_read_all_end(mpi: &mut Mpi, file: FileRef, _: Address, status: StatusOut) -> Result<()> {
    together(Read, Individual).end(mpi, file, status)
}

pub fn file_read_at_all(
    mpi: &mut Mpi,
    fh: FileRef,
    at: i64,
    buf: Address,
    count: usize,
    of: TypeRef,
    how: How,
) -> Result<()> {
    together(Read, At(at)).run(mpi, fh, (buf, count, of), how)
}

pub fn file_read_at_all_begin(
    mpi: &mut Mpi,
    fh: FileRef,
    at: i64,
    buf: Address,
    count: usize,
    of: TypeRef,
) -> Result<()> {
    together(Read, At(at)).begin(mpi, fh, (buf, count, of))
}

pub fn file_read_at_all_end(mpi: &mut Mpi, file: FileRef, _: Address, status: StatusOut) -> Result<()> {
    together(Read, At(0)).end(mpi, file, status)
}

pub fn file_read_ordered(
    mpi: &mut Mpi,
    file: FileRef,
    buf: Address,
    count: usize,
    of: TypeRef,
    status: StatusOut,
) -> Result<()> {
    together(Read, Ordered).run(mpi, file, (buf, count, of), How::Blocking(status))
}

pub fn file_read_ordered_begin(mpi: &mut Mpi, file: FileRef, buf: Address, count: usize, of: TypeRef) -> Result<()> {
    together(Read, Ordered).begin(mpi, file, (buf, count, of))
}

pub fn file_read_ordered_end(mpi: &mut Mpi, file: FileRef, _: Address, status: StatusOut) -> Result<()> {
    together(Read, Ordered).end(mpi, file, status)
}

pub fn file_write(mpi: &mut Mpi, file: FileRef, buf: Address, count: usize, of: TypeRef, how: How) -> Result<()> {
    alone(Write, Individual).run(mpi, file, (buf, count, of), how)
}

pub fn file_write_at(
    mpi: &mut Mpi,
    fh: FileRef,
    at: i64,
    buf: Address,
    count: usize,
    of: TypeRef,
    how: How,
) -> Result<()> {
    alone(Write, At(at)).run(mpi, fh, (buf, count, of), how)
}

pub fn file_write_shared(
    mpi: &mut Mpi,
    file: FileRef,
    buf: Address,
    count: usize,
    of: TypeRef,
    how: How,
) -> Result<()> {
    alone(Write, Shared).run(mpi, file, (buf, count, of), how)
}

pub fn file_write_all(mpi: &mut Mpi, file: FileRef, buf: Address, count: usize, of: TypeRef, how: How) -> Result<()> {
    together(Write, Individual).run(mpi, file, (buf, count, of), how)
}

pub fn file_write_all_begin(mpi: &mut Mpi, file: FileRef, buf: Address, count: usize, of: TypeRef) -> Result<()> {
    together(Write, Individual).begin(mpi, file, (buf, count, of))
}

pub fn file_write_all_end(mpi: &mut Mpi, file: FileRef, _: Address, status: StatusOut) -> Result<()> {
    together(Write, Individual).end(mpi, file, status)
}

pub fn file_write_at_all(
    mpi: &mut Mpi,
    fh: FileRef,
    at: i64,
    buf: Address,
    count: usize,
    of: TypeRef,
    how: How,
) -> Result<()> {
    together(Write, At(at)).run(mpi, fh, (buf, count, of), how)
}

pub fn file_write_at_all_begin(
    mpi: &mut Mpi,
    fh: FileRef,
    at: i64,
    buf: Address,
    count: usize,
    of: TypeRef,
) -> Result<()> {
    together(Write, At(at)).begin(mpi, fh, (buf, count, of))
}

pub fn file_write_at_all_end(mpi: &mut Mpi, file: FileRef, _: Address, status: StatusOut) -> Result<()> {
    together(Write, At(0)).end(mpi, file, status)
}

pub fn file_write_ordered(
    mpi: &mut Mpi,
    file: FileRef,
    buf: Address,
    count: usize,
    of: TypeRef,
    status: StatusOut,
) -> Result<()> {
    together(Write, Ordered).run(mpi, file, (buf, count, of), How::Blocking(status))
}

pub fn file_write_ordered_begin(mpi: &mut Mpi, file: FileRef, buf: Address, count: usize, of: TypeRef) -> Result<()> {
    together(Write, Ordered).begin(mpi, file, (buf, count, of))
}

pub fn file_write_ordered_end(mpi: &mut Mpi, file: FileRef, _: Address, status: StatusOut) -> Result<()> {
    together(Write, Ordered).end(mpi, file, status)
}
