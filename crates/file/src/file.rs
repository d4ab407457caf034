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

use crate::disk::Disk;
use crate::failure::{error_number, failure, first_failure};
use crate::shared_pointer::SharedPointer;
use crate::transfer::Site;
use crate::{Direction, Encoding, Hints, Mode, View};

const AGGREGATORS_PER_NODE: u32 = 4;

pub struct File {
    pub(crate) site: Rc<Site>,
    pub(crate) mode: Mode,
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
    pub fn open(call: &mut Call, parent: &Communicator, name: &OsStr, mode: Mode, mut hints: Hints) -> Result<File> {
        parent.check_intra()?;
        if parent.gather_all(call, mode.fingerprint())?.iter().any(|&other| other != mode.fingerprint()) {
            return Err(Error::new(ErrorClass::NotSame, "the access mode must be the same on all ranks"));
        }
        mode.check()?;

        let (path, is_first) = (path_of(name), parent.rank().0 == 0);
        let mut disk = None;
        for creates in [true, false] {
            let opened =
                (is_first == creates).then(|| call.outside(|| Disk::open(path, mode, &hints, creates))).transpose();
            let numbers = parent.gather_all(call, error_number(&opened))?;
            let opened = opened.and_then(|opened| first_failure(numbers).map(|()| opened));
            disk = disk.or(opened.map_err(|error| failure("open", path, &error))?);
        }
        let disk = disk.expect("each rank opens in one of the two turns");

        hints.sieve_writes = Some(disk.sieves_writes());
        if hints.aggregators == 0 {
            let nodes: HashSet<u32> = parent.group().peers().map(|peer| call.node_of(peer)).collect();
            hints.aggregators = AGGREGATORS_PER_NODE * nodes.len() as u32;
        }
        let file = File {
            site: Rc::new(Site::new(parent.duplicate(call)?, Arc::new(disk), path.into())),
            mode,
            to_delete: mode.delete_on_close.then(|| std::path::absolute(path).unwrap_or(path.into())),
            hints: Cell::new(hints),
            view: RefCell::new(Rc::new(View::new(0, &Datatype::BYTE, &Datatype::BYTE, Encoding::Native)?)),
            position: Cell::new(0),
            shared_pointer: SharedPointer::new(call, parent)?,
        };
        file.site.comm.set_name(&format!("the file {}", path.display()));
        if mode.append {
            file.position.set(file.size(call)? as i64);
            file.reset_shared_pointer(call, file.position.get())?;
        }
        file.set_hints(call, hints)?;
        Ok(file)
    }

    /// Not collective.
    pub fn delete(call: &mut Call, name: &OsStr) -> Result<()> {
        let path = path_of(name);
        call.outside(|| std::fs::remove_file(path)).map_err(|error| failure("delete", path, &error))
    }

    /// The file is closed when it is dropped after this.
    pub fn close(&self, call: &mut Call) -> Result<()> {
        self.site.wait_for_collectives(call)?;
        let synced = self.agree(call, "close", true, Disk::sync_for_closing);
        self.shared_pointer.free(call)?;
        let Some(path) = &self.to_delete else { return synced };
        let deleted = self.agree(call, "delete", self.is_first(), |_| match std::fs::remove_file(path) {
            // Another communicator's handle may have done it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        });
        synced.and(deleted)
    }

    pub(crate) fn is_first(&self) -> bool {
        self.site.comm.rank().0 == 0
    }

    /// Every rank's value, once this rank's earlier collective accesses have finished. It is also a barrier.
    pub(crate) fn gather_all<T: Pod>(&self, call: &mut Call, mine: T) -> Result<Vec<T>> {
        self.site.wait_for_collectives(call)?;
        self.site.comm.gather_all(call, mine)
    }

    /// Does `work` on the ranks where `here` is true, and tells all how it went.
    fn agree(
        &self,
        call: &mut Call,
        action: &str,
        here: bool,
        work: impl FnOnce(&Disk) -> io::Result<()>,
    ) -> Result<()> {
        let disk = &*self.site.disk;
        let outcome = if here { call.outside(|| work(disk)) } else { Ok(()) };
        first_failure(self.gather_all(call, error_number(&outcome))?).map_err(|error| self.site.failure(action, &error))
    }

    pub fn group(&self) -> &Group {
        self.site.comm.group()
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn hints(&self) -> Hints {
        self.hints.get()
    }

    pub fn set_hints(&self, call: &mut Call, hints: Hints) -> Result<()> {
        let first = self.gather_all(call, hints.collective())?[0];
        self.hints.set(self.hints().with_collective(first, self.group().size()));
        Ok(())
    }

    pub fn view(&self) -> Rc<View> {
        self.view.borrow().clone()
    }

    /// A rank that could not make its view passes the error, so that the others do not wait for it.
    pub fn set_view(&self, call: &mut Call, view: Result<View>, hints: Hints) -> Result<()> {
        let failed = self.gather_all(call, u8::from(view.is_err()))?.iter().position(|&failed| failed == 1);
        let view = view?;
        if let Some(rank) = failed {
            return Err(Error::new(ErrorClass::Arg, format!("rank {rank} gave a view that is not valid")));
        }
        self.view.replace(Rc::new(view));
        self.position.set(0);
        self.reset_shared_pointer(call, 0)?;
        self.set_hints(call, hints)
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
        let disk = &*self.site.disk;
        call.outside(|| disk.size()).map_err(|error| self.site.failure("measure", &error))
    }

    pub fn set_size(&self, call: &mut Call, size: i64) -> Result<()> {
        self.resize(call, "resize", size, Disk::set_size)
    }

    pub fn preallocate(&self, call: &mut Call, size: i64) -> Result<()> {
        self.resize(call, "preallocate", size, Disk::preallocate)
    }

    fn resize(&self, call: &mut Call, action: &str, size: i64, work: fn(&Disk, u64) -> io::Result<()>) -> Result<()> {
        self.mode.permit(Direction::Write).and(self.mode.permit_seeking())?;
        check_same("size", &self.gather_all(call, size)?)?;
        let size = size.try_into().map_err(|_| Error::new(ErrorClass::Arg, format!("the size {size} is negative")))?;
        self.agree(call, action, self.is_first(), |disk| work(disk, size))
    }

    /// It waits for no other rank: the standard makes it collective, but programs do call it alone.
    pub fn sync(&self, call: &mut Call) -> Result<()> {
        let disk = &*self.site.disk;
        call.outside(|| disk.sync()).map_err(|error| self.site.failure("sync", &error))
    }

    pub fn is_atomic(&self) -> bool {
        self.site.disk.is_atomic()
    }

    pub fn set_atomic(&self, call: &mut Call, atomic: bool) -> Result<()> {
        check_same("atomicity flag", &self.gather_all(call, u8::from(atomic))?)?;
        self.site.disk.set_atomic(atomic);
        Ok(())
    }
}
