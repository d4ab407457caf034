//! A live process's threads, as the kernel shows them.

use crate::walk::Memory;
use rankwire_stack::{ASKING_SIGNAL, PAGE, Registers};
use std::fs::{File, read_to_string};
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

/// A thread that has not stopped by then is inside a driver or a file system.
const STOP_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Thread {
    process: u32,
    pub id: u32,
    status: String,
}

/// The main thread comes first.
pub fn of(process: u32) -> Vec<Thread> {
    let entries = std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let thread = |entry: std::fs::DirEntry| Thread::read(process, entry.file_name().to_str()?.parse().ok()?);
    let mut threads: Vec<_> = entries.filter_map(thread).collect();
    threads.sort_by_key(|thread| (thread.id != process, thread.id));
    threads
}

impl Memory for File {
    fn read_page(&mut self, address: u64, page: &mut [u8; PAGE]) -> bool {
        self.read_exact_at(page, address).is_ok()
    }
}

fn ptrace(request: libc::c_uint, thread: u32, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: the one request here that writes memory is given a buffer, with its length.
    match unsafe { libc::syscall(libc::SYS_ptrace, request as usize, thread as usize, address, data) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Lets a thread go on that stopped too late for [`Thread::while_stopped`], given its status from `wait`.
pub fn release(thread: u32, status: i32) {
    // Any stop but the one that was asked for holds a signal, which the thread must still get.
    let signal = if status >> 16 == 0 { libc::WSTOPSIG(status) } else { 0 };
    _ = ptrace(libc::PTRACE_DETACH, thread, 0, signal as usize);
}

impl Thread {
    fn read(process: u32, id: u32) -> Option<Self> {
        let status = std::fs::read(format!("/proc/{process}/task/{id}/status")).ok()?;
        Some(Self { process, id, status: String::from_utf8_lossy(&status).into() })
    }

    pub fn memory(&self) -> io::Result<File> {
        File::open(format!("/proc/{}/task/{}/mem", self.process, self.id))
    }

    fn field(&self, name: &str) -> &str {
        self.status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default().trim()
    }

    fn mask(&self, name: &str) -> u64 {
        u64::from_str_radix(self.field(name), 16).unwrap_or(0)
    }

    pub fn name(&self) -> &str {
        self.field("Name")
    }

    pub fn is_main(&self) -> bool {
        self.id == self.process
    }

    /// Rankwire's threads and UCX's block every signal, and say nothing of where the program is.
    pub fn is_the_librarys(&self) -> bool {
        !self.is_main() && ["rankwire", "async"].iter().any(|start| self.name().starts_with(start)) && {
            self.mask("SigBlk") & 1 << (libc::SIGSEGV - 1) != 0
        }
    }

    /// Stops the thread for `look`, as a debugger does: a system call that it was in goes on afterwards.
    pub fn while_stopped<T>(&self, look: impl FnOnce(Registers) -> T) -> io::Result<T> {
        // Such a thread stops only once the kernel has finished with it.
        if self.field("State").starts_with(['D', 'Z']) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        ptrace(libc::PTRACE_SEIZE, self.id, 0, 0)?;
        ptrace(libc::PTRACE_INTERRUPT, self.id, 0, 0)?;
        let status = self.wait_for_stop()?;
        let mut words = [0u64; 34];
        let mut buffer = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words) };
        let read = ptrace(libc::PTRACE_GETREGSET, self.id, libc::NT_PRSTATUS as usize, &raw mut buffer as usize);
        // The places in the kernel's `user_regs_struct`.
        let places = if cfg!(target_arch = "x86_64") { [16, 19, 4, 33] } else { [32, 31, 29, 30] };
        let [pc, sp, fp, lr] = places.map(|place| words[place]);
        let seen = read.map(|()| look(Registers { pc, sp, fp, lr }));
        release(self.id, status);
        seen
    }

    /// Takes no exit: that is for whoever reaps the process.
    fn wait_for_stop(&self) -> io::Result<i32> {
        let start = Instant::now();
        while start.elapsed() < STOP_TIMEOUT {
            // SAFETY: the call fills plain data, whose fields are then those of a child's stop, or zero.
            unsafe {
                let mut info: libc::siginfo_t = std::mem::zeroed();
                if libc::waitid(libc::P_PID, self.id, &mut info, libc::WSTOPPED | libc::WNOHANG | libc::__WALL) != 0 {
                    return Err(io::Error::last_os_error());
                }
                if info.si_pid() != 0 {
                    return Ok(info.si_status() << 8 | 0x7f);
                }
            }
            std::thread::sleep((start.elapsed() / 4).max(Duration::from_micros(20)));
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    /// Where a thread sleeps, with no need to stop it. The frame pointer is unknown, so the stack may end early.
    pub fn asleep_at(&self) -> Option<Registers> {
        let call = read_to_string(format!("/proc/{}/task/{}/syscall", self.process, self.id)).ok()?;
        let mut words = call.split_ascii_whitespace().rev();
        let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        Some(Registers { pc: next()?, sp: next()?, ..Registers::default() })
    }

    /// Asks a running thread of a rank for an offer, if it would make one. A signal would cut a sleep short, and stop
    /// the thread in its debugger.
    pub fn ask(&self) -> bool {
        let Some(now) = Self::read(self.process, self.id) else { return false };
        let is_handled = now.mask("SigCgt") & !now.mask("SigBlk") & 1 << (ASKING_SIGNAL - 1) != 0;
        let is_free = now.field("State").starts_with('R') && now.field("TracerPid") == "0";
        // SAFETY: the call takes only numbers.
        is_handled && is_free && unsafe { libc::syscall(libc::SYS_tgkill, self.process, self.id, ASKING_SIGNAL) } == 0
    }
}
