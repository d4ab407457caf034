//! Files: opening and managing them.

pub mod access;
pub mod representations;
pub mod views;

use std::cell::{Cell, RefCell};
use std::ffi::OsString;

use rankwire_file::{File, Hints, Mode};

use crate::api::environment::add_memory_kinds;
use crate::api::windows::{GPU_ORDER, add_gpu_order};
use crate::prelude::*;

impl Holds for kind::File {
    type Payload = FileObject;
}

pub struct FileObject {
    core: File,
    view: RefCell<representations::GivenView>,
    /// The split collective that has begun.
    split: Cell<Option<RequestId>>,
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

/// Like any hint of a file's, it is ignored if its value makes no sense.
fn take_gpu_order(file: &File, info: &Info) {
    let _ = file.communicator().set_hints(info.iter().filter(|(key, _)| *key == GPU_ORDER));
}

/// Bits of `amode` that are no mode of files are ignored, as in MPICH.
pub fn file_open(
    mpi: &mut Mpi,
    comm: CommRef,
    name: Later<OsString>,
    amode: i32,
    info: Later<Info>,
    fh: Later<Out<FileRef>>,
) -> Result<()> {
    let mut mode = Mode::default();
    flags(mpi.abi, &mut mode).into_iter().for_each(|(bit, set)| *set = amode & bit != 0);
    let arguments = fh.get(mpi).and_then(|fh| fh.set_null()).and_then(|()| Ok((name.get(mpi)?, info.get(mpi)?)));
    let named = arguments.as_ref().map(|(name, info)| (name.as_os_str(), with_info(Hints::default(), info)));
    let core = File::open(mpi, &comm, named.map_err(Error::clone), mode)?;
    take_gpu_order(&core, &arguments?.1);
    let file = FileRef::create(mpi, FileObject { core, view: RefCell::default(), split: Cell::new(None) });
    file.set_errhandler(mpi.errhandler_of(None));
    fh.get(mpi)?.set(file)
}

/// It also ends a split collective that the program has left unfinished.
pub fn file_close(mpi: &mut Mpi, fh: InOut<FileRef>) -> Result<()> {
    let file = fh.get(mpi)?;
    let ended = file.split.take().map_or(Ok(()), |request| mpi.wait(request).into_result().map(drop));
    let closed = file.core.close(mpi);
    fh.free(mpi).and(ended).and(closed)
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
    add_gpu_order(&mut info, file.core.communicator());
    add_memory_kinds(&mut info);
    used.set(InfoRef::from_info(mpi, info))
}

pub fn file_set_info(mpi: &mut Mpi, file: FileRef, info: Later<Info>) -> Result<()> {
    let info = info.get(mpi);
    file.core.set_hints(mpi, info.clone().map(|info| with_info(file.core.hints(), &info)))?;
    info.map(|info| take_gpu_order(&file.core, &info))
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
