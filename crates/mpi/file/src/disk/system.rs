//! The system calls that `std` lacks.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

/// Where a file's bytes are cached, which decides what makes concurrent access safe.
#[derive(Clone, Copy, PartialEq)]
pub enum FileSystem {
    /// One kernel holds the only cache, and locks are cheap.
    Local,
    /// Each client has a cache that only locks keep coherent. A lock may exclude only its own client.
    Nfs,
    /// A cluster's, or one that we do not know: locks may be slow, missing, or hold on one node only.
    Other,
}

const LUSTRE: u32 = 0x0bd0_0bd0;
const NFS: u32 = 0x6969;
const LOCAL: [u32; 10] = [
    0x0000_ef53, // ext2, ext3 and ext4
    0x5846_5342, // XFS
    0x9123_683e, // Btrfs
    0x2fc1_2fc1, // ZFS
    0xf2f5_2010, // F2FS
    0xca45_1a4e, // bcachefs
    0x3153_464a, // JFS
    0x0102_1994, // tmpfs
    0x8584_58f6, // ramfs
    0x794c_7630, // OverlayFS, whose writable layer is always local
];

fn magic_of(file: &File) -> Option<u32> {
    // SAFETY: zero is a valid `statfs`, and the call writes only that.
    unsafe {
        let mut facts: libc::statfs = std::mem::zeroed();
        (libc::fstatfs(file.as_raw_fd(), &mut facts) == 0).then_some(facts.f_type as u32)
    }
}

pub fn is_on_lustre(file: &File) -> bool {
    magic_of(file) == Some(LUSTRE)
}

impl FileSystem {
    pub fn of(file: &File) -> FileSystem {
        match magic_of(file) {
            Some(NFS) => FileSystem::Nfs,
            Some(magic) if LOCAL.contains(&magic) => FileSystem::Local,
            _ => FileSystem::Other,
        }
    }
}

/// Whether this node's kernel serves any folder to others, whose writes to a local file may then take no lock here.
pub fn exports_folders() -> bool {
    static EXPORTS: OnceLock<bool> = OnceLock::new();
    let read = || std::fs::read_to_string("/proc/fs/nfs/exports");
    *EXPORTS.get_or_init(|| read().is_ok_and(|list| list.lines().any(|line| !line.starts_with('#'))))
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
        if size == 0 || unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, size) } == 0 {
            return Ok(());
        }
        let error = io::Error::last_os_error();
        match error.raw_os_error() {
            Some(libc::EINTR) => {}
            Some(libc::EOPNOTSUPP | libc::ENOSYS) => return append_zeros(file, size as u64),
            _ => return Err(error),
        }
    }
}

/// `posix_fallocate` would also write zeros over those that it reads inside the file, and could undo a write there.
fn append_zeros(file: &File, size: u64) -> io::Result<()> {
    let zeros = vec![0; 1 << 20];
    let mut offsets = (file.metadata()?.len()..size).step_by(zeros.len());
    offsets.try_for_each(|offset| file.write_all_at(&zeros[..zeros.len().min((size - offset) as usize)], offset))
}
