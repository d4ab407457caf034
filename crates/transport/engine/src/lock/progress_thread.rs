//! The progress thread: it makes progress while the program is outside MPI, and sleeps otherwise.
//!
//! It starts with the first operation that outlasts its call, and takes the global lock only once it has been woken: by
//! a peer that waits (`absent_peers`), by its own rank for a long operation (`Engine::offload`), or by the network. It
//! then serves until nothing is under way, or until the program makes progress itself again.

use super::absent_peers::{Attempts, LEAST_PATIENCE, MOST_PATIENCE};
use super::awaited::Awaited;
use super::call::{Call, GlobalLock};
use super::network_watcher::NetworkWatcher;
use crate::engine::Engine;
use crate::error::{Error, ErrorClass, Result};
use crate::naming::Activity;
use crate::transport::Waker;
use crate::transport::shm::{LocalRank, Reason};
use rankwire_os::{futex, process, signal_safe};
use rankwire_ring::Bell;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// How long the thread polls for the next step of a transfer before it sleeps, on the program's core or on a spare one.
const SPIN: Duration = Duration::from_micros(20);
const SPIN_ON_SPARE_CORE: Duration = Duration::from_micros(200);
/// After it has helped, it stays ready this long, since a window's requests come one after another.
const LINGER: Duration = Duration::from_millis(1);
/// An offloaded operation is looked at again at doubling intervals up to this, while the program is still in MPI.
const LAST_RETRY: Duration = Duration::from_millis(2);
/// Ranks on other nodes cannot wake the thread until it has armed the network, which any progress by the program
/// undoes. So it checks, without the lock, whether the program still makes progress: this often, or seldom once armed.
const NETWORK_CHECK: Duration = Duration::from_millis(2);
const ARMED_NETWORK_CHECK: Duration = Duration::from_millis(64);

/// What the thread uses without the global lock.
struct Shared {
    lock: &'static GlobalLock,
    waker: Waker,
    /// `Tasks::activity`, if there is a network.
    activity: Option<Arc<AtomicU32>>,
    must_stop: AtomicBool,
}

/// The engine's thread, while it runs.
#[derive(Default)]
struct Running(RefCell<Option<(Arc<Shared>, JoinHandle<()>)>>);

impl Call {
    pub fn install(&mut self, engine: Engine) {
        self.inside().engine = Some(engine);
        self.start_thread_on_demand();
    }

    /// Ends the progress thread and takes the engine out. No other thread may be in a call that uses it.
    pub fn uninstall(&mut self) -> Option<Engine> {
        if self.has_engine() {
            self.stop_progress_thread();
            self.tasks.thread_starter = None;
        }
        self.inside().watch = None;
        self.inside().engine.take()
    }

    fn start_thread_on_demand(&mut self) {
        let start = self.thread_starter();
        self.tasks.thread_starter = Some(Box::new(move || {
            if let Err(error) = start() {
                signal_safe::say(&format!("rankwire: {error}; until then, messages move only during MPI calls"));
            }
        }));
    }

    fn thread_starter(&mut self) -> impl FnOnce() -> Result<()> + use<> {
        let (lock, me, running) = (self.global_lock(), self.transport.shm.me.clone(), self.extension::<Running>());
        let activity = self.transport.network.is_some().then(|| self.tasks.activity.clone());
        move || start(lock, &me, activity, &running)
    }

    /// Starts the progress thread now, for a caller that cannot do without it. A job on several nodes always has it,
    /// since a network may report a packet as sent while it still holds the end.
    pub fn start_progress_thread(&mut self) -> Result<()> {
        self.thread_starter()()?;
        self.tasks.thread_starter = None;
        if self.inside().network_watcher.is_none()
            && let Some(descriptor) = self.transport.network.as_ref().and_then(|network| network.descriptor())
        {
            let waker = Waker::new(&self.transport.shm.me)?;
            let watcher =
                descriptor.try_clone_to_owned().and_then(|descriptor| NetworkWatcher::start(descriptor, waker));
            self.inside().network_watcher = Some(watcher.map_err(cannot_start)?);
        }
        Ok(())
    }

    /// A later operation starts it again.
    pub fn stop_progress_thread(&mut self) {
        self.inside().network_watcher.take().into_iter().for_each(NetworkWatcher::stop);
        if let Some((shared, thread)) = self.extension::<Running>().0.take() {
            let own = shared.waker.control_block();
            shared.must_stop.store(true, Relaxed);
            own.wake_progress_thread(Reason::Work);
            own.wake();
            let _ = self.unlocked(|| thread.join());
            own.patience.store(0, Relaxed);
            self.start_thread_on_demand();
        }
    }
}

fn cannot_start(error: std::io::Error) -> Error {
    Error::new(ErrorClass::Other, format!("cannot start a thread: {error}; see `ulimit -u`"))
}

fn start(
    lock: &'static GlobalLock,
    me: &LocalRank,
    activity: Option<Arc<AtomicU32>>,
    running: &Rc<Running>,
) -> Result<()> {
    // A forked child that asks for its rank must not wait for a thread that it does not have.
    static LOCK: OnceLock<&GlobalLock> = OnceLock::new();
    extern "C" fn in_child() {
        LOCK.get().inspect(|global| global.lock.forget_other_threads());
    }
    if LOCK.set(lock).is_ok() {
        process::after_each_fork(in_child);
    }
    if running.0.borrow().is_none() {
        let shared = Arc::new(Shared { lock, waker: Waker::new(me)?, activity, must_stop: false.into() });
        let theirs = shared.clone();
        process::prepare_fences();
        let thread = process::spawn_quiet_thread("rankwire", move || theirs.run()).map_err(cannot_start)?;
        me.control_block().patience.store(LEAST_PATIENCE.as_micros() as u32, Relaxed);
        running.0.replace(Some((shared, thread)));
    }
    Ok(())
}

/// How a spell of serving ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    /// Nothing is under way. The network, if there is one, can wake the thread or cannot.
    Finished {
        is_armed: bool,
    },
    ProgramIsInside,
}

impl Shared {
    fn run(&self) {
        let (own, rounds) = (self.waker.control_block(), || self.activity.as_ref().map(|it| it.load(Relaxed)));
        let (mut reasons, mut retry, mut network_check) = (0, None, NETWORK_CHECK);
        let mut is_armed = false;
        while !self.must_stop.load(Relaxed) {
            let before = rounds();
            let rung = self.sleep(retry.or(before.map(|_| network_check)));
            if rung != 0 {
                (reasons, retry) = (reasons | rung, None);
            } else if retry.is_none() {
                is_armed &= rounds() == before;
                network_check = if is_armed { ARMED_NETWORK_CHECK.min(2 * network_check) } else { NETWORK_CHECK };
                if is_armed || before.is_none() || rounds() != before {
                    continue;
                }
            }
            let is_offload = reasons & Reason::Offload as u64 != 0;
            let (outcome, has_helped) = self.serve_if_program_is_away(is_offload);
            is_armed = outcome == Outcome::Finished { is_armed: true };
            network_check = NETWORK_CHECK;
            // The program may be in a call that makes no progress, and leave again.
            let last_retry = if is_offload { LAST_RETRY } else { LEAST_PATIENCE };
            retry = Some(retry.map_or(LEAST_PATIENCE, |retry| 2 * retry)).filter(|&retry| {
                outcome == Outcome::ProgramIsInside && reasons > Reason::Awaited as u64 && retry <= last_retry
            });
            if reasons & Reason::Awaited as u64 != 0 {
                let doubled = Duration::from_micros(2 * u64::from(own.patience.load(Relaxed)));
                let patience = if has_helped { LEAST_PATIENCE } else { doubled.clamp(LEAST_PATIENCE, MOST_PATIENCE) };
                own.patience.store(patience.as_micros() as u32, Relaxed);
            }
            reasons = if retry.is_some() { reasons & !(Reason::Awaited as u64) } else { 0 };
        }
    }

    /// Gives the reasons for which the thread has been woken.
    fn sleep(&self, limit: Option<Duration>) -> u64 {
        let bell = &self.waker.control_block().progress_bell;
        bell.arm();
        if !bell.is_rung() && !self.must_stop.load(Relaxed) {
            futex::wait(bell.futex_word(), Bell::ARMED, limit.unwrap_or(Duration::from_secs(3600)));
        }
        let _ = bell.disarm();
        bell.answer()
    }

    fn must_stand_down(&self) -> bool {
        self.must_stop.load(Relaxed) || self.lock.waiters.load(Relaxed) != 0
    }

    /// Also says whether that has helped a peer.
    fn serve_if_program_is_away(&self, is_offload: bool) -> (Outcome, bool) {
        if self.must_stand_down() || self.lock.lock.is_held() {
            return (Outcome::ProgramIsInside, false);
        }
        // SAFETY: this thread is outside the lock, and takes nothing out of it.
        let mut call = unsafe { self.lock.enter("the progress thread") };
        let mut has_helped = false;
        let outcome = self.serve(&mut call, is_offload, &mut has_helped);
        call.transport.shm.end_sleep();
        if outcome != Outcome::ProgramIsInside && call.transport.network.is_some() {
            return (Outcome::Finished { is_armed: call.watch_network() }, has_helped);
        }
        (outcome, has_helped)
    }

    fn serve(&self, call: &mut Call, is_offload: bool, has_helped: &mut bool) -> Outcome {
        let spin = if call.background.has_spare_core { SPIN_ON_SPARE_CORE } else { SPIN };
        let (mut busy_at, mut attempts, mut armed_at) = (Instant::now(), Attempts::new(), None);
        while !self.must_stand_down() {
            (call.background.is_in_thread, call.background.has_helped) = (true, false);
            let (mut moved, idle) = (Engine::progress(call), busy_at.elapsed());
            if !moved {
                attempts.help(call, Some(Awaited::AllOf(&[])), idle);
            }
            *has_helped |= call.background.has_helped;
            call.background.is_in_thread = false;
            if call.background.allows_callbacks && !call.tasks.deferred.is_empty() {
                call.run_deferred();
                (moved, *has_helped) = (true, true);
            }
            if moved {
                (busy_at, attempts, armed_at) = (Instant::now(), Attempts::new(), None);
                call.transport.shm.end_sleep();
            }
            let events = call.events();
            if call.is_wanted() {
                call.let_another_in();
            } else if moved || idle < spin && (is_offload || *has_helped) {
                std::hint::spin_loop();
            } else if !(is_under_way(call) || *has_helped && idle < LINGER) {
                return Outcome::Finished { is_armed: false };
            } else if let Some(limit) = call.prepare_to_sleep(&mut armed_at, idle) {
                let word = self.waker.control_block().bell.futex_word();
                call.with_lock_released(|| futex::wait(word, Bell::ARMED, limit));
            }
            // A program that makes things happen itself would only be slowed by this thread.
            if call.events() != events
                && self.waker.control_block().progress_bell.answer() & Reason::Offload as u64 == 0
            {
                break;
            }
        }
        Outcome::ProgramIsInside
    }
}

/// Whether something that has been started needs this rank to go on. A receive that has not matched does not: its
/// sender will ask.
fn is_under_way(engine: &Engine) -> bool {
    let is_send = |id| matches!(engine.requests.activity(id), Some(Activity::Send { .. }));
    !engine.p2p.is_passive()
        || engine.has_operations_under_way()
        || engine.requests.all_pending().any(is_send)
        || engine.transport.network.as_ref().is_some_and(|network| !network.is_flushed())
}
