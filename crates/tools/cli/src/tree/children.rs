//! The daemons and relays that one process has started: how each is reached, and when it counts as lost.

use crate::control::{self, Assignment, ControlChannel, HEARTBEAT, Lessee, NodePlan, Remote, ToDaemon, ToLauncher};
use crate::daemon;
use crate::poll::{Poll, is_due};
use crate::system::{self, Signals};
use rustix::process::{Pid, WaitOptions};
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

/// How long ssh has to exit after its daemon is done.
const SSH_EXIT_TIMEOUT: Duration = Duration::from_secs(1);

struct Child {
    name: String,
    /// Its own node and those below it, in order.
    nodes: Vec<u32>,
    control: ControlChannel,
    /// The forked daemon, or ssh.
    pid: Option<u32>,
    is_forked: bool,
    /// How long it may be silent, unless it is the launcher's own daemon.
    timeout: Option<Duration>,
    is_done: bool,
}

pub struct Children {
    list: Vec<Child>,
    heartbeat_at: Option<Instant>,
    /// The host of the relay that these belong to, unless they are the launcher's.
    relay: Option<String>,
}

impl Children {
    /// Starts `nodes`, each with its part of `job`. That has its `remote` set if this is a relay.
    pub fn start(job: &Assignment, remote: &Remote, nodes: Vec<NodePlan>, signals: &Signals) -> io::Result<Self> {
        // If a forked daemon is killed, what it leaves behind comes to this process.
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        let (forked, others): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|node| node.is_forked);
        let assign = |nodes: &[NodePlan], remote| {
            let (NodePlan { node, host, ranks, slots, .. }, below) = (nodes[0].clone(), nodes[1..].to_vec());
            Assignment { node, host, ranks, slots, below, remote, ..job.clone() }
        };
        let mut list = Vec::new();
        for node in forked {
            let child = Child::fork(assign(&[node], job.remote.clone()), signals, &mut list)?;
            list.push(child);
        }
        for nodes in others.chunks(others.len().div_ceil(remote.branches as usize).max(1)) {
            system::allow_many_files();
            list.push(Child::reach(&nodes[0], assign(nodes, Some(remote.clone())), remote)?);
        }
        let heartbeat_at = list.iter().find_map(|child| child.timeout).map(|_| Instant::now());
        Ok(Self { list, heartbeat_at, relay: job.remote.as_ref().map(|_| job.host.clone()) })
    }

    pub fn all_closed(&self) -> bool {
        self.list.iter().all(|child| child.control.closed)
    }

    /// Whether every ssh has finished asking for a password.
    pub fn all_have_answered(&self) -> bool {
        self.list.iter().all(|child| !child.control.is_held)
    }

    /// Sends a message to the node that it names, or else to all.
    pub fn send(&mut self, message: &ToDaemon) {
        for child in self.list.iter_mut().filter(|child| !child.is_done && !child.control.closed) {
            match *message {
                ToDaemon::Input(node, _)
                | ToDaemon::Credit(node, _)
                | ToDaemon::Leased(Lessee { node, .. }, _)
                | ToDaemon::Inspected(node, ..)
                    if child.nodes.binary_search(&node).is_err() => {}
                // It has not been given its ranks yet.
                ToDaemon::End(_) if child.control.is_held => child.abandon(),
                ToDaemon::Signal { number, delivered } => {
                    child.control.send(&ToDaemon::Signal { number, delivered: delivered && child.timeout.is_none() });
                    child.control.flush();
                    // Time that this process has spent stopped is not the child's silence.
                    child.control.last_heard = Instant::now();
                }
                _ => child.control.send(message),
            }
        }
    }

    /// Adds what to wait for. Returns when to call `lost` and `flush` at the latest.
    pub fn watch<'a, T: Copy>(&'a self, poll: &mut Poll<'a, T>, token: fn(usize) -> T) -> Option<Instant> {
        self.list.iter().enumerate().for_each(|(index, child)| child.control.watch(poll, token(index)));
        self.list.iter().filter_map(Child::deadline).chain(self.heartbeat_at).min()
    }

    pub fn flush(&mut self) {
        if self.heartbeat_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.send(&ToDaemon::Heartbeat);
            self.heartbeat_at = Some(Instant::now() + HEARTBEAT);
        }
        self.list.iter_mut().for_each(|child| _ = child.control.flush());
    }

    /// What a child has sent, but for the messages that concern only its own channel.
    pub fn receive(&mut self, index: usize) -> Vec<ToLauncher> {
        let (child, mut messages) = (&mut self.list[index], Vec::new());
        child.control.fill();
        match child.control.is_held.then(|| child.control.hello()) {
            Some(None) => return messages,
            Some(Some(version)) if version != control::VERSION => {
                let (name, ours) = (&child.name, control::VERSION);
                let problem =
                    format!("host {name} has Rankwire {version:?}, but this is {ours:?}: install one version on all");
                return vec![child.lose(problem)];
            }
            _ => child.control.is_held = false,
        }
        while let Some(message) = child.control.receive() {
            match message {
                ToLauncher::Done => child.is_done = true,
                ToLauncher::Heartbeat => {}
                message => messages.push(message),
            }
        }
        messages
    }

    /// A failure for each child that has been lost since the last call.
    pub fn lost(&mut self) -> Vec<ToLauncher> {
        let remedy = self.relay.as_ref().map_or(String::new(), |relay| {
            format!("; it was to be started from {relay}, and `--branch-count 0` starts every host from the first")
        });
        let lost = |child: &mut Child| {
            let problem = child.problem()? + if child.control.is_held { &remedy } else { "" };
            Some(child.lose(problem))
        };
        self.list.iter_mut().filter_map(lost).collect()
    }

    /// Reaping a daemon adds its ranks' CPU time to this process's, for `time mpirun`.
    pub fn reap(&self) {
        for child in self.list.iter().filter(|child| child.is_forked && child.control.closed) {
            let _ = rustix::process::waitpid(child.pid.and_then(|pid| Pid::from_raw(pid as i32)), WaitOptions::empty());
        }
    }
}

impl Child {
    fn new(assignment: &Assignment, control: ControlChannel, pid: Option<u32>) -> Self {
        let nodes = [assignment.node].into_iter().chain(assignment.below.iter().map(|plan| plan.node)).collect();
        let (name, timeout) = (assignment.host.clone(), assignment.remote.as_ref().map(|remote| remote.timeout));
        Self { name, nodes, control, pid, is_forked: false, timeout, is_done: false }
    }

    /// `earlier` are the children so far, whose channels the copy must not keep open.
    fn fork(assignment: Assignment, signals: &Signals, earlier: &mut Vec<Self>) -> io::Result<Self> {
        let (near, far) = UnixStream::pair()?;
        let (mut child, far) =
            (Some(Self::new(&assignment, ControlChannel::over(near)?, None)), ControlChannel::over(far)?);
        let pid = system::fork(|| {
            child = None;
            earlier.clear();
            daemon::serve(far, signals, assignment);
        })?;
        Ok(Self { pid: Some(pid), is_forked: true, ..child.expect("only the copy drops it") })
    }

    /// Connects to a daemon that listens, or else starts one through ssh, whose command line holds nothing of the job.
    fn reach(plan: &NodePlan, assignment: Assignment, remote: &Remote) -> io::Result<Self> {
        let (socket, pid): (OwnedFd, _) = if let Some(address) = plan.address {
            let failed =
                |error| io::Error::other(format!("cannot connect to host {} at {address}: {error}", plan.host));
            let mut stream = TcpStream::connect_timeout(&address, remote.timeout).map_err(failed)?;
            stream.set_nodelay(true).and_then(|()| stream.write_all(remote.token.as_bytes())).map_err(failed)?;
            (stream.into(), None)
        } else {
            let (near, far) = UnixStream::pair()?;
            let mut command = Command::new(&remote.shell[0]);
            command.args(&remote.shell[1..]).args([&plan.host, &remote.daemon_command]);
            command.stdin(OwnedFd::from(far.try_clone()?)).stdout(OwnedFd::from(far));
            // It inherits our blocked signals, so Ctrl-C leaves the channel up while the ranks are ended through it.
            system::tie_to_this_process(&mut command);
            let ssh = command.spawn().map_err(|error| {
                let error = rankwire_os::limits::named_for_task(error);
                io::Error::other(format!("cannot run {:?} to reach {}: {error}", remote.shell[0], plan.host))
            })?;
            (near.into(), Some(ssh.id()))
        };
        let mut child = Self::new(&assignment, ControlChannel::over(socket)?, pid);
        child.control.is_held = true;
        child.control.send(&ToDaemon::Start(assignment.into()));
        Ok(child)
    }

    fn abandon(&mut self) {
        if let Some(pid) = self.pid.filter(|_| !self.is_forked && !self.control.closed) {
            system::send_signal(pid, libc::SIGKILL);
        }
        self.is_done = true;
        self.control.close();
    }

    fn lose(&mut self, message: String) -> ToLauncher {
        self.abandon();
        if self.is_forked {
            // This takes ssh too, whose daemons then end their own ranks.
            daemon::kill_descendants();
        }
        ToLauncher::Failed(control::Failure { code: 1, message })
    }

    fn deadline(&self) -> Option<Instant> {
        let timeout = self.timeout.filter(|_| !self.control.closed)?;
        Some(self.control.last_heard + if self.is_done { SSH_EXIT_TIMEOUT } else { timeout })
    }

    /// Why it counts as lost, if it does.
    fn problem(&mut self) -> Option<String> {
        let (name, is_silent) = (&self.name, is_due(self.deadline()));
        let seconds = self.timeout.unwrap_or_default().as_secs();
        Some(match (self.is_done, self.control.closed, self.control.is_held) {
            (true, ..) if is_silent => {
                self.abandon();
                return None;
            }
            (false, true, true) => format!(
                "cannot start ranks on host {name}: it must be reachable, and have Rankwire at this host's path or at --prefix"
            ),
            (false, true, false) => format!("lost host {name}: the process that runs its ranks has ended"),
            (false, false, true) if is_silent => {
                format!("cannot reach host {name}: no answer in {seconds} s (RANKWIRE_HOST_TIMEOUT)")
            }
            (false, false, false) if is_silent => {
                format!("lost host {name}: it has been silent for {seconds} s (RANKWIRE_HOST_TIMEOUT)")
            }
            _ => return None,
        })
    }
}
