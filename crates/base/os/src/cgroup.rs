//! The CPU quota and the memory limit that cgroups, version 1 or 2, put on this process.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

const ROOT: &str = "/sys/fs/cgroup";

/// Reads one group's limit, if it has one.
type Limit = fn(&Path) -> Option<f64>;

/// How many cores' worth of time this process's group may use, if it is limited.
pub fn cpu_quota() -> Option<f64> {
    quota_under(Path::new(ROOT), &membership())
}

/// How many bytes this process's group may use, if it is limited.
pub fn memory_limit() -> Option<u64> {
    memory_under(Path::new(ROOT), &membership())
}

fn membership() -> String {
    read_to_string("/proc/self/cgroup").unwrap_or_else(|_| "0::/".into())
}

fn quota_under(root: &Path, membership: &str) -> Option<f64> {
    tightest(root, membership, "cpu", [version_1, version_2])
}

fn memory_under(root: &Path, membership: &str) -> Option<u64> {
    fn bytes(file: PathBuf) -> Option<f64> {
        read_to_string(file).ok()?.trim().parse().ok()
    }
    let limits: [Limit; 2] =
        [|group| bytes(group.join("memory.limit_in_bytes")), |group| bytes(group.join("memory.max"))];
    tightest(root, membership, "memory", limits).map(|bytes| bytes as u64)
}

/// The tightest limit from our group up to the root. A container may see its own group as that root.
fn tightest(root: &Path, membership: &str, controller: &str, [version_1, version_2]: [Limit; 2]) -> Option<f64> {
    let limits = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, read) = match controllers {
            "" => (root.to_owned(), version_2),
            _ if controllers.split(',').any(|name| name == controller) => (root.join(controller), version_1),
            _ => return None,
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(|up| read(&mount.join(up))).reduce(f64::min)
    });
    limits.reduce(f64::min)
}

fn version_1(group: &Path) -> Option<f64> {
    let read = |name| read_to_string(group.join(name)).ok();
    share(&read("cpu.cfs_quota_us")?, &read("cpu.cfs_period_us")?)
}

fn version_2(group: &Path) -> Option<f64> {
    read_to_string(group.join("cpu.max")).ok()?.split_once(' ').and_then(|(quota, period)| share(quota, period))
}

/// No limit is spelt "max" or "-1", and neither parses.
fn share(quota: &str, period: &str) -> Option<f64> {
    Some(quota.trim().parse::<u64>().ok()? as f64 / period.trim().parse::<u64>().ok()?.max(1) as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota(files: &[(&str, &str)], membership: &str) -> Option<f64> {
        in_tree(files, |root| quota_under(root, membership))
    }

    fn in_tree<T>(files: &[(&str, &str)], read: impl Fn(&Path) -> T) -> T {
        let root = std::env::temp_dir().join(format!("cgroup-{}", crate::process::random()));
        for (name, text) in files {
            std::fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            std::fs::write(root.join(name), text).unwrap();
        }
        let found = read(&root);
        std::fs::remove_dir_all(root).unwrap();
        found
    }

    #[test]
    fn a_memory_limit_is_found_in_either_version() {
        let files =
            [("a/memory.max", "max\n"), ("memory.max", "1073741824\n"), ("memory/memory.limit_in_bytes", "4096\n")];
        let limits = in_tree(&files, |root| ["0::/a", "3:memory:/x", "4:cpu:/"].map(|line| memory_under(root, line)));
        assert_eq!(limits, [Some(1 << 30), Some(4096), None]);
    }

    #[test]
    fn the_tightest_ancestor_counts() {
        let files = [("a/b/cpu.max", "max 100000\n"), ("a/cpu.max", "150000 100000\n"), ("cpu.max", "400000 100000\n")];
        assert_eq!(quota(&files, "0::/a/b\n"), Some(1.5));
    }

    #[test]
    fn a_version_1_container_sees_its_group_at_the_root() {
        let files = [("cpu/cpu.cfs_quota_us", "50000\n"), ("cpu/cpu.cfs_period_us", "100000\n")];
        assert_eq!(quota(&files, "5:memory:/docker/x\n4:cpu,cpuacct:/docker/x\n"), Some(0.5));
    }

    #[test]
    fn no_limit_is_none() {
        let files = [("cpu/cpu.cfs_quota_us", "-1\n"), ("cpu/cpu.cfs_period_us", "100000\n")];
        assert_eq!(quota(&files, "4:cpu:/\n0::/\n"), None);
    }
}
