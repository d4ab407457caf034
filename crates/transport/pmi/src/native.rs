//! Talking to Rankwire's own launcher: joining takes one round trip and waits for no other rank.

use crate::connection::Connection;
use crate::job::{Job, LauncherKind};
use crate::pmi1::Pmi1;
use crate::protocol::{JobInfo, LAUNCHER_NODE, LaunchInfo, SOCKET_PREFIX};
use crate::wire::Line;
use crate::{Context, MAX_RANKS, PmiError, Result, mapping, process};
use rankwire_os::descriptors;
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub fn join(launch_info: &LaunchInfo, inherited: Option<OwnedFd>) -> Result<Job> {
    let LaunchInfo { rank, socket, .. } = launch_info;
    let request = format!("cmd=rankwire_join rank={rank}");
    let unreachable =
        format!("cannot reach the launcher of rank {rank} (to run alone, unset {})", LaunchInfo::VARIABLE);
    // The inherited socket crosses namespaces; the named one serves where a wrapper has closed it.
    let connection = match inherited.and_then(|inherited| hand_over_socket(&inherited, &request)) {
        Some(connection) => connection,
        None => {
            let connection = Connection::to_own_socket(socket).context(&unreachable)?;
            connection.send(&request).context(&unreachable)?;
            connection
        }
    };
    let (reply, memory) = connection.exchange(None, None).context(&unreachable)?;
    match reply.command() {
        "rankwire_alone" => return Job::singleton(),
        "rankwire_taken" => {
            return Err(PmiError(format!(
                "rank {rank} is already running an MPI program: start one at a time, or give this one its own mpirun"
            )));
        }
        _ => {}
    }
    let (job_info, nodes, memory) = unpack(&reply, memory)?;
    process::buffer_c_output_by_line();
    Ok(Job {
        origin: LauncherKind::Native,
        id: job_info.id,
        secret: job_info.secret,
        rank: *rank,
        appnum: job_info.appnum,
        universe_size: job_info.universe_size,
        nodes,
        memory,
        store: Box::new(Pmi1::native(connection, *rank)),
        finalized: false.into(),
    })
}

fn hand_over_socket(inherited: &OwnedFd, request: &str) -> Option<Connection> {
    let (near, far) = UnixStream::pair().ok()?;
    descriptors::send(inherited, format!("{request}\n").as_bytes(), far.as_fd()).ok()?;
    Some(Connection::new(near))
}

fn unpack(reply: &Line, memory: Option<OwnedFd>) -> Result<(JobInfo, Vec<u32>, OwnedFd)> {
    let job_info = JobInfo::parse(reply)?;
    let nodes = mapping::parse(&job_info.mapping, job_info.size.min(MAX_RANKS));
    let nodes = nodes.ok_or_else(|| PmiError(format!("the launcher sent the bad mapping {:?}", job_info.mapping)))?;
    let lost = || PmiError("the shared memory did not arrive: raise the limit on open files (ulimit -n)".into());
    Ok((job_info, nodes, memory.ok_or_else(lost)?))
}

/// The named sockets that a running job has on this host.
pub struct RunningJob {
    pub id: u64,
    pub launcher: Option<String>,
    pub daemons: Vec<String>,
}

/// The jobs on this host that Rankwire's launcher started, whoever's they are.
pub fn running_jobs() -> Vec<RunningJob> {
    let sockets = std::fs::read("/proc/net/unix").unwrap_or_default();
    let sockets = String::from_utf8_lossy(&sockets);
    let names: BTreeSet<_> = sockets.lines().filter_map(|line| line.rsplit_once(" @")).map(|(_, name)| name).collect();
    let mut jobs = BTreeMap::<_, RunningJob>::new();
    for name in names {
        let Some((job, node)) = name.strip_prefix(SOCKET_PREFIX).and_then(|rest| rest.split_once('-')) else {
            continue;
        };
        let Ok(id) = u64::from_str_radix(job, 16) else { continue };
        let job = jobs.entry(id).or_insert(RunningJob { id, launcher: None, daemons: Vec::new() });
        if node.parse() == Ok(LAUNCHER_NODE) { job.launcher = Some(name.into()) } else { job.daemons.push(name.into()) }
    }
    jobs.into_values().collect()
}

/// The file that answers [`Request::Inspect`](crate::protocol::Request::Inspect), if the socket is this user's.
pub fn inspect(socket: &str, whole: bool, stacks: bool, patience: Duration) -> Option<OwnedFd> {
    let request = format!("cmd=rankwire_inspect whole={whole} stacks={stacks}");
    let (reply, file) = Connection::to_own_socket(socket).ok()?.exchange(Some(&request), Some(patience)).ok()?;
    file.filter(|_| reply.command() == "rankwire_survey")
}
