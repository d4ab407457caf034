//! The signal handlers.
//!
//! They take only signals that would have killed the process, and it still dies of them, with the registers that it
//! had, so its status, its core dump and a debugger see no difference. A signal that the program or its runtime handles
//! is left alone, and a handler that is installed later simply replaces ours.

use crate::offer::{has_reader, offer, set_reader};
use crate::{ASKING_SIGNAL, Halt, Registers};
use libc::{c_int, c_void, sigaction, siginfo_t};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use std::ffi::CStr;
use std::os::fd::RawFd;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::Duration;

const CRASHES: [c_int; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT, libc::SIGTRAP, libc::SIGSYS];
/// Room for a runtime's handler and for one signal inside another. Untouched pages cost nothing.
const SPARE_STACK: usize = 256 << 10;

type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// What each of `CRASHES` did before.
static EARLIER: OnceLock<[sigaction; CRASHES.len()]> = OnceLock::new();

/// Has crashes and fatal errors show their stacks: to Rankwire's launcher on its PMI socket, or else on standard error.
pub fn install(launcher: Option<RawFd>, rank: u32) {
    // Valgrind prints a better stack itself, and would complain of the pages that an offer sends.
    let is_under_valgrind = !rankwire_os::cma::sees_writes();
    if is_under_valgrind || !set_reader(launcher, rank) {
        return;
    }
    for (signal, earlier) in CRASHES.into_iter().zip(EARLIER.get_or_init(|| CRASHES.map(action_of))) {
        if earlier.sa_sigaction == libc::SIG_DFL || only_reports(signal, earlier) {
            set_action(signal, on_crash as Handler as usize);
            if signal == libc::SIGSEGV {
                provide_spare_stack();
            }
        }
    }
    if launcher.is_some() && action_of(ASKING_SIGNAL).sa_sigaction == libc::SIG_DFL {
        set_action(ASKING_SIGNAL, on_asking as Handler as usize);
    }
}

fn action_of(signal: c_int) -> sigaction {
    // SAFETY: the call only fills plain data.
    unsafe {
        let mut action = std::mem::zeroed();
        sigaction(signal, null(), &mut action);
        action
    }
}

fn set_action(signal: c_int, handler: usize) {
    // SAFETY: the action is plain data, and its handler is the default or one of this file's.
    unsafe {
        let mut action: sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler, libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART);
        libc::sigfillset(&mut action.sa_mask);
        sigaction(signal, &action, null_mut());
    }
}

/// Whether a handler is the one that gfortran or Rust gives every program. Ours runs those first.
fn only_reports(signal: c_int, action: &sigaction) -> bool {
    // A Rust program's own handlers are in our file too, and would lose their flags if ours ran them.
    let flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER | libc::SA_RESETHAND | libc::SA_RESTART;
    let is_like_rusts = matches!(signal, libc::SIGSEGV | libc::SIGBUS)
        && action.sa_flags & flags == libc::SA_SIGINFO | libc::SA_ONSTACK;
    // SAFETY: `dladdr` takes any address, and fills plain data whose name lives as long as its file is loaded.
    unsafe {
        let [theirs, ours] = [action.sa_sigaction, on_crash as Handler as usize].map(|address| {
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address as *const c_void, &mut info) != 0 && !info.dli_fname.is_null()).then_some(info)
        });
        theirs.zip(ours).is_some_and(|(theirs, ours)| {
            is_like_rusts && theirs.dli_fbase == ours.dli_fbase
                || CStr::from_ptr(theirs.dli_fname).to_string_lossy().contains("/libgfortran")
        })
    }
}

/// A handler needs a stack of its own when this thread's has overflowed.
fn provide_spare_stack() {
    // SAFETY: the new stack is a mapping that nothing else uses, and that is never removed.
    unsafe {
        let mut present: libc::stack_t = std::mem::zeroed();
        libc::sigaltstack(null(), &mut present);
        if (present.ss_flags == libc::SS_DISABLE || present.ss_size < SPARE_STACK / 4)
            && let Ok(ss_sp) =
                mmap_anonymous(null_mut(), SPARE_STACK, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)
        {
            libc::sigaltstack(&libc::stack_t { ss_sp, ss_flags: 0, ss_size: SPARE_STACK }, null_mut());
        }
    }
}

/// # Safety
/// The pointers are a handler's arguments, or null, as from a handler of the program's that has called ours.
unsafe fn halt(signal: c_int, info: *mut siginfo_t, context: *mut c_void) -> Option<Halt> {
    // SAFETY: the caller vouches for both, and the address is plain data whichever signal this is.
    unsafe {
        let (info, registers) = (info.as_ref()?, Registers::saved_in(context.cast::<libc::ucontext_t>().as_ref()?));
        Some(Halt { registers, signal, code: info.si_code, address: info.si_addr() as u64, ..Halt::default() })
    }
}

unsafe extern "C" fn on_asking(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the arguments are the kernel's, and `errno` is this thread's.
    unsafe {
        let errno = *libc::__errno_location();
        halt(signal, info, context).into_iter().for_each(offer);
        *libc::__errno_location() = errno;
    }
}

unsafe extern "C" fn on_crash(signal: c_int, mut info: *mut siginfo_t, context: *mut c_void) {
    static FIRST_THREAD: AtomicI32 = AtomicI32::new(0);
    // A program that has put this handler back with `signal` has the kernel pass only the number.
    if action_of(signal).sa_flags & libc::SA_SIGINFO == 0 {
        info = null_mut();
    }
    let earlier = EARLIER.get().into_iter().flatten().zip(CRASHES).find(|(_, known)| *known == signal);
    if let Some(handler) = earlier.map(|(action, _)| action.sa_sigaction).filter(|handler| *handler != libc::SIG_DFL) {
        // SAFETY: it was installed for this signal. One that takes only the number ignores the other registers.
        unsafe { std::mem::transmute::<usize, Handler>(handler)(signal, info, context) };
        // It gives up by restoring the default.
        if action_of(signal).sa_sigaction != libc::SIG_DFL {
            return;
        }
    }
    let (process, thread) = (std::process::id(), rustix::thread::gettid().as_raw_nonzero().get());
    match has_reader().then(|| FIRST_THREAD.compare_exchange(0, thread, Relaxed, Relaxed)) {
        // SAFETY: the arguments are the kernel's.
        Some(Ok(_)) => unsafe { halt(signal, info, context) }.into_iter().for_each(offer),
        // The first thread ends the process once its stack has been read.
        Some(Err(first)) if first != thread => std::thread::sleep(Duration::from_secs(15)),
        _ => {}
    }
    set_action(signal, libc::SIG_DFL);
    // SAFETY: these send the signal again, as it came if they can. It is blocked until this handler has returned.
    unsafe {
        if info.is_null() || libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, signal, info) != 0 {
            libc::syscall(libc::SYS_tgkill, process, thread, signal);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rusts_handler_is_told_from_one_of_the_programs_own() {
        let rusts = action_of(libc::SIGSEGV);
        assert!(only_reports(libc::SIGSEGV, &rusts));
        assert!(!only_reports(libc::SIGFPE, &rusts));
        for flag in [libc::SA_NODEFER, libc::SA_RESETHAND] {
            assert!(!only_reports(libc::SIGSEGV, &sigaction { sa_flags: rusts.sa_flags | flag, ..rusts }));
        }
    }
}
