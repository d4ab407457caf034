//! Which CPUs this process may use, and how they are arranged.

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use std::fs::read_to_string;
use std::io;

/// CPU numbers are below this.
pub const MAX_CPUS: usize = CpuSet::MAX_CPU;

/// The CPUs that the calling thread may run on, in order. Empty if the kernel will not say.
pub fn allowed() -> Vec<usize> {
    sched_getaffinity(None).map(|set| (0..MAX_CPUS).filter(|&cpu| set.is_set(cpu)).collect()).unwrap_or_default()
}

/// Confines the calling thread to `cpus`. It allocates nothing, so it may run between `fork` and `exec`.
pub fn bind(cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().filter(|&&cpu| cpu < MAX_CPUS).for_each(|&cpu| set.set(cpu));
    Ok(sched_setaffinity(None, &set)?)
}

/// The CPU that the calling thread is on now.
pub fn current() -> usize {
    sched_getcpu()
}

/// Where a hardware thread sits. What sysfs does not say is taken to be the simplest arrangement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    pub number: usize,
    /// The lowest CPU number on the same core.
    pub core: usize,
    pub package: usize,
    pub numa_node: usize,
}

impl Cpu {
    pub fn describe(number: usize) -> Self {
        let folder = format!("/sys/devices/system/cpu/cpu{number}");
        let first_number = |file: &str| leading_number(&read_to_string(format!("{folder}/topology/{file}")).ok()?);
        let numa_node = std::fs::read_dir(&folder)
            .into_iter()
            .flatten()
            .flatten()
            .find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok());
        Self {
            number,
            core: first_number("thread_siblings_list").unwrap_or(number),
            package: first_number("physical_package_id").unwrap_or(0),
            numa_node: numa_node.unwrap_or(0),
        }
    }
}

/// The size in bytes of the first CPU's cache at level 2 or 3.
pub fn cache_size(level: u32) -> Option<usize> {
    let text = read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{level}/size")).ok()?;
    leading_number(&text).map(|kib| kib << 10)
}

/// Whether the machine has one NUMA node. A kernel that knows of none has no list.
pub fn has_uniform_memory() -> bool {
    static IS_UNIFORM: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        !read_to_string("/sys/devices/system/node/online").is_ok_and(|list| list.contains([',', '-']))
    });
    *IS_UNIFORM
}

fn leading_number(text: &str) -> Option<usize> {
    text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_thread_runs_where_it_was_put() {
        let last = *allowed().last().unwrap();
        let seen = std::thread::spawn(move || bind(&[last]).map(|()| (allowed(), current())));
        assert_eq!(seen.join().unwrap().unwrap(), (vec![last], last));
    }

    #[test]
    fn lists_and_sizes_give_their_first_number() {
        assert_eq!(["3,67\n", "8-9\n", "512K\n", "-1\n"].map(leading_number), [Some(3), Some(8), Some(512), None]);
    }
}
