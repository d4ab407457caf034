//! The one way into the global lock, and the rule that no call returns or unwinds while it still has a buffer.

use rankwire_engine::{Call, Error, GlobalLock};
use rankwire_runtime::abort;

static GLOBAL_LOCK: GlobalLock = GlobalLock::new();

/// Runs `work` under the global lock. It runs no code of the program's, except with the global lock released.
#[inline(always)]
pub(crate) fn enter<R>(name: &'static str, work: impl FnOnce(&mut Call) -> R) -> R {
    // SAFETY: the program's code never runs under the lock, so no thread enters twice; and a `Communicator` is
    // reached only by the lock's holder.
    let mut call = unsafe { GLOBAL_LOCK.enter(name) };
    let guard = EndsJob;
    let result = work(&mut call);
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
