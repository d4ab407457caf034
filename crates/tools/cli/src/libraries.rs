//! Making ranks run on Rankwire, whichever MPI they were linked with.
//!
//! `LD_LIBRARY_PATH` is enough for most programs. But a folder that a program or a library records in `DT_RPATH` comes
//! before it, as in conda's packages, and so does a `dlopen` by path. For those, the loader gets the audit module in
//! `spec/libraries/audit.c`. It slows every call between libraries before glibc 2.35, so it is left out where the
//! program shows that it is not needed.

use crate::prefix;
use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH};
use elf::{ElfStream, endian::AnyEndian};
use rankwire_settings::Settings;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::{Path, PathBuf};

const SETTING: &str = "RANKWIRE_REPLACE_MPI";
const AUDIT_MODULE: &str = "librankwire-audit.so";
const C_LIBRARIES: [&str; 4] = ["libmpi.so.12", "libmpich.so.12", "libmpi.so.40", "libmpi_abi.so.1"];

type Variables = BTreeMap<OsString, OsString>;

/// A bad value counts as the default here, and the rank's library then reports it.
fn is_on(variables: &Variables) -> bool {
    let mut settings = Settings::default();
    let _ = variables.get(OsStr::new(SETTING)).map(|value| settings.set(SETTING, &value.to_string_lossy()));
    settings.replace_mpi
}

pub fn prefer_ours(program: &Path, variables: &mut Variables) {
    let Some(ours) = prefix::library_folder().filter(|_| is_on(variables)) else { return };
    if ours != Path::new("/usr/lib") {
        prepend(variables, "LD_LIBRARY_PATH", &ours);
    }
    let search_path = variables.get(OsStr::new("LD_LIBRARY_PATH")).cloned().unwrap_or_default();
    if ours.join(AUDIT_MODULE).exists() && !finds_ours_unaided(program, &ours, &search_path) {
        prepend(variables, "LD_AUDIT", &ours.join(AUDIT_MODULE));
        // With an audit module, glibc's clean-up for Valgrind frees memory that it never allocated.
        let options = variables.entry("VALGRIND_OPTS".into()).or_default();
        *options = ["--run-libc-freeres=no ".as_ref(), options.as_os_str()].into_iter().collect();
    }
}

fn prepend(variables: &mut Variables, name: &str, first: &Path) {
    let list = variables.entry(name.into()).or_default();
    let others = std::env::split_paths(list).filter(|other| other != first && !list.is_empty());
    *list = std::env::join_paths([first.to_owned()].into_iter().chain(others)).unwrap_or(list.clone());
}

/// Whether the program links one of our libraries itself, and nothing leads it to a folder with other libraries that
/// could bring their own MPI.
fn finds_ours_unaided(program: &Path, ours: &Path, search_path: &OsStr) -> bool {
    let Some(Linking { needed, folders }) = Linking::read(program) else { return false };
    let has_another_mpi = |folder: PathBuf| folder != ours && C_LIBRARIES.iter().any(|name| folder.join(name).exists());
    needed.iter().any(|name| name.starts_with("libmpi") && ours.join(name).exists())
        && folders.iter().all(|folder| folder == ours)
        && !std::env::split_paths(search_path).any(has_another_mpi)
}

#[derive(Default)]
struct Linking {
    needed: Vec<String>,
    folders: Vec<PathBuf>,
}

impl Linking {
    /// `None` for a script or a static program.
    fn read(program: &Path) -> Option<Self> {
        let mut file = ElfStream::<AnyEndian, _>::open_stream(File::open(program).ok()?).ok()?;
        let entries: Vec<_> = file.dynamic().ok()??.iter().collect();
        let strings = *file.section_header_by_name(".dynstr").ok()??;
        let (strings, mut linking) = (file.section_data_as_strtab(&strings).ok()?, Self::default());
        for entry in entries {
            let (tag, offset) = (entry.d_tag, entry.d_val() as usize);
            match tag {
                DT_NEEDED => linking.needed.push(strings.get(offset).ok()?.into()),
                DT_RPATH | DT_RUNPATH => linking.folders.extend(std::env::split_paths(strings.get(offset).ok()?)),
                _ => {}
            }
        }
        Some(linking)
    }
}

/// `has_spoken` says that the rank has joined the job as MPICH does; otherwise it has ended without joining.
pub fn other_mpi_warning(program: &Path, variables: &Variables, has_spoken: bool) -> Option<String> {
    let remedy = format!("rebuild it with Rankwire's mpicc or mpifort, or set {SETTING}=off to allow this");
    let what = match has_spoken {
        _ if !is_on(variables) => return None,
        true => "uses another MPI, not Rankwire",
        false if has_own_open_mpi(program) => "has another MPI, not Rankwire, in which each rank is a job by itself",
        false => return None,
    };
    Some(format!("{what}. One that is static or has another name cannot be replaced: {remedy}"))
}

/// For a program that never spoke to the launcher: whether it has an Open MPI that we could not replace.
fn has_own_open_mpi(program: &Path) -> bool {
    let ours = prefix::library_folder().unwrap_or_default();
    let needed = Linking::read(program).unwrap_or_default().needed;
    if let Some(name) = needed.iter().find(|name| name.starts_with("libmpi.so")) {
        return !ours.join(name).exists();
    }
    // The name of its file of messages. It is put together here so that this program does not hold it.
    let mark = ["help-mpi", "runtime.txt"].join("-");
    let is_small = program.metadata().is_ok_and(|file| file.len() < 1 << 28);
    is_small && std::fs::read(program).is_ok_and(|bytes| memchr::memmem::find(&bytes, mark.as_bytes()).is_some())
}
