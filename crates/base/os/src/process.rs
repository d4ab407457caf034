//! Facts about this process and its threads.

use crate::cpus;
use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};
use std::ffi::{CStr, OsStr};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A non-zero number that no other live thread of this process has. It costs one instruction.
#[inline(always)]
pub fn thread_token() -> usize {
    let token: usize;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the TLS ABI keeps the thread pointer's own value at offset 0.
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) token, options(nostack, pure, readonly, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: this reads the thread pointer register, which user code may do.
    unsafe {
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) token, options(nostack, pure, nomem, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    // SAFETY: `pthread_self` cannot fail.
    unsafe {
        token = libc::pthread_self() as usize;
    }
    token
}

/// Set once the kernel has refused `membarrier`.
static IS_MEMBARRIER_DENIED: AtomicBool = AtomicBool::new(false);

/// Whether `fence_all_threads` is quick here (Linux 4.14, and not filtered).
pub fn can_fence_all_threads() -> bool {
    !IS_MEMBARRIER_DENIED.load(Relaxed) && membarrier_query().contains_command(MembarrierCommand::PrivateExpedited)
}

/// Spares the first `fence_all_threads` its milliseconds, if that is free: while the process has only one thread.
pub fn prepare_fences() {
    if crate::threads::is_only_thread() {
        let _ = membarrier(MembarrierCommand::RegisterPrivateExpedited);
    }
}

/// Makes every thread of this process pass a full memory fence. The first call can take milliseconds.
pub fn fence_all_threads() {
    let fence = || membarrier(MembarrierCommand::PrivateExpedited);
    if fence().or_else(|_| membarrier(MembarrierCommand::RegisterPrivateExpedited).and_then(|()| fence())).is_err() {
        IS_MEMBARRIER_DENIED.store(true, Relaxed);
        fence_by_context_switches();
    }
}

/// For a process that has filtered `membarrier` out since it started. Running on each CPU in turn switches out whatever
/// thread is there, and a context switch is a full fence.
fn fence_by_context_switches() {
    let allowed = cpus::allowed();
    let visited = (0..cpus::MAX_CPUS).filter(|&cpu| cpus::bind(&[cpu]).is_ok()).count();
    if visited == 0 || cpus::bind(&allowed).is_err() {
        crate::signal_safe::say("rankwire: a second thread cannot call MPI: allow membarrier or sched_setaffinity");
        std::process::abort();
    }
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn_quiet_thread(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> std::io::Result<std::thread::JoinHandle<()>> {
    let body = || crate::threads::as_library_thread(body);
    without_signals(|| std::thread::Builder::new().name(name.into()).spawn(body)).map_err(crate::limits::named_for_task)
}

/// Has `handler` run in the child of every later `fork`. It may only do what a signal handler may.
pub fn after_each_fork(handler: extern "C" fn()) {
    // SAFETY: the handler is a safe function, and the C library forgets it if this library is unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

/// Runs `work` with every signal blocked in this thread.
pub(crate) fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the sets are plain data, filled before use, and the caller's mask is put back.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}

/// Whether `alarm` or `setitimer` is counting down to a `SIGALRM` that the program handles.
pub(crate) fn has_handled_alarm() -> bool {
    // SAFETY: both calls only fill plain data.
    let (timer, action) = unsafe {
        let (mut timer, mut action) = (std::mem::zeroed::<libc::itimerval>(), std::mem::zeroed::<libc::sigaction>());
        libc::syscall(libc::SYS_getitimer, libc::ITIMER_REAL, &raw mut timer);
        libc::sigaction(libc::SIGALRM, std::ptr::null(), &mut action);
        (timer.it_value, action.sa_sigaction)
    };
    (timer.tv_sec, timer.tv_usec) != (0, 0) && ![libc::SIG_DFL, libc::SIG_IGN].contains(&action)
}

/// Whether the other end of a Unix socket belongs to this user.
pub fn is_same_user(socket: impl AsFd) -> bool {
    peer_of(socket).is_some_and(|peer| peer.uid == rustix::process::geteuid().as_raw())
}

/// The process that made the other end of a Unix socket, if it is in sight of this PID namespace.
pub fn peer_process(socket: impl AsFd) -> Option<u32> {
    peer_of(socket).map(|peer| peer.pid as u32).filter(|&pid| pid != 0)
}

fn peer_of(socket: impl AsFd) -> Option<libc::ucred> {
    // Not rustix's call: its PID type cannot hold the 0 that a peer in another namespace has.
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut len = size_of::<libc::ucred>() as libc::socklen_t;
    let socket = socket.as_fd().as_raw_fd();
    // SAFETY: `peer` is as long as `len` says.
    let status =
        unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len) };
    (status == 0).then_some(peer)
}

/// A number that nobody can guess.
pub fn random() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    // The standard library seeds this from the kernel, with fallbacks for old and confined ones.
    RandomState::new().hash_one(std::process::id())
}

/// The name of this host. Nothing is resolved.
pub fn host_name() -> String {
    crate::signal_safe::host_name().as_str().into()
}

/// The shared library or program that holds this code.
pub fn own_file() -> Option<PathBuf> {
    // SAFETY: `dladdr` fills plain data, and its name lives as long as this code is loaded.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(own_file as *const libc::c_void, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| PathBuf::from(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes())))
    };
    // For a program the loader knows only `argv[0]`.
    let library = name.filter(|name| name.file_name().is_some_and(|file| file.to_string_lossy().contains(".so")));
    library.and_then(|name| name.canonicalize().ok()).or_else(|| std::env::current_exe().ok())
}

/// The `rankwire` program that goes with this code: in the same installed tree, else on the path.
pub fn rankwire_program() -> Option<PathBuf> {
    let folder = own_file().and_then(|file| file.parent().map(PathBuf::from));
    let beside = folder.into_iter().flat_map(|folder| [folder.join("../bin"), folder]);
    let path = std::env::var_os("PATH").unwrap_or_default();
    beside.chain(std::env::split_paths(&path)).map(|folder| folder.join("rankwire")).find(|file| file.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_threads_have_different_tokens() {
        assert_ne!(std::thread::spawn(thread_token).join().unwrap(), thread_token());
    }

    #[test]
    fn a_fence_by_context_switches_leaves_the_threads_cpus_as_they_were() {
        let last = *cpus::allowed().last().unwrap();
        let fence = move || cpus::bind(&[last]).map(|()| fence_by_context_switches()).map(|()| cpus::allowed());
        assert_eq!(std::thread::spawn(fence).join().unwrap().unwrap(), [last]);
    }

    #[test]
    fn a_program_finds_its_own_file() {
        assert_eq!(own_file(), std::env::current_exe().ok());
    }
}
