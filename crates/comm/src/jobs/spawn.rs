//! Spawning: the root runs `rankwire run` as its child, and the new job connects back to a port.

use super::ports::Port;
use crate::Communicator;
use crate::runtime::is_launched_by_rankwire;
use crate::stall::STARTING_JOB;
use rankwire_engine::{Call, Error, ErrorClass, Rank, Result};
use rankwire_os::process::{rankwire_program, spawn_quiet_thread};
use std::ffi::OsString;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, OnceLock};

/// Holds the parent's port. The launcher passes it only to the ranks that it was given for.
const PARENT_VARIABLE: &str = "RANKWIRE_INTERNAL_PARENT";

/// One of the programs in a spawned job.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub command: OsString,
    pub args: Vec<OsString>,
    pub ranks: u32,
    pub working_folder: Option<OsString>,
    /// Folders to look in for the command, as in `PATH`.
    pub search_path: Option<OsString>,
    /// Each is `NAME=value`.
    pub variables: Vec<OsString>,
}

fn failed(problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorClass::Spawn, format!("cannot spawn: {problem}"))
}

impl Program {
    /// Found here, so that a wrong name is the caller's error and nothing is printed.
    fn executable(&self) -> Result<std::path::PathBuf> {
        let folder = std::path::Path::new(self.working_folder.as_deref().unwrap_or(".".as_ref()));
        if !folder.is_dir() {
            return Err(failed(format!("the working folder {folder:?} does not exist")));
        }
        let lists = [self.search_path.clone(), std::env::var_os("PATH")];
        let is_bare = !self.command.as_encoded_bytes().contains(&b'/');
        let searched = lists.iter().flatten().filter(|_| is_bare).flat_map(std::env::split_paths);
        let candidates = searched.chain([folder.into(), ".".into()]).map(|folder| folder.join(&self.command));
        let mut runnable =
            candidates.filter(|file| file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok());
        let found = runnable.next().and_then(|file| std::path::absolute(file).ok());
        found.ok_or_else(|| failed(format!("no program {:?} was found, or it is not executable", self.command)))
    }

    fn add_to(&self, launcher: &mut Command, port: &str) -> Result<()> {
        if self.ranks == 0 {
            return Err(failed(format!("{:?} needs at least 1 process", self.command)));
        }
        launcher.args(["-n", &self.ranks.to_string(), "-x", &format!("{PARENT_VARIABLE}={port}")]);
        launcher.args(self.working_folder.iter().flat_map(|folder| ["-wdir".as_ref(), folder.as_os_str()]));
        launcher.args(self.variables.iter().flat_map(|variable| ["-env".as_ref(), variable.as_os_str()]));
        launcher.arg("--");
        if self.args.iter().any(|arg| arg == ":") {
            launcher.args(["/bin/sh", "-c", &self.script_with_colons()]);
        }
        launcher.arg(self.executable()?).args(self.args.iter().filter(|&arg| arg != ":"));
        Ok(())
    }

    /// The launcher takes a lone colon for the end of a program's words, so a shell puts those back. It gets the other
    /// words as parameters, and never parses them.
    fn script_with_colons(&self) -> String {
        let mut passed = 0;
        self.args.iter().fold(r#"exec "$0""#.into(), |script, arg| {
            passed += usize::from(arg != ":");
            if arg == ":" { script + " :" } else { format!(r#"{script} "${{{passed}}}""#) }
        })
    }
}

/// Starts the launcher. The cell is set when it has ended.
fn launch(programs: &[Program], port: &str) -> Result<Arc<OnceLock<Option<ExitStatus>>>> {
    let missing = || failed("the `rankwire` program is neither beside the library nor on the path");
    let mut launcher = Command::new(rankwire_program().ok_or_else(missing)?);
    launcher.args(["run", "--stdin", "none", "--host", "localhost"]).stdin(Stdio::null());
    for (index, program) in programs.iter().enumerate() {
        program.add_to(launcher.args((index != 0).then_some(":")), port)?;
    }
    let (mut child, ended) = (launcher.spawn().map_err(failed)?, Arc::new(OnceLock::new()));
    let theirs = ended.clone();
    spawn_quiet_thread("rankwire", move || _ = theirs.set(child.wait().ok())).map_err(failed)?;
    Ok(ended)
}

impl Communicator {
    /// Collective: starts a job on this node, and returns once all its ranks have started MPI. Only the root's
    /// `programs` count.
    pub fn spawn(&self, call: &mut Call, root: Rank, programs: Result<Vec<Program>>) -> Result<Self> {
        self.bridge_from(call, root, ErrorClass::Spawn, |call| {
            let (programs, port) = (programs?, Port::open(call)?);
            if programs.is_empty() || self.group().peers().any(|peer| !call.is_local(peer)) {
                return Err(failed("give at least one program, and a communicator whose ranks are on one node"));
            }
            let ended = call.outside(|| launch(&programs, &port.name))?;
            let is_running = || match ended.get() {
                None => Ok(()),
                Some(status) => {
                    let how = status.map_or(String::new(), |status| format!(" ({status})"));
                    Err(failed(format!(
                        "{:?} ended{how} before all its ranks had called MPI_Init",
                        programs[0].command
                    )))
                }
            };
            port.answer(call, self.group(), STARTING_JOB, is_running)
        })
    }

    /// Collective over the world: the intercommunicator with the group that spawned this job, if one did.
    pub fn parent(&self, call: &mut Call) -> Result<Option<Self>> {
        let Some(port) = std::env::var(PARENT_VARIABLE).ok().filter(|_| is_launched_by_rankwire()) else {
            return Ok(None);
        };
        let parent = self.connect(call, Rank(0), Ok(port))?;
        parent.set_name("MPI_COMM_PARENT");
        Ok(Some(parent))
    }
}
