//! The node's event loop.

use super::clients;
use super::ranks::{has_children, has_nested_launcher, judge, kill_descendants, signal_descendants};
use super::service::{Fault, Service};
use super::start::Starter;
use super::streams::{self, Streams};
use crate::link::{Assignment, BEAT, Failure, Link, Stream, ToHead, ToNode};
use crate::system::{self, ENDING_SIGNALS, Signals};
use crate::waiting::{Waiting, is_due};
use rustix::event::PollFlags;
use rustix::process::{self, WaitOptions};
use std::collections::HashMap;
use std::ffi::CStr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// Not `mpirun`, so that killing the launcher by name leaves this process to clear up.
pub const PROCESS_NAME: &CStr = c"rankwire-node";

/// After a failure the other ranks have this long to say their own piece, and then as long again after `SIGTERM`.
const FAILURE_GRACE: Duration = Duration::from_millis(200);
/// Ranks have this long to act on the user's signal.
const SIGNAL_GRACE: Duration = Duration::from_secs(1);
/// After a good end, how long to wait for output from processes that the ranks left in the background.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Ready {
    Signal,
    Link,
    Stream(streams::Ready),
    Service(clients::Ready),
}

struct Daemon<'a> {
    assignment: &'a Assignment,
    link: Link,
    service: Service<'a>,
    streams: Streams,
    started: usize,
    /// The local index of each live rank, by PID.
    live: HashMap<u32, usize>,
    stopping: bool,
    terminate_at: Option<Instant>,
    kill_at: Option<Instant>,
    linger_until: Option<Instant>,
    beat_at: Option<Instant>,
    /// The head is stopped, as by Ctrl-Z, so its silence means nothing.
    suspended: bool,
}

/// Runs the node's part of a job to its end.
pub fn serve(link: Link, signals: &Signals, assignment: Assignment) {
    let _ = rustix::thread::set_name(PROCESS_NAME);
    let _ = process::set_child_subreaper(Some(process::getpid()));
    let open_files = system::allow_many_files();
    let mut daemon = Daemon {
        assignment: &assignment,
        link,
        service: Service::new(&assignment, open_files.maximum.unwrap_or(u64::MAX)),
        streams: Streams::new(),
        started: 0,
        live: HashMap::new(),
        stopping: false,
        terminate_at: None,
        kill_at: None,
        linger_until: None,
        beat_at: assignment.remote.as_ref().map(|_| Instant::now()),
        suspended: false,
    };
    let starter = Starter::new(&assignment, open_files).map_err(|failure| daemon.fail(failure)).ok();
    while !daemon.head_is_lost() && !daemon.is_finished() {
        // One at a time, so that the first ranks are served while the last are still to start.
        if let Some(starter) = starter.as_ref().filter(|_| daemon.is_starting()) {
            daemon.start_next(starter);
        }
        daemon.turn(signals);
    }
    daemon.finish();
}

impl Daemon<'_> {
    fn is_starting(&self) -> bool {
        !self.stopping && self.started < self.assignment.ranks.len()
    }

    fn head_is_lost(&self) -> bool {
        let silent = |timeout| !self.suspended && self.link.last_heard.elapsed() > timeout;
        self.link.closed || self.assignment.remote.as_ref().is_some_and(|remote| silent(remote.timeout))
    }

    fn is_finished(&mut self) -> bool {
        if is_due(self.kill_at) || (self.stopping && !has_children()) {
            return true;
        }
        if self.is_starting() || !self.live.is_empty() {
            return false;
        }
        if self.linger_until.is_none() || (is_due(self.linger_until) && has_nested_launcher()) {
            self.linger_until = Some(Instant::now() + LINGER);
        }
        self.streams.all_closed() || is_due(self.linger_until)
    }

    fn start_next(&mut self, starter: &Starter) {
        let (index, rank) = (self.started, self.assignment.ranks[self.started].0);
        if self.assignment.binding.report {
            self.link.send(&ToHead::Output {
                rank,
                stream: Stream::Error,
                bytes: starter.describe_binding(index).into(),
            });
        }
        match starter.start(index) {
            Ok(started) => {
                self.live.insert(started.pid, index);
                self.service.add(started.pid, started.socket);
                self.streams.add(rank, started.outputs, started.input);
                self.started += 1;
            }
            Err(failure) => self.fail(failure),
        }
        if !self.is_starting() {
            // The ranks stay in the head's group, where the terminal treats them as any foreground program.
            let _ = process::setpgid(None, None);
        }
    }

    fn turn(&mut self, signals: &Signals) {
        // Messages may have come along with the assignment.
        self.hear_head();
        self.link.flush();
        let mut waiting = Waiting::new();
        self.link.watch(&mut waiting, Ready::Link);
        self.streams.watch(&mut waiting, Ready::Stream);
        self.service.clients.watch(&mut waiting, Ready::Service);
        waiting.add(signals.as_fd(), PollFlags::IN, Ready::Signal);
        let now = (self.is_starting() || (self.stopping && !has_children())).then(Instant::now);
        let deadlines =
            [now, self.terminate_at, self.kill_at, self.linger_until, self.beat_at, self.service.deadline()];
        for ready in waiting.until(deadlines) {
            match ready {
                Ready::Link => {
                    self.link.fill();
                    self.hear_head();
                }
                Ready::Stream(ready) => self.streams.handle(ready, &mut self.link),
                Ready::Service(ready) => self.service.handle(ready, &mut self.link),
                Ready::Signal => self.hear_signals(signals),
            }
        }
        self.service.check_deadline();
        self.report_faults();
        if self.terminate_at.take_if(|deadline| *deadline <= Instant::now()).is_some() {
            signal_descendants(self.live.keys().copied(), libc::SIGTERM);
        }
        if is_due(self.beat_at) {
            self.link.send(&ToHead::Beat);
            self.beat_at = Some(Instant::now() + BEAT);
        }
    }

    fn hear_head(&mut self) {
        while let Some(message) = self.link.receive() {
            match message {
                ToNode::Release(round) => self.service.release(round),
                ToNode::Value { round, key, value } => self.service.found(round, key, value),
                ToNode::Input(bytes) => self.streams.offer_input(bytes),
                ToNode::Credit(bytes) => self.streams.grant(bytes),
                ToNode::Signal { number, delivered } => self.pass_on(number, delivered),
                ToNode::Stop => self.stop(),
                ToNode::Start(_) | ToNode::Beat => {}
            }
        }
    }

    fn pass_on(&mut self, signal: i32, delivered: bool) {
        let ends = ENDING_SIGNALS.contains(&signal);
        if ends {
            self.kill_at.get_or_insert(Instant::now() + SIGNAL_GRACE);
            self.stopping = true;
        }
        let job_control = [libc::SIGTSTP, libc::SIGCONT].contains(&signal);
        self.suspended = if job_control { signal == libc::SIGTSTP } else { self.suspended };
        match (delivered, ends || job_control) {
            (true, _) => {}
            (false, true) => signal_descendants(self.live.keys().copied(), signal),
            // This one would kill a wrapper script.
            (false, false) => {
                self.live.values().for_each(|&index| system::send_signal(self.service.program_process(index), signal))
            }
        }
    }

    fn hear_signals(&mut self, signals: &Signals) {
        while let Some(signal) = signals.take() {
            if ENDING_SIGNALS.contains(&signal.number) {
                self.link.send(&ToHead::Signalled(signal.number));
            }
        }
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            let Some(index) = self.live.remove(&(pid.as_raw_nonzero().get() as u32)) else { continue };
            let (stage, rounds) = self.service.exited(index, &mut self.link);
            self.report_faults();
            let (rank, (failure, fatal)) = (self.assignment.ranks[index].0, judge(&self.name(index), status, stage));
            match failure {
                _ if self.stopping => {}
                Some(failure) if fatal => self.rank_failed(index, failure),
                failure => self.link.send(&ToHead::Exited { rank, rounds, failure }),
            }
        }
    }

    fn name(&self, index: usize) -> String {
        format!("rank {} on {}", self.assignment.ranks[index].0, self.assignment.host)
    }

    fn report_faults(&mut self) {
        for Fault { index, code, what } in std::mem::take(&mut self.service.faults) {
            self.rank_failed(index, Failure { code, message: format!("{} {what}", self.name(index)) });
        }
    }

    /// The rank's own last words come before the launcher's.
    fn rank_failed(&mut self, index: usize, failure: Failure) {
        self.streams.drain(|rank| rank == self.assignment.ranks[index].0, &mut self.link);
        self.fail(failure);
    }

    fn fail(&mut self, failure: Failure) {
        if !self.stopping {
            self.link.send(&ToHead::Failed(failure));
        }
        self.stop();
    }

    fn stop(&mut self) {
        if !std::mem::replace(&mut self.stopping, true) {
            self.terminate_at = Some(Instant::now() + FAILURE_GRACE);
            self.kill_at = Some(Instant::now() + 2 * FAILURE_GRACE);
        }
    }

    fn finish(mut self) {
        if self.stopping || self.head_is_lost() {
            self.live.keys().for_each(|&pid| system::send_signal(pid, libc::SIGKILL));
            self.link.flush();
            kill_descendants();
        }
        self.streams.drain(|_| true, &mut self.link);
        self.link.send(&ToHead::Done);
        while !self.link.flush() && !self.head_is_lost() {
            let mut waiting = Waiting::new();
            self.link.watch(&mut waiting, ());
            waiting.until([Some(Instant::now() + BEAT)]);
            self.link.fill();
        }
    }
}
