//! The daemon's event loop.

use super::clients;
use super::pmi_server::{PmiServer, RankFault};
use super::ranks::{
    MpiState, PROCESS_NAME, classify_exit, has_children, has_nested_launcher, kill_descendants, signal_descendants,
};
use super::start::Starter;
use super::streams::{self, Streams};
use super::surveys::Surveys;
use crate::control::{
    Assignment, ControlChannel, Deadline, Failure, HEARTBEAT, OnFailure, Stream, ToDaemon, ToLauncher,
};
use crate::poll::{Poll, is_due};
use crate::system::{self, ENDING_SIGNALS, Signals};
use rankwire_pmi::Cause;
use rankwire_pmi::protocol::Reply;
use rankwire_profile::{Log, Record};
use rankwire_runtime::NodeEvent;
use rustix::event::PollFlags;
use rustix::process::{self, WaitOptions};
use std::collections::HashMap;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// After a failure the other ranks have this long to print their own errors, and then as long again after `SIGTERM`.
const FAILURE_GRACE: Duration = Duration::from_millis(200);
/// After a good end, how long to wait for output from processes that the ranks left in the background.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Ready {
    Signal,
    ControlChannel,
    Stream(streams::Ready),
    PmiServer(clients::Ready),
}

struct Daemon<'a> {
    assignment: &'a Assignment,
    control: ControlChannel,
    pmi: PmiServer<'a>,
    streams: Streams,
    surveys: Surveys,
    started: usize,
    /// The local index of each live rank, by PID.
    live: HashMap<u32, usize>,
    /// The job is ending early, so no more ranks start and no exit is a new failure. The launcher says how soon.
    stopping: bool,
    in_grace: bool,
    terminate_at: Option<Instant>,
    kill_at: Option<Instant>,
    linger_until: Option<Instant>,
    heartbeat_at: Option<Instant>,
    /// The launcher is stopped, as by Ctrl-Z, so its silence means nothing.
    suspended: bool,
}

/// Runs the node's part of a job to its end.
pub fn serve(control: ControlChannel, signals: &Signals, assignment: Assignment) {
    let _ = rustix::thread::set_name(PROCESS_NAME);
    let open_files = system::allow_many_files();
    let mut daemon = Daemon {
        assignment: &assignment,
        control,
        pmi: PmiServer::new(&assignment, open_files.maximum.unwrap_or(u64::MAX)),
        streams: Streams::new(),
        surveys: Surveys::default(),
        started: 0,
        live: HashMap::new(),
        stopping: false,
        in_grace: false,
        terminate_at: None,
        kill_at: None,
        linger_until: None,
        heartbeat_at: assignment.remote.as_ref().map(|_| Instant::now()),
        suspended: false,
    };
    let starter = Starter::new(&assignment, open_files).map_err(|failure| daemon.fail(failure)).ok();
    // Only now, so that MPS is not adopted.
    let _ = process::set_child_subreaper(Some(process::getpid()));
    while !daemon.launcher_is_lost() && !daemon.is_finished() {
        // One at a time, so that the first ranks are served while the last are still to start.
        if let Some(starter) = starter.as_ref().filter(|_| daemon.is_starting()) {
            daemon.start_next(starter);
        }
        let knew_of_foreign = daemon.pmi.first_foreign.is_some();
        daemon.turn(signals);
        if let Some((starter, index)) = starter.as_ref().zip(daemon.pmi.first_foreign).filter(|_| !knew_of_foreign) {
            daemon.warn(index, starter.describe_other_mpi(index, true));
        }
    }
    if let Some(starter) = starter.as_ref().filter(|_| daemon.started > 0 && !daemon.pmi.has_any_joined()) {
        daemon.warn(0, starter.describe_other_mpi(0, false));
    }
    daemon.finish(starter);
}

impl Daemon<'_> {
    fn is_starting(&self) -> bool {
        !self.stopping && self.started < self.assignment.ranks.len()
    }

    fn launcher_is_lost(&self) -> bool {
        let silent = |timeout| !self.suspended && self.control.last_heard.elapsed() > timeout;
        self.control.closed || self.assignment.remote.as_ref().is_some_and(|remote| silent(remote.timeout))
    }

    fn is_finished(&mut self) -> bool {
        if is_due(self.kill_at) || (self.stopping && !has_children()) {
            return true;
        }
        // A wrapper script may have died of the signal that its program is still acting on.
        if self.stopping || self.is_starting() || !self.live.is_empty() {
            return false;
        }
        if self.linger_until.is_none() || (is_due(self.linger_until) && has_nested_launcher()) {
            self.linger_until = Some(Instant::now() + LINGER);
        }
        self.streams.all_closed() || is_due(self.linger_until)
    }

    fn warn(&mut self, index: usize, text: Option<String>) {
        if let Some(text) = text {
            let rank = self.assignment.ranks[index].0;
            self.control.send(&ToLauncher::Output { rank, stream: Stream::Error, bytes: text.into() });
        }
    }

    fn start_next(&mut self, starter: &Starter) {
        let (index, rank) = (self.started, self.assignment.ranks[self.started].0);
        self.warn(index, self.assignment.reports_bindings.then(|| starter.describe_binding(index)));
        match starter.start(index) {
            Ok(started) => {
                self.live.insert(started.pid, index);
                self.pmi.add(started.pid, started.socket);
                self.streams.add(rank, started.outputs, started.input);
                self.started += 1;
            }
            Err(failure) => self.fail(failure),
        }
        if !self.is_starting() {
            // The ranks stay in the launcher's group, where the terminal treats them as any foreground program.
            let _ = process::setpgid(None, None);
        }
    }

    fn turn(&mut self, signals: &Signals) {
        // Messages may have come along with the assignment.
        self.handle_messages();
        self.control.flush();
        let mut poll = Poll::new();
        self.control.watch(&mut poll, Ready::ControlChannel);
        self.streams.watch(&mut poll, Ready::Stream);
        self.pmi.clients.watch(&mut poll, Ready::PmiServer);
        poll.add(signals.as_fd(), PollFlags::IN, Ready::Signal);
        let now =
            (self.is_starting() || self.surveys.is_busy() || (self.stopping && !has_children())).then(Instant::now);
        let linger_until = self.linger_until.filter(|_| !self.stopping);
        let deadlines = [now, self.terminate_at, self.kill_at, linger_until, self.heartbeat_at, self.pmi.deadline()];
        for ready in poll.until(deadlines) {
            match ready {
                Ready::ControlChannel => {
                    self.control.fill();
                    self.handle_messages();
                }
                Ready::Stream(ready) => self.streams.handle(ready, &mut self.control),
                Ready::PmiServer(ready) => self.pmi.handle(ready, &mut self.control),
                Ready::Signal => self.handle_signals(signals),
            }
        }
        self.surveys.advance(self.assignment, &mut self.pmi, &mut self.control);
        self.pmi.check_deadline();
        self.report_faults();
        // After a failure the others had better not take MPI_Finalize's return for success.
        if !self.stopping || self.in_grace {
            self.pmi.announce_exits(&mut self.control);
        }
        if self.terminate_at.take_if(|deadline| *deadline <= Instant::now()).is_some() {
            signal_descendants(self.live.keys().copied(), libc::SIGTERM);
        }
        if is_due(self.heartbeat_at) {
            self.control.send(&ToLauncher::Heartbeat);
            self.heartbeat_at = Some(Instant::now() + HEARTBEAT);
        }
    }

    fn handle_messages(&mut self) {
        while let Some(message) = self.control.receive() {
            match message {
                ToDaemon::Release(round) => self.pmi.release(round),
                ToDaemon::Update(update) => self.pmi.values.learn(update),
                ToDaemon::Input(_, bytes) => self.streams.offer_input(bytes),
                ToDaemon::Credit(_, bytes) => self.streams.grant(bytes),
                ToDaemon::Leased(lessee, slots) => self.pmi.clients.reply(lessee.client, &Reply::Leased(slots), None),
                ToDaemon::Signal { number, delivered } => self.pass_on(number, delivered),
                ToDaemon::End(deadline) => self.end_by(deadline),
                ToDaemon::RankEnded(round) => self.pmi.post(NodeEvent::ExitAnywhere, round),
                ToDaemon::Survey { ticket, stacks } => {
                    self.surveys.begin(ticket, stacks, &mut self.pmi, &mut self.control)
                }
                ToDaemon::Inspected(_, client, survey) => survey.send_to(client, &self.pmi.clients),
                ToDaemon::Start(_) | ToDaemon::Heartbeat => {}
            }
        }
    }

    fn pass_on(&mut self, signal: i32, delivered: bool) {
        let ends = ENDING_SIGNALS.contains(&signal);
        let job_control = [libc::SIGTSTP, libc::SIGCONT].contains(&signal);
        self.suspended = if job_control { signal == libc::SIGTSTP } else { self.suspended };
        match (delivered, ends || job_control) {
            (true, _) => {}
            (false, true) => signal_descendants(self.live.keys().copied(), signal),
            // This one would kill a wrapper script.
            (false, false) => {
                self.live.values().for_each(|&index| system::send_signal(self.pmi.program_process(index), signal))
            }
        }
    }

    fn handle_signals(&mut self, signals: &Signals) {
        while let Some(signal) = signals.take() {
            if ENDING_SIGNALS.contains(&signal.number) {
                self.control.send(&ToLauncher::Signalled(self.assignment.node, signal.number));
            }
        }
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            let pid = pid.as_raw_nonzero().get() as u32;
            if status.stopped() {
                rankwire_unwind::threads::release(pid, status.as_raw());
                continue;
            }
            let Some(index) = self.live.remove(&pid) else { continue };
            let (state, rounds) = self.pmi.exited(index, &mut self.control);
            self.report_faults();
            let (rank, (failure, fatal)) =
                (self.assignment.ranks[index].0, classify_exit(&self.name(index), status, state));
            if self.assignment.reports_statuses {
                let code = status.terminating_signal().map(|signal| 128 + signal).or(status.exit_status());
                self.control.send(&ToLauncher::Status(rank, code.unwrap_or(0) as u8));
            }
            let is_ignored =
                self.assignment.on_failure == OnFailure::IgnoreStatus && status.exited() && state != MpiState::Running;
            match failure.filter(|_| !is_ignored && !self.stopping).map(|failure| self.with_stack(index, failure)) {
                _ if self.stopping => {}
                Some(failure) if fatal && self.assignment.on_failure != OnFailure::GoOn => {
                    self.rank_failed(index, failure)
                }
                failure => self.control.send(&ToLauncher::Exited { rank, rounds, failure }),
            }
        }
    }

    fn name(&self, index: usize) -> String {
        format!("rank {} on {}", self.assignment.ranks[index].0, self.assignment.host)
    }

    /// Naming the frames takes time, which is wasted on any failure but the first.
    fn with_stack(&mut self, index: usize, Failure { code, message }: Failure) -> Failure {
        let stack = if self.stopping { String::new() } else { self.pmi.stacks.describe_crash(index) };
        Failure { code, message: message + &stack }
    }

    fn report_faults(&mut self) {
        for RankFault { index, code, what, abort } in std::mem::take(&mut self.pmi.faults) {
            let failure = self.with_stack(index, Failure { code, message: format!("{} {what}", self.name(index)) });
            let Some(cause) = abort else {
                if self.assignment.on_failure == OnFailure::GoOn {
                    let (rank, failure) = (self.assignment.ranks[index].0, Some(failure));
                    self.control.send(&ToLauncher::Exited { rank, rounds: u32::MAX, failure });
                } else {
                    self.rank_failed(index, failure);
                }
                continue;
            };
            self.streams.drain(|rank| rank == self.assignment.ranks[index].0, &mut self.control);
            self.control.send(&ToLauncher::Aborted { failure, by_request: cause == Cause::Request });
            self.stopping = true;
        }
    }

    /// The rank's own output comes before the launcher's.
    fn rank_failed(&mut self, index: usize, failure: Failure) {
        self.streams.drain(|rank| rank == self.assignment.ranks[index].0, &mut self.control);
        self.fail(failure);
    }

    fn fail(&mut self, failure: Failure) {
        if !std::mem::replace(&mut self.stopping, true) {
            self.control.send(&ToLauncher::Failed(failure));
        }
    }

    fn end_by(&mut self, deadline: Deadline) {
        let now = Instant::now();
        (self.stopping, self.in_grace) = (true, matches!(deadline, Deadline::Grace { .. }));
        (self.terminate_at, self.kill_at) = match deadline {
            Deadline::Now => (None, Some(now)),
            Deadline::Soon => (Some(now + FAILURE_GRACE), Some(now + 2 * FAILURE_GRACE)),
            Deadline::Grace { length, saves_state } => {
                self.pmi.begin_grace(saves_state, &mut self.control);
                (None, Some(now + length))
            }
        };
    }

    fn finish(mut self, starter: Option<Starter>) {
        if self.stopping || self.launcher_is_lost() {
            self.live.keys().for_each(|&pid| system::send_signal(pid, libc::SIGKILL));
            self.control.flush();
            kill_descendants();
        }
        // A grace may yet begin, in which other nodes' ranks go on.
        self.pmi.announce_exits(&mut self.control);
        self.streams.drain(|_| true, &mut self.control);
        self.control.flush();
        self.control.send(&ToLauncher::NodeEnded(self.assignment.node));
        // Its MPS stops before the launcher hears that this node is done.
        drop(starter);
        for log in self.pmi.profiles.iter().filter_map(|file| Log::open(file).ok()) {
            self.control
                .send(&ToLauncher::Profile(Box::new(Record { host: self.assignment.host.clone(), ..log.record() })));
        }
        let timeout = self.assignment.remote.as_ref().filter(|_| !self.suspended).map(|remote| remote.timeout);
        self.control.finish(timeout.unwrap_or(Duration::MAX));
    }
}
