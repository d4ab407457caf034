//! Files: opening and managing them.

pub mod access;
pub mod representations;
pub mod views;

use std::cell::{Cell, RefCell};
use std::ffi::OsString;

use rankwire_file::{File, Hints, Mode};

use crate::chapters::environment::add_memory_kinds;
use crate::prelude::*;

impl Holds for kind::File {
    type Payload = FileObject;
}

pub struct FileObject {
    core: File,
    view: RefCell<views::GivenView>,
    /// The split collective that has begun.
    split: Cell<Option<(access::Split, RequestId)>>,
}

/// Each flag's bit, with its place in `mode`.
fn flags<'a>(abi: &Abi, mode: &'a mut Mode) -> [(i32, &'a mut bool); 9] {
    [
        (abi.MODE_RDONLY, &mut mode.read_only),
        (abi.MODE_WRONLY, &mut mode.write_only),
        (abi.MODE_RDWR, &mut mode.read_write),
        (abi.MODE_CREATE, &mut mode.create),
        (abi.MODE_EXCL, &mut mode.exclusive),
        (abi.MODE_DELETE_ON_CLOSE, &mut mode.delete_on_close),
        (abi.MODE_UNIQUE_OPEN, &mut mode.unique_open),
        (abi.MODE_SEQUENTIAL, &mut mode.sequential),
        (abi.MODE_APPEND, &mut mode.append),
    ]
}

fn bits_of(abi: &Abi, mut mode: Mode) -> i32 {
    flags(abi, &mut mode).into_iter().filter(|(_, set)| **set).map(|(bit, _)| bit).sum()
}

fn with_info(mut hints: Hints, info: &Info) -> Hints {
    info.iter().for_each(|(key, value)| hints.set(key, value));
    hints
}

pub fn file_open(mpi: &mut Mpi, comm: CommRef, name: OsString, amode: i32, info: Info, fh: Out<FileRef>) -> Result<()> {
    fh.set_null()?;
    let mut mode = Mode::default();
    flags(mpi.abi, &mut mode).into_iter().for_each(|(bit, set)| *set = amode & bit != 0);
    if bits_of(mpi.abi, mode) != amode {
        return Err(Error::new(
            ErrorClass::Amode,
            format!("the access mode {amode:#x} has bits of no MPI_MODE_ of files"),
        ));
    }
    let core = File::open(mpi, &comm, &name, mode, with_info(Hints::default(), &info))?;
    fh.set(FileRef::create(mpi, FileObject { core, view: RefCell::default(), split: Cell::new(None) }))
}

pub fn file_close(mpi: &mut Mpi, fh: InOut<FileRef>) -> Result<()> {
    let file = fh.get(mpi)?;
    file.check_no_split()?;
    let closed = file.core.close(mpi);
    fh.free(mpi).and(closed)
}

pub fn file_delete(mpi: &mut Mpi, name: OsString, _: Info) -> Result<()> {
    File::delete(mpi, &name)
}

pub fn file_get_amode(mpi: &mut Mpi, file: FileRef, amode: Out<i32>) -> Result<()> {
    amode.set(bits_of(mpi.abi, file.core.mode()))
}

pub fn file_get_group(mpi: &mut Mpi, file: FileRef, group: Out<GroupRef>) -> Result<()> {
    group.set(GroupRef::create(mpi, file.core.group().clone()))
}

pub fn file_get_info(mpi: &mut Mpi, file: FileRef, used: Out<InfoRef>) -> Result<()> {
    let mut info = file.core.hints().pairs().into_iter().collect();
    add_memory_kinds(&mut info);
    used.set(InfoRef::from_info(mpi, info))
}

pub fn file_set_info(mpi: &mut Mpi, file: FileRef, info: Info) -> Result<()> {
    file.core.set_hints(mpi, with_info(file.core.hints(), &info))
}

pub fn file_get_size(mpi: &mut Mpi, file: FileRef, size: Out<u64>) -> Result<()> {
    size.set(file.core.size(mpi)?)
}

pub fn file_set_size(mpi: &mut Mpi, file: FileRef, size: i64) -> Result<()> {
    file.core.set_size(mpi, size)
}

pub fn file_preallocate(mpi: &mut Mpi, file: FileRef, size: i64) -> Result<()> {
    file.core.preallocate(mpi, size)
}

pub fn file_sync(mpi: &mut Mpi, file: FileRef) -> Result<()> {
    file.core.sync(mpi)
}

pub fn file_get_atomicity(_: &mut Mpi, file: FileRef, flag: Out<bool>) -> Result<()> {
    flag.set(file.core.is_atomic())
}

pub fn file_set_atomicity(mpi: &mut Mpi, file: FileRef, flag: bool) -> Result<()> {
    file.core.set_atomic(mpi, flag)
}
