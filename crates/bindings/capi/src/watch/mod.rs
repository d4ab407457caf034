//! The hook for `--profile`, `--trace` and the vendors' profilers. While it is on, every entry goes round through
//! [`call`], which times the same code that would have run anyway, and reads what the call did from its arguments.

mod arguments;
mod table;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use rankwire_profile::{Log, Timing, Watchers, watchers};

use crate::abi::Form;
use crate::context::{Locked, Mpi};
use crate::handle::Handle;
use arguments::{Arguments, Transfer};
use table::CALLS;
pub use table::{Block, Counts, Role, Watched};

/// In the form's number of a call that has come back from [`call`].
pub const MARK: u32 = 1 << 31;

static IS_ON: AtomicBool = AtomicBool::new(false);
static ONLY_LOG: AtomicPtr<Log> = AtomicPtr::new(std::ptr::null_mut());

/// By handle, the persistent requests, and for a trace the pending receives, each with the time at which it began.
static REQUESTS: Locked<BTreeMap<u32, Remembered>> = Locked::new(BTreeMap::new());

#[derive(Clone, Copy)]
struct Remembered {
    transfer: Transfer,
    began: Option<u64>,
}

#[inline(always)]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Whether a general entry must go round through [`call`]. If it has, this takes the mark off its form.
#[inline(always)]
pub fn is_due(form: &mut u32) -> bool {
    if !is_on() {
        return false;
    }
    mark_cold();
    let is_back = *form & MARK != 0;
    *form &= !MARK;
    !is_back
}

#[cold]
fn mark_cold() {}

pub fn names() -> impl Iterator<Item = &'static str> + Clone {
    CALLS.iter().map(|call| call.name)
}

pub fn turn(is_on: bool) {
    if let Watchers { log: Some(log), ranges: None } = watchers() {
        ONLY_LOG.store(std::ptr::from_ref(log).cast_mut(), Release);
    }
    IS_ON.store(is_on, Relaxed);
}

/// For a call that must not take the global lock.
#[cold]
pub fn count(index: usize) {
    watchers().log.iter().filter(|log| log.is_measuring()).for_each(|log| log.count(index));
}

/// Runs `entry` on the arguments of the function with this index.
///
/// # Safety
/// They are the program's arguments for it.
#[inline(never)]
pub unsafe fn call(index: usize, form: Form, raw: &mut [i64], entry: &dyn Fn(&[i64]) -> i32) -> i32 {
    let Watchers { log, ranges } = watchers();
    ranges.iter().for_each(|ranges| ranges.push(index));
    let code = match log {
        // SAFETY: the caller's promise.
        Some(log) => unsafe { logged(log, index, &CALLS[index], form, raw, entry) },
        None => entry(raw),
    };
    ranges.iter().for_each(|ranges| ranges.pop());
    code
}

/// The log, if a hot function may go straight to [`logged`], which then folds its row of the table in.
#[inline(always)]
pub fn only_log() -> Option<&'static Log> {
    // SAFETY: it is null, or has come from a static reference.
    unsafe { ONLY_LOG.load(Acquire).as_ref() }
}

/// # Safety
/// As for [`call`].
#[cfg_attr(not(debug_assertions), inline(always))]
pub unsafe fn logged(
    log: &Log,
    index: usize,
    watched: &'static Watched,
    form: Form,
    raw: &mut [i64],
    entry: impl FnOnce(&[i64]) -> i32,
) -> i32 {
    let mut own_status = [0; 4];
    // SAFETY: the arguments are the program's, and the status outlives the call.
    let arguments = unsafe { Arguments::new(watched, form, raw, &mut own_status) };
    let forgets = watched.role == Role::Free || watched.role.completes() && log.is_tracing();
    let before = if forgets { arguments.requests() } else { Vec::new() };

    let mut timing = Timing::begin(log, index, arguments.kind());
    let code = entry(arguments.raw);
    timing.stop();

    let mpi = Mpi::enter(form, watched.name);
    let bytes = if code == 0 { Notes { mpi: &mpi, timing }.add_transfers(arguments, &before) } else { 0 };
    timing.end(bytes, code == 0 && arguments.found_nothing());
    if watched.role == Role::Finalize {
        log.pause();
    }
    code
}

/// Writes down what one call has done.
#[derive(Clone, Copy)]
struct Notes<'a> {
    mpi: &'a Mpi,
    /// Requests are remembered even while `MPI_Pcontrol` has paused the measuring.
    timing: Timing<'a>,
}

impl Notes<'_> {
    /// Returns the call's bytes. `before` has its requests as they were passed, if it may have completed or freed some.
    #[inline(always)]
    fn add_transfers(self, arguments: Arguments, before: &[Handle]) -> u64 {
        match arguments.watched.role {
            Role::Finalize => 0,
            Role::Start => arguments.requests().into_iter().map(move |request| self.start(request)).sum(),
            Role::Free | Role::CompleteAll | Role::CompleteSome => {
                if !before.is_empty() {
                    self.complete(arguments, before);
                }
                0
            }
            Role::Prepare => {
                self.remember(arguments, arguments.transfer(self.mpi, true), None);
                0
            }
            Role::Other => {
                let transfer = arguments.transfer(self.mpi, self.timing.is_tracing());
                self.send(transfer);
                match transfer.from {
                    Some(_) if arguments.watched.new_request.is_some() => {
                        self.remember(arguments, transfer, Some(self.timing.began))
                    }
                    Some(from) => self.timing.received(from, self.timing.began),
                    None => {}
                }
                transfer.bytes
            }
        }
    }

    #[inline(always)]
    fn send(self, transfer: Transfer) {
        if let Some(to) = transfer.to {
            self.timing.sent(to, transfer.bytes);
        }
    }

    fn remember(self, arguments: Arguments, transfer: Transfer, began: Option<u64>) {
        let remembered = Remembered { transfer, began };
        REQUESTS.borrow(self.mpi).extend(arguments.new_request().map(|request| (request.0, remembered)));
    }

    fn start(self, request: Handle) -> u64 {
        let mut requests = REQUESTS.borrow(self.mpi);
        let Some(remembered) = requests.get_mut(&request.0) else { return 0 };
        remembered.began = Some(self.timing.began);
        self.send(remembered.transfer);
        remembered.transfer.bytes
    }

    fn complete(self, arguments: Arguments, before: &[Handle]) {
        let (mut requests, role) = (REQUESTS.borrow(self.mpi), arguments.watched.role);
        for (request, after) in before.iter().zip(arguments.requests()) {
            let Some(remembered) = requests.get_mut(&request.0) else { continue };
            let is_gone = after == Handle::REQUEST_NULL;
            if (role == Role::CompleteAll || role == Role::CompleteSome && is_gone)
                && let Some((began, from)) = remembered.began.take().zip(remembered.transfer.from)
            {
                self.timing.received(from, began);
            }
            if is_gone {
                requests.remove(&request.0);
            }
        }
    }
}
