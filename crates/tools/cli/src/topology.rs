//! A host's CPUs, and the cores, caches, NUMA nodes and packages that they share.
//!
//! Each kind of unit is numbered in the order of the hardware's tree, as hwloc's logical indices are.

use rankwire_os::cpus;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// Names a made-up copy of `/sys/devices/system/cpu`, for tests.
const FOLDER_VARIABLE: &str = "RANKWIRE_INTERNAL_CPU_FOLDER";

/// From the largest down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    Machine,
    Package,
    Numa,
    L3,
    L2,
    L1,
    Core,
    Thread,
    /// A hardware thread too, but in the kernel's order.
    Cpu,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Thread {
    /// For each `Unit` down to `Thread`, a number that all the threads in one have. The last is the kernel's number.
    path: [usize; 8],
    /// Whether the launcher's own affinity includes it.
    is_allowed: bool,
}

impl Thread {
    fn number(&self) -> usize {
        self.path[Unit::Thread as usize]
    }

    /// What sysfs does not say is taken to be the simplest arrangement.
    fn read(root: &Path, number: usize, is_allowed: bool) -> Self {
        let folder = root.join(format!("cpu{number}"));
        let text = |file: &str| std::fs::read_to_string(folder.join(file)).unwrap_or_default();
        let first = |file: &str| text(file).split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok();
        let core = first("topology/thread_siblings_list").unwrap_or(number);
        let package = first("topology/core_siblings_list").unwrap_or(0);
        let mut caches = [core, core, package];
        for index in 0.. {
            let Some(level) = first(&format!("cache/index{index}/level")) else { break };
            if let Some(cache) = caches.get_mut(level.wrapping_sub(1)) {
                *cache = first(&format!("cache/index{index}/shared_cpu_list")).unwrap_or(*cache);
            }
        }
        let numa = numbered(&folder, "node").next().unwrap_or(0);
        Self { path: [0, package, numa, caches[2], caches[1], caches[0], core, number], is_allowed }
    }
}

/// The numbers in the names of a folder's entries `PREFIX0`, `PREFIX1` and so on.
fn numbered(folder: &Path, prefix: &str) -> impl Iterator<Item = usize> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(move |entry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok())
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Topology(Vec<Thread>);

impl Topology {
    /// Every CPU that this process could be bound to. It reads several files for each.
    pub fn of_this_host() -> Self {
        let mut threads: Vec<_> = match std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from) {
            Some(root) => numbered(&root, "cpu").map(|number| Thread::read(&root, number, true)).collect(),
            None => {
                // The kernel narrows a request for all CPUs to those of the cgroup.
                let allowed = cpus::allowed();
                let _ = cpus::bind(&Vec::from_iter(0..cpus::MAX_CPUS));
                let permitted = cpus::allowed();
                let _ = cpus::bind(&allowed);
                let root = Path::new("/sys/devices/system/cpu");
                permitted.into_iter().map(|number| Thread::read(root, number, allowed.contains(&number))).collect()
            }
        };
        threads.sort_by_key(|thread| thread.path);
        Self(threads)
    }

    /// The part that ranks use unless they are given CPUs by number.
    pub fn allowed(&self) -> Self {
        Self(self.0.iter().filter(|thread| thread.is_allowed).cloned().collect())
    }

    pub fn within(&self, cpus: &[usize]) -> Self {
        Self(self.0.iter().filter(|thread| cpus.contains(&thread.number())).cloned().collect())
    }

    pub fn cpus(&self) -> Vec<usize> {
        self.0.iter().map(Thread::number).collect()
    }

    /// The CPUs of each such unit.
    pub fn units(&self, unit: Unit) -> Vec<Vec<usize>> {
        let (mut units, mut indices) = (Vec::<Vec<usize>>::new(), HashMap::new());
        for thread in &self.0 {
            let id = *thread.path.get(unit as usize).unwrap_or(&thread.number());
            let index = *indices.entry(id).or_insert(units.len());
            units.resize_with(units.len().max(index + 1), Vec::new);
            units[index].push(thread.number());
        }
        if unit == Unit::Cpu {
            units.sort_unstable();
        }
        units
    }

    /// Two packages of two cores, each with its own L2 cache. The cores' second threads are CPUs 4 to 7.
    #[cfg(test)]
    pub fn example() -> Self {
        let thread = |number: usize| {
            let (core, package) = (number % 4, number % 4 / 2);
            Thread { path: [0, package, package, package, core, core, core, number], is_allowed: true }
        };
        Self([0, 4, 1, 5, 2, 6, 3, 7].map(thread).into())
    }
}
