//! An open file, and the collective calls that manage it. A collective call that fails does so on every rank.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use bytemuck::Pod;
use rankwire_comm::Communicator;
use rankwire_datatype::Datatype;
use rankwire_engine::{Call, Error, ErrorClass, Group, Result};

use crate::disk::{Disk, FileSystem, exports_folders};
use crate::failure::failure;
use crate::hints::Striping;
use crate::shared_pointer::SharedPointer;
use crate::transfer::OpenFile;
use crate::{Direction, Encoding, Hints, Mode, View};

const AGGREGATORS_PER_NODE: u32 = 4;
/// Stands for `romio_ds_write` when it is neither 0 nor 1.
const NO_HINT: u64 = 2;

pub struct File {
    pub(crate) shared: Rc<OpenFile>,
    pub(crate) mode: Mode,
    /// Whether the file system's locks may fail to keep atomic accesses apart.
    needs_lock_server: bool,
    /// Absolute, since the program may change its folder.
    to_delete: Option<PathBuf>,
    pub(crate) hints: Cell<Hints>,
    pub(crate) view: RefCell<Rc<View>>,
    /// The individual pointer, in etypes.
    pub(crate) position: Cell<i64>,
    pub(crate) shared_pointer: SharedPointer,
}

/// Programs written for ROMIO name its driver before the path.
fn path_of(name: &OsStr) -> &Path {
    let drivers = ["ufs:", "nfs:", "lustre:", "gpfs:"];
    let path = drivers.iter().find_map(|driver| name.as_bytes().strip_prefix(driver.as_bytes()));
    Path::new(path.map_or(name, OsStr::from_bytes))
}

pub(crate) fn check_same<T: PartialEq + std::fmt::Debug>(what: &str, all: &[T]) -> Result<()> {
    let Some(rank) = all.iter().position(|own| *own != all[0]) else { return Ok(()) };
    let message = format!(
        "the {what} must be the same on all ranks: it is {:?} on rank 0 and {:?} on rank {rank}",
        all[0], all[rank]
    );
    Err(Error::new(ErrorClass::NotSame, message))
}

impl File {
    /// A rank whose arguments are bad passes the error, so that the others do not wait for it.
    pub fn open(call: &mut Call, parent: &Communicator, name: Result<(&OsStr, Hints)>, mode: Mode) -> Result<File> {
        parent.check_intra()?;
        let sieving = |hints: &Hints| hints.sieve_writes.map_or(NO_HINT, u64::from);
        let ((name, mut hints), all) = parent.agree(call, name, |(_, hints)| [mode.fingerprint(), sieving(hints)])?;
        if all.iter().any(|&[other, _]| other != mode.fingerprint()) {
            return Err(Error::new(ErrorClass::NotSame, "the access mode must be the same on all ranks"));
        }
        mode.check()?;

        let (path, is_first) = (path_of(name), parent.rank().0 == 0);
        let (mut disk, mut systems) = (None, Vec::new());
        for creates in [true, false] {
            let opened =
                (is_first == creates).then(|| call.working(|| Disk::open(path, mode, &hints, creates))).transpose();
            let system = opened.iter().flatten().chain(&disk).next().map_or(FileSystem::Other, Disk::file_system);
            let opened = opened.map_err(|error| failure("open", path, &error));
            let (opened, all) = parent.agree(call, opened, |_| system as u64)?;
            (disk, systems) = (disk.or(opened), all);
        }
        let mut disk = disk.expect("each rank opens in one of the two turns");
        // Where the file system does not tell, the first rank's word for the stripe still aligns the windows.
        let own = is_first
            .then(|| call.working(|| disk.striping()))
            .flatten()
            .unwrap_or(Striping { factor: 0, ..hints.striping });
        let [unit, factor] = parent.agree(call, Ok(()), |()| [own.unit, own.factor])?.1[0];
        hints.striping = Striping { unit, factor };

        let nodes =
            parent.group().peers().map(|peer| call.transport.node_of(peer)).collect::<HashSet<u32>>().len() as u32;
        // Any of the job's ranks may open the file too, through another communicator.
        let job_has_one_node =
            nodes == 1 && call.transport.neighbours().len() == call.transport.world().size() as usize;
        let locks_hold = job_has_one_node && systems.iter().all(|&system| system == FileSystem::Local as u64);
        let sieves_writes = if all[0][1] == NO_HINT { locks_hold && !exports_folders() } else { all[0][1] == 1 };
        if sieves_writes {
            disk.allow_sieving();
        }
        hints.sieve_writes = Some(sieves_writes);
        if hints.aggregators == 0 {
            hints.aggregators = AGGREGATORS_PER_NODE * nodes;
        }
        let file = File {
            shared: Rc::new(OpenFile::new(parent.duplicate(call)?, Arc::new(disk), path.into())),
            mode,
            needs_lock_server: nodes > 1 || systems.contains(&(FileSystem::Other as u64)),
            to_delete: mode.delete_on_close.then(|| std::path::absolute(path).unwrap_or(path.into())),
            hints: Cell::new(hints),
            view: RefCell::new(Rc::new(View::new(0, &Datatype::BYTE, &Datatype::BYTE, Encoding::Native)?)),
            position: Cell::new(0),
            shared_pointer: SharedPointer::new(call, parent)?,
        };
        file.shared.comm.set_name(&format!("the file {}", path.display()));
        if mode.append {
            let size = file.size(call);
            file.position.set(file.gather_or_fail(call, size, |_| 0u8)?.0 as i64);
            file.reset_shared_pointer(call, file.position.get())?;
        }
        file.set_hints(call, Ok(hints))?;
        Ok(file)
    }

    /// Not collective.
    pub fn delete(call: &mut Call, name: &OsStr) -> Result<()> {
        let path = path_of(name);
        call.working(|| std::fs::remove_file(path)).map_err(|error| failure("delete", path, &error))
    }

    /// The file is closed when it is dropped after this.
    pub fn close(&self, call: &mut Call) -> Result<()> {
        self.shared.wait_for_transfers(call);
        let synced = self.on_disk(call, "close", true, Disk::sync_for_closing);
        self.shared.stop_lock_server(call)?;
        self.shared_pointer.free(call)?;
        let Some(path) = &self.to_delete else { return synced };
        let deleted = self.on_disk(call, "delete", self.is_first(), |_| match std::fs::remove_file(path) {
            // Another communicator's handle may have done it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        });
        synced.and(deleted)
    }

    pub(crate) fn is_first(&self) -> bool {
        self.shared.comm.rank().0 == 0
    }

    /// Every rank's value, once this rank's earlier collective accesses have finished. It is also a barrier.
    pub(crate) fn gather_all<T: Pod>(&self, call: &mut Call, mine: T) -> Result<Vec<T>> {
        self.shared.wait_for_collectives(call);
        self.shared.comm.gather_all(call, mine)
    }

    /// As `gather_all`, but all ranks fail if any has.
    pub(crate) fn gather_or_fail<T, R: Pod>(
        &self,
        call: &mut Call,
        outcome: Result<T>,
        record: impl FnOnce(&T) -> R,
    ) -> Result<(T, Vec<R>)> {
        self.shared.wait_for_collectives(call);
        self.shared.comm.agree(call, outcome, record)
    }

    /// Does `work` on the ranks where `here` is true, and tells all how it went.
    fn on_disk(
        &self,
        call: &mut Call,
        action: &str,
        here: bool,
        work: impl FnOnce(&Disk) -> io::Result<()>,
    ) -> Result<()> {
        let disk = &*self.shared.disk;
        let outcome = if here { call.working(|| work(disk)) } else { Ok(()) };
        self.gather_or_fail(call, outcome.map_err(|error| self.shared.failure(action, &error)), |()| 0u8).map(drop)
    }

    /// The file's own communicator, which has its hint for GPU buffers. It carries no messages of the caller's.
    pub fn communicator(&self) -> &Communicator {
        &self.shared.comm
    }

    pub fn group(&self) -> &Group {
        self.shared.comm.group()
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn hints(&self) -> Hints {
        self.hints.get()
    }

    pub fn set_hints(&self, call: &mut Call, hints: Result<Hints>) -> Result<()> {
        let first = self.gather_or_fail(call, hints, Hints::collective)?.1[0];
        self.hints.set(self.hints().with_collective(first, self.group().size()));
        Ok(())
    }

    pub fn view(&self) -> Rc<View> {
        self.view.borrow().clone()
    }

    /// A rank that could not make its view passes the error, so that the others do not wait for it.
    pub fn set_view(&self, call: &mut Call, view: Result<(View, Hints)>) -> Result<()> {
        let ((view, hints), _) = self.gather_or_fail(call, view, |_| 0u8)?;
        self.view.replace(Rc::new(view));
        self.position.set(0);
        self.reset_shared_pointer(call, 0)?;
        self.set_hints(call, Ok(hints))
    }

    /// What `MPI_DISPLACEMENT_CURRENT` stands for.
    pub fn current_displacement(&self, call: &mut Call) -> Result<i64> {
        self.gather_all(call, 0u8)?;
        Ok(self.view().byte_offset(self.shared_position(call)?)? as i64)
    }

    /// A barrier must come before this, and another after.
    pub(crate) fn reset_shared_pointer(&self, call: &mut Call, position: i64) -> Result<()> {
        if self.is_first() { self.shared_pointer.set(call, position) } else { Ok(()) }
    }

    /// Not collective.
    pub fn size(&self, call: &mut Call) -> Result<u64> {
        let disk = &*self.shared.disk;
        call.working(|| disk.size()).map_err(|error| self.shared.failure("measure", &error))
    }

    pub fn set_size(&self, call: &mut Call, size: i64) -> Result<()> {
        self.mode.permit(Direction::Write).and(self.mode.permit_seeking())?;
        self.resize(call, "resize", size, Disk::set_size)
    }

    pub fn preallocate(&self, call: &mut Call, size: i64) -> Result<()> {
        self.resize(call, "preallocate", size, Disk::preallocate)
    }

    fn resize(&self, call: &mut Call, action: &str, size: i64, work: fn(&Disk, u64) -> io::Result<()>) -> Result<()> {
        check_same("size", &self.gather_all(call, size)?)?;
        if size != 0 {
            self.mode.permit(Direction::Write)?;
        }
        let size = size.try_into().map_err(|_| Error::new(ErrorClass::Arg, format!("the size {size} is negative")))?;
        self.on_disk(call, action, self.is_first(), |disk| work(disk, size))
    }

    /// It waits for no other rank: the standard makes it collective, but programs do call it alone.
    pub fn sync(&self, call: &mut Call) -> Result<()> {
        let disk = &*self.shared.disk;
        call.working(|| disk.sync()).map_err(|error| self.shared.failure("sync", &error))
    }

    pub fn is_atomic(&self) -> bool {
        self.shared.disk.is_atomic()
    }

    pub fn set_atomic(&self, call: &mut Call, atomic: bool) -> Result<()> {
        check_same("atomicity flag", &self.gather_all(call, u8::from(atomic))?)?;
        if atomic && self.needs_lock_server {
            let started = self.shared.start_lock_server(call);
            self.gather_or_fail(call, started, |()| 0u8)?;
        }
        self.shared.disk.set_atomic(atomic);
        Ok(())
    }
}
