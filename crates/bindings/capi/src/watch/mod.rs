//! The hook for `--profile` and `--trace`. While it is on, every entry goes round through [`call`], which times the
//! same code that would have run anyway, and reads what the call did from its arguments.

mod arguments;
mod table;

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};

use rankwire_profile::{Event, Log, What, ticks};

use crate::abi::Form;
use crate::context::{Locked, Mpi};
use crate::handle::Handle;
use arguments::{Arguments, Transfer};
use table::{CALLS, Role};

/// In the form's number of a call that has come back from [`call`].
pub const MARK: u32 = 1 << 31;

static IS_ON: AtomicBool = AtomicBool::new(false);
static LOG: OnceLock<Log> = OnceLock::new();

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

pub fn log() -> Option<&'static Log> {
    LOG.get()
}

pub fn names() -> Vec<&'static str> {
    CALLS.iter().map(|call| call.name).collect()
}

pub fn turn_on(log: Log) {
    LOG.get_or_init(|| log);
    IS_ON.store(true, Relaxed);
}

/// For a call that must not take the global lock.
#[cold]
pub fn count(index: usize) {
    log().filter(|log| log.is_measuring()).inspect(|log| log.count(index));
}

/// Runs `entry` on the arguments of the function with this index.
///
/// # Safety
/// They are the program's arguments for it.
#[inline(never)]
pub unsafe fn call(index: usize, form: Form, raw: &mut [i64], entry: &dyn Fn(&[i64]) -> i32) -> i32 {
    let (Some(log), watched) = (log(), &CALLS[index]) else { return entry(raw) };
    let mut own_status = [0; 4];
    // SAFETY: the arguments are the program's, and the status outlives the call.
    let arguments = unsafe { Arguments::new(watched, form, raw, &mut own_status) };
    let is_measured = log.is_measuring();
    let forgets = watched.role == Role::Free || log.is_tracing() && watched.role.completes();
    let before = if forgets { arguments.requests() } else { Vec::new() };

    let begin = if is_measured { log.begin(index) } else { 0 };
    let code = entry(arguments.raw);
    let end = ticks();

    let (mpi, idle) = (Mpi::enter(form, watched.name), rankwire_engine::take_idle_time());
    let notes = Notes { mpi: &mpi, log, is_measured, begin, end };
    let bytes = if code == 0 { notes.add_transfers(&arguments, &before) } else { 0 };
    if is_measured {
        let idle = if code == 0 && arguments.found_nothing() { u64::MAX } else { idle.as_nanos() as u64 };
        log.end(index, end.saturating_sub(begin), idle, bytes);
        notes.trace(begin, What::Call { index: index as u16, bytes });
    }
    if watched.role == Role::Finalize {
        log.pause();
    }
    code
}

/// Writes down what one call has done.
struct Notes<'a> {
    mpi: &'a Mpi,
    log: &'a Log,
    /// Requests are remembered even while `MPI_Pcontrol` has paused the measuring.
    is_measured: bool,
    begin: u64,
    end: u64,
}

impl Notes<'_> {
    /// Returns the call's bytes. `before` has its requests as they were passed, if it may have completed or freed some.
    #[inline(always)]
    fn add_transfers(&self, arguments: &Arguments, before: &[Handle]) -> u64 {
        match arguments.watched.role {
            Role::Finalize => 0,
            Role::Start => arguments.requests().into_iter().map(|request| self.start(request)).sum(),
            Role::Free | Role::CompleteAll | Role::CompleteSome => {
                if !before.is_empty() {
                    self.complete(arguments, before);
                }
                0
            }
            Role::Prepare => {
                self.remember(arguments, arguments.transfer(self.mpi), None);
                0
            }
            Role::Other => {
                let transfer = arguments.transfer(self.mpi);
                self.send(transfer);
                match transfer.from.filter(|_| self.log.is_tracing()) {
                    Some(_) if arguments.watched.new_request.is_some() => {
                        self.remember(arguments, transfer, Some(self.begin))
                    }
                    Some((from, tag)) => self.trace(self.begin, What::Receive { from, tag }),
                    None => {}
                }
                transfer.bytes
            }
        }
    }

    #[inline(always)]
    fn send(&self, transfer: Transfer) {
        if let Some((to, tag)) = transfer.to.filter(|_| self.is_measured) {
            self.log.add_message(to, transfer.bytes);
            self.trace(self.begin, What::Send { to, tag });
        }
    }

    fn remember(&self, arguments: &Arguments, transfer: Transfer, began: Option<u64>) {
        let remembered = Remembered { transfer, began };
        REQUESTS.borrow(self.mpi).extend(arguments.new_request().map(|request| (request.0, remembered)));
    }

    fn start(&self, request: Handle) -> u64 {
        let mut requests = REQUESTS.borrow(self.mpi);
        let Some(remembered) = requests.get_mut(&request.0) else { return 0 };
        remembered.began = Some(self.begin);
        self.send(remembered.transfer);
        remembered.transfer.bytes
    }

    fn complete(&self, arguments: &Arguments, before: &[Handle]) {
        let (mut requests, role) = (REQUESTS.borrow(self.mpi), arguments.watched.role);
        for (request, after) in before.iter().zip(arguments.requests()) {
            let Some(remembered) = requests.get_mut(&request.0) else { continue };
            let is_gone = after == Handle::REQUEST_NULL;
            if (role == Role::CompleteAll || role == Role::CompleteSome && is_gone)
                && let Some((began, (from, tag))) = remembered.began.take().zip(remembered.transfer.from)
            {
                self.trace(began, What::Receive { from, tag });
            }
            if is_gone {
                requests.remove(&request.0);
            }
        }
    }

    #[inline(always)]
    fn trace(&self, begin: u64, what: What) {
        static THREADS: AtomicU16 = AtomicU16::new(0);
        thread_local!(static THREAD: u16 = THREADS.fetch_add(1, Relaxed));
        if self.is_measured && self.log.is_tracing() {
            self.log.add_event(Event { thread: THREAD.try_with(|own| *own).unwrap_or(0), begin, end: self.end, what });
        }
    }
}
