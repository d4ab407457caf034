//! Building the programs in `tests/fortran/`.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use crate::{Job, output_of, root, scratch};

/// The macros that choose a binding: see `tests/fortran/binding.h`.
pub const BINDINGS: [&str; 3] = ["F77", "F90", "F08"];

/// Builds `tests/fortran/PROGRAM.F90` in a folder named after `label`, where it then runs. `flags` follow the source.
pub fn program(label: &str, compiler: &Path, flags: &[impl AsRef<OsStr>], program: &str, binding: &str) -> Job {
    let (sources, folder) = (root().join("tests/fortran"), scratch(&format!("fortran-{label}-{program}-{binding}")));
    let files = [format!("{program}.F90"), "check.f90".into()].map(|name| sources.join(name));
    output_of(Command::new(compiler).current_dir(&folder).arg(format!("-D{binding}")).args(files).args(flags));
    Job::new(folder.join("a.out")).current_dir(folder)
}
