//! Spawning: the root runs the launcher as its child, and the new job connects back to a port.

use super::intercomm::connect_comm;
use super::listener::Listener;
use super::ports::{await_caller, connect};
use crate::process::{is_launched_by_rankwire, job};
use crate::stall::dependencies::STARTING_JOB;
use rankwire_comm::Communicator;
use rankwire_engine::{Call, Error, ErrorClass, Rank, Result};
use rankwire_os::limits;
use rankwire_os::memory::SharedFile;
use rankwire_os::process::{rankwire_program, spawn_quiet_thread};
use rankwire_pmi::spawn::{FLAGS_VARIABLE, PARENT_VARIABLE, SUBCOMMAND, SpawnProgram, SpawnRequest};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, OnceLock};

fn failed(problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorClass::Spawn, format!("cannot spawn: {problem}"))
}

/// Found here, so that a wrong name is the caller's error and nothing is printed.
fn with_executable(program: &SpawnProgram) -> Result<SpawnProgram> {
    if program.ranks == 0 {
        return Err(failed(format!("{:?} needs at least 1 process", program.command)));
    }
    let folder = std::path::Path::new(program.working_folder.as_deref().unwrap_or(".".as_ref()));
    if !folder.is_dir() {
        return Err(failed(format!("the working folder {folder:?} does not exist")));
    }
    let lists = [program.search_path.clone(), std::env::var_os("PATH")];
    let is_bare = !program.command.as_encoded_bytes().contains(&b'/');
    let searched = lists.iter().flatten().filter(|_| is_bare).flat_map(std::env::split_paths);
    let candidates = searched.chain([folder.into(), ".".into()]).map(|folder| folder.join(&program.command));
    let mut runnable =
        candidates.filter(|file| file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok());
    let found = runnable.next().and_then(|file| std::path::absolute(file).ok());
    let missing = || failed(format!("no program {:?} was found, or it is not executable", program.command));
    Ok(SpawnProgram { command: found.ok_or_else(missing)?.into(), ..program.clone() })
}

/// Starts the launcher. The cell is set when it has ended.
fn launch(programs: &[SpawnProgram], port: &str) -> Result<Arc<OnceLock<Option<ExitStatus>>>> {
    let missing = || failed("the `rankwire` program is neither beside the library nor on the path");
    // The universe holds the children and their parent, however small it was thought to be.
    let least = programs.iter().fold(1u32, |sum, program| sum.saturating_add(program.ranks));
    let request = SpawnRequest {
        parent_port: port.into(),
        parent_host: job().filter(|job| job.is_native()).map(|job| job.own_node_name()),
        universe_size: job().map_or(least, |job| job.universe_size().max(least)),
        programs: programs.iter().map(with_executable).collect::<Result<_>>()?,
    };
    // A file, unlike a pipe, takes any length at once.
    let input = File::from(OwnedFd::from(SharedFile::create("rankwire-spawn").map_err(failed)?));
    input.write_all_at(&request.encode(), 0).map_err(failed)?;
    let mut launcher = Command::new(rankwire_program().ok_or_else(missing)?);
    launcher.arg(SUBCOMMAND).stdin(input);
    let (mut child, ended) =
        (launcher.spawn().map_err(limits::named_for_task).map_err(failed)?, Arc::new(OnceLock::new()));
    let theirs = ended.clone();
    spawn_quiet_thread("rankwire", move || _ = theirs.set(child.wait().ok())).map_err(failed)?;
    Ok(ended)
}

/// Collective: starts a job, and returns once all its ranks have started MPI. Only the root's
/// `programs` count.
pub fn spawn(
    call: &mut Call,
    comm: &Communicator,
    root: Rank,
    programs: Result<Vec<SpawnProgram>>,
) -> Result<Communicator> {
    connect_comm(call, comm, root, |call| {
        let programs = programs?;
        if programs.is_empty() {
            return Err(failed("give at least one program"));
        }
        let names_hosts = programs.iter().any(|program| program.hosts.is_some() || program.hostfile.is_some());
        let has_other_hosts = std::env::var(FLAGS_VARIABLE).is_ok_and(|flags| flags.contains("--host"));
        let port = Listener::open(names_hosts || has_other_hosts).map_err(failed)?;
        let ended = call.unlocked(|| launch(&programs, &port.name))?;
        let is_running = || match ended.get() {
            None => Ok(()),
            Some(status) => {
                let how = status.map_or(String::new(), |status| format!(" ({status})"));
                Err(failed(format!("{:?} ended{how} before all its ranks had called MPI_Init", programs[0].command)))
            }
        };
        await_caller(call, &port, STARTING_JOB, is_running)
    })
}

/// Collective over the world: the intercommunicator with the group that spawned this job, if one did.
pub fn parent(call: &mut Call, comm: &Communicator) -> Result<Option<Communicator>> {
    let Some(port) = std::env::var(PARENT_VARIABLE).ok().filter(|_| is_launched_by_rankwire()) else {
        return Ok(None);
    };
    let parent = connect(call, comm, Rank(0), Ok((port, None)))?;
    parent.set_name("MPI_COMM_PARENT");
    Ok(Some(parent))
}
