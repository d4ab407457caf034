//! What belongs to the whole process: its place in its job, its engine between users, and its exit.

use crate::node_events::record_exit;
use rankwire_engine::{Call, Engine, Error, ErrorClass, Result};
use rankwire_pmi::protocol::Usage;
use rankwire_pmi::{Cause, Job, PmiError};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::sync::{Arc, OnceLock};

static JOB: OnceLock<Arc<Job>> = OnceLock::new();
/// The id of the process that joined. A child of `fork` never speaks for its parent.
static JOINED_IN: AtomicU32 = AtomicU32::new(0);
/// The engine while it has no users.
static PARKED: AtomicPtr<Engine> = AtomicPtr::new(std::ptr::null_mut());
/// The program's own exit handlers may run after ours, and finalize there.
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// This process's job, once MPI has been started.
pub fn job() -> Option<&'static Arc<Job>> {
    JOB.get()
}

/// The number of ranks. Before MPI has been started, it is what the launcher's variables say.
pub fn job_size() -> u32 {
    job().map_or_else(|| rankwire_pmi::announced_size().unwrap_or(1), |job| job.size())
}

pub fn launcher_error(error: PmiError) -> Error {
    Error::new(ErrorClass::Other, error.to_string())
}

pub fn is_launched_by_rankwire() -> bool {
    job().is_some_and(|job| job.is_native())
}

pub fn join() -> Result<&'static Arc<Job>> {
    if job().is_some() {
        let problem =
            "MPI failed to start before, or was started through another interface: a process joins its job once";
        return Err(Error::new(ErrorClass::Other, problem));
    }
    let joined = rankwire_pmi::join().map_err(launcher_error)?;
    JOINED_IN.store(std::process::id(), Relaxed);
    Ok(JOB.get_or_init(|| Arc::new(joined)))
}

pub fn is_a_fork() -> bool {
    JOINED_IN.load(Relaxed) != std::process::id()
}

/// Exit handlers run last to first, so this follows the start of the libraries that the network needs.
pub fn watch_exit() {
    extern "C" fn at_exit() {
        IS_EXITING.store(true, Relaxed);
        leave_job();
    }
    // SAFETY: the handler is a plain function, which the C library forgets if this library is unloaded.
    unsafe { libc::atexit(at_exit) };
}

/// Takes the engine out of the global lock, and keeps it. An exit is then no failure.
pub fn park(call: &mut Call, has_finalized: bool) {
    call.gpus.release_all();
    let is_on_one_node = call.transport.neighbours().len() == call.transport.world().size() as usize;
    PARKED.store(call.uninstall().map_or(std::ptr::null_mut(), |engine| Box::into_raw(Box::new(engine))), Release);
    job().inspect(|job| job.report(Usage::Ended));
    if IS_EXITING.load(Relaxed) {
        leave_job();
    } else if has_finalized && is_on_one_node {
        // Another launcher hears this once. On several nodes a later session would still need its store.
        job().inspect(|job| job.finalize());
    }
}

/// Puts a parked engine back. False if there is none.
pub fn unpark(call: &mut Call) -> bool {
    let Some(engine) = take_parked() else { return false };
    call.install(*engine);
    job().inspect(|job| job.report(Usage::Resumed));
    true
}

fn take_parked() -> Option<Box<Engine>> {
    let parked = PARKED.swap(std::ptr::null_mut(), AcqRel);
    // SAFETY: it was stored from a box, and the swap has left this the only pointer to it.
    (!parked.is_null()).then(|| unsafe { Box::from_raw(parked) })
}

/// Unless MPI is still in use, in which case the exit is a failure.
fn leave_job() {
    let Some(mut engine) = (!is_a_fork()).then(take_parked).flatten() else { return };
    record_exit(engine.transport.node(), engine.transport.own_control_block());
    engine.transport.set_network(None);
    PARKED.store(Box::into_raw(engine), Release);
    job().inspect(|job| job.finalize());
}

/// Prints `message`, unless it is empty, and ends the job because this rank cannot go on. Ranks that are saving their
/// state after a signal keep their time. Any thread may call this at any time, and so may a signal handler.
pub fn abort(code: i32, message: &str) -> ! {
    Job::end(job().map(Arc::as_ref), code, message, Cause::Failure)
}

/// As [`abort`], when the program asks for it. That ends every rank at once.
pub fn abort_on_request(code: i32, message: &str) -> ! {
    Job::end(job().map(Arc::as_ref), code, message, Cause::Request)
}

/// A copy of one of the program's descriptors.
pub fn duplicate_descriptor(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: `fcntl` takes any number, and the duplicate is ours alone.
    unsafe {
        let copy = libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3);
        if copy < 0 {
            Err(rankwire_os::limits::named(io::Error::last_os_error()))
        } else {
            Ok(OwnedFd::from_raw_fd(copy))
        }
    }
}
