//! The launcher's event loop. The first failure that it hears of is the one that it names, and gives the exit status.

use super::ending::{Ending, SIGNAL_GRACE};
use super::leases::Leases;
use super::options::{Options, RemoteStart};
use super::output::OutputMerger;
use super::output_format::Formatter;
use super::placement::Placement;
use super::slurm::Steps;
use super::store::JobStore;
use super::surveys::{Asker, Surveys};
use crate::control::{Assignment, CHUNK, Deadline, Failure, NodePlan, Program, Remote, ToDaemon, ToLauncher, Update};
use crate::daemon;
use crate::poll::{Poll, is_due};
use crate::system::{self, ENDING_SIGNALS, ReceivedSignal, Signals, signal_name};
use crate::tree::Children;
use rankwire_os::process::random;
use rankwire_pmi::{Cause, mapping};
use rankwire_profile::Record;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process;
use rustix::stdio::{stdin, stdout};
use rustix::termios;
use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// The status of a job that ran out of time, as `timeout` gives.
const TIMED_OUT: u8 = 124;
/// With more output than this waiting to be written, daemons get no more credit.
const MAX_BACKLOG: usize = 4 * CHUNK;
/// How many pieces of standard input may be on their way to another host.
const INPUT_WINDOW: u32 = 4;
/// Once the ranks' time is up, how long to wait for hosts that do not answer and for output that nobody reads.
const LAST_WAIT: Duration = Duration::from_secs(5);
/// Ranks that outlast a signal by this long get the user told why the job has not ended.
const EXPLAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Ready {
    Signal,
    Daemon(usize),
    Client(daemon::ClientsReady),
    Input,
    Output,
}

struct Launcher<'a> {
    name: &'a str,
    placement: &'a Placement,
    children: Children,
    /// By node, the bytes of output that have not yet been given back as credit.
    owed: HashMap<u32, usize>,
    statuses: HashMap<u32, u8>,
    output: OutputMerger,
    store: JobStore,
    leases: Leases,
    records: Vec<Record>,
    surveys: Surveys<'a>,
    /// The host that standard input is forwarded to, and how many more pieces it will take.
    input: Option<(u32, u32)>,
    code: Option<u8>,
    ending: Ending,
    /// The ending signal that the ranks have been sent.
    passed_on: Option<i32>,
    explain_at: Option<Instant>,
    time_limit: Option<(Instant, Duration)>,
    give_up_at: Option<Instant>,
}

/// Runs the job and returns its exit status, with the ranks' profiles if they kept any.
pub fn run(name: &str, options: &Options, remote: &Remote, placement: &Placement) -> io::Result<(u8, Vec<Record>)> {
    let (signals, job, mut nodes) = (Signals::capture()?, describe_job(options, placement), placement.nodes.clone());
    let formatter = Formatter::new(options.output.clone(), job.hosts.clone(), placement.node_of_rank.clone())?;
    let steps = match options.remote_start {
        Some(RemoteStart::Slurm) => Steps::start(&mut nodes, &super::remote::program(options), remote, &signals)?,
        _ => Steps::default(),
    };
    let input_node = options.input_rank.map(|rank| placement.node_of_rank[rank as usize]);
    let mut launcher = Launcher {
        name,
        placement,
        input: input_node.filter(|&node| !nodes[node as usize].is_forked).map(|node| (node, INPUT_WINDOW)),
        children: Children::start(&job, remote, nodes, &signals)?,
        owed: HashMap::new(),
        statuses: HashMap::new(),
        output: OutputMerger::new(formatter),
        store: JobStore::default(),
        leases: Leases::new(options, placement),
        records: Vec::new(),
        // After the forks, so that no daemon holds its socket.
        surveys: Surveys::new(&job, placement),
        code: None,
        ending: Ending::default(),
        passed_on: None,
        explain_at: None,
        time_limit: options.timeout.map(|limit| (Instant::now() + limit, limit)),
        give_up_at: None,
    };
    while launcher.turn(&signals) {}
    launcher.children.reap();
    steps.finish();
    if options.reports_statuses {
        let _ = crate::write_out(&format!("{name}: exit codes:{}\n", launcher.list_statuses()));
    }
    Ok((launcher.code.unwrap_or(0), launcher.records))
}

/// What all nodes' assignments have in common.
fn describe_job(options: &Options, placement: &Placement) -> Assignment {
    let with_shared_flags = |program: &Program| Program {
        words: [&options.exec_agent[..], &program.words].concat(),
        variables: [&options.variables[..], &program.variables].concat(),
        inherit: program.inherit.or(options.inherit),
        ..program.clone()
    };
    Assignment {
        id: random(),
        secret: u128::from(random()) << 64 | u128::from(random()),
        size: placement.node_of_rank.len() as u32,
        universe_size: placement.universe_size,
        mapping: mapping::format(&placement.node_of_rank),
        programs: options.parts.iter().map(|part| with_shared_flags(&part.program)).collect(),
        hosts: placement.nodes.iter().map(|node| node.host.clone()).collect(),
        gpus_per_rank: options.gpus_per_rank,
        uses_mps: options.uses_mps,
        on_failure: options.on_failure,
        reports_bindings: options.reports_bindings,
        reports_statuses: options.reports_statuses,
        input_rank: options.input_rank,
        terminal: termios::tcgetwinsize(stdout())
            .ok()
            .filter(|_| options.output.files[0].is_none())
            .map(|size| (size.ws_col, size.ws_row)),
        ..Assignment::default()
    }
}

impl Launcher<'_> {
    /// Waits for something to happen and deals with it. Returns whether there is more to come.
    fn turn(&mut self, signals: &Signals) -> bool {
        let all_gone = self.children.all_closed();
        if all_gone {
            self.give_up_at = self.give_up_at.map(|at| at.min(Instant::now() + LAST_WAIT));
        }
        let release_at = self.write_output(all_gone);
        if (all_gone && self.output.backlog() == 0) || is_due(self.give_up_at) {
            return false;
        }
        self.send_update();
        self.children.flush();
        let mut poll = Poll::new();
        // Signals come first: ranks that die of Ctrl-C have not failed.
        poll.add(signals.as_fd(), PollFlags::IN, Ready::Signal);
        let children_due = self.children.watch(&mut poll, Ready::Daemon);
        self.output.blocked_on().into_iter().for_each(|descriptor| poll.add(descriptor, PollFlags::OUT, Ready::Output));
        self.surveys.clients.watch(&mut poll, Ready::Client);
        if self.wants_input() {
            poll.add(stdin(), PollFlags::IN, Ready::Input);
        }
        let deadlines = [release_at, self.time_limit.map(|(at, _)| at), children_due, self.explain_at, self.give_up_at];
        for ready in poll.until(deadlines.into_iter().chain([self.surveys.deadline()])) {
            match ready {
                Ready::Signal => std::iter::from_fn(|| signals.take()).for_each(|signal| self.handle_signal(signal)),
                Ready::Daemon(index) => {
                    self.children.receive(index).into_iter().for_each(|message| self.handle(message))
                }
                Ready::Client(ready) => self.surveys.handle(ready, &mut self.children),
                Ready::Input => self.forward_input(),
                Ready::Output => {}
            }
        }
        self.keep_time();
        true
    }

    fn write_output(&mut self, all_gone: bool) -> Option<Instant> {
        let release_at = self.output.release(Instant::now());
        if all_gone {
            self.output.release_all();
        }
        match self.output.write() {
            Ok(()) => {}
            // As any program in a pipeline ends when its reader has.
            Err(Errno::PIPE) => {
                self.code.get_or_insert(128 + libc::SIGPIPE as u8);
                self.end(|ending| ending.fail(Instant::now()));
            }
            Err(error) => self.fail(Failure { code: 1, message: format!("cannot write the job's output: {error}") }),
        }
        if let Some(error) = self.output.failure.take() {
            self.fail(Failure { code: 1, message: error.to_string() });
        }
        if self.output.backlog() < MAX_BACKLOG {
            for (node, owed) in self.owed.extract_if(|_, owed| *owed >= CHUNK) {
                self.children.send(&ToDaemon::Credit(node, owed));
            }
        }
        release_at
    }

    fn keep_time(&mut self) {
        if let Some((_, limit)) = self.time_limit.take_if(|(at, _)| *at <= Instant::now()) {
            if self.ending.has_begun() {
                self.end_at_time_limit();
            } else {
                self.surveys.begin(Asker::TimeLimit, true, &mut self.children);
            }
            self.report(Failure {
                code: TIMED_OUT,
                message: format!("the job reached its time limit of {} s", limit.as_secs_f64()),
            });
        }
        if let Some(survey) = self.surveys.finish(&mut self.children) {
            self.output.say(survey.to_text().trim_end());
            self.end_at_time_limit();
        }
        if self.explain_at.take_if(|at| *at <= Instant::now()).is_some() && self.ending.is_in_grace() {
            let (name, seconds) = (self.name, SIGNAL_GRACE.as_secs());
            let remedy = if self.passed_on.is_some() { "; a second signal ends them at once" } else { "" };
            self.output.say(&format!("{name}: the ranks have {seconds} s from the signal to end{remedy}"));
        }
        self.children.lost().into_iter().for_each(|failure| self.handle(failure));
    }

    fn end_at_time_limit(&mut self) {
        self.end(Ending::cut_short);
        self.give_up_at = Some(Instant::now() + LAST_WAIT);
    }

    fn send_update(&mut self) {
        let update = std::mem::take(&mut self.store.update);
        if update != Update::default() && self.placement.nodes.len() > 1 {
            self.children.send(&ToDaemon::Update(update));
        }
    }

    /// By host. A rank that was never heard to end was killed with the job.
    fn list_statuses(&self) -> String {
        let status =
            |(rank, _): &(u32, u32)| self.statuses.get(rank).unwrap_or(&(128 + libc::SIGKILL as u8)).to_string();
        let of_node = |node: &NodePlan| {
            format!(" [{}] {}", node.host, node.ranks.iter().map(status).collect::<Vec<_>>().join(","))
        };
        self.placement.nodes.iter().map(of_node).collect()
    }

    fn handle_signal(&mut self, ReceivedSignal { number, from_terminal, sender }: ReceivedSignal) {
        if number == libc::SIGCHLD {
            return;
        }
        if ENDING_SIGNALS.contains(&number) {
            self.report(Failure {
                code: 128 + number as u8,
                message: format!("the job was ended by {}", signal_name(number)),
            });
            // An outer job passes on what this one may have had already, and does its own insisting.
            let is_relayed = daemon::is_a_daemon(sender);
            self.end(|ending| if is_relayed { ending.signal(number) } else { ending.ask(number, Instant::now()) });
            return self.pass_on_once(number, from_terminal);
        }
        self.ending.note_signal(number, Instant::now());
        self.children.send(&ToDaemon::Signal { number, delivered: from_terminal });
        if number == libc::SIGTSTP {
            system::send_signal(std::process::id(), libc::SIGSTOP);
        }
    }

    /// A batch system signals every process of the job, and the launcher need not be the first to hear it.
    fn handle_remote_signal(&mut self, number: i32, failure: Failure) {
        self.report(failure);
        self.end(|ending| ending.signal(number));
        self.pass_on_once(number, false);
    }

    fn pass_on_once(&mut self, number: i32, from_terminal: bool) {
        if self.passed_on.replace(number) != Some(number) {
            self.children.send(&ToDaemon::Signal { number, delivered: from_terminal });
            self.give_up_at.get_or_insert(Instant::now() + LAST_WAIT);
        }
    }

    fn handle(&mut self, message: ToLauncher) {
        match message {
            ToLauncher::Output { rank, stream, bytes } => {
                *self.owed.entry(self.placement.node_of_rank[rank as usize]).or_default() += bytes.len();
                self.output.push(rank, stream, &bytes, Instant::now());
            }
            ToLauncher::InputTaken => self.input.iter_mut().for_each(|(_, window)| *window += 1),
            ToLauncher::Joined { rank, round } => self.store.joined(rank, round),
            ToLauncher::Arrived(round) => {
                if self.store.arrive(round, self.placement.nodes.len()) {
                    self.send_update();
                    self.children.send(&ToDaemon::Release(round));
                }
            }
            ToLauncher::Published(values) => self.store.update.values.extend(values),
            ToLauncher::RankEnded { rank, round } => {
                // After a failure the others had better not take MPI_Finalize's return for success.
                if self.store.note_ended(rank, round) && (!self.ending.has_begun() || self.ending.is_in_grace()) {
                    self.children.send(&ToDaemon::RankEnded(round));
                }
            }
            ToLauncher::Exited { rank, rounds, failure } => {
                self.store.exited(rank, rounds);
                failure.into_iter().for_each(|failure| self.report(failure));
            }
            ToLauncher::Failed(failure)
                if i32::from(failure.code) == 128 + libc::SIGTERM && !self.ending.has_begun() =>
            {
                self.handle_remote_signal(libc::SIGTERM, failure)
            }
            ToLauncher::Failed(failure) => self.fail(failure),
            ToLauncher::Aborted { failure, by_request } => {
                self.report(failure);
                self.end(|ending| {
                    ending.abort(if by_request { Cause::Request } else { Cause::Failure }, Instant::now())
                });
            }
            ToLauncher::Lease(lessee, request) => {
                self.children.send(&ToDaemon::Leased(lessee, self.leases.grant(lessee, &request)))
            }
            ToLauncher::LeaseEnded(lessee) => self.leases.end(lessee),
            ToLauncher::Status(rank, code) => _ = self.statuses.insert(rank, code),
            ToLauncher::Signalled(node, number) => {
                let message = format!(
                    "the job was ended by {} on {}",
                    signal_name(number),
                    self.placement.nodes[node as usize].host
                );
                self.handle_remote_signal(number, Failure { code: 128 + number as u8, message });
            }
            ToLauncher::Inspect { node, client, stacks } => {
                self.surveys.begin(Asker::Node(node, client), stacks, &mut self.children)
            }
            ToLauncher::Surveyed(ticket, statuses) => self.surveys.add_statuses(ticket, statuses),
            ToLauncher::Stacks { ticket, rank, stacks } => self.surveys.add_stacks(ticket, rank, stacks),
            ToLauncher::NodeEnded(node) => self.surveys.note_ended(node),
            ToLauncher::Profile(record) => self.records.push(*record),
            ToLauncher::Done | ToLauncher::Heartbeat => {}
        }
        if let Some((gone, waiting, round)) = self.store.exited_before_init().filter(|_| !self.ending.has_begun()) {
            let host = &self.placement.nodes[self.placement.node_of_rank[gone as usize] as usize].host;
            let which = if round == 0 { String::new() } else { format!(" in its MPI program number {}", round + 1) };
            let message =
                format!("rank {gone} on {host} exited without calling MPI_Init, which rank {waiting} called{which}");
            self.fail(Failure { code: 1, message });
        }
    }

    /// Names a failure, if it is the first.
    fn report(&mut self, Failure { code, message }: Failure) {
        if self.code.is_none() {
            self.code = Some(code);
            self.output.say(&format!("{}: {message}", self.name));
        }
    }

    fn fail(&mut self, failure: Failure) {
        self.report(failure);
        self.end(|ending| ending.fail(Instant::now()));
    }

    /// Gives the daemons the order, if `event` leads to one.
    fn end(&mut self, event: impl FnOnce(&mut Ending) -> Option<Deadline>) {
        let Some(deadline) = event(&mut self.ending) else { return };
        self.children.send(&ToDaemon::End(deadline));
        let now = Instant::now();
        if let Deadline::Grace { length, .. } = deadline {
            (self.explain_at, self.give_up_at) = (Some(now + EXPLAIN_AFTER), Some(now + length + LAST_WAIT));
            for &round in &self.store.rounds_with_ended {
                self.children.send(&ToDaemon::RankEnded(round));
            }
        } else {
            self.give_up_at = self.give_up_at.map(|_| now + LAST_WAIT);
        }
    }

    /// Not before ssh has finished asking for a password, nor in the background, where reading would stop us.
    fn wants_input(&self) -> bool {
        self.input.is_some_and(|(_, window)| window > 0 && self.children.all_have_answered())
            && termios::tcgetpgrp(stdin()).ok().is_none_or(|foreground| foreground == process::getpgrp())
    }

    fn forward_input(&mut self) {
        let Some((host, window)) = self.input else { return };
        let mut bytes = Vec::with_capacity(CHUNK);
        if rustix::io::read(stdin(), rustix::buffer::spare_capacity(&mut bytes)) != Err(Errno::AGAIN) {
            self.input = (!bytes.is_empty()).then_some((host, window - 1));
            self.children.send(&ToDaemon::Input(host, bytes));
        }
    }
}
