//! Offering this thread's stack to a reader. A signal handler may do all of this but `set_reader`.

use crate::{Halt, PAGE, Registers};
use rankwire_os::signal_safe::ShortText;
use rankwire_os::{descriptors, process::rankwire_program};
use rustix::io::{FdFlags, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::process::{Pid, WaitOptions, getpid};
use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::time::Duration;

/// The PMI command to which an offer's socket is attached.
pub const REQUEST: &str = "rankwire_stack";
/// The subcommand of `rankwire` that reads an offer and prints the stack. It takes the socket's number and the rank.
pub const SUBCOMMAND: &str = "print-stack";

/// A reader that is silent for this long has been stopped or lost.
const PATIENCE: Duration = Duration::from_secs(10);

enum Reader {
    /// Rankwire's launcher, on this PMI socket.
    Launcher(RawFd),
    /// The `rankwire` program, started for the purpose, with this process's rank.
    Program(CString, u32),
}

/// With the process that chose it. A child of `fork` never speaks for its parent.
static READER: OnceLock<(Pid, Reader)> = OnceLock::new();

/// False if there is none to be had.
pub(crate) fn set_reader(launcher: Option<RawFd>, rank: u32) -> bool {
    let program = || Some(Reader::Program(CString::new(rankwire_program()?.into_os_string().into_vec()).ok()?, rank));
    launcher.map(Reader::Launcher).or_else(program).is_some_and(|reader| READER.set((getpid(), reader)).is_ok())
}

fn reader() -> Option<&'static Reader> {
    READER.get().filter(|(process, _)| *process == getpid()).map(|(_, reader)| reader)
}

pub(crate) fn has_reader() -> bool {
    reader().is_some()
}

/// Shows where the calling thread is, for the report of an error that is about to end the job.
#[inline(never)]
pub fn offer_for_error() {
    let halt = Halt { registers: Registers::here(), ..Halt::default() };
    offer(halt);
    // A tail call would take down the frame that the registers describe.
    std::hint::black_box(&halt);
}

/// Returns once the stack has been read, or if it cannot be.
pub(crate) fn offer(mut halt: Halt) {
    let pair = || net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None).ok();
    let Some((reader, (near, far))) = reader().and_then(|reader| Some((reader, pair()?))) else { return };
    if rustix::thread::gettid() != getpid() {
        // SAFETY: the kernel writes at most 16 bytes.
        unsafe { libc::syscall(libc::SYS_prctl, libc::PR_GET_NAME, halt.thread_name.as_mut_ptr()) };
    }
    _ = set_socket_timeout(&near, Timeout::Recv, Some(PATIENCE));
    _ = net::send(&near, bytemuck::bytes_of(&halt), SendFlags::NOSIGNAL);
    let child = hand_over(reader, far);
    if serve(&near) && child.is_some() {
        _ = retry_on_intr(|| rustix::process::waitpid(child, WaitOptions::empty()));
    }
}

/// Returns the reader's process, if one was started.
fn hand_over(reader: &Reader, far: OwnedFd) -> Option<Pid> {
    let (program, rank) = match reader {
        Reader::Program(program, rank) => (program, rank),
        Reader::Launcher(socket) => {
            let line = ShortText::new(format_args!("cmd={REQUEST}\n"));
            // SAFETY: a job's socket stays open until its process ends.
            _ = descriptors::send(unsafe { BorrowedFd::borrow_raw(*socket) }, line.as_str().as_bytes(), far.as_fd());
            return None;
        }
    };
    rustix::io::fcntl_setfd(&far, FdFlags::empty()).ok()?;
    let words = [&SUBCOMMAND as &dyn std::fmt::Display, &far.as_raw_fd(), rank];
    let words = words.map(|word| ShortText::new(format_args!("{word}\0")));
    let [subcommand, socket, rank] = words.each_ref().map(|word| word.as_str().as_ptr().cast_mut().cast());
    let (arguments, mut child) = ([c"rankwire".as_ptr().cast_mut(), subcommand, socket, rank, null_mut()], 0);
    // SAFETY: both lists end in null, and each word in a zero. Without file actions the C library allocates nothing.
    let status =
        unsafe { libc::posix_spawn(&mut child, program.as_ptr(), null(), null(), arguments.as_ptr(), &null_mut()) };
    Pid::from_raw(child).filter(|_| status == 0)
}

/// True if the reader hung up, and false if it went silent.
fn serve(socket: &OwnedFd) -> bool {
    loop {
        let mut address = [0; 8];
        match retry_on_intr(|| net::recv(socket, &mut address, RecvFlags::empty())) {
            Ok((8, _)) => {}
            ended => return ended != Err(rustix::io::Errno::AGAIN),
        }
        let (address, flags) = (u64::from_ne_bytes(address), libc::MSG_NOSIGNAL as usize);
        // SAFETY: the kernel only reads the page, and fails if it cannot. A sanitizer's `send` would object to it.
        if unsafe { libc::syscall(libc::SYS_sendto, socket.as_raw_fd(), address, PAGE, flags, 0usize, 0usize) } < 0 {
            _ = net::send(socket, &[0], SendFlags::NOSIGNAL);
        }
    }
}
