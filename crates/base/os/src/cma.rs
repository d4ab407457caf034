//! Cross-memory attach (CMA): copying straight between two processes' memory. Containers often deny it.
//!
//! A PID may name another process in another namespace, so callers prove a PID by reading a known secret first.

use rustix::process::{PTracer, getppid, set_ptracer};
use std::io;

/// Lets the ranks that share this process's parent copy from it where Yama would allow only ancestors.
pub fn allow_siblings() {
    if let Some(parent) = getppid() {
        let _ = set_ptracer(PTracer::ProcessID(parent));
    }
}

/// False under Valgrind, whose Memcheck takes bytes that another process writes here to be uninitialised.
pub fn sees_writes() -> bool {
    /// `RUNNING_ON_VALGRIND`, with its five unused arguments.
    static REQUEST: [u64; 6] = [0x1001, 0, 0, 0, 0, 0];
    let mut layers = 0u64;
    // SAFETY: this is Valgrind's client request. On a real processor the rotations add up to two whole turns and the
    // last instruction changes nothing; Valgrind reads the request and writes only the result's register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            inout("rdx") layers, in("rax") &REQUEST, options(nostack, readonly));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10", inout("x3") layers, in("x4") &REQUEST, options(nostack, readonly));
    }
    layers == 0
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

/// Which way `copy_runs` goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// Copies between consecutive bytes from `local` and runs of process `pid`, each an address and a length.
///
/// # Safety
/// As for `read` or `write`, for all the runs together.
pub unsafe fn copy_runs(pid: u32, direction: Direction, runs: &[(u64, usize)], mut local: *mut u8) -> io::Result<()> {
    /// `IOV_MAX`.
    const MOST_RUNS: usize = 1024;
    let call = if direction == Direction::Read { libc::process_vm_readv } else { libc::process_vm_writev };
    for runs in runs.chunks(MOST_RUNS) {
        let total = runs.iter().map(|run| run.1).sum();
        // SAFETY: each call touches only these runs, and as many local bytes.
        unsafe {
            let is_whole = runs.len() > 1 && {
                let there: Vec<_> =
                    runs.iter().map(|&(at, iov_len)| libc::iovec { iov_base: at as _, iov_len }).collect();
                let here = libc::iovec { iov_base: local.cast(), iov_len: total };
                call(pid as _, &here, 1, there.as_ptr(), there.len() as _, 0) == total as isize
            };
            if is_whole {
                local = local.add(total);
                continue;
            }
            for &(remote, len) in runs {
                transfer(remote, local, len, |here, there| call(pid as _, here, 1, there, 1, 0))?;
                local = local.add(len);
            }
        }
    }
    Ok(())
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
