//! The proxy thread of one stream communicator.
//!
//! Kernels cannot wake a thread, so it polls the control block: without the global lock, less often as time passes,
//! and not at all while the stream has no calls in it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread::Thread;
use std::time::{Duration, Instant};

use rankwire_engine::{Call, Error, ErrorClass, GlobalLock, Result, Waker};
use rankwire_gpu::{StreamStatus, Waiting};

use crate::control::{Control, DISAGREES, PROXY_HAS_MESSAGES, STOP, Word};
use crate::jobs::Jobs;

/// After a request, the next is likely to come within this time.
const KEEPS_POLLING: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_micros(250);
/// With no call for this long, the stream counts as idle.
const IDLE_AFTER: Duration = Duration::from_millis(10);
/// After a rank's death, the launcher has this long to end the job and name the cause, before waiting calls fail.
const LAUNCHERS_TURN: Duration = Duration::from_millis(500);

thread_local!(pub static IS_PROXY: Cell<bool> = const { Cell::new(false) });

/// What can be known of a communicator's calls without the global lock.
pub struct Launches {
    /// The number of the last kernel outside a graph.
    pub last: AtomicU32,
    /// A graph may be replayed at any time.
    pub has_graphs: AtomicBool,
    pub is_closed: AtomicBool,
    control: Control,
    stream: StreamStatus,
}

impl Launches {
    fn have_finished(&self) -> bool {
        u64::from(self.last.load(SeqCst)) == self.control.get(Word::Finished)
    }
}

impl Waiting for Launches {
    fn may_be_waiting(&self) -> bool {
        !self.have_finished() || (self.has_graphs.load(SeqCst) && self.stream.is_idle() == Ok(false))
    }
}

pub struct Proxy {
    pub jobs: Jobs,
    pub launches: Arc<Launches>,
    /// Each job that is no longer needed once a launch has finished, with that launch.
    pub retiring: RefCell<VecDeque<(u32, u32)>>,
    /// Tells the search for deadlocks that this rank's stream can still act.
    pub busy: RefCell<Option<Waker>>,
}

/// Takes the proxy to its thread.
struct HandedOver(Rc<Proxy>);

// SAFETY: the thread uses and drops it only under the global lock.
unsafe impl Send for HandedOver {}

impl Proxy {
    pub fn start(call: &Call, jobs: Jobs, stream: StreamStatus) -> Result<(Rc<Self>, Thread)> {
        let (control, (last, has_graphs, is_closed, retiring, busy)) = (jobs.group.control, Default::default());
        let launches = Arc::new(Launches { last, has_graphs, is_closed, control, stream });
        let proxy = Rc::new(Self { jobs, launches, retiring, busy });
        let (lock, theirs) = (call.global_lock(), HandedOver(proxy.clone()));
        let thread = rankwire_os::process::spawn_quiet_thread("rankwire-proxy", move || run(lock, theirs));
        let refused = |error| Error::new(ErrorClass::Other, format!("cannot start a thread: {error}; see `ulimit -u`"));
        Ok((proxy, thread.map_err(refused)?.thread().clone()))
    }

    pub fn retire_finished(&self) {
        let finished = self.jobs.group.control.get(Word::Finished) as u32;
        let has_finished = |(launch, _): &mut (u32, u32)| finished.wrapping_sub(*launch) as i32 >= 0;
        while let Some((_, job)) = self.retiring.borrow_mut().pop_front_if(has_finished) {
            self.jobs.remove(job);
        }
    }

    /// Until the communicator is closed or MPI ends.
    fn serve(&self, call: &mut Call) {
        let (launches, group) = (&*self.launches, &self.jobs.group);
        let others: Vec<Control> = group.members.iter().map(|member| member.1).collect();
        let (mut active_at, mut death_seen_at) = (Instant::now(), None);
        while call.has_engine() {
            if self.jobs.serve(call) {
                active_at = Instant::now();
            }
            self.report_failure(call);
            self.retire_finished();
            let has_calls = self.jobs.has_active();
            let is_idle = !has_calls && launches.have_finished() && !launches.has_graphs.load(SeqCst);
            if is_idle && launches.is_closed.load(SeqCst) {
                return;
            }
            if is_idle && active_at.elapsed() > KEEPS_POLLING {
                self.busy.take();
                call.unlocked(std::thread::park);
                active_at = Instant::now() - KEEPS_POLLING;
            } else {
                call.unlocked(|| await_work(launches, &others, active_at, &mut death_seen_at, has_calls));
            }
        }
    }

    fn report_failure(&self, call: &mut Call) {
        let group = &self.jobs.group;
        let failure = group.control.word(Word::Failure).swap(0, SeqCst);
        if failure == 0 {
            return;
        }
        let error = if failure & DISAGREES != 0 {
            let rank = group.members[(failure >> 8) as usize].0.0;
            let problem =
                format!("rank {rank} has enqueued another collective, or given it another count, root or operator");
            Error::new(ErrorClass::NotSame, problem)
        } else if let Some((rank, ..)) = group.members.iter().find(|member| member.1.has_died()) {
            Error::new(ErrorClass::ProcAborted, format!("rank {} has died while a call in a stream waited", rank.0))
        } else {
            Error::new(ErrorClass::Other, "a call in a stream has given up, since one has failed on this communicator")
        };
        group.control.set_flag(STOP);
        (self.jobs.on_error)(call, error);
    }
}

fn run(lock: &'static GlobalLock, proxy: HandedOver) {
    IS_PROXY.set(true);
    // SAFETY: this thread is new, and touches the proxy only under the lock.
    let mut call = unsafe { lock.enter("a call in a GPU stream") };
    let proxy = proxy.0;
    let control = proxy.jobs.group.control;
    control.while_alive(|| proxy.serve(&mut call));
    control.set(Word::Generation, 0);
    proxy.busy.take();
    if !call.has_engine() {
        // The process may be exiting, and the driver with it.
        std::mem::forget(proxy);
    }
}

/// Returns when there is something to do under the global lock. With `has_calls` there always is.
fn await_work(
    launches: &Launches,
    others: &[Control],
    active_at: Instant,
    death_seen_at: &mut Option<Instant>,
    has_calls: bool,
) {
    let (control, mut seen) = (launches.control, (launches.last.load(SeqCst), Instant::now()));
    loop {
        match active_at.elapsed() {
            quiet if quiet < KEEPS_POLLING => std::thread::yield_now(),
            quiet => std::thread::park_timeout(LONGEST_SLEEP.min(quiet / 16)),
        }
        if others.iter().any(|other| other.has_died()) {
            death_seen_at.get_or_insert_with(Instant::now);
        }
        let has_failed = others.iter().any(|other| other.get(Word::Flags) & STOP != 0);
        if has_failed || death_seen_at.is_some_and(|seen_at| seen_at.elapsed() > LAUNCHERS_TURN) {
            control.set_flag(STOP);
            control.set(Word::AllComplete, 1);
        }
        if control.get(Word::Flags) & PROXY_HAS_MESSAGES != 0 && control.has_no_messages_with(others) {
            control.clear_flag(PROXY_HAS_MESSAGES);
        }
        let last = launches.last.load(SeqCst);
        if last != seen.0 {
            seen = (last, Instant::now());
        }
        let may_rest =
            launches.is_closed.load(SeqCst) || (!launches.has_graphs.load(SeqCst) && seen.1.elapsed() > IDLE_AFTER);
        if has_calls
            || control.has_request()
            || control.get(Word::Failure) != 0
            || (may_rest && launches.have_finished())
        {
            return;
        }
    }
}
