//! `--mps`: NVIDIA's Multi-Process Service for one job, so that ranks that share a GPU run on it at the same time.
//!
//! A keeper process starts the service and stops it when its socket closes. So the service ends however the daemon
//! does. Neither of them is the daemon's child, and so neither is killed along with the ranks.

use super::environment::Variables;
use crate::{prefix, system};
use std::ffi::OsStr;
use std::fs::DirBuilder;
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

const CONTROL: &str = "nvidia-cuda-mps-control";
const PIPES: &str = "CUDA_MPS_PIPE_DIRECTORY";
const LOGS: &str = "CUDA_MPS_LOG_DIRECTORY";
const GPUS: &str = "CUDA_VISIBLE_DEVICES";
const LONGEST_STOP: Duration = Duration::from_secs(10);

pub struct Mps {
    keeper: UnixStream,
}

impl Mps {
    /// Starts the service and points the programs at it. `None` if they already name one that is running.
    /// This process must not adopt orphans yet.
    pub fn start(job: u64, node: u32, mut programs: Vec<&mut Variables>) -> io::Result<Option<Self>> {
        let has_service = |variables: &&mut Variables| {
            variables.get(OsStr::new(PIPES)).is_some_and(|folder| Path::new(folder).join("control").exists())
        };
        if programs.iter().all(has_service) {
            return Ok(None);
        }
        // Not under TMPDIR, which may be too long for a socket's name.
        let folder = PathBuf::from(format!("/tmp/rankwire-mps-{job:x}-{node}"));
        let (keeper, theirs) = UnixStream::pair()?;
        let mut command = Command::new(prefix::program());
        command.args(["as", "rankwire", "mps-keeper"]).arg(&folder).env_remove(GPUS);
        command.envs(programs[0].get_key_value(OsStr::new("PATH")));
        command.envs(renumber_gpus(&mut programs).map(|gpus| (GPUS, gpus)));
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)).stderr(Stdio::null());
        system::unblock_signals(&mut command);
        command.status()?;
        drop(command);
        let mut problem = String::new();
        match BufReader::new(&keeper).read_line(&mut problem)? {
            0 => return Err(io::Error::other("its keeper process has died")),
            1 => {}
            _ => return Err(io::Error::other(problem.trim_end())),
        }
        for variables in programs {
            variables.extend([PIPES, LOGS].map(|name| (name.into(), folder.clone().into())));
        }
        Ok(Some(Self { keeper }))
    }
}

impl Drop for Mps {
    /// Waits, so that the next job finds the GPU free.
    fn drop(&mut self) {
        let _ = self.keeper.shutdown(Shutdown::Write);
        let _ = self.keeper.set_read_timeout(Some(LONGEST_STOP));
        let _ = io::copy(&mut self.keeper, &mut io::sink());
    }
}

/// Gives the GPUs that the service needs, unless that is all. Its clients count those alone, from 0.
fn renumber_gpus(programs: &mut [&mut Variables]) -> Option<String> {
    let list = |variables: &&mut Variables| Some(variables.get(OsStr::new(GPUS))?.to_string_lossy().into_owned());
    let lists: Vec<_> = programs.iter().map(list).collect::<Option<_>>()?;
    let mut all = Vec::new();
    for (variables, list) in programs.iter_mut().zip(&lists) {
        let position = |gpu| all.iter().position(|&known| known == gpu).unwrap_or_else(|| (all.len(), all.push(gpu)).0);
        let numbers: Vec<_> = list.split_terminator(',').map(position).map(|number| number.to_string()).collect();
        variables.insert(GPUS.into(), numbers.join(",").into());
    }
    Some(all.join(","))
}

/// The keeper. It writes one line, which is empty if the service has started, and then waits for its input to end.
pub fn keep(folder: &Path) -> ExitCode {
    let forked = system::fork(|| {
        // Ctrl-C is for the ranks.
        let _ = rustix::process::setsid();
        if let Err(error) = DirBuilder::new().mode(0o700).create(folder) {
            let _ = writeln!(io::stdout(), "{folder:?} cannot be made: {error}");
            return;
        }
        let problem = match control(folder).arg("-d").stdin(Stdio::null()).status() {
            Ok(status) if status.success() => None,
            Ok(status) => Some(format!("`{CONTROL} -d` failed with {status}; run it by hand to see why")),
            Err(error) => Some(format!("{CONTROL}, which comes with NVIDIA's driver, cannot be run: {error}")),
        };
        let _ = writeln!(io::stdout(), "{}", problem.as_deref().unwrap_or_default());
        if problem.is_none() {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            let _ = quit(folder);
        }
        let _ = std::fs::remove_dir_all(folder);
    });
    if forked.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn control(folder: &Path) -> Command {
    let mut command = Command::new(CONTROL);
    command.envs([PIPES, LOGS].map(|name| (name, folder))).stdout(Stdio::null());
    command
}

fn quit(folder: &Path) -> io::Result<()> {
    let mut child = control(folder).stdin(Stdio::piped()).spawn()?;
    child.stdin.take().map(|mut input| input.write_all(b"quit\n")).transpose()?;
    child.wait().map(drop)
}
