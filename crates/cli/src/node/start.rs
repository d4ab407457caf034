//! Starting one rank: finding its program, and giving it its environment and its descriptors.

use crate::link::{Assignment, Failure, Program};
use crate::{prefix, system};
use rankwire_pmi::LAUNCHER_VARIABLES;
use rankwire_pmi::protocol::{Ticket, socket_name};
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
use std::path::{Path, PathBuf};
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
    variables: BTreeMap<OsString, OsString>,
}

pub struct Starter<'a> {
    assignment: &'a Assignment,
    programs: BTreeMap<u32, Resolved>,
    cpus: Vec<Vec<usize>>,
    open_files: Rlimit,
}

impl<'a> Starter<'a> {
    /// Checks all that can be checked before any rank starts.
    pub fn new(assignment: &'a Assignment, open_files: Rlimit) -> Result<Self, Failure> {
        let mut programs = BTreeMap::new();
        for run in assignment.ranks.chunk_by(|a, b| a.1 == b.1) {
            programs.insert(run[0].1, resolve(assignment, &assignment.programs[run[0].1 as usize])?);
        }
        let cpus = assignment
            .binding
            .resolve(assignment.ranks.len())
            .map_err(|reason| failure(assignment, 2, "bind ranks", reason))?;
        Ok(Self { assignment, programs, cpus, open_files })
    }

    pub fn describe_binding(&self, index: usize) -> String {
        let cpus: Vec<_> = self.cpus[index].iter().map(usize::to_string).collect();
        let place =
            if cpus.is_empty() { "is not bound".into() } else { format!("is bound to CPUs {}", cpus.join(",")) };
        format!("rank {} on {} {place}\n", self.assignment.ranks[index].0, self.assignment.host)
    }

    /// Starts the node's `index`th rank.
    pub fn start(&self, index: usize) -> Result<Started, Failure> {
        self.spawn(index).map_err(|error| {
            let (rank, program) = self.assignment.ranks[index];
            let remedy = match error.raw_os_error() {
                Some(libc::EMFILE) => "; raise the hard limit on open files (ulimit -n) to 4 for each rank",
                Some(libc::EAGAIN) => "; raise the limit on processes (ulimit -u)",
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
        let ticket = Ticket { rank, inode: rustix::fs::fstat(&theirs)?.st_ino, socket: socket_name(*id, *node) };
        command.env(Ticket::VARIABLE, ticket.encode());
        for (names, value) in [
            (&["PMI_FD"][..], theirs.as_raw_fd() as usize),
            (&["PMI_RANK", "OMPI_COMM_WORLD_RANK"], rank as usize),
            (&["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"], *size as usize),
            (&["MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK"], index),
            (&["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"], ranks.len()),
        ] {
            command.envs(names.iter().map(|name| (name, value.to_string())));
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
        let mut child = command.spawn()?;
        Ok(Started { pid: child.id(), socket, outputs: [out, errors], input: child.stdin.take().map(Into::into) })
    }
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
    let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();
    variables.extend(remote.iter().flat_map(|remote| &remote.variables).cloned());
    // What an outer job said to its own rank, such as who spawned it, is not for this job's.
    variables.retain(|name, _| name != "RANKWIRE_INTERNAL_PARENT");
    variables.extend(program.variables.iter().cloned());
    variables.retain(|name, _| !LAUNCHER_VARIABLES.iter().any(|spent| name == spent));
    // Programs that were linked without our run path, such as mpi4py's wheel, find the library this way.
    if let Some(folder) = prefix::library_folder().filter(|folder| folder != Path::new("/usr/lib")) {
        let path = variables.entry("LD_LIBRARY_PATH".into()).or_default();
        let others = std::env::split_paths(path).filter(|other| *other != folder && !path.is_empty());
        *path = std::env::join_paths([folder.clone()].into_iter().chain(others)).unwrap_or(path.clone());
    }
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
        Some(file) => Ok(Resolved { file, folder, variables }),
        None if exists => Err(failure(assignment, 126, &format!("run {name:?}"), "it is not executable")),
        None => Err(failure(assignment, 127, &format!("run {name:?}"), "no such program was found")),
    }
}

fn failure(assignment: &Assignment, code: u8, doing: &str, reason: impl std::fmt::Display) -> Failure {
    let place = if assignment.remote.is_some() { format!(" on {}", assignment.host) } else { String::new() };
    Failure { code, message: format!("cannot {doing}{place}: {reason}") }
}
