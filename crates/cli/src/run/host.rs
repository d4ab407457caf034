//! The head's view of one host: how its node is started, and when it counts as lost.

use super::options::{Options, Reach};
use crate::link::{self, Assignment, Link, Remote, ToHead, ToNode};
use crate::system::{self, Signals};
use crate::waiting::is_due;
use crate::{node, prefix};
use rankwire_settings::Settings;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

/// Variables that start so describe this host or this login, and would be wrong on another.
const NOT_FORWARDED: [&str; 14] = [
    "HOSTNAME=",
    "HOST=",
    "DISPLAY=",
    "SSH_",
    "XDG_",
    "DBUS_",
    "KRB5CCNAME=",
    "TMPDIR=",
    "PMI_",
    "PMIX_",
    "SLURM_",
    "SLURMD_",
    "CUDA_VISIBLE_DEVICES=",
    "ROCR_VISIBLE_DEVICES=",
];

/// How long ssh has to exit after its node is done.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Host {
    pub name: String,
    pub link: Link,
    /// The forked node, or ssh.
    pub pid: u32,
    /// How long it may be silent, if it is another host.
    pub timeout: Option<Duration>,
    /// Kept until the node has greeted us.
    assignment: Option<Box<Assignment>>,
    done: bool,
    /// Bytes of its output that have not yet been given back as credit.
    pub owed: usize,
}

/// What every node on another host is told of this one.
pub fn surroundings(options: &Options, settings: &Settings) -> io::Result<Remote> {
    let forwarded = |(name, _): &(OsString, OsString)| {
        let name = format!("{}=", name.display());
        // Only a scheduler gives each host its own devices; otherwise the choice is the user's, for all hosts.
        let chosen_by_user = name.ends_with("_VISIBLE_DEVICES=") && options.reach != Some(Reach::Slurm);
        chosen_by_user || !NOT_FORWARDED.iter().any(|start| name.starts_with(start))
    };
    let timeout = Duration::from_secs(settings.host_timeout.into()).max(4 * link::BEAT);
    Ok(Remote { variables: std::env::vars_os().filter(forwarded).collect(), folder: std::env::current_dir()?, timeout })
}

impl Host {
    /// Forks a node. `earlier` are the hosts so far, whose links the copy must not keep open.
    pub fn fork(assignment: Assignment, signals: &Signals, earlier: &mut Vec<Self>) -> io::Result<Self> {
        let (near, far) = UnixStream::pair()?;
        let (name, mut link, far) = (assignment.host.clone(), Some(Link::over(near)?), Link::over(far)?);
        let pid = system::fork(|| {
            link = None;
            earlier.clear();
            node::serve(far, signals, assignment);
        })?;
        let link = link.expect("only the child drops it");
        Ok(Self { name, link, pid, timeout: None, assignment: None, done: false, owed: 0 })
    }

    pub fn reach(assignment: Assignment, options: &Options, settings: &Settings) -> io::Result<Self> {
        let (name, timeout) = (assignment.host.clone(), assignment.remote.as_ref().map(|remote| remote.timeout));
        let words = remote_command(&name, options, settings).map_err(io::Error::other)?;
        let (near, far) = UnixStream::pair()?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(OwnedFd::from(far.try_clone()?)).stdout(OwnedFd::from(far));
        // It inherits our blocked signals, so Ctrl-C leaves the link up while the ranks are ended through it.
        system::tie_to_this_process(&mut command);
        let unstarted = |error| io::Error::other(format!("cannot run {:?} to reach {name}: {error}", words[0]));
        let pid = command.spawn().map_err(unstarted)?.id();
        Ok(Self {
            link: Link::over(near)?,
            pid,
            timeout,
            assignment: Some(assignment.into()),
            done: false,
            owed: 0,
            name,
        })
    }

    pub fn is_running(&self) -> bool {
        self.assignment.is_none() && !self.done && !self.link.closed
    }

    pub fn send(&mut self, message: &ToNode) {
        if self.is_running() {
            self.link.send(message);
        }
    }

    /// Gives up on a host that has not yet been given its ranks.
    pub fn cancel_if_waiting(&mut self) {
        if self.assignment.is_some() {
            self.abandon();
        }
    }

    pub fn abandon(&mut self) {
        if self.timeout.is_some() && !self.link.closed {
            system::send_signal(self.pid, libc::SIGKILL);
        }
        (self.done, self.link.closed) = (true, true);
    }

    pub fn receive(&mut self) -> Result<Option<ToHead>, String> {
        if self.assignment.is_some() {
            let Some(version) = self.link.greeting() else { return Ok(None) };
            if version != link::VERSION {
                let ours = link::VERSION;
                return Err(format!(
                    "host {} has Rankwire {version:?}, but this is {ours:?}: install one version on all",
                    self.name
                ));
            }
            self.assignment.take().into_iter().for_each(|assignment| self.link.send(&ToNode::Start(assignment)));
        }
        let message = self.link.receive();
        self.done |= matches!(message, Some(ToHead::Done));
        Ok(message)
    }

    pub fn deadline(&self) -> Option<Instant> {
        let timeout = self.timeout.filter(|_| !self.link.closed)?;
        Some(self.link.last_heard + if self.done { FAREWELL } else { timeout })
    }

    /// Says why, if the host has been lost.
    pub fn check(&mut self) -> Result<(), String> {
        let (name, silent) = (&self.name, is_due(self.deadline()));
        let seconds = self.timeout.unwrap_or_default().as_secs();
        Err(match (self.done, self.link.closed, self.assignment.is_some()) {
            (true, ..) if silent => {
                self.abandon();
                return Ok(());
            }
            (false, true, true) => format!(
                "cannot start ranks on host {name}: it must be reachable, and have Rankwire at this host's path or at --prefix"
            ),
            (false, true, false) => format!("lost host {name}: the process that runs its ranks has ended"),
            (false, false, true) if silent => {
                format!("cannot reach host {name}: no answer in {seconds} s (RANKWIRE_HOST_TIMEOUT)")
            }
            (false, false, false) if silent => {
                format!("lost host {name}: it has been silent for {seconds} s (RANKWIRE_HOST_TIMEOUT)")
            }
            _ => return Ok(()),
        })
    }
}

/// The command that runs a node on `host`. It holds nothing of the job: all that travels on its standard input.
fn remote_command(host: &str, options: &Options, settings: &Settings) -> Result<Vec<String>, String> {
    let folder = options.prefix.as_ref().map(|prefix| prefix.join("bin"));
    let beside = || Some(prefix::program().with_file_name("rankwire")).filter(|file| file.exists());
    let program = folder.map(|folder| folder.join("rankwire")).or_else(beside).unwrap_or_else(prefix::program);
    let node = [&*program.to_string_lossy(), node::SUBCOMMAND].map(String::from);
    if options.reach == Some(Reach::Slurm) {
        let step = ["srun", "--nodes=1", "--ntasks=1", "--mpi=none", "--overlap", "--whole", "--unbuffered"];
        return Ok(step.into_iter().map(String::from).chain([format!("--nodelist={host}")]).chain(node).collect());
    }
    let line = format!(
        "{} {}",
        options.remote_shell.as_ref().unwrap_or(&settings.ssh),
        options.remote_shell_args.as_deref().unwrap_or("")
    );
    let mut words =
        shlex::split(&line).filter(|words| !words.is_empty()).ok_or_else(|| format!("{line:?} is not a command"))?;
    if Path::new(&words[0]).ends_with("ssh") {
        words.extend(["-T", "-x", "--"].map(String::from));
    }
    words.extend([host.into(), shlex::try_join(node.iter().map(String::as_str)).map_err(|error| error.to_string())?]);
    Ok(words)
}

#[cfg(test)]
mod tests {
    use super::super::options::tests::options;
    use super::*;

    #[test]
    fn the_host_comes_after_the_end_of_the_options_and_the_path_is_quoted() {
        let mut options = options("--mca plm_rsh_args -p22 p").unwrap();
        options.prefix = Some("/my mpi".into());
        let words = remote_command("b", &options, &Settings::default()).unwrap();
        assert_eq!(words, ["ssh", "-p22", "-T", "-x", "--", "b", "'/my mpi/bin/rankwire' node"]);
    }
}
