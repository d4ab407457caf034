//! The decision: end the job when it certainly cannot go on, warn once when it seems so, and else say nothing.

use super::dependencies::{Dependencies, Dependency, STARTING_JOB};
use super::finalize_query::FinalizeQuery;
use super::report::node_lines;
use super::termination::{Quiescence, TerminationDetector};
use super::wait_state::{Outlook, Severity, WaitState, claim, now, quiet_time};
use crate::jobs::liveness::has_died;
use crate::network::job_spans_nodes;
use crate::node_events::is_saving_state;
use crate::process::abort;
use crate::state::{Runtime, ThreadLevel};
use rankwire_engine::{Awaited, Engine, Peer, Result, Stall, Watch};
use rankwire_os::process::thread_token;
use rankwire_os::signal_safe::say;
use rankwire_os::threads::{a_timer_may_fire, another_may_run};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Shorter waits publish no wait state.
const PUBLISH_AFTER: Duration = Duration::from_millis(100);
const SURVEY_EVERY: Duration = Duration::from_millis(250);
const THREADS_EVERY: Duration = Duration::from_secs(1);
const VERDICT_AFTER: Duration = Duration::from_secs(1);
const WARNING_AFTER: Duration = Duration::from_secs(5);
const DEFAULT_STREAM: &str = "the work in its GPU's default stream (RANKWIRE_GPU_ORDER=none, or the communicator's hint \
                              rankwire_gpu_order=none, lets MPI calls go ahead of that)";
const SWITCH: &str = "RANKWIRE_STALL_CHECK=off turns this check off.";

/// What is known of a time in which nothing has happened in this rank.
struct QuietPeriod {
    /// The first survey and the latest.
    since: Duration,
    latest: Duration,
    events: u64,
    had_work: bool,
    /// Whether a thread was at work for the library. A period lies wholly inside such work, or wholly outside.
    is_working: bool,
    /// While another thread may yet call MPI, when to ask again whether it still may.
    threads_due: Option<Instant>,
    /// Of each thread that waits.
    dependencies: HashMap<usize, Rc<Dependencies>>,
    /// Whether operations are under way that may make it send, once that has been asked.
    is_relaying: Option<bool>,
}

/// Other ranks count on the answers of these, so they outlast a session.
#[derive(Default)]
struct OtherNodes {
    /// Once there are peers on other nodes.
    query: RefCell<Option<FinalizeQuery>>,
    /// In a job on several nodes.
    termination: RefCell<Option<TerminationDetector>>,
}

pub struct StallDetector {
    runtime: Rc<Runtime>,
    other_nodes: Rc<OtherNodes>,
    /// While a wait state is published.
    quiet: Option<QuietPeriod>,
    /// The states that dead processes of other jobs would have published.
    dead_peers: HashMap<Peer, WaitState>,
    /// Outlasts a resumption, so that the check's own messages cannot hurry it.
    next_survey: Instant,
    /// The neighbour that was last found not to be quiet.
    last_busy: Cell<usize>,
}

/// What, besides another rank, could end a wait or the job.
#[derive(Clone, Copy)]
struct Doubts {
    /// Work on a GPU, a thread or the network, or a timer of the program's.
    work: bool,
    threads: bool,
}

impl Watch for StallDetector {
    fn stalled(&mut self, engine: &mut Engine, stall: &Stall) -> Result<()> {
        if stall.idle < PUBLISH_AFTER || Instant::now() < self.next_survey {
            return Ok(());
        }
        self.next_survey = Instant::now() + SURVEY_EVERY;
        // The progress thread may have been busy, unseen by this wait.
        let earlier = self
            .quiet
            .take()
            .filter(|quiet| quiet.events == engine.events() && quiet.is_working == engine.is_working());
        let mut quiet = earlier.unwrap_or_else(|| self.new_period(engine));
        if quiet.threads_due.is_some_and(|due| due <= Instant::now()) {
            quiet.threads_due = another_may_run().then(|| Instant::now() + THREADS_EVERY);
            if quiet.threads_due.is_none() {
                // A short send, or a cancel, is no event. Another thread may have made one just before it stopped.
                quiet = QuietPeriod { threads_due: None, ..self.new_period(engine) };
            }
        }
        let dependencies = quiet
            .dependencies
            .entry(thread_token())
            .or_insert_with(|| Dependencies::of(engine, stall.awaited).into())
            .clone();
        for &peer in dependencies.other_jobs_peers.iter().filter(|&&peer| has_died(engine, &self.runtime, peer)) {
            self.dead_peers.entry(peer).or_insert_with(|| WaitState::default().exited());
        }
        // A thread's work may have ended since the last round of progress, with its result not yet seen.
        let had_work = std::mem::replace(&mut quiet.had_work, engine.has_work_in_flight());
        let doubts =
            Doubts { work: had_work || quiet.had_work || a_timer_may_fire(), threads: quiet.threads_due.is_some() };
        let is_finalizing = self.runtime.awaits_finalize() && self.runtime.has_one_user();
        let awaited =
            if self.runtime.awaits_finalize() { "every rank to finalize".into() } else { dependencies.text() };
        let awaited =
            if engine.waits_for_default_stream() { format!("{DEFAULT_STREAM}, and for {awaited}") } else { awaited };
        let mine = WaitState {
            outlook: self.outlook(
                engine,
                stall.awaited,
                &dependencies,
                Doubts { threads: doubts.threads && !is_finalizing, ..doubts },
            ),
            sends_no_more: is_finalizing
                && !doubts.work
                && engine.paused_senders().is_empty()
                && !*quiet.is_relaying.get_or_insert_with(|| engine.has_operations_under_way()),
            since: quiet.since,
            until: std::mem::replace(&mut quiet.latest, now()),
            in_flight: self.runtime.oob.get().map_or(0, |oob| oob.in_flight()),
            text: format!("{}\n{awaited}", stall.call),
        };
        self.quiet = Some(quiet);
        mine.publish(engine.transport.own_control_block());
        if engine.settings().stall_check { self.judge(engine, stall, &mine, &dependencies, doubts) } else { Ok(()) }
    }

    fn resumed(&mut self, engine: &mut Engine) {
        if self.quiet.take().is_some() {
            WaitState::default().publish(engine.transport.own_control_block());
        }
    }
}

impl StallDetector {
    pub fn new(engine: &mut Engine) -> Self {
        let (runtime, other_nodes) = (engine.extension::<Runtime>(), engine.extension::<OtherNodes>());
        if let Some(oob) = runtime.oob.get().filter(|_| job_spans_nodes(engine)) {
            other_nodes.termination.borrow_mut().get_or_insert_with(|| TerminationDetector::new(oob.clone()));
        }
        Self {
            runtime,
            other_nodes,
            quiet: None,
            dead_peers: HashMap::new(),
            next_survey: Instant::now(),
            last_busy: Cell::new(0),
        }
    }

    fn new_period(&self, engine: &Engine) -> QuietPeriod {
        // A program that waits in a second thread may use more, whatever level it asked for.
        let has_threads = self.runtime.threads.get() == ThreadLevel::Multiple || !self.runtime.is_main_thread();
        let threads_due = has_threads.then(Instant::now);
        let (since, events, had_work) = (now(), engine.events(), engine.has_work_in_flight());
        QuietPeriod {
            since,
            latest: since,
            events,
            had_work,
            is_working: engine.is_working(),
            threads_due,
            dependencies: HashMap::new(),
            is_relaying: None,
        }
    }

    /// `None` for a peer on another node.
    fn state_of(&self, engine: &Engine, peer: Peer) -> Option<WaitState> {
        self.dead_peers.get(&peer).cloned().or_else(|| engine.transport.with_control_block(peer, WaitState::at))
    }

    /// The states of the node's ranks, if all are quiet. One that is not settles it, and is likely the same as before.
    fn quiet_states(&self, engine: &Engine) -> Option<Vec<WaitState>> {
        let (control_blocks, first) =
            (engine.transport.node().control_blocks().collect::<Vec<_>>(), self.last_busy.get());
        let read = |local_rank| {
            self.last_busy.set(local_rank);
            Some(WaitState::at(control_blocks[local_rank])).filter(WaitState::is_quiet)
        };
        (first..control_blocks.len()).chain(0..first).map(read).collect()
    }

    fn outlook(&self, engine: &Engine, awaited: Awaited, dependencies: &Dependencies, doubts: Doubts) -> Outlook {
        let other_jobs_peers: Vec<_> = dependencies
            .other_jobs_peers
            .iter()
            .map(|&peer| match self.state_of(engine, peer) {
                Some(state) => state.outlook,
                None if self.other_nodes.query.borrow().as_ref().is_some_and(|query| query.is_finalizing(peer)) => {
                    Outlook::Unsure
                }
                // It is on another node, and nothing says that it waits.
                None => Outlook::Running,
            })
            .collect();
        let is_outward = !dependencies.other_jobs_peers.is_empty()
            || dependencies.list.iter().any(|dependency| dependency.suppliers.is_none());
        match () {
            () if engine.is_working() || matches!(awaited, Awaited::Other(STARTING_JOB)) => Outlook::Progressing,
            () if other_jobs_peers.contains(&Outlook::Running) || other_jobs_peers.contains(&Outlook::Finalized) => {
                Outlook::Progressing
            }
            () if other_jobs_peers.contains(&Outlook::Progressing) => Outlook::ProgressingIndirectly,
            () if is_outward || doubts.work || doubts.threads || !engine.paused_senders().is_empty() => Outlook::Unsure,
            () => Outlook::Stuck,
        }
    }

    fn judge(
        &self,
        engine: &mut Engine,
        stall: &Stall,
        mine: &WaitState,
        dependencies: &Dependencies,
        doubts: Doubts,
    ) -> Result<()> {
        let states = self.quiet_states(engine);
        let (together, alone) = (states.as_ref().map_or(Duration::ZERO, quiet_time), quiet_time([mine]));
        if !engine.paused_senders().is_empty() {
            if !together.is_zero() {
                engine.grant_credit();
            }
            return Ok(());
        }
        // The launcher ends the job soon enough, and a thread or a handler may be writing a checkpoint.
        if is_saving_state(engine) {
            return Ok(());
        }
        let awaits_ranks = alone >= VERDICT_AFTER && !self.runtime.awaits_finalize();
        if let Some(oob) = self.runtime.oob.get() {
            // A wait for another job's process on another node is never quiet, so its length is all that shows.
            let asks = awaits_ranks || stall.idle >= VERDICT_AFTER && mine.outlook == Outlook::Progressing;
            let mut query = self.other_nodes.query.borrow_mut();
            let query = query.get_or_insert_with(|| FinalizeQuery::new(oob.clone()));
            query.exchange(if asks { &dependencies.distant } else { &[] }, mine.sends_no_more);
        }
        if awaits_ranks && self.is_abandoned(engine, mine, dependencies, |_| true) {
            let has_ended = dependencies.other_jobs_peers.iter().any(|peer| self.dead_peers.contains_key(peer));
            let fate = if has_ended { "ended" } else { "finalized" };
            let finding = format!("rank {} waits for a rank that has {fate}", engine.me().0);
            if !doubts.work && (!doubts.threads || self.is_beyond_other_threads(engine, stall, mine)) {
                end_job(engine, &finding, &node_lines(engine));
            } else if alone >= WARNING_AFTER {
                warn(engine, &finding, &node_lines(engine));
            }
            return Ok(());
        }
        // A rank in MPI_Finalize lets those that wait for it go first, since they can name the cause.
        let patience = VERDICT_AFTER * if self.runtime.awaits_finalize() { 3 } else { 1 };
        let quiescence = match &mut *self.other_nodes.termination.borrow_mut() {
            None => states.filter(|_| together >= patience).map(|states| Quiescence {
                is_final: states.iter().all(|wait_state| wait_state.outlook != Outlook::Unsure),
                length: together,
                lines: node_lines(engine),
            }),
            Some(termination) => termination.advance(engine, states.as_deref()),
        };
        match quiescence {
            Some(Quiescence { is_final: true, lines, .. }) => {
                end_job(engine, "every rank is waiting for another", &lines)
            }
            Some(Quiescence { length, lines, .. }) if length >= WARNING_AFTER => {
                warn(engine, "every rank is waiting", &lines)
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether no other rank will ever end the wait. Only dependencies that `count` are taken to be lost.
    fn is_abandoned(
        &self,
        engine: &Engine,
        mine: &WaitState,
        dependencies: &Dependencies,
        counts: impl Fn(&Dependency) -> bool,
    ) -> bool {
        dependencies.fail_with(|dependency| {
            let mut others = dependency
                .suppliers
                .iter()
                .flat_map(|group| group.peers())
                .filter(|&peer| peer != engine.me())
                .peekable();
            counts(dependency)
                && others.peek().is_some()
                && others.all(|peer| self.is_gone(engine, mine, dependency, peer))
        })
    }

    /// Whether an abandoned wait dooms the job whatever other threads do. They can send to this rank, and cancel a
    /// request. They can also finalize without this thread, unless it is the one that must.
    fn is_beyond_other_threads(&self, engine: &mut Engine, stall: &Stall, mine: &WaitState) -> bool {
        if !self.runtime.is_main_thread() {
            return false;
        }
        // They may have cancelled some of the requests already.
        let (dependencies, has_requests) =
            (Dependencies::of(engine, stall.awaited), stall.call.starts_with("MPI_Wait"));
        self.is_abandoned(engine, mine, &dependencies, |dependency| {
            let is_own = dependency.suppliers.as_ref().is_some_and(|group| group.contains(engine.me()));
            !(is_own || has_requests && dependency.kind.is_cancellable)
        })
    }

    /// Whether `peer` will never supply `dependency`, and this rank has looked for all that it sent. One that has ended its
    /// sessions is not gone until it exits, since it may start another or call `MPI_Init`.
    fn is_gone(&self, engine: &Engine, mine: &WaitState, dependency: &Dependency, peer: Peer) -> bool {
        let Some(theirs) = self.state_of(engine, peer) else {
            // Once this rank has been through `MPI_Finalize`, the other has left it too.
            let finalize_counts = !dependency.kind.outlives_finalize && !self.runtime.has_finalized.get();
            let is_gone =
                |query: &FinalizeQuery| query.has_exited(peer) || finalize_counts && query.is_finalizing(peer);
            return self.other_nodes.query.borrow().as_ref().is_some_and(is_gone);
        };
        let is_over = theirs.outlook == Outlook::Exited || theirs.sends_no_more && !dependency.kind.outlives_finalize;
        is_over && quiet_time([mine, &theirs]) >= VERDICT_AFTER
    }
}

fn end_job(engine: &Engine, finding: &str, lines: &str) {
    if claim(engine.transport.node(), Severity::Verdict) {
        abort(1, &format!("rankwire: ending the job, which can never finish: {finding}.\n{lines}{SWITCH}"));
    }
}

fn warn(engine: &Engine, finding: &str, lines: &str) {
    if claim(engine.transport.node(), Severity::Warning) {
        say(&format!("rankwire: {finding}. That may yet change, so the job keeps waiting.\n{lines}{SWITCH}"));
    }
}
