//! Compiling C and C++. A program is compiled again only when its command, its source or a header has changed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::folders::{files_in, folder, made_once};
use crate::{Mpi, output_of, root, words};

const FLAGS: [&str; 6] = ["-O1", "-Wall", "-Werror", "-pthread", "-lm", "-ldl"];

/// One source file to compile. `tests/c` is on its include path.
#[derive(Clone, Debug)]
pub struct Build {
    source: PathBuf,
    flags: Vec<OsString>,
}

impl Build {
    /// `source` is relative to the root of the repository.
    pub fn new(source: impl AsRef<Path>) -> Self {
        Self { source: root().join(source), flags: Vec::new() }
    }

    /// Adds flags, which follow the source.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.flags.extend(words(flags));
        self
    }

    /// Compiles with the library's `mpicc`, or its `mpicxx` for C++, and returns the program.
    pub fn with(&self, mpi: &Mpi) -> PathBuf {
        let mut compiler = mpi.compiler.clone();
        if self.is_cxx() && compiler[0] == mpi.prefix.join("bin/mpicc") {
            compiler[0] = mpi.prefix.join("bin/mpicxx").into();
        }
        self.compile(&mpi.name, &compiler, &[mpi.prefix.join("include")])
    }

    /// Compiles with the system's compiler and no MPI.
    pub fn without_mpi(&self) -> PathBuf {
        self.compile("plain", &words([if self.is_cxx() { "c++" } else { "cc" }]), &[])
    }

    fn is_cxx(&self) -> bool {
        self.source.extension().is_some_and(|extension| extension != "c")
    }

    fn compile(&self, kind: &str, compiler: &[OsString], includes: &[PathBuf]) -> PathBuf {
        let shared_headers = root().join("tests/c");
        let own_folder = self.source.parent().expect("a source lies in a folder").to_owned();
        let folders = includes.iter().chain([&shared_headers, &own_folder]);
        let headers = folders.flat_map(|folder| files_in(folder)).filter(|file| file.extension() == Some("h".as_ref()));
        let read = |file: PathBuf| std::fs::read(&file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        let inputs: Vec<_> = headers.chain([self.source.clone()]).map(read).collect();

        let place = folder(&format!("programs/{kind}/{}", digest((&self.source, compiler, &self.flags))));
        made_once(place.join(self.source.file_stem().expect("a file name")), &digest((inputs, FLAGS)), |program| {
            let mut command = Command::new(&compiler[0]);
            command.arg(&self.source).arg("-o").arg(program).args(&compiler[1..]);
            output_of(command.arg("-I").arg(&shared_headers).args(FLAGS).args(&self.flags));
        })
    }
}

/// A wrapper that runs a command as a locked-down container would.
pub fn confine() -> PathBuf {
    Build::new("tests/c/confined/confine.c").without_mpi()
}

pub(crate) fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// The exported symbols, with the size of each that is data.
pub fn exports(library: &Path) -> BTreeMap<String, Option<String>> {
    let listing = output_of(Command::new("nm").args(["-DS", "--defined-only"]).arg(library));
    let row = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, size, kind, name] => Some((name.into(), "BDRV".contains(kind).then(|| size.into()))),
        _ => None,
    };
    listing.lines().filter_map(row).collect()
}
