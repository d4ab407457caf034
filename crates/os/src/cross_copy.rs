//! Copying straight between two processes' memory. Containers often deny it.
//!
//! A PID may name another process in another namespace, so callers prove a PID by reading a known secret first.

use rustix::process::{PTracer, getppid, set_ptracer};
use std::io;
use std::sync::LazyLock;

/// Lets the ranks that share this process's parent copy from it where Yama would allow only ancestors.
pub fn allow_siblings() {
    if let Some(parent) = getppid() {
        let _ = set_ptracer(PTracer::ProcessID(parent));
    }
}

/// False under Valgrind's Memcheck, to which bytes that another process writes here would stay uninitialised.
pub fn sees_writes() -> bool {
    static IS_CHECKED: LazyLock<bool> =
        LazyLock::new(|| std::env::var("LD_PRELOAD").is_ok_and(|list| list.contains("vgpreload_memcheck")));
    !*IS_CHECKED
}

/// Copies `len` bytes from `remote` in process `pid` to `local`.
///
/// # Safety
/// `local` must be writable for `len` bytes.
pub unsafe fn read(pid: u32, remote: u64, local: *mut u8, len: usize) -> io::Result<()> {
    // SAFETY: the kernel writes only the local range, which the caller vouches for.
    transfer(remote, local, len, |here, there| unsafe { libc::process_vm_readv(pid as _, here, 1, there, 1, 0) })
}

/// Copies `len` bytes from `local` to `remote` in process `pid`.
///
/// # Safety
/// That process must have offered the range for writing.
pub unsafe fn write(pid: u32, remote: u64, local: *const u8, len: usize) -> io::Result<()> {
    // SAFETY: the kernel writes only the remote range, which the caller vouches for.
    transfer(remote, local.cast_mut(), len, |here, there| unsafe {
        libc::process_vm_writev(pid as _, here, 1, there, 1, 0)
    })
}

/// Repeats `call` until all has moved: the kernel stops short at about 2 GiB, and at a page that it cannot pin.
fn transfer(
    remote: u64,
    local: *mut u8,
    len: usize,
    mut call: impl FnMut(&libc::iovec, &libc::iovec) -> isize,
) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        let here = libc::iovec { iov_base: local.wrapping_add(done).cast(), iov_len: len - done };
        let there = libc::iovec { iov_base: (remote as usize + done) as *mut _, iov_len: len - done };
        match call(&here, &there) {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            moved @ 1.. => done += moved as usize,
            _ => match io::Error::last_os_error() {
                error if error.kind() == io::ErrorKind::Interrupted => {}
                error => return Err(error),
            },
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_transfer_carries_on_where_it_stopped() {
        let mut calls = Vec::new();
        transfer(1000, 64 as *mut u8, 10, |here, there| {
            calls.push((here.iov_base as usize, there.iov_base as usize, here.iov_len));
            here.iov_len.min(4) as isize
        })
        .unwrap();
        assert_eq!(calls, [(64, 1000, 10), (68, 1004, 6), (72, 1008, 2)]);
    }

    #[test]
    fn a_transfer_that_moves_nothing_is_an_error() {
        assert_eq!(transfer(0, std::ptr::null_mut(), 1, |_, _| 0).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
