//! The installed tree under test, and the MPI libraries that a program can be built for.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::SystemTime;

use crate::folders::{folder, made_once};
use crate::{fetch, output_of, root, words};

/// The installed tree: `TEST_PREFIX`, or else a development build that is installed once for each `cargo test`.
pub fn prefix() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| match std::env::var_os("TEST_PREFIX") {
        Some(ready) => root().join(ready),
        None => made_once(folder("").join("prefix"), &this_test_run(), |prefix| {
            let arguments = ["xtask", "install", "--profile", "dev", "--prefix"];
            output_of(Command::new(env!("CARGO")).current_dir(root()).args(arguments).arg(prefix));
        }),
    });
    &PREFIX
}

/// An installed program, such as `mpirun`.
pub fn bin(name: &str) -> PathBuf {
    prefix().join("bin").join(name)
}

/// Text that the test programs of one `cargo test` share with no others: that process's id and start time.
fn this_test_run() -> String {
    const START_TIME_FIELD: usize = 21;
    let parent = std::fs::read_to_string(format!("/proc/{}/stat", parent_id())).unwrap_or_default();
    match parent.split(' ').nth(START_TIME_FIELD) {
        Some(start) if parent.contains("(cargo)") => format!("{} {start}", parent_id()),
        _ => format!("{:?}", SystemTime::now()),
    }
}

/// An MPI library: how to compile for it and how to launch.
#[derive(Clone, Debug)]
pub struct Mpi {
    pub(crate) name: String,
    pub(crate) prefix: PathBuf,
    pub(crate) compiler: Vec<OsString>,
    pub(crate) launcher: Vec<OsString>,
}

impl Mpi {
    /// Our `libmpi.so.12`.
    pub fn rankwire() -> Self {
        Self::installed("rankwire", prefix(), "mpicc")
    }

    /// Our `libmpi_abi.so.1`.
    pub fn rankwire_abi() -> Self {
        Self::installed("abi", prefix(), "mpicc_abi")
    }

    /// Our `libmpi.so.40`, with the headers of Open MPI 5.
    pub fn rankwire_open_mpi() -> Self {
        let (theirs, ours) = (fetch::openmpi(), prefix().join("lib"));
        let compiler = format!("cc\n-I{}/include\n{1}/libmpi.so.40\n-Wl,-rpath,{1}", theirs.display(), ours.display());
        Self::installed("open-mpi-abi", &theirs, "mpicc")
            .with_compiler(compiler.lines())
            .with_launcher([bin("mpiexec")])
    }

    /// MPICH, the reference. Its waiting ranks spin, so keep its jobs small.
    pub fn mpich() -> Self {
        Self::installed("mpich", &fetch::mpich(), "mpicc")
    }

    /// Any tree with `bin/COMPILER`, `bin/mpiexec` and `include/`. Programs built for it are kept under `name`.
    pub fn installed(name: &str, prefix: &Path, compiler: &str) -> Self {
        let bin = |program| words([prefix.join("bin").join(program)]);
        Self { name: name.into(), prefix: prefix.into(), compiler: bin(compiler), launcher: bin("mpiexec") }
    }

    /// Compiles with this command instead, such as a cross compiler. The source and `-o FILE` come right after its
    /// first word.
    pub fn with_compiler(self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self { compiler: words(command), ..self }
    }

    /// Launches with this command instead; `-n RANKS PROGRAM` follows it.
    pub fn with_launcher(self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self { launcher: words(command), ..self }
    }
}
