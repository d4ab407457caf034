//! From the system's error numbers to MPI's classes.

use std::io;
use std::path::Path;

use rankwire_engine::{Error, ErrorClass};

/// `action` completes "cannot ...", and the path follows it.
pub fn failure(action: &str, path: &Path, error: &io::Error) -> Error {
    let (class, remedy) = match error.raw_os_error().unwrap_or(0) {
        libc::ENOENT => (ErrorClass::NoSuchFile, "; its folder must exist, and a new file needs MPI_MODE_CREATE"),
        libc::EEXIST => (ErrorClass::FileExists, "; leave out MPI_MODE_EXCL to use it anyway"),
        libc::EACCES | libc::EPERM => (ErrorClass::Access, ""),
        libc::EROFS => (ErrorClass::ReadOnly, ""),
        libc::ENOSPC => (ErrorClass::NoSpace, ""),
        libc::EDQUOT => (ErrorClass::Quota, ""),
        libc::ETXTBSY | libc::EBUSY => (ErrorClass::FileInUse, ""),
        libc::ENAMETOOLONG | libc::ENOTDIR | libc::EISDIR | libc::ELOOP => (ErrorClass::BadFile, ""),
        libc::EMFILE => (ErrorClass::Io, "; close some files, or raise `ulimit -n`"),
        libc::ENFILE => (ErrorClass::Io, "; close some files, or raise the system's fs.file-max"),
        libc::EFBIG => (ErrorClass::Io, "; the file system or `ulimit -f` limits a file's size"),
        libc::ENOMEM => (ErrorClass::NoMem, ""),
        libc::ENOLCK => (ErrorClass::Io, "; atomic mode needs a file system that is mounted with byte-range locks"),
        _ => (ErrorClass::Io, ""),
    };
    Error::new(class, format!("cannot {action} {path:?}: {error}{remedy}"))
}

/// An outcome as a number that can go to other ranks: 0 for success.
pub fn error_number<T>(outcome: &io::Result<T>) -> u64 {
    outcome.as_ref().err().map_or(0, |error| error.raw_os_error().unwrap_or(libc::EIO) as u64)
}

/// The first failure among every rank's [`error_number`].
pub fn first_failure(numbers: impl IntoIterator<Item = u64>) -> io::Result<()> {
    numbers
        .into_iter()
        .find(|&number| number != 0)
        .map_or(Ok(()), |number| Err(io::Error::from_raw_os_error(number as i32)))
}
