//! The head's event loop. The first failure that it hears of is the one that it names, and gives the exit status.

use super::host::{self, Host};
use super::options::Options;
use super::output::Merger;
use super::placement::Placement;
use super::store::Store;
use crate::link::{Assignment, BEAT, CHUNK, Failure, Program, ToHead, ToNode};
use crate::node;
use crate::system::{self, ENDING_SIGNALS, Received, Signals, signal_name};
use crate::waiting::{Waiting, is_due};
use rankwire_os::process::random;
use rankwire_pmi::mapping;
use rankwire_pmi::protocol::HOST_KEY;
use rankwire_settings::Settings;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::{self, Pid, WaitOptions};
use rustix::stdio::{stdin, stdout};
use rustix::termios;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// The status of a job that ran out of time, as `timeout` gives.
const TIMED_OUT: u8 = 124;
/// With more output than this waiting to be written, nodes get no more credit.
const MAX_BACKLOG: usize = 4 * CHUNK;
/// How many pieces of standard input may be on their way to another host.
const INPUT_WINDOW: u32 = 4;
/// Once told to end, how long to wait for hosts that do not answer and for output that nobody reads.
const LAST_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Ready {
    Signal,
    Host(usize),
    Input,
    Output,
}

struct Head<'a> {
    name: &'a str,
    placement: &'a Placement,
    hosts: Vec<Host>,
    output: Merger,
    store: Store,
    /// The host that standard input is forwarded to, and how many more pieces it will take.
    input: Option<(usize, u32)>,
    code: Option<u8>,
    stopping: bool,
    interrupted: bool,
    time_limit: Option<(Instant, Duration)>,
    beat_at: Option<Instant>,
    give_up_at: Option<Instant>,
}

/// Runs the job and returns its exit status.
pub fn run(name: &str, options: &Options, settings: &Settings, placement: &Placement) -> io::Result<u8> {
    let signals = Signals::capture()?;
    // If the node on this host is killed, what it leaves behind comes to us.
    let _ = process::set_child_subreaper(Some(process::getpid()));
    let hosts = start_hosts(options, settings, placement, &signals)?;
    let input_host = options.input_rank.map(|rank| placement.node_of_rank[rank as usize] as usize);
    let mut head = Head {
        name,
        placement,
        output: Merger::new(options.tags, options.merge_errors),
        store: Store::default(),
        input: input_host.filter(|&host| hosts[host].timeout.is_some()).map(|host| (host, INPUT_WINDOW)),
        code: None,
        stopping: false,
        interrupted: false,
        time_limit: options.timeout.map(|limit| (Instant::now() + limit, limit)),
        beat_at: hosts.iter().find_map(|host| host.timeout).map(|_| Instant::now()),
        give_up_at: None,
        hosts,
    };
    while head.turn(&signals) {}
    // Reaping the node adds the ranks' CPU time to ours, for `time mpirun`.
    for host in head.hosts.iter().filter(|host| host.link.closed && host.timeout.is_none()) {
        let _ = process::waitpid(Pid::from_raw(host.pid as i32), WaitOptions::empty());
    }
    Ok(head.code.unwrap_or(0))
}

fn start_hosts(
    options: &Options,
    settings: &Settings,
    placement: &Placement,
    signals: &Signals,
) -> io::Result<Vec<Host>> {
    let with_shared_variables = |program: &Program| Program {
        variables: [&options.variables[..], &program.variables].concat(),
        ..program.clone()
    };
    let common = Assignment {
        id: random(),
        secret: u128::from(random()) << 64 | u128::from(random()),
        size: placement.node_of_rank.len() as u32,
        universe_size: placement.universe_size,
        mapping: mapping::format(&placement.node_of_rank),
        node: 0,
        host: String::new(),
        programs: options.parts.iter().map(|part| with_shared_variables(&part.program)).collect(),
        ranks: Vec::new(),
        binding: options.binding.clone(),
        input_rank: options.input_rank,
        terminal: termios::tcgetwinsize(stdout()).ok().map(|size| (size.ws_col, size.ws_row)),
        remote: None,
    };
    let mut hosts = Vec::new();
    for (index, node) in placement.nodes.iter().enumerate() {
        let assignment =
            Assignment { node: index as u32, host: node.host.clone(), ranks: node.ranks.clone(), ..common.clone() };
        let host = if node.is_local {
            Host::fork(assignment, signals, &mut hosts)?
        } else {
            system::allow_many_files();
            Host::reach(
                Assignment { remote: Some(host::surroundings(options, settings)?), ..assignment },
                options,
                settings,
            )?
        };
        hosts.push(host);
    }
    Ok(hosts)
}

impl Head<'_> {
    /// Waits for something to happen and deals with it. Returns whether there is more to come.
    fn turn(&mut self, signals: &Signals) -> bool {
        let all_gone = self.hosts.iter().all(|host| host.link.closed);
        let release_at = self.write_output(all_gone);
        if (all_gone && self.output.backlog() == 0) || is_due(self.give_up_at) {
            return false;
        }
        for host in &mut self.hosts {
            host.link.flush();
        }
        let mut waiting = Waiting::new();
        // Signals come first: ranks that die of Ctrl-C have not failed.
        waiting.add(signals.as_fd(), PollFlags::IN, Ready::Signal);
        self.hosts.iter().enumerate().for_each(|(index, host)| host.link.watch(&mut waiting, Ready::Host(index)));
        self.output
            .blocked_on()
            .into_iter()
            .for_each(|descriptor| waiting.add(descriptor, PollFlags::OUT, Ready::Output));
        if self.wants_input() {
            waiting.add(stdin(), PollFlags::IN, Ready::Input);
        }
        let deadlines = [release_at, self.time_limit.map(|(at, _)| at), self.beat_at, self.give_up_at];
        for ready in waiting.until(deadlines.into_iter().chain(self.hosts.iter().map(Host::deadline))) {
            match ready {
                Ready::Signal => std::iter::from_fn(|| signals.take()).for_each(|signal| self.hear_signal(signal)),
                Ready::Host(index) => self.hear_host(index),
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
            Err(Errno::PIPE) => self.stop(128 + libc::SIGPIPE as u8),
            Err(error) => self.fail(Failure { code: 1, message: format!("cannot write the job's output: {error}") }),
        }
        if self.output.backlog() < MAX_BACKLOG {
            for host in self.hosts.iter_mut().filter(|host| host.owed >= CHUNK) {
                let owed = std::mem::take(&mut host.owed);
                host.send(&ToNode::Credit(owed));
            }
        }
        release_at
    }

    fn keep_time(&mut self) {
        if let Some((_, limit)) = self.time_limit.take_if(|(at, _)| *at <= Instant::now()) {
            self.fail(Failure {
                code: TIMED_OUT,
                message: format!("the job reached its time limit of {} s", limit.as_secs_f64()),
            });
            self.give_up_at = Some(Instant::now() + LAST_WAIT);
        }
        if is_due(self.beat_at) {
            self.hosts.iter_mut().filter(|host| host.timeout.is_some()).for_each(|host| host.send(&ToNode::Beat));
            self.beat_at = Some(Instant::now() + BEAT);
        }
        for index in 0..self.hosts.len() {
            if let Err(message) = self.hosts[index].check() {
                self.lose(index, message);
            }
        }
    }

    fn hear_signal(&mut self, Received { number, from_terminal }: Received) {
        if number == libc::SIGCHLD {
            return;
        }
        for host in &mut self.hosts {
            host.send(&ToNode::Signal { number, delivered: from_terminal && host.timeout.is_none() });
            host.link.flush();
            // Our own time asleep is not their silence.
            host.link.last_heard = Instant::now();
        }
        if number == libc::SIGTSTP {
            system::send_signal(std::process::id(), libc::SIGSTOP);
        } else if ENDING_SIGNALS.contains(&number) {
            self.interrupted = true;
            self.fail(Failure {
                code: 128 + number as u8,
                message: format!("the job was ended by {}", signal_name(number)),
            });
            self.give_up_at.get_or_insert(Instant::now() + LAST_WAIT);
        }
    }

    fn hear_host(&mut self, index: usize) {
        self.hosts[index].link.fill();
        while let Some(message) = self.hosts[index].receive().transpose() {
            match message {
                Ok(message) => self.hear(index, message),
                Err(message) => return self.lose(index, message),
            }
        }
    }

    fn hear(&mut self, index: usize, message: ToHead) {
        match message {
            ToHead::Output { rank, stream, bytes } => {
                self.hosts[index].owed += bytes.len();
                self.output.push(rank, stream, &bytes, Instant::now());
            }
            ToHead::InputTaken => self.input.iter_mut().for_each(|(_, window)| *window += 1),
            ToHead::Joined { rank, round } => self.store.joined(rank, round),
            ToHead::Arrived { round, values } => {
                if self.store.arrive(round, values, self.hosts.len()) {
                    self.hosts.iter_mut().for_each(|host| host.send(&ToNode::Release(round)));
                }
            }
            ToHead::LookUp { round, key } => {
                let host = key.strip_prefix(HOST_KEY).and_then(|node| self.hosts.get(node.parse::<usize>().ok()?));
                let value = host.map(|host| host.name.clone()).or_else(|| self.store.get(round, &key));
                self.hosts[index].send(&ToNode::Value { round, key, value });
            }
            ToHead::Exited { rank, rounds, failure } => {
                self.store.exited(rank, rounds);
                failure.into_iter().for_each(|failure| self.report(failure));
            }
            ToHead::Failed(failure) => self.fail(failure),
            ToHead::Signalled(_) if self.interrupted => {}
            ToHead::Signalled(number) => {
                let message = format!("the job was ended by {} on {}", signal_name(number), self.hosts[index].name);
                self.fail(Failure { code: 128 + number as u8, message });
            }
            ToHead::Done | ToHead::Beat => {}
        }
        if let Some((gone, waiting, round)) = self.store.deserter().filter(|_| !self.stopping) {
            let host = &self.hosts[self.placement.node_of_rank[gone as usize] as usize].name;
            let which = if round == 0 { String::new() } else { format!(" in its MPI program number {}", round + 1) };
            let message =
                format!("rank {gone} on {host} exited without calling MPI_Init, which rank {waiting} called{which}");
            self.fail(Failure { code: 1, message });
        }
    }

    fn lose(&mut self, index: usize, message: String) {
        self.hosts[index].abandon();
        self.fail(Failure { code: 1, message });
        if self.hosts[index].timeout.is_none() {
            // This takes ssh too, whose nodes then end their own ranks.
            node::kill_descendants();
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
        let code = failure.code;
        self.report(failure);
        self.stop(code);
    }

    fn stop(&mut self, code: u8) {
        self.code.get_or_insert(code);
        if !std::mem::replace(&mut self.stopping, true) {
            for host in &mut self.hosts {
                host.send(&ToNode::Stop);
                host.cancel_if_waiting();
            }
        }
    }

    /// Not before ssh has finished asking for a password, nor in the background, where reading would stop us.
    fn wants_input(&self) -> bool {
        self.input.is_some_and(|(host, window)| window > 0 && self.hosts[host].is_running())
            && termios::tcgetpgrp(stdin()).ok().is_none_or(|foreground| foreground == process::getpgrp())
    }

    fn forward_input(&mut self) {
        let Some((host, window)) = self.input else { return };
        let mut bytes = Vec::with_capacity(CHUNK);
        if rustix::io::read(stdin(), rustix::buffer::spare_capacity(&mut bytes)) != Err(Errno::AGAIN) {
            self.input = (!bytes.is_empty()).then_some((host, window - 1));
            self.hosts[host].send(&ToNode::Input(bytes));
        }
    }
}
