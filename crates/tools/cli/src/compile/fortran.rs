//! What Fortran needs beyond C. A compiled module belongs to one compiler, so the tree holds the modules' source, and
//! each user's cache holds them compiled, in a folder for each compiler and version of the source.

use crate::prefix;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The default is the first of these on the `PATH`.
pub const COMPILERS: [&str; 5] = ["gfortran", "flang", "flang-new", "nvfortran", "ifx"];
const ARCHIVE: &str = "rankwire_modules";

pub fn default_compiler() -> &'static str {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_on_path = |name: &&str| std::env::split_paths(&path).any(|folder| folder.join(name).is_file());
    COMPILERS.into_iter().find(is_on_path).unwrap_or(COMPILERS[0])
}

pub struct Compiler {
    words: Vec<OsString>,
    version: String,
}

impl Compiler {
    pub fn ask(words: &[OsString]) -> io::Result<Self> {
        let output = Command::new(&words[0]).args(&words[1..]).arg("--version").env("LC_ALL", "C").output()?;
        Ok(Self { words: words.into(), version: String::from_utf8_lossy(&output.stdout).into() })
    }

    fn is_gnu(&self) -> bool {
        self.version.contains("GNU Fortran")
    }

    /// A program with `mpif.h` passes buffers of many types to one procedure, which gfortran refuses since version 10.
    pub fn flag_for_choice_buffers(&self) -> Option<&'static str> {
        let (_, number) = self.version.lines().next().filter(|_| self.is_gnu())?.split_once(") ")?;
        (number.split('.').next()?.parse::<u32>().ok()? >= 10).then_some("-fallow-argument-mismatch")
    }

    /// The library of the modules' own code, beside them. `libmpifort` has it under gfortran's names already.
    pub fn archive(&self) -> Option<&'static str> {
        (!self.is_gnu()).then_some(ARCHIVE)
    }

    /// The folder with the compiled modules. It appears whole, by a rename, so the lock only saves work.
    pub fn modules(&self) -> io::Result<PathBuf> {
        let has_known_descriptors =
            self.is_gnu() || ["flang version", "flang-new version"].iter().any(|words| self.version.contains(words));
        let name = if has_known_descriptors { "modules.f90" } else { "modules-by-address.f90" };
        let source = prefix::root().join("share/rankwire").join(name);
        let mut hasher = DefaultHasher::new();
        (&self.words, &self.version, fs::read(&source).map_err(about(&source))?).hash(&mut hasher);
        let key = format!("{:016x}", hasher.finish());

        let in_home = std::env::home_dir().map(|home| home.join(".cache"));
        let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute()).or(in_home);
        let cache =
            cache.map(|cache| cache.join("rankwire")).filter(|cache| cache.join(&key).is_dir() || is_writable(cache));
        let folder = cache.map_or_else(temporary_cache, Ok)?.join(key);
        if !folder.is_dir() {
            let lock = File::create(folder.with_extension("lock")).map_err(about(&folder))?;
            // Some file systems have no locks.
            let _ = lock.lock();
            if !folder.is_dir() {
                self.compile(&source, &folder)?;
            }
        }
        Ok(folder)
    }

    fn compile(&self, source: &Path, folder: &Path) -> io::Result<()> {
        let work = tempfile::tempdir_in(folder.with_file_name("")).map_err(about(folder))?;
        // A relative path to the compiler must not depend on the folder in which it runs.
        let is_path = self.words[0].as_encoded_bytes().contains(&b'/');
        let program = if is_path { std::path::absolute(&self.words[0])? } else { self.words[0].clone().into() };
        let mut compiler = Command::new(program);
        run(compiler.args(&self.words[1..]).args(["-c", "-fPIC", "-o", "modules.o"]).arg(source), work.path())?;
        if self.archive().is_some() {
            run(Command::new("ar").args(["rcs", &format!("lib{ARCHIVE}.a"), "modules.o"]), work.path())?;
        }
        fs::rename(work.path(), folder)
            .or_else(|error| if folder.is_dir() { Ok(()) } else { Err(about(folder)(error)) })
    }

    /// Copies the modules into the tree, for builds that use pkg-config and no wrapper.
    pub fn install_modules(&self) -> io::Result<()> {
        if !self.is_gnu() {
            return Err(io::Error::other("only gfortran's modules work without the wrapper's flags"));
        }
        let include = prefix::root().join("include");
        for file in self.modules()?.read_dir()?.flatten().filter(|file| file.path().extension() == Some("mod".as_ref()))
        {
            let (new, installed) =
                (include.join(format!(".installing-{}", std::process::id())), include.join(file.file_name()));
            fs::copy(file.path(), &new).and_then(|_| fs::rename(&new, &installed)).map_err(about(&installed))?;
        }
        Ok(())
    }
}

fn is_writable(folder: &Path) -> bool {
    fs::create_dir_all(folder).is_ok() && rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok()
}

/// For a user with no home to write to. What it holds is linked into programs, so it must be the user's alone.
fn temporary_cache() -> io::Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let folder = std::path::absolute(std::env::temp_dir())?.join(format!("rankwire-cache-{user}"));
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(about(&folder))?;
    match fs::symlink_metadata(&folder)? {
        found if found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0 => Ok(folder),
        _ => Err(io::Error::other(format!("others can write to {}; set XDG_CACHE_HOME", folder.display()))),
    }
}

fn run(command: &mut Command, folder: &Path) -> io::Result<()> {
    let output = command.current_dir(folder).output().map_err(about(Path::new(command.get_program())))?;
    if output.status.success() {
        return Ok(());
    }
    let messages = String::from_utf8_lossy(&output.stderr).lines().take(20).collect::<Vec<_>>().join("\n");
    Err(io::Error::other(format!("{command:?} failed:\n{messages}")))
}

fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("{}: {error}", path.display()))
}
