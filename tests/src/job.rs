//! Describing a job: `WRAPPER LAUNCHER FLAGS -n RANKS RANK_WRAPPER PROGRAM ARGUMENTS`.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::{Build, MockGpu, Mpi, Outcome, Running, bin, fetch, prefix, root, words};

/// Long enough for a loaded machine: only a hang should reach it.
const DEADLINE: Duration = Duration::from_secs(180);

/// A program to run. It goes through a launcher once it has [`ranks`](Self::ranks), and otherwise runs by itself.
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    wrapper: Vec<OsString>,
    launcher: Option<Vec<OsString>>,
    flags: Vec<OsString>,
    ranks: Option<usize>,
    program: Vec<OsString>,
    variables: Vec<(OsString, Option<OsString>)>,
    library_folders: Vec<PathBuf>,
    folder: PathBuf,
    input: Vec<u8>,
    deadline: Duration,
}

impl Job {
    /// Any program.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            wrapper: Vec::new(),
            launcher: None,
            flags: Vec::new(),
            ranks: None,
            program: words([program]),
            variables: Vec::new(),
            library_folders: Vec::new(),
            folder: root().into(),
            input: Vec::new(),
            deadline: DEADLINE,
        }
    }

    /// A C or C++ source, relative to the root of the repository, built for our `libmpi.so.12`.
    pub fn c(source: impl AsRef<Path>) -> Self {
        Self::built(&Build::new(source), &Mpi::rankwire())
    }

    /// A program built for `mpi`, under that library's launcher.
    pub fn built(build: &Build, mpi: &Mpi) -> Self {
        Self::new(build.with(mpi)).launcher(&mpi.launcher)
    }

    /// A script, relative to the root of the repository, on the stock mpi4py wheel and our `libmpi.so.12`.
    pub fn python(script: impl AsRef<Path>) -> Self {
        Self::new(fetch::python()).arg(root().join(script)).env("MPI4PY_LIBMPI", prefix().join("lib/libmpi.so.12"))
    }

    /// mpi4py's own suite; arguments such as `test_win` choose its parts. It reports on stderr.
    pub fn mpi4py_suite() -> Self {
        Self::python(fetch::mpi4py_source().join("test/main.py")).arg("--no-builddir").deadline(5 * DEADLINE)
    }

    pub fn ranks(self, ranks: usize) -> Self {
        Self { ranks: Some(ranks), ..self }
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.program.extend(words(arguments));
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().into(), Some(value.as_ref().into())));
        self
    }

    pub fn env_remove(mut self, name: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().into(), None));
        self
    }

    /// Adds a folder to `LD_LIBRARY_PATH`, which is otherwise unset.
    pub fn library_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.library_folders.push(folder.into());
        self
    }

    /// Gives the job `devices` mock GPUs. Variables choose a profile: see `tests/mock-gpu/README.md`.
    pub fn gpu(self, driver: MockGpu, devices: usize) -> Self {
        self.library_folder(driver.folder()).env("MOCK_GPU_DEVICES", devices.to_string())
    }

    /// Launches with this command instead of our `mpiexec`.
    pub fn launcher(self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self { launcher: Some(words(command)), ..self }
    }

    /// Adds flags for the launcher.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.flags.extend(words(flags));
        self
    }

    /// Runs the whole job, launcher included, under a command such as [`confine`](crate::confine).
    pub fn wrapper(mut self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.wrapper.splice(..0, words(command));
        self
    }

    /// Runs each rank under a command such as `unshare`.
    pub fn rank_wrapper(mut self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.program.splice(..0, words(command));
        self
    }

    /// Starts in this folder instead of the root of the repository.
    pub fn current_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), ..self }
    }

    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// The command alone, for a test that needs its own pipes. No deadline applies to it.
    pub fn command(&self) -> Command {
        let mut line = self.wrapper.clone();
        if let Some(ranks) = self.ranks {
            line.extend(self.launcher.clone().unwrap_or_else(|| words([bin("mpiexec")])));
            line.extend(self.flags.iter().cloned().chain(words(["-n", &ranks.to_string()])));
        }
        line.extend_from_slice(&self.program);

        let mut command = Command::new(&line[0]);
        command.args(&line[1..]).current_dir(&self.folder).env_remove("LD_LIBRARY_PATH");
        if !self.library_folders.is_empty() {
            command.env("LD_LIBRARY_PATH", std::env::join_paths(&self.library_folders).expect("no colon in a folder"));
        }
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    pub fn start(&self) -> Running {
        Running::start(&mut self.command(), &self.input, self.deadline)
    }

    /// Runs to the end, or to the deadline.
    pub fn run(&self) -> Outcome {
        self.start().wait()
    }

    /// Runs, asserts success with nothing on stderr, and returns stdout.
    #[track_caller]
    pub fn succeeds(&self) -> String {
        let outcome = self.run();
        assert!(outcome.is_clean(), "{outcome}");
        outcome.stdout
    }

    /// Runs, asserts that the job ended by itself with a failure, and returns stderr.
    #[track_caller]
    pub fn fails(&self) -> String {
        let outcome = self.run();
        assert!(!outcome.status.success() && !outcome.timed_out, "expected a prompt failure: {outcome}");
        outcome.stderr
    }
}
