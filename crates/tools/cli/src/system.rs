//! The launcher's system calls that have no safe wrapper: `fork`, signal masks, and a child's steps before `exec`.

use rustix::process::{Pid, Resource, Rlimit, Signal, getpid, getppid, set_parent_process_death_signal, setrlimit};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

/// Signals that end a job.
pub const ENDING_SIGNALS: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
const OTHER_SIGNALS: [i32; 8] = [
    libc::SIGCHLD,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGXCPU,
    libc::SIGURG,
    libc::SIGTSTP,
    libc::SIGCONT,
    libc::SIGALRM,
];

/// Signals, read as data. Nothing in the launcher runs in a handler.
pub struct Signals(File);

pub struct ReceivedSignal {
    pub number: i32,
    /// The terminal sent it, so every process in the foreground has it too.
    pub from_terminal: bool,
    pub sender: u32,
}

impl Signals {
    /// Blocks the signals that the launcher acts on. A forked child may go on using the result for its own.
    pub fn capture() -> io::Result<Self> {
        // SAFETY: the set and the action are plain data, and the new descriptor is ours alone.
        unsafe {
            let (mut set, mut hangup) = (std::mem::zeroed(), std::mem::zeroed::<libc::sigaction>());
            for signal in ENDING_SIGNALS.into_iter().chain(OTHER_SIGNALS) {
                libc::sigaddset(&mut set, signal);
            }
            // `nohup` must go on working.
            if libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut hangup) == 0 && hangup.sa_sigaction == libc::SIG_IGN
            {
                libc::sigdelset(&mut set, libc::SIGHUP);
            }
            libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
            // Our parent may have ignored some, as a shell does for `mpirun &`. The ranks would then ignore what we
            // pass on, and with SIGCHLD their exit statuses would be thrown away.
            for signal in ENDING_SIGNALS.into_iter().chain(OTHER_SIGNALS) {
                if libc::sigismember(&set, signal) == 1 {
                    libc::signal(signal, libc::SIG_DFL);
                }
            }
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                descriptor => Ok(Self(File::from_raw_fd(descriptor))),
            }
        }
    }

    pub fn take(&self) -> Option<ReceivedSignal> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        (&self.0).read_exact(&mut record).ok()?;
        // SAFETY: the kernel wrote one whole record, which is plain data.
        let info: libc::signalfd_siginfo = unsafe { std::mem::transmute(record) };
        Some(ReceivedSignal {
            number: info.ssi_signo as i32,
            from_terminal: info.ssi_code == libc::SI_KERNEL,
            sender: info.ssi_pid,
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn signal_name(number: i32) -> String {
    macro_rules! names {
        ($($name:ident)*) => { [$((libc::$name, stringify!($name))),*] };
    }
    let names = names!(SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE
        SIGALRM SIGTERM SIGXCPU SIGXFSZ SIGSYS);
    names.iter().find(|(known, _)| *known == number).map_or(format!("signal {number}"), |(_, name)| (*name).into())
}

pub fn send_signal(pid: u32, number: i32) {
    if let (Some(pid), Some(signal)) = (Pid::from_raw(pid as i32), Signal::from_named_raw(number)) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

/// A descriptor that the parent has passed by its number. Ask once for each, before opening anything.
pub fn take_inherited(descriptor: RawFd) -> Option<OwnedFd> {
    // SAFETY: it is open, is no standard stream, and nothing else in this process knows of it.
    unsafe { (descriptor > 2 && libc::fcntl(descriptor, libc::F_GETFD) == 0).then(|| OwnedFd::from_raw_fd(descriptor)) }
}

/// Runs `child` in a copy of this process, which must have one thread, and returns the copy's PID.
pub fn fork(child: impl FnOnce()) -> io::Result<u32> {
    // SAFETY: with one thread no lock is held, and the child never returns to the caller.
    match unsafe { libc::fork() } {
        -1 => Err(rankwire_os::limits::named_for_task(io::Error::last_os_error())),
        0 => {
            let panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).is_err();
            // SAFETY: `_exit` is always safe to call.
            unsafe { libc::_exit(panicked.into()) }
        }
        pid => Ok(pid as u32),
    }
}

/// Raises the limit on open files as far as it goes, and returns what it was at first, which is what ranks get.
pub fn allow_many_files() -> Rlimit {
    // The launcher may have raised it before it forked this host's daemon.
    static BEFORE: OnceLock<Rlimit> = OnceLock::new();
    let before = *BEFORE.get_or_init(|| rustix::process::getrlimit(Resource::Nofile));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: before.maximum, ..before });
    before
}

/// Has the kernel kill the child if this process dies, however it dies.
pub fn tie_to_this_process(command: &mut Command) {
    let parent = getpid();
    let tie = move || {
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(tie) };
}

/// Undoes the launcher's own signal mask in the child.
pub fn unblock_signals(command: &mut Command) {
    let unblock = || {
        // SAFETY: an all-zero set is empty.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut()) };
        Ok(())
    };
    // SAFETY: the closure makes only a system call.
    unsafe { command.pre_exec(unblock) };
}

/// Undoes the launcher's own signal mask and limit in the child, lets it keep `socket`, and binds it to `cpus`.
pub fn prepare_rank(command: &mut Command, socket: RawFd, open_files: Rlimit, cpus: Vec<usize>) {
    tie_to_this_process(command);
    unblock_signals(command);
    let prepare = move || {
        // SAFETY: `socket` is open until the child has started.
        unsafe { libc::fcntl(socket, libc::F_SETFD, 0) };
        let _ = setrlimit(Resource::Nofile, open_files);
        if cpus.is_empty() { Ok(()) } else { rankwire_os::cpus::bind(&cpus) }
    };
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(prepare) };
}

/// Has the child take its memory from these NUMA nodes.
pub fn bind_memory(command: &mut Command, interleaves: bool, nodes: &[usize]) {
    let (mode, mut mask) = (if interleaves { libc::MPOL_INTERLEAVE } else { libc::MPOL_BIND }, [0u64; 16]);
    nodes.iter().for_each(|node| mask[node / 64 % 16] |= 1 << (node % 64));
    // SAFETY: the closure makes one system call, which reads one bit fewer than it is told from the mask.
    unsafe {
        command.pre_exec(move || match libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), 16 * 64 + 1) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        })
    };
}

/// The local time, as in `Thu Dec 31 10:00:00 2026`.
pub fn local_time() -> String {
    let mut text = [0u8; 64];
    // SAFETY: the buffer is longer than the 26 bytes that `ctime_r` writes.
    unsafe { libc::ctime_r(&libc::time(std::ptr::null_mut()), text.as_mut_ptr().cast()) };
    String::from_utf8_lossy(&text).trim_end_matches(['\0', '\n']).into()
}
