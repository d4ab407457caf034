//! What start-up does to this process through the C library: inherited descriptors and `stdout`.

use rustix::fs::{FileType, fstat};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

unsafe extern "C" {
    static mut stdout: *mut libc::FILE;
}

/// A copy of `descriptor`, with its inode, if it is a socket that came through `exec`.
pub fn inherited_socket(descriptor: RawFd) -> Option<(OwnedFd, u64)> {
    // SAFETY: `fcntl` takes any number, and the duplicate is ours alone.
    let copy = unsafe {
        // One that closes on `exec` was opened by this program, and merely has the same number.
        let copy =
            (libc::fcntl(descriptor, libc::F_GETFD) == 0).then(|| libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3));
        OwnedFd::from_raw_fd(copy.filter(|&copy| copy >= 0)?)
    };
    let status = fstat(&copy).ok()?;
    (FileType::from_raw_mode(status.st_mode) == FileType::Socket).then_some((copy, status.st_ino))
}

pub fn close_on_exec(descriptor: RawFd) {
    // SAFETY: this changes one flag, and fails harmlessly on a bad number.
    unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
}

/// Makes `printf` into the launcher's pipe act as on a terminal, so that lines are timely and survive a crash.
pub fn buffer_c_output_by_line() {
    unsafe extern "C" {
        fn __fbufsize(stream: *mut libc::FILE) -> usize;
    }
    if fstat(std::io::stdout()).is_ok_and(|status| FileType::from_raw_mode(status.st_mode) == FileType::Fifo) {
        // SAFETY: `stdout` is the C library's, which locks it; no buffer of ours is installed.
        unsafe {
            // A buffer of one byte means that the program has asked for none.
            if __fbufsize(stdout) != 1 {
                libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0);
                libc::fflush(stdout);
            }
        }
    }
}
