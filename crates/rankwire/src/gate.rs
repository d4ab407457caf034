//! The one way into the gate, and the rule that no call returns or unwinds while it still has a buffer.

use rankwire_comm::abort;
use rankwire_engine::{Call, Error, ErrorClass, Gate};

static GATE: Gate = Gate::new();

/// Runs `work` inside the gate. It runs no code of the program's, except with the gate open.
#[inline(always)]
pub(crate) fn enter<R>(name: &'static str, work: impl FnOnce(&mut Call) -> R) -> R {
    // SAFETY: so no thread enters twice, and `Communicator` shows its inside only to a holder of the gate.
    let mut call = unsafe { GATE.enter(name) };
    let guard = EndsJob;
    let result = work(&mut call);
    std::mem::forget(guard);
    result
}

/// Unwinding out of the gate would free buffers that the engine or a peer still uses.
struct EndsJob;

impl Drop for EndsJob {
    #[cold]
    fn drop(&mut self) {
        abort(1, "rankwire: a panic inside a call has ended the job");
    }
}

/// A wait that fails leaves its requests in flight, and nothing could keep the program from freeing their buffers.
#[cold]
pub(crate) fn check_buffers_are_free(call: &Call, error: &Error) {
    use ErrorClass::*;
    let is_refusal = matches!(
        error.class(),
        Arg | Buffer | Comm | Count | NotSame | Op | Rank | Root | Tag | Truncate | UnsupportedOperation
    );
    if !is_refusal && call.pending_requests().next().is_some() {
        end_job(error);
    }
}

/// For a failure that cannot be returned.
#[cold]
pub(crate) fn end_job(error: &Error) -> ! {
    abort(1, error.message())
}
