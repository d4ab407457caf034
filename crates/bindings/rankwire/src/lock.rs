//! The one way into the global lock, and the rule that no call returns or unwinds while it still has a buffer.

use crate::watch::{self, Done, Watched};
use rankwire_engine::{Call, Error, GlobalLock};
use rankwire_runtime::abort;

static GLOBAL_LOCK: GlobalLock = GlobalLock::new();

/// Runs `work` under the global lock. It runs no code of the program's, except with the global lock released.
#[inline(always)]
pub(crate) fn enter<R>(name: &'static str, work: impl FnOnce(&mut Call) -> R) -> R {
    enter_and_tell(name, work, |_| Done::default())
}

/// As `enter`. If the call is being watched, `tell` says what it did, still under the lock.
#[inline(always)]
pub(crate) fn enter_and_tell<R>(
    name: &'static str,
    work: impl FnOnce(&mut Call) -> R,
    tell: impl FnOnce(&R) -> Done,
) -> R {
    // SAFETY: the program's code never runs under the lock, so no thread enters twice; and a `Communicator` is
    // reached only by the lock's holder.
    let mut call = unsafe { GLOBAL_LOCK.enter(name) };
    let guard = EndsJob;
    let watched = if watch::is_on() { Watched::begin(name) } else { None };
    let result = work(&mut call);
    if let Some(watched) = watched {
        watched.end(&mut call, tell(&result));
    }
    std::mem::forget(guard);
    result
}

/// Unwinding out of the global lock would free buffers that the engine or a peer still uses.
struct EndsJob;

impl Drop for EndsJob {
    #[cold]
    fn drop(&mut self) {
        abort(1, "rankwire: a panic inside a call has ended the job");
    }
}

/// For a failure that cannot be returned.
#[cold]
pub(crate) fn end_job(error: &Error) -> ! {
    abort(1, error.message())
}
