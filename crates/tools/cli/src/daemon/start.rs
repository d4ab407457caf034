//! Starting one rank: finding its program, and giving it its environment and its descriptors.

use super::environment::{self, Variables};
use super::mps::Mps;
use crate::binding::{self, Binding, Slot};
use crate::control::{Assignment, Failure, Program};
use crate::topology::Topology;
use crate::{libraries, system};
use rankwire_pmi::protocol::{LaunchInfo, socket_name};
use rustix::fs::Access;
use rustix::process::Rlimit;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes, Winsize};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// A rank that is running, with our ends of its descriptors.
pub struct Started {
    pub pid: u32,
    pub socket: UnixStream,
    pub outputs: [OwnedFd; 2],
    pub input: Option<OwnedFd>,
}

/// A program, as this host sees it.
struct Resolved {
    file: PathBuf,
    folder: Option<PathBuf>,
    variables: Variables,
}

pub struct Starter<'a> {
    assignment: &'a Assignment,
    programs: BTreeMap<u32, Resolved>,
    cpus: Vec<Vec<usize>>,
    open_files: Rlimit,
    _mps: Option<Mps>,
}

impl<'a> Starter<'a> {
    /// Checks all that can be checked before any rank starts.
    pub fn new(assignment: &'a Assignment, open_files: Rlimit) -> Result<Self, Failure> {
        let mut programs = BTreeMap::new();
        for run in assignment.ranks.chunk_by(|a, b| a.1 == b.1) {
            programs.insert(run[0].1, resolve(assignment, &assignment.programs[run[0].1 as usize])?);
        }
        let cpus = bind(assignment, &programs).map_err(|reason| failure(assignment, 2, "bind ranks", reason))?;
        let variables = programs.values_mut().map(|program| &mut program.variables).collect();
        let mps = if assignment.uses_mps { Mps::start(assignment.id, assignment.node, variables) } else { Ok(None) };
        let _mps = mps.map_err(|reason| failure(assignment, 2, "start MPS", reason))?;
        Ok(Self { assignment, programs, cpus, open_files, _mps })
    }

    pub fn describe_binding(&self, index: usize) -> String {
        binding::report(self.assignment.ranks[index].0, &self.assignment.host, &self.cpus[index])
    }

    /// What to say of a rank that has spoken PMI as MPICH does, or of one that has ended without a word.
    pub fn describe_other_mpi(&self, index: usize, has_spoken: bool) -> Option<String> {
        let (rank, program) = self.assignment.ranks[index];
        let Resolved { file, variables, .. } = &self.programs[&program];
        let warning = libraries::other_mpi_warning(file, variables, has_spoken)?;
        Some(format!("rankwire: rank {rank} on {} {warning}\n", self.assignment.host))
    }

    /// Starts the node's `index`th rank.
    pub fn start(&self, index: usize) -> Result<Started, Failure> {
        self.spawn(index).map_err(|error| {
            let (rank, program) = self.assignment.ranks[index];
            let remedy = match error.raw_os_error() {
                Some(libc::EMFILE) => "; raise the hard limit on open files (ulimit -n) to 4 for each rank",
                Some(libc::EAGAIN) => "; raise the limit on processes (ulimit -u)",
                Some(libc::EINVAL) => "; this host lacks a CPU or a NUMA node that it was to be bound to",
                Some(libc::ENOENT) => "; the interpreter or loader that it names is missing",
                _ => "",
            };
            let doing = format!("start {:?} as rank {rank}", self.programs[&program].file);
            failure(self.assignment, 126, &doing, format!("{error}{remedy}"))
        })
    }

    fn spawn(&self, index: usize) -> io::Result<Started> {
        let Assignment { id, size, node, ranks, programs, input_rank, terminal, remote, .. } = self.assignment;
        let (rank, appnum) = ranks[index];
        let (words, resolved) = (&programs[appnum as usize].words, &self.programs[&appnum]);
        let mut command = Command::new(&resolved.file);
        command.arg0(&words[0]).args(&words[1..]).env_clear().envs(&resolved.variables);
        if let Some(folder) = &resolved.folder {
            command.current_dir(folder);
        }
        let (socket, theirs) = UnixStream::pair()?;
        let launch_info =
            LaunchInfo { rank, inode: rustix::fs::fstat(&theirs)?.st_ino, socket: socket_name(*id, *node) };
        command.env(LaunchInfo::VARIABLE, launch_info.encode());
        for (names, value) in [
            (&["PMI_FD"][..], theirs.as_raw_fd() as usize),
            (&["PMI_RANK", "OMPI_COMM_WORLD_RANK"], rank as usize),
            (&["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"], *size as usize),
            (&["MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK"], index),
            (&["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"], ranks.len()),
        ] {
            command.envs(names.iter().map(|name| (name, value.to_string())));
        }
        if let Some(count) = self.assignment.gpus_per_rank {
            command.envs(environment::own_gpus(&resolved.variables, index, count as usize).map_err(io::Error::other)?);
        }
        let (out, their_out) = terminal.and_then(|size| open_terminal(size).ok()).map_or_else(pipe, Ok)?;
        let (errors, their_errors) = pipe()?;
        command.stdout(their_out).stderr(their_errors).stdin(match (*input_rank == Some(rank), remote) {
            (true, None) => Stdio::inherit(),
            (true, Some(_)) => Stdio::piped(),
            // An empty pipe does where there is no /dev.
            (false, _) => {
                File::open("/dev/null").map(Stdio::from).or_else(|_| pipe().map(|(empty, _)| empty.into()))?
            }
        });
        system::prepare_rank(&mut command, theirs.as_raw_fd(), self.open_files, self.cpus[index].clone());
        if let Some(policy) = &programs[appnum as usize].binding.memory {
            system::bind_memory(&mut command, policy.interleaves, &policy.nodes);
        }
        let mut child = command.spawn()?;
        Ok(Started { pid: child.id(), socket, outputs: [out, errors], input: child.stdin.take().map(Into::into) })
    }
}

/// The CPUs of each of the node's ranks.
fn bind(assignment: &Assignment, programs: &BTreeMap<u32, Resolved>) -> Result<Vec<Vec<usize>>, String> {
    let shared_out = Binding { is_shared_out: true, ..Binding::default() };
    let binding = |&(_, program): &(u32, u32)| match &assignment.programs[program as usize].binding {
        own if own.is_default()
            && assignment.ranks.len() > 1
            && environment::openmp_binds(&programs[&program].variables) =>
        {
            &shared_out
        }
        own => own,
    };
    let ranks: Vec<_> = assignment.ranks.iter().map(binding).zip(&assignment.slots).collect();
    if ranks.iter().all(|(binding, slot)| !binding.confines() && matches!(slot, Slot::Nth(_))) {
        return Ok(vec![Vec::new(); ranks.len()]);
    }
    binding::resolve(&Topology::of_this_host(), &ranks)
}

fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))
}

/// A terminal for a rank's output, so that it buffers and colours as it would alone.
fn open_terminal((width, height): (u16, u16)) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = pty::openpt(flags)?;
    pty::unlockpt(&ours)?;
    let theirs = rustix::fs::open(pty::ptsname(&ours, Vec::new())?, flags.into(), rustix::fs::Mode::empty())?;
    let mut modes = termios::tcgetattr(&theirs)?;
    modes.output_modes.remove(OutputModes::OPOST);
    termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    termios::tcsetwinsize(&theirs, Winsize { ws_row: height, ws_col: width, ws_xpixel: 0, ws_ypixel: 0 })?;
    Ok((ours, theirs))
}

fn resolve(assignment: &Assignment, program: &Program) -> Result<Resolved, Failure> {
    let remote = assignment.remote.as_ref();
    let mut variables = environment::of(program, remote);
    let folder = match (&program.folder, remote) {
        (Some(folder), Some(remote)) => Some(remote.folder.join(folder)),
        (Some(folder), None) => std::path::absolute(folder).ok(),
        (None, remote) => remote.map(|remote| remote.folder.clone()),
    };
    if let Some(folder) = &folder {
        if !folder.is_dir() {
            return Err(failure(
                assignment,
                2,
                &format!("work in {folder:?}"),
                "there is no such folder; choose one with -wdir",
            ));
        }
        variables.insert("PWD".into(), folder.into());
    }
    let name = &program.words[0];
    let default_path = OsString::from("/usr/local/bin:/usr/bin:/bin");
    let paths = program.path.iter().chain([variables.get(OsStr::new("PATH")).unwrap_or(&default_path)]);
    let searched = paths.flat_map(std::env::split_paths).filter(|_| !name.as_encoded_bytes().contains(&b'/'));
    // After the path comes the ranks' folder, and then the one that the job was started from.
    let started_in = remote.map_or_else(|| std::env::current_dir().unwrap_or_default(), |remote| remote.folder.clone());
    let base = folder.clone().unwrap_or(".".into());
    let files = searched.chain([PathBuf::new(), started_in]).map(|place| base.join(place).join(name));
    let files: Vec<_> = files.filter(|file| file.is_file()).collect();
    let exists = !files.is_empty();
    match files.into_iter().find(|file| rustix::fs::access(file, Access::EXEC_OK).is_ok()) {
        Some(file) => {
            libraries::prefer_ours(&file, &mut variables);
            Ok(Resolved { file, folder, variables })
        }
        None if exists => Err(failure(assignment, 126, &format!("run {name:?}"), "it is not executable")),
        None => Err(failure(assignment, 127, &format!("run {name:?}"), "no such program was found")),
    }
}

fn failure(assignment: &Assignment, code: u8, doing: &str, reason: impl std::fmt::Display) -> Failure {
    let place = if assignment.remote.is_some() { format!(" on {}", assignment.host) } else { String::new() };
    Failure { code, message: format!("cannot {doing}{place}: {reason}") }
}
