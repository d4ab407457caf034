//! One process's open file. Every method may block, and any thread may call it.
//!
//! A write may rewrite the holes between its pieces only where *every* write locks its range, and the locks exclude
//! each other. Otherwise it could undo a neighbour's write to a hole, which MPI promises to keep. That a lock is granted
//! shows nothing: NFS with `nolock` and Lustre with `localflock` grant locks that other nodes never hear of.

#[allow(unsafe_code)]
mod lustre;
mod sieve;
#[allow(unsafe_code)]
mod system;

use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use sieve::Piece;
use system::RangeLock;
pub use system::{FileSystem, exports_folders};

use crate::hints::Striping;
use crate::{Hints, Mode};

pub struct Disk {
    file: File,
    system: FileSystem,
    readable: bool,
    sieves_writes: bool,
    /// Range locks do not tell this process's threads apart.
    threads: Mutex<()>,
    atomic: AtomicBool,
    /// Changed since the last sync.
    dirty: AtomicBool,
}

/// The range is released first.
type DiskLock<'a> = (RangeLock<'a>, MutexGuard<'a, ()>);

impl Disk {
    /// One rank `creates` the file, if the mode says so, before the others open it.
    pub fn open(path: &Path, mode: Mode, hints: &Hints, creates: bool) -> io::Result<Disk> {
        let create = creates && mode.create;
        let sets_striping = create && hints.striping != Striping::default();
        let open = |read| {
            let mut options = OpenOptions::new();
            options.custom_flags(if sets_striping { lustre::DELAY_LAYOUT } else { 0 });
            options.read(read).write(!mode.read_only).create(create).create_new(create && mode.exclusive);
            options.mode(hints.permissions).open(path).map(|file| (file, read))
        };
        // Writing across holes reads them, so a write-only file is opened for reading too if it can be.
        let (file, readable) = open(true).or_else(|error| match error.kind() {
            io::ErrorKind::PermissionDenied if mode.write_only => open(false),
            _ => Err(error),
        })?;
        if file.metadata()?.is_dir() {
            return Err(io::Error::from_raw_os_error(libc::EISDIR));
        }
        let system = FileSystem::of(&file);
        if sets_striping && system::is_on_lustre(&file) {
            lustre::set_striping(&file, hints.striping);
        }
        Ok(Disk {
            file,
            system,
            readable,
            sieves_writes: false,
            threads: Mutex::new(()),
            atomic: false.into(),
            dirty: false.into(),
        })
    }

    pub fn file_system(&self) -> FileSystem {
        self.system
    }

    /// `None` on a file system that does not tell.
    pub fn striping(&self) -> Option<Striping> {
        system::is_on_lustre(&self.file).then(|| lustre::striping(&self.file))?
    }

    /// The caller knows that the locks hold for all the writers, or has the program's word for it.
    pub fn allow_sieving(&mut self) {
        self.sieves_writes = true;
    }

    pub fn is_atomic(&self) -> bool {
        self.atomic.load(Ordering::Relaxed)
    }

    pub fn set_atomic(&self, atomic: bool) {
        self.atomic.store(atomic, Ordering::Relaxed);
    }

    /// Only atomic mode cannot do without the lock, except on a file system for which it has locks of its own.
    fn lock(&self, bounds: &Range<u64>, wanted: bool, exclusive: bool) -> io::Result<Option<DiskLock<'_>>> {
        if bounds.is_empty() || !(wanted || self.is_atomic()) {
            return Ok(None);
        }
        let threads = self.threads.lock().unwrap_or_else(PoisonError::into_inner);
        match RangeLock::take(&self.file, bounds, exclusive) {
            Err(error) if self.is_atomic() && self.system != FileSystem::Other => Err(error),
            lock => Ok(lock.ok().map(|lock| (lock, threads))),
        }
    }

    /// The pieces lie within `bounds`. Returns the place in `out` where the file ended, or else `out.len()`.
    pub fn read(&self, bounds: Range<u64>, pieces: impl Iterator<Item = Piece>, out: &mut [u8]) -> io::Result<usize> {
        let _guard = self.lock(&bounds, self.system == FileSystem::Nfs, false)?;
        sieve::read(&self.file, pieces, out)
    }

    /// The pieces lie within `bounds`.
    pub fn write(&self, bounds: Range<u64>, pieces: impl Iterator<Item = Piece>, data: &[u8]) -> io::Result<()> {
        // A local file is locked even by a writer that keeps to its pieces, since another handle's may not.
        let guard = self.lock(&bounds, self.sieves_writes || self.system != FileSystem::Other, true)?;
        let write = if guard.is_some() && self.sieves_writes && self.readable {
            sieve::write_across_holes
        } else {
            sieve::write_each
        };
        self.changed(write(&self.file, pieces, data))
    }

    fn changed(&self, outcome: io::Result<()>) -> io::Result<()> {
        self.dirty.store(true, Ordering::Release);
        outcome
    }

    pub fn size(&self) -> io::Result<u64> {
        // On NFS, taking a lock refreshes the cached size.
        let _guard = (self.system == FileSystem::Nfs && self.readable).then(|| self.lock(&(0..1), true, false));
        Ok(self.file.metadata()?.len())
    }

    pub fn set_size(&self, size: u64) -> io::Result<()> {
        self.changed(self.file.set_len(size))
    }

    pub fn preallocate(&self, size: u64) -> io::Result<()> {
        self.changed(system::preallocate(&self.file, size as i64))
    }

    pub fn sync(&self) -> io::Result<()> {
        match self.dirty.swap(false, Ordering::Acquire).then(|| self.file.sync_data()) {
            // A device such as /dev/null has nothing to sync.
            Some(Err(error)) if error.raw_os_error() != Some(libc::EINVAL) => self.changed(Err(error)),
            _ => Ok(()),
        }
    }

    /// A local file's writes are visible already; a remote one's may yet fail, and must reach the server.
    pub fn sync_for_closing(&self) -> io::Result<()> {
        if self.system == FileSystem::Local { Ok(()) } else { self.sync() }
    }
}
