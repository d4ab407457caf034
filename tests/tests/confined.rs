//! Locked-down machines. Each is made in namespaces of the test's own, and the job must agree with nothing on stderr.

use rankwire_tests::{Build, Job, Suite, confine, prefix};

const AS_NOBODY: [&str; 4] = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];

/// Cross-process copy is asked for, so that whatever denies it is felt.
fn workload() -> Job {
    Job::c("tests/c/confined/workload.c").ranks(3).env("RANKWIRE_SINGLE_COPY", "on")
}

#[track_caller]
fn agrees(job: Job) {
    assert_eq!(job.succeeds(), "3 ranks agree\n");
}

/// What rank 1 says under `--explain`.
fn explanation(job: Job) -> String {
    let outcome = job.flags(["--explain"]).run();
    assert!(outcome.status.success(), "{outcome}");
    let block = outcome.stderr.split("rankwire: ").find(|block| block.starts_with("rank 1 of 3"));
    block.unwrap_or_else(|| panic!("{outcome}")).into()
}

/// Runs the job after `script`, in a mount namespace and a UTS namespace of its own.
fn after(script: &str, job: Job) -> Job {
    job.wrapper(["unshare", "--mount", "--uts", "sh", "-ec", &format!("{script}; exec \"$@\""), "sh"])
}

/// Another user may not be able to reach the repository, so this gives it the installed tree and `program` under /mnt.
fn as_nobody(program: &str, arguments: &[&str]) -> Job {
    let (built, tree) = (Build::new(program).with(&rankwire_tests::Mpi::rankwire()), prefix());
    let script = format!(
        "mount -t tmpfs none /mnt; cp {built:?} /mnt/program; mkdir /mnt/tree; mount --bind {tree:?} /mnt/tree; cd /"
    );
    let job = Job::new("/mnt/program").args(arguments).launcher(["/mnt/tree/bin/mpiexec"]).wrapper(AS_NOBODY);
    after(&script, job.library_folder("/mnt/tree/lib").env("HOME", "/nonexistent"))
}

#[test]
fn programs() {
    Suite::area("confined").run();
}

#[test]
fn explain_names_each_path_and_its_bytes() {
    let said = explanation(workload().env("RANKWIRE_SINGLE_COPY", "off"));
    let line =
        said.lines().find_map(|line| line.strip_prefix("  to rank 2: ")?.strip_suffix(" bytes by shared memory"));
    assert!(line.is_some_and(|bytes| bytes.parse::<u64>().unwrap() > 2 << 20), "{said}");
    assert!(said.contains("cross-process copy with rank 0: no (RANKWIRE_SINGLE_COPY is off); instead: "), "{said}");
}

#[test]
fn cross_process_copy_is_denied_from_the_start() {
    agrees(workload().wrapper([confine()]));
    let said = explanation(workload().wrapper([confine()]));
    assert_eq!(said.matches("with rank 0: no (process_vm_readv: Operation not permitted").count(), 1, "{said}");
    assert!(said.contains("SYS_PTRACE") && !said.contains("by cross-process copy"), "{said}");
}

#[test]
fn cross_process_copy_is_denied_halfway() {
    agrees(workload().arg("0"));
    let said = explanation(workload().arg("1"));
    assert!(said.contains("by cross-process copy") && said.contains("Operation not permitted"), "{said}");
}

/// With a core for each rank, it is the sender that copies an exchange.
#[test]
fn cross_process_copy_is_denied_to_a_sender() {
    for arguments in [&["0"][..], &["1", "writes"]] {
        assert_eq!(workload().ranks(2).args(arguments).succeeds(), "2 ranks agree\n");
    }
}

#[test]
#[ignore = "needs valgrind"]
fn memcheck_sees_that_a_long_receive_has_written_its_buffer() {
    let job = Job::c("tests/c/confined/fresh_buffers.c").ranks(2).env("RANKWIRE_SINGLE_COPY", "on");
    job.rank_wrapper(["valgrind", "--quiet", "--error-exitcode=9"]).succeeds();
}

#[test]
#[ignore = "needs root, to make namespaces"]
fn dev_shm_and_the_root_may_be_of_no_use() {
    for script in [
        "mount -t tmpfs -o size=4k none /dev/shm",
        "mount -t tmpfs -o size=64k none /dev/shm; head -c 65536 /dev/zero > /dev/shm/full",
        "mount -t tmpfs -o ro none /dev/shm",
        "mount -t tmpfs none /dev; mknod -m 666 /dev/null c 1 3",
        "for point in $(findmnt -rno TARGET); do mount -o remount,bind,ro $point 2> /dev/null || :; done; test ! -w /tmp",
    ] {
        agrees(after(script, workload()));
    }
}

#[test]
#[ignore = "needs root, to make namespaces"]
fn the_user_is_not_root_and_has_no_home() {
    agrees(as_nobody("tests/c/confined/workload.c", &[]).ranks(3));
}

#[test]
#[ignore = "needs root, to make namespaces"]
fn another_user_can_use_neither_a_name_nor_a_port() {
    let (program, name) = ("tests/c/comm/service.c", format!("private-{}", std::process::id()));
    let mut server = Job::c(program).args(["serve", &name]).ranks(1).start();
    let announced = server.wait_for("\n");
    let port = announced.trim().strip_prefix("serving ").unwrap();
    assert!(as_nobody(program, &["call", &name]).fails().contains("the name is unknown"));
    assert!(as_nobody(program, &["call", &name, port]).fails().contains("belongs to another user"));
    assert_eq!(Job::c(program).args(["call", &name]).succeeds(), "met 1\n");
}

#[test]
#[ignore = "needs root, to make namespaces"]
fn each_rank_has_its_own_namespaces() {
    for flags in ["--pid --fork --mount-proc", "--map-root-user", "--net", "--map-root-user --pid --fork --net --ipc"] {
        agrees(workload().rank_wrapper(["unshare"].into_iter().chain(flags.split(' '))));
    }
}

#[test]
#[ignore = "needs root, to make namespaces"]
fn there_is_no_network_no_known_host_name_and_no_ssh() {
    let job = workload().wrapper(["env", "PATH=/nonexistent"]).wrapper(["unshare", "--net"]);
    agrees(after("echo nowhere.invalid > /proc/sys/kernel/hostname", job));
}

#[test]
fn the_kernel_is_old() {
    let old_kernel = Build::new("tests/c/confined/old_kernel.c").without_mpi();
    agrees(workload().wrapper([&old_kernel]));
    Job::c("tests/c/comm/spawn.c").ranks(1).wrapper([&old_kernel]).succeeds();
}

#[test]
fn a_limit_on_memory_is_an_error_and_no_signal() {
    for limit in ["--as=1000000000", "--fsize=200000000"] {
        agrees(workload().wrapper(["prlimit", limit]));
    }
    Job::c("tests/c/confined/no_memory.c").arg("1500").ranks(2).wrapper(["prlimit", "--as=1000000000"]).succeeds();
    let stderr = workload().wrapper(["prlimit", "--fsize=4096"]).fails();
    assert!(stderr.contains("ulimit -f") && !stderr.contains("SIG"), "{stderr}");
}

#[test]
fn rings_shrink_to_fit_a_limit_on_file_size() {
    for (ranks, bytes) in [(16, 100 << 20), (3, 30 << 20)] {
        let job = workload().ranks(ranks).wrapper(["prlimit", &format!("--fsize={bytes}")]);
        assert_eq!(job.succeeds(), format!("{ranks} ranks agree\n"));
    }
    Job::c("tests/c/launch/act.c").arg("idle").ranks(48).wrapper(["prlimit", "--fsize=30000000"]).succeeds();
}

/// Each limit is lowered step by step, so that the first thing to fail is a different one each time.
#[test]
fn a_job_under_any_limit_works_or_names_it() {
    let lower = |flag: &str, name: &str, limits: &[u64]| {
        let outcomes =
            limits.iter().map(|limit| workload().rank_wrapper(["prlimit", &format!("--{flag}={limit}")]).run());
        let failures: Vec<_> = outcomes.filter(|outcome| !outcome.is_clean()).collect();
        assert!(!failures.is_empty() && failures.len() < limits.len(), "{flag}: {} failed", failures.len());
        for outcome in failures {
            assert!(!outcome.timed_out && outcome.stderr.contains(name), "{outcome}");
        }
    };
    lower("nofile", "ulimit -n", &[64, 9, 8, 7, 6, 5]);
    lower("fsize", "ulimit -f", &[1 << 30, 4 << 20, 1 << 20, 300 << 10, 4096]);
}

#[test]
fn a_limit_that_is_met_later_is_named() {
    for (limit, name) in [
        ("address-space", "ulimit -v"),
        ("mappings", "vm.max_map_count"),
        ("threads", "ulimit -u"),
        ("locked", "ulimit -l"),
    ] {
        let said = Job::c("tests/c/launch/limits.c").arg(limit).ranks(1).succeeds();
        assert!(said.contains(name), "{limit}: {said}");
    }
}

#[test]
#[ignore = "needs root, to make namespaces"]
fn a_tight_cpu_quota_makes_waiting_ranks_sleep() {
    let version_1 =
        "echo 1:cpu,cpuacct:/ > own; mkdir cpu; echo 50000 > cpu/cpu.cfs_quota_us; echo 100000 > cpu/cpu.cfs_period_us";
    for files in [version_1, "echo 0::/ > own; echo 50000 100000 > cpu.max"] {
        // Each rank sees a made-up tree, and its own made-up place in it.
        let script = format!(
            "mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup; {files}; mount --bind own /proc/$$/cgroup; exec \"$@\""
        );
        let said = explanation(workload().rank_wrapper(["unshare", "--mount", "sh", "-ec", &script, "sh"]));
        assert!(said.contains("a quota of 0.50 CPUs); instead: waiting ranks sleep at once"), "{said}");
    }
}
