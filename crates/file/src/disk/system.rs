//! The system calls that `std` lacks.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// Where a file's bytes are cached, which decides what makes concurrent access safe.
#[derive(Clone, Copy, PartialEq)]
pub enum FileSystem {
    /// One kernel holds the only cache, and locks are cheap.
    Local,
    /// Each client has a cache that only locks keep coherent.
    Nfs,
    /// Coherent by its own means; locks are slow, missing, or hold on one node only.
    Cluster,
}

const NFS: u32 = 0x6969;
const CLUSTER: [u32; 12] = [
    0x0bd0_0bd0, // Lustre
    0x4750_4653, // GPFS
    0x1983_0326, // BeeGFS
    0x00c3_6400, // CephFS
    0xaad7_aaea, // PanFS
    0x2003_0528, // OrangeFS
    0x1803_1977, // WekaFS
    0x0116_1970, // GFS2
    0x7461_636f, // OCFS2
    0xff53_4d42, // CIFS
    0xfe53_4d42, // SMB2
    0x6573_5546, // FUSE, which DAOS and object stores use
];

impl FileSystem {
    pub fn of(file: &File) -> FileSystem {
        // SAFETY: zero is a valid `statfs`, and the call writes only that.
        let magic = unsafe {
            let mut facts: libc::statfs = std::mem::zeroed();
            (libc::fstatfs(file.as_raw_fd(), &mut facts) == 0).then_some(facts.f_type as u32)
        };
        match magic {
            Some(NFS) => FileSystem::Nfs,
            Some(magic) if !CLUSTER.contains(&magic) => FileSystem::Local,
            _ => FileSystem::Cluster,
        }
    }
}

/// A lock on a range of a file. It belongs to the open file, so it excludes other handles in this process too, but
/// not other threads that use the same handle.
pub struct RangeLock<'a>(&'a File);

impl<'a> RangeLock<'a> {
    /// Waits for the lock; `ENOLCK` if the file system has none. The range is not empty.
    pub fn take(file: &'a File, range: &Range<u64>, exclusive: bool) -> io::Result<RangeLock<'a>> {
        let kind = if exclusive { libc::F_WRLCK } else { libc::F_RDLCK };
        while !set_lock(file, kind, range.start, range.end - range.start) {
            if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
                return Err(io::Error::from_raw_os_error(libc::ENOLCK));
            }
        }
        Ok(RangeLock(file))
    }
}

impl Drop for RangeLock<'_> {
    fn drop(&mut self) {
        set_lock(self.0, libc::F_UNLCK, 0, 0);
    }
}

fn set_lock(file: &File, kind: i32, start: u64, len: u64) -> bool {
    let (l_type, l_whence) = (kind as i16, libc::SEEK_SET as i16);
    let lock = libc::flock { l_type, l_whence, l_start: start as i64, l_len: len as i64, l_pid: 0 };
    // SAFETY: the command takes a pointer to a `flock`, and only reads it.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLKW, &lock) == 0 }
}

/// Reserves storage for the first `size` bytes, growing the file if need be.
pub fn preallocate(file: &File, size: i64) -> io::Result<()> {
    loop {
        // SAFETY: the call takes no pointers.
        match if size == 0 { 0 } else { unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, size) } } {
            0 => return Ok(()),
            libc::EINTR => {}
            number => return Err(io::Error::from_raw_os_error(number)),
        }
    }
}
