//! Running inside a Slurm allocation: its hosts, and the job step that starts a daemon on each.
//!
//! A daemon must get all that the job has on its node. srun would instead apply the job's requests for each *task*,
//! which it reads from the environment and from the job itself.

use super::hostfile::{self, Host};
use super::rankfile::number_list;
use crate::control::{NodePlan, Remote};
use crate::poll::{Poll, is_due};
use crate::system::{self, ENDING_SIGNALS, Signals};
use crate::tree;
use rustix::event::PollFlags;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Slurm numbers a batch script or an interactive shell as a step from here up.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;
/// The first release whose srun can give a step the whole allocation.
const HAS_EXTERNAL_LAUNCHER: [u32; 2] = [23, 11];
/// How long srun has to end by itself once its daemons have.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
/// Variables that start so tell srun which job this is, and ask for nothing.
const FOR_SRUN: [&str; 7] = [
    "SLURM_JOB_ID",
    "SLURM_JOBID",
    "SLURM_CONF",
    "SLURM_CLUSTER_NAME",
    "SLURM_JWT",
    "SLURM_HET_SIZE",
    "SLURM_WORKING_CLUSTER",
];
/// Variables that start so describe one node or one step, and not the job.
#[rustfmt::skip]
const OF_THE_STEP: [&str; 21] = [
    "SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS", "SLURM_TASK_PID", "SLURM_STEP", "SLURM_CPUS_ON_NODE",
    "SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_TOPOLOGY_", "SLURM_CPU_BIND", "SLURM_MEM_BIND", "SLURM_SRUN_",
    "SLURM_LAUNCH_NODE", "SLURM_PMI", "SLURM_MPI_TYPE", "CUDA_VISIBLE_DEVICES=", "ROCR_VISIBLE_DEVICES=",
    "HIP_VISIBLE_DEVICES=", "GPU_DEVICE_ORDINAL=", "ZE_AFFINITY_MASK=",
];

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn number(name: &str) -> Option<u32> {
    variable(name)?.parse().ok()
}

pub fn node_name() -> Option<String> {
    variable("SLURMD_NODENAME")
}

/// The number of tasks in the step that this process is part of, unless it is in none.
pub fn step_tasks() -> Option<u32> {
    number("SLURM_STEP_ID")
        .filter(|&step| step < FIRST_SPECIAL_STEP)
        .map(|_| number("SLURM_STEP_NUM_TASKS").unwrap_or(1))
}

pub fn has_srun() -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join("srun").is_file())
}

/// Whether this process has all that the job has on this node, and so can fork the node's daemon.
pub fn holds_this_node() -> bool {
    let is_the_whole_job = variable("SLURM_CPUS_ON_NODE") == variable("SLURM_JOB_CPUS_PER_NODE");
    node_name().is_some() && (step_tasks().is_none() || is_the_whole_job) || !has_srun()
}

/// Whether the ranks on other nodes get this variable, which ends in `=`, if it is one that Slurm decides.
pub fn forwards(name: &str) -> Option<bool> {
    let is_of_the_step = OF_THE_STEP.iter().any(|start| name.starts_with(start));
    (is_of_the_step || name.starts_with("SLURM_")).then_some(!is_of_the_step)
}

/// What ends the names of each component's variables. A job that is not heterogeneous has one.
fn components() -> Vec<String> {
    match number("SLURM_HET_SIZE").filter(|_| variable("SLURM_JOB_NODELIST_HET_GROUP_0").is_some()) {
        Some(size) => (0..size).map(|group| format!("_HET_GROUP_{group}")).collect(),
        None => vec![String::new()],
    }
}

/// The job's hosts and their slots. There are none outside a job.
pub fn allocation() -> Result<Vec<Host>, String> {
    let component = |suffix: String| {
        let of_component = |name: &str| variable(&format!("{name}{suffix}"));
        let Some(names) = of_component("SLURM_JOB_NODELIST") else { return Ok(Vec::new()) };
        // Inside a step, the counts of tasks are the step's own.
        let tasks = of_component("SLURM_TASKS_PER_NODE").filter(|_| step_tasks().is_none() || !suffix.is_empty());
        let (counts, width) = match (tasks, of_component("SLURM_JOB_CPUS_PER_NODE")) {
            (Some(tasks), _) => (tasks, 1),
            (None, Some(cpus)) => (cpus, number("SLURM_CPUS_PER_TASK").unwrap_or(1).max(1)),
            (None, None) => return Ok(Vec::new()),
        };
        let hosts =
            hostfile::parse_slurm(&names, &counts).map_err(|why| format!("SLURM_JOB_NODELIST{suffix}: {why}"))?;
        Ok(hosts
            .into_iter()
            .map(|host| Host { slots: host.slots.map(|slots| slots.div_ceil(width)), ..host })
            .collect())
    };
    components().into_iter().map(component).collect::<Result<Vec<_>, String>>().map(|hosts| hosts.concat())
}

fn output_of(program: &str, args: &[&str]) -> String {
    let output = Command::new(program).args(args).stdin(Stdio::null()).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

/// How many GPUs a job has on each node, from `scontrol --details show job`. It is empty unless the job asked for
/// them in a way that a step of one task a node would narrow.
fn gpu_counts(details: &str) -> HashMap<String, usize> {
    let is_narrowing = |word: &str| {
        ["TresPerTask=", "TresPerJob=", "TresPerSocket="].iter().any(|key| word.starts_with(key))
            && word.contains("gpu")
    };
    let lines = details.lines().filter(|_| details.split_whitespace().any(is_narrowing));
    let counts = lines.filter_map(|line| {
        let field = |key| line.split_whitespace().find_map(|word: &str| word.strip_prefix(key));
        let gpus = field("GRES=")?.split(')').filter(|kind| kind.trim_start_matches(',').starts_with("gpu"));
        let count = gpus.filter_map(|kind| number_list(kind.split_once("(IDX:")?.1, ',').ok()).flatten().count();
        Some(hostfile::parse_ranges(field("Nodes=")?).ok()?.into_iter().map(move |host| (host.name, count)))
    });
    counts.flatten().collect()
}

/// The srun commands that together start one task on each of `hosts`: one, unless the hosts need different flags.
pub fn steps(hosts: &[&str]) -> Vec<Command> {
    let version = output_of("srun", &["--version"]);
    let release: Vec<u32> =
        version.rsplit(' ').next().unwrap_or_default().split('.').filter_map(|it| it.parse().ok()).collect();
    let (is_recent, components) = (release[..] >= HAS_EXTERNAL_LAUNCHER[..], components());
    let job = variable("SLURM_JOB_ID").filter(|_| !is_recent);
    let gpus =
        job.map(|job| gpu_counts(&output_of("scontrol", &["--details", "show", "job", &job]))).unwrap_or_default();
    let mut groups = HashMap::new();
    for (group, suffix) in components.iter().enumerate().filter(|(_, suffix)| !suffix.is_empty()) {
        let names = variable(&format!("SLURM_JOB_NODELIST{suffix}")).unwrap_or_default();
        groups.extend(hostfile::parse_ranges(&names).into_iter().flatten().map(|host| (host.name, group)));
    }
    let mut steps = BTreeMap::<_, Vec<_>>::new();
    hosts.iter().for_each(|&host| steps.entry((groups.get(host), gpus.get(host))).or_default().push(host));
    let step = |((group, gpus), hosts): ((Option<&usize>, Option<&usize>), Vec<&str>)| {
        let mut srun = Command::new("srun");
        srun.args([
            format!("--nodes={}", hosts.len()),
            format!("--ntasks={}", hosts.len()),
            format!("--nodelist={}", hosts.join(",")),
        ]);
        srun.args([
            "--ntasks-per-node=1",
            "--mpi=none",
            "--cpu-bind=none",
            "--kill-on-bad-exit=0",
            "--wait=0",
            "--quiet",
        ]);
        srun.args(if is_recent { &["--external-launcher"][..] } else { &["--overlap", "--whole"] });
        srun.args(group.map(|group| format!("--het-group={group}")))
            .args(gpus.map(|gpus| format!("--gpus-per-node={gpus}")));
        for name in std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned()) {
            let is_request = name.starts_with("SRUN_") || forwards(&format!("{name}=")).is_some();
            if is_request && !FOR_SRUN.iter().any(|start| name.starts_with(start)) {
                srun.env_remove(name);
            }
        }
        srun
    };
    steps.into_iter().map(step).collect()
}

/// The srun processes of a job.
#[derive(Default)]
pub struct Steps(Vec<Child>);

impl Steps {
    /// Starts `program` as a daemon on each node that is not forked, and fills in where it listens.
    pub fn start(nodes: &mut [NodePlan], program: &str, remote: &Remote, signals: &Signals) -> io::Result<Self> {
        let hosts: Vec<_> = nodes.iter().filter(|node| !node.is_forked).map(|node| &*node.host).collect();
        let (mut started, (mut reader, writer)) = (Self::default(), io::pipe()?);
        for mut srun in if hosts.is_empty() { Vec::new() } else { steps(&hosts) } {
            // In a group of its own, it does not act on Ctrl-C while the ranks are ended through it.
            srun.args([program, tree::SUBCOMMAND, tree::LISTEN])
                .stdin(Stdio::piped())
                .stdout(writer.try_clone()?)
                .process_group(0);
            system::tie_to_this_process(&mut srun);
            let mut child = srun.spawn().map_err(|error| io::Error::other(format!("cannot run srun: {error}")))?;
            child.stdin.take().map(|mut input| input.write_all(remote.token.as_bytes()));
            started.0.push(child);
        }
        let (mut addresses, mut text, mut deadline) = (HashMap::new(), Vec::new(), Instant::now() + remote.timeout);
        while addresses.len() < hosts.len() {
            let has_ended = started.0.iter_mut().any(|srun| !matches!(srun.try_wait(), Ok(None)));
            if has_ended || is_due(Some(deadline)) {
                let host = hosts.iter().find(|&&host| !addresses.contains_key(host)).unwrap_or(&"");
                let why =
                    if has_ended { "srun has failed" } else { "it did not answer in time (RANKWIRE_HOST_TIMEOUT)" };
                return Err(started.cancel(&format!("no daemon started on host {host}: {why}")));
            }
            let mut poll = Poll::new();
            poll.add(reader.as_fd(), PollFlags::IN, true);
            poll.add(signals.as_fd(), PollFlags::IN, false);
            if poll.until([Some(deadline)]).contains(&true) {
                let mut bytes = [0; 4096];
                let len = reader.read(&mut bytes)?;
                text.extend_from_slice(&bytes[..len]);
                deadline = Instant::now() + remote.timeout;
            }
            if std::iter::from_fn(|| signals.take()).any(|signal| ENDING_SIGNALS.contains(&signal.number)) {
                return Err(started.cancel("a signal came first"));
            }
            let whole: Vec<_> = text.drain(..text.iter().rposition(|&byte| byte == b'\n').unwrap_or(0)).collect();
            for line in String::from_utf8_lossy(&whole).lines() {
                if let [tree::LISTEN, host, address] = line.split(' ').collect::<Vec<_>>()[..] {
                    addresses.extend(address.parse().ok().map(|address| (host.to_owned(), address)));
                }
            }
        }
        nodes.iter_mut().for_each(|node| node.address = addresses.get(&node.host).copied());
        Ok(started)
    }

    /// Slurm cancels the step of an srun that is killed.
    fn cancel(mut self, why: &str) -> io::Error {
        self.0.iter_mut().for_each(|srun| _ = srun.kill());
        io::Error::other(why)
    }

    /// Lets the steps end by themselves, so that Slurm does not record them as cancelled.
    pub fn finish(mut self) {
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while self.0.iter_mut().any(|srun| matches!(srun.try_wait(), Ok(None))) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_are_counted_on_each_node_only_where_a_step_would_lose_some() {
        let nodes = "  Nodes=g[1-2] CPU_IDs=0-7 Mem=1 GRES=gpu:a100:3(IDX:0-1,3),nic:1(IDX:0)\n  Nodes=h CPU_IDs=0 GRES=gpu:1(IDX:2)\n";
        let counts = gpu_counts(&format!("{nodes}  TresPerTask=gres:gpu:1\n"));
        assert_eq!(["g1", "g2", "h"].map(|host| counts[host]), [3, 3, 1]);
        assert!(gpu_counts(&format!("{nodes}  TresPerNode=gres:gpu:3\n")).is_empty());
    }
}
