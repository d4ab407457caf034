//! Naming the limit behind a failed system call. The kernel's own words, such as "Try again", do not.

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use std::io::{self, Read};

/// `error`, with the limit that caused it and the way to raise that. Any other error is returned as it is.
pub fn named(error: impl Into<io::Error>) -> io::Error {
    let error = error.into();
    let cause = match Errno::from_io_error(&error) {
        Some(Errno::MFILE | Errno::TOOMANYREFS) => open_files(),
        Some(Errno::NFILE) => Some("the machine has too many open files: raise fs.file-max".into()),
        Some(Errno::FBIG) => file_size(),
        Some(Errno::NOMEM) => {
            mappings().or_else(address_space).or_else(|| Some("the machine or container is out of memory".into()))
        }
        _ => None,
    };
    with_cause(error, cause)
}

/// As [`named`], for `mmap`, which also fails when a program that has called `mlockall` may lock no more.
pub fn named_for_mapping(error: Errno) -> io::Error {
    if error == Errno::AGAIN { with_cause(error.into(), locked_memory()) } else { named(error) }
}

/// As [`named`], for starting a thread or a process. A thread whose stack cannot be mapped gives the same error as
/// one too many.
pub fn named_for_task(error: io::Error) -> io::Error {
    if Errno::from_io_error(&error) != Some(Errno::AGAIN) {
        return named(error);
    }
    let tasks = processes().unwrap_or("the container or the machine allows no more threads: raise pids.max".into());
    let causes =
        mappings().unwrap_or_else(|| address_space().map_or(tasks.clone(), |space| format!("{tasks}; or {space}")));
    with_cause(error, Some(causes))
}

/// The limits that are set, for a failure in another library that does not say what it lacked.
pub fn in_force() -> String {
    let limits = [mappings(), address_space(), locked_memory(), file_size(), open_files(), processes()];
    limits.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// Why a descriptor that was sent over a socket did not arrive.
pub fn open_files() -> Option<String> {
    getrlimit(Resource::Nofile).current.map(|most| format!("`ulimit -n` allows {most} open files"))
}

pub fn file_size() -> Option<String> {
    getrlimit(Resource::Fsize).current.map(|most| format!("`ulimit -f` allows files of {most} bytes"))
}

pub fn address_space() -> Option<String> {
    getrlimit(Resource::As).current.map(|most| format!("`ulimit -v` allows {most} bytes of address space"))
}

fn locked_memory() -> Option<String> {
    getrlimit(Resource::Memlock).current.map(|most| format!("`ulimit -l` allows {most} bytes of locked memory"))
}

fn processes() -> Option<String> {
    getrlimit(Resource::Nproc).current.map(|most| format!("`ulimit -u` allows {most} processes and threads"))
}

/// Only if the process has about as many as it may.
fn mappings() -> Option<String> {
    let most: usize = std::fs::read_to_string("/proc/sys/vm/max_map_count").ok()?.trim().parse().ok()?;
    // A buffer for the whole list would itself need a mapping.
    let (mut list, mut piece, mut count) = (std::fs::File::open("/proc/self/maps").ok()?, [0; 4096], 0);
    while let Ok(len @ 1..) = list.read(&mut piece) {
        count += piece[..len].iter().filter(|&&byte| byte == b'\n').count();
    }
    (count + 8 >= most).then(|| format!("the sysctl vm.max_map_count allows {most} mappings"))
}

fn with_cause(error: io::Error, cause: Option<String>) -> io::Error {
    match cause {
        Some(cause) => io::Error::new(error.kind(), format!("{error}: {cause}")),
        None => error,
    }
}
