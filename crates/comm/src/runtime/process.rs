//! What belongs to the whole process: its place in its job, its standard error, and its exit.

use super::launcher_error;
use crate::stall::Notice;
use rankwire_engine::{Call, Engine, Error, ErrorClass, Result};
use rankwire_pmi::Job;
use std::io::{self, Write};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Arc, OnceLock};

static JOB: OnceLock<Arc<Job>> = OnceLock::new();
/// The engine while it has no users.
static PARKED: AtomicPtr<Engine> = AtomicPtr::new(std::ptr::null_mut());
/// The process's id while MPI has ended in it. A child of `fork` thus never speaks for its parent.
static ENDED_IN: AtomicU32 = AtomicU32::new(0);

/// This process's job, once MPI has been started.
pub fn job() -> Option<&'static Arc<Job>> {
    JOB.get()
}

pub fn join() -> Result<&'static Arc<Job>> {
    if job().is_some() {
        let problem =
            "MPI failed to start before, or was started through another interface: a process joins its job once";
        return Err(Error::new(ErrorClass::Other, problem));
    }
    let joined = Job::join().map_err(launcher_error)?;
    // SAFETY: the handler is a plain function, which the C library forgets if this library is unloaded.
    unsafe { libc::atexit(at_exit) };
    Ok(JOB.get_or_init(|| Arc::new(joined)))
}

/// Takes the engine out of the gate, and keeps it.
pub fn park(call: &mut Call) {
    if call.has_engine() {
        call.gpus.rest();
    }
    PARKED.store(call.uninstall().map_or(std::ptr::null_mut(), |engine| Box::into_raw(Box::new(engine))), Release);
    ENDED_IN.store(std::process::id(), Relaxed);
}

/// Puts a parked engine back. False if there is none.
pub fn unpark(call: &mut Call) -> bool {
    let parked = PARKED.swap(std::ptr::null_mut(), AcqRel);
    if !parked.is_null() {
        ENDED_IN.store(0, Relaxed);
        // SAFETY: `park` made the box, under the same gate, and the swap has left this the only pointer to it.
        call.install(*unsafe { Box::from_raw(parked) });
    }
    !parked.is_null()
}

/// Tells the launcher that an exit is no failure. It hears that once, so after sessions it is told only at the exit.
pub fn finalize() {
    job().inspect(|job| job.finalize());
}

extern "C" fn at_exit() {
    if ENDED_IN.load(Relaxed) == std::process::id() {
        // SAFETY: a parked engine is a live box, which the swap has left to this thread alone.
        if let Some(engine) = unsafe { PARKED.swap(std::ptr::null_mut(), AcqRel).as_ref() } {
            Notice::finalized(true).pin(engine.own_desk());
            PARKED.store(std::ptr::from_ref(engine).cast_mut(), Release);
        }
        finalize();
    }
}

/// Prints `message`, unless it is empty, and ends the job. Any thread may call this at any time.
pub fn abort(code: i32, message: &str) -> ! {
    match job() {
        Some(job) => job.abort(code, message),
        None => {
            if !message.is_empty() {
                say(message);
            }
            std::process::exit(rankwire_pmi::exit_code(code).into())
        }
    }
}

/// Prints lines on standard error in one write, so that those of different ranks do not mix.
pub fn say(lines: &str) {
    let _ = io::stderr().write_all(format!("{}\n", lines.trim_end()).as_bytes());
}

/// A copy of one of the program's descriptors.
pub fn duplicate_descriptor(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: `fcntl` takes any number, and the duplicate is ours alone.
    unsafe {
        let copy = libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3);
        if copy < 0 { Err(io::Error::last_os_error()) } else { Ok(OwnedFd::from_raw_fd(copy)) }
    }
}
