//! The CPU quota that cgroups, version 1 or 2, put on this process.

use std::fs::read_to_string;
use std::path::Path;

/// How many cores' worth of time this process's group may use, if it is limited.
pub fn cpu_quota() -> Option<f64> {
    quota_under(Path::new("/sys/fs/cgroup"), &read_to_string("/proc/self/cgroup").unwrap_or_else(|_| "0::/".into()))
}

/// The tightest quota from our group up to the root. A container may see its own group as that root.
fn quota_under(root: &Path, membership: &str) -> Option<f64> {
    let quotas = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, read): (_, fn(&Path) -> Option<f64>) = match controllers {
            "" => (root.to_owned(), version_2),
            _ if controllers.split(',').any(|name| name == "cpu") => (root.join("cpu"), version_1),
            _ => return None,
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(|up| read(&mount.join(up))).reduce(f64::min)
    });
    quotas.reduce(f64::min)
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
        let root = std::env::temp_dir().join(format!("cgroup-{}", crate::process::random()));
        for (name, text) in files {
            std::fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            std::fs::write(root.join(name), text).unwrap();
        }
        let quota = quota_under(&root, membership);
        std::fs::remove_dir_all(root).unwrap();
        quota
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
