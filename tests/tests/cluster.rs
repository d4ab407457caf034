//! Jobs across test hosts, and under other projects' launchers. `tests/cluster/with-hosts` says what the hosts are.

use rankwire_tests::{Build, Job, MockGpu, Mpi, Running, Suite, fetch, prefix, root, scratch};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const ACT: &str = "tests/c/launch/act.c";
const TWO_BY_TWO: &str =
    "0 of 4, 2 here, program 0|1 of 4, 2 here, program 0|2 of 4, 2 here, program 0|3 of 4, 2 here, program 0";

/// Ranks of two clusters would starve each other on a small machine.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

struct Cluster {
    front: Running,
    folder: PathBuf,
    _alone: MutexGuard<'static, ()>,
}

impl Cluster {
    fn start(name: &str) -> Self {
        Self::start_by(Self::script("with-hosts"), name)
    }

    fn script(name: &str) -> Job {
        Job::new(root().join("tests/cluster").join(name))
    }

    fn start_by(script: Job, name: &str) -> Self {
        let (_alone, folder) = (ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner), scratch(name));
        let job = script.arg(&folder);
        let mut front = job.args(["sh", "-c", "echo ready; exec sleep infinity"]).start();
        front.wait_for("ready");
        Self { front, folder, _alone }
    }

    /// Moves a job to the host `front`.
    fn on_front(&self, job: Job) -> Job {
        let enter = format!("exec nsenter --target {} --net --mount --uts env -C \"$PWD\" \"$@\"", self.front.id());
        job.wrapper(["sh", "-c", &enter, "sh"]).env("SLURM_CONF", "/run/slurm.conf")
    }

    /// Puts half of a job's ranks on each host.
    fn spread(&self, job: Job, ranks: usize) -> Job {
        self.on_front(job.ranks(ranks).flags(["-hosts", &format!("a:{0},b:{0}", ranks.div_ceil(2))]))
    }

    fn shell(&self, script: &str) {
        self.on_front(Job::new("sh").args(["-c", script]).current_dir(&self.folder)).succeeds();
    }

    /// Starts an endless job, and returns it with the processes on the hosts that are its own.
    fn endless_job(&self) -> (Running, Vec<u32>) {
        let before = self.front.descendants();
        let mut job = self.spread(Job::c(ACT).arg("for-ever"), 4).env("RANKWIRE_HOST_TIMEOUT", "3").start();
        job.wait_for("running");
        let is_ours =
            |id: &u32| !before.contains(id) && command_line(*id).is_some_and(|line| !line.starts_with("sshd"));
        let processes: Vec<_> = self.front.descendants().into_iter().filter(is_ours).collect();
        assert!(processes.len() >= 6, "two nodes and four ranks: {processes:?}");
        (job, processes)
    }
}

/// Nothing, once the process has ended.
fn command_line(id: u32) -> Option<String> {
    std::fs::read_to_string(format!("/proc/{id}/cmdline")).ok().filter(|line| !line.is_empty())
}

#[track_caller]
fn assert_all_end(processes: &[u32]) {
    let start = Instant::now();
    while let Some(line) = processes.iter().copied().find_map(command_line) {
        assert!(start.elapsed() < Duration::from_secs(30), "{line:?} survived");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
fn sorted(job: Job) -> String {
    let output = job.succeeds();
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    lines.join("|")
}

fn hydra() -> PathBuf {
    fetch::mpich().join("bin/mpiexec")
}

#[test]
#[ignore = "needs root, sshd and UCX"]
fn a_profile_covers_both_hosts() {
    let (job, cluster) = (Job::c("tests/c/tools/profiled.c").arg("late"), Cluster::start("profile"));
    let outcome = cluster.spread(job.flags(["--profile"]), 4).run();
    assert!(outcome.status.success() && outcome.stderr.contains("waited for rank 2 on b:"), "{outcome}");
}

#[test]
#[ignore = "needs root, sshd and UCX"]
fn a_crash_and_a_hang_on_another_host_show_where() {
    let cluster = Cluster::start("stacks");
    let program = Build::new("tests/c/tools/faults.c").flags(["-g"]);
    let scene = |name| cluster.spread(Job::built(&program, &Mpi::rankwire()).arg(name), 4);
    let report = scene("store").fails();
    assert!(report.contains("rank 3 on b was killed by SIGSEGV") && report.contains("    store at "), "{report}");

    let mut job = scene("compute").start();
    job.wait_for("stuck");
    let ask = Job::new(prefix().join("bin/rankwire")).args(["status", "--stacks"]);
    // The first host has only the launcher, and the second only a daemon.
    for asked in [ask.clone(), ask.wrapper(["ssh", "a"])] {
        let status = cluster.on_front(asked).succeeds();
        let texts = ["pids of ranks 0-1 on a: ", "pids of ranks 2-3 on b: ", "stack of rank 3:\n    compute at "];
        assert!(texts.iter().all(|text| status.contains(text)), "{status}");
    }
}

#[test]
#[ignore = "needs root, sshd and UCX"]
fn the_c_programs_pass_on_two_hosts() {
    let cluster = Cluster::start("programs");
    let suite = Suite::all().without("one-node").without("heavy");
    suite.run_on(&Mpi::rankwire(), 4, |job, ranks| cluster.spread(job, ranks));
}

#[test]
#[ignore = "needs root, sshd and UCX"]
fn the_c_programs_pass_on_two_hosts_under_hydra() {
    let (mpi, cluster) = (Mpi::rankwire().with_launcher([hydra()]), Cluster::start("hydra"));
    // The launcher matters only while a job starts and ends.
    let suite = Suite::all().only(&["comm", "p2p/sizes"]).without("one-node").without("heavy");
    suite.run_on(&mpi, 4, |job, ranks| cluster.spread(job, ranks));
}

#[test]
#[ignore = "needs root, sshd and UCX"]
fn the_suite_of_mpi4py_passes_on_two_hosts() {
    let (suite, cluster) = (Job::mpi4py_suite(), Cluster::start("mpi4py"));
    // The two files on datatypes are half of the suite's time, and each rank runs them by itself.
    let suite =
        suite.env("MPI4PY_TEST_SPAWN", "0").args(["-e", "spawn", "-e", "test_datatype", "-e", "test_util_dtlib"]);
    let outcome = cluster.spread(suite, 2).run();
    assert!(outcome.status.success() && outcome.stderr.contains("\nOK"), "{outcome}");
}

#[test]
#[ignore = "needs root, sshd, UCX and micromamba"]
fn each_ucx_works_and_installs_no_handlers() {
    let libraries = fetch::conda("ucx", &["ucx=1.22"]).join("lib");
    let cluster = Cluster::start("ucx");
    let suite = Suite::all().only(&["p2p/sizes", "p2p/ordering"]);
    suite.run_on(&Mpi::rankwire(), 4, |job, ranks| cluster.spread(job.library_folder(&libraries), ranks));
    let job = cluster.spread(Job::c(ACT).arg("no-handlers").env("RANKWIRE_STACKS", "off"), 2);
    job.succeeds();
    let explained = job.library_folder(libraries).flags(["--explain"]).run();
    assert!(explained.status.success() && explained.stderr.contains("UCX 1.22"), "{explained}");
}

/// In a few such jobs of a hundred, a rank exits while a UCX handshake with it is unfinished.
#[test]
#[ignore = "needs UCX"]
fn short_jobs_on_many_hosts_end_well() {
    let hosts = Vec::from_iter((0..16).map(|host| format!("h{host}"))).join(",");
    let job = Job::c("bench/hello.c").ranks(16).flags(["--launcher", "fork", "-H", &hosts]);
    (0..40).for_each(|_| assert_eq!(job.succeeds(), "16 of 16 ranks\n"));
}

#[test]
#[ignore = "needs UCX"]
fn a_ucx_conf_wins_and_the_transport_is_explained() {
    let folder = scratch("ucx-conf");
    let job = Job::c("tests/c/p2p/sizes.c").ranks(2).flags(["--launcher", "fork", "-H", "a,b", "--explain"]);
    let job = job.env("UCX_CONFIG_DIR", &folder);
    std::fs::write(folder.join("ucx.conf"), "UCX_NET_DEVICES=lo\n").unwrap();
    let explained = job.run();
    assert!(explained.status.success() && explained.stderr.contains("to other nodes by tcp/lo"), "{explained}");
    std::fs::write(folder.join("ucx.conf"), "UCX_TLS=self\n").unwrap();
    job.fails();
}

#[test]
#[ignore = "needs root, sshd and UCX"]
fn spawned_ranks_go_to_free_slots_or_to_the_hosts_named() {
    let cluster = Cluster::start("spawn");
    let hostfile = cluster.folder.join("hostfile");
    std::fs::write(&hostfile, "b\na\n").unwrap();
    let spawn = |args: &[&str]| Job::c("tests/c/comm/spawn_hosts.c").args(args);
    let on_a = |job: Job| cluster.on_front(job.ranks(1).flags(["-H", "a:2,b:2"]));
    assert_eq!(on_a(spawn(&["3"])).succeeds(), "a b b ");
    assert_eq!(on_a(spawn(&["2", "hostfile", hostfile.to_str().unwrap()])).succeeds(), "b a ");
    assert_eq!(cluster.on_front(spawn(&["2", "host", "b"])).succeeds(), "b b ");
    assert_eq!(on_a(Job::python("tests/python/futures.py")).succeeds(), "2470\n2470\n");
}

#[test]
#[ignore = "needs root, sshd and UCX"]
fn jobs_on_different_hosts_meet_by_a_name() {
    let cluster = Cluster::start("names");
    let names = cluster.folder.join("names");
    let job = |role: &str, hosts: &str| {
        let job = Job::c("tests/c/comm/service.c").args([role, "a service"]).env("RANKWIRE_NAME_FOLDER", &names);
        cluster.on_front(job.ranks(2).flags(["-H", hosts]))
    };
    for (servers, callers) in [("a:2", "b:2"), ("a,b", "b,front")] {
        let mut server = job("serve", servers).start();
        server.wait_for("serving");
        assert_eq!(job("call", callers).succeeds(), "met 2\n");
        let outcome = server.wait();
        assert!(outcome.is_clean() && outcome.stdout.ends_with("met 2\n"), "{outcome}");
    }
    assert!(job("call", "b:2").fails().contains("the name is unknown"));
    assert_eq!(names.read_dir().unwrap().count(), 0);
}

/// Runs jobs, each a line of the shell, in one virtual machine that has a software RDMA adapter.
#[cfg(target_arch = "x86_64")]
fn over_soft_roce(jobs: impl IntoIterator<Item = String>) -> String {
    let _alone = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let depends = Job::new("apt-cache").args(["depends", "linux-image-amd64"]).succeeds();
    let kernel = depends.split_whitespace().rfind(|word| word.starts_with("linux-image-")).unwrap();
    let kernel = fetch::debian_files("kernel", &[kernel]);
    let tools = fetch::debian_packages("qemu", &["qemu-system-x86", "busybox-static"]);
    let job = Job::new("bash").args(["-exc", &format!("export CHECK_SMALL=1\n{}", Vec::from_iter(jobs).join("\n"))]);
    let job = job.library_folder(fetch::conda("ucx", &["ucx=1.22"]).join("lib")).deadline(Duration::from_secs(900));
    let outcome = job.wrapper([root().join("tests/cluster/with-soft-roce"), tools, kernel]).run();
    let has_complained = ["UCX  WARN", "UCX  ERROR"].iter().any(|start| outcome.stdout.contains(start));
    assert!(outcome.status.success() && !has_complained, "{outcome}");
    outcome.stdout
}

/// The command that runs `tests/c/NAME.c` on two pretended hosts.
#[cfg(target_arch = "x86_64")]
fn command_for(name: &str, ranks: usize, flags: &str) -> String {
    let (launcher, program) =
        (prefix().join("bin/mpiexec"), Build::new(format!("tests/c/{name}.c")).with(&Mpi::rankwire()));
    format!("{launcher:?} --launcher fork -H a:{0},b:{0} -n {ranks} {flags} {program:?}", ranks.div_ceil(2))
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs Debian's archive and micromamba"]
fn messages_and_windows_need_no_cpu_at_the_other_end_over_soft_roce() {
    let jobs = [
        command_for("p2p/rdma", 2, "--explain"),
        command_for("p2p/woken", 2, ""),
        command_for("rma/stopped_target", 2, ""),
    ];
    let output =
        over_soft_roce(jobs.into_iter().chain([format!("{:?} doctor || true", prefix().join("bin/rankwire"))]));
    assert!(output.contains("to other nodes by rc_verbs/rxe0:1"), "{output}");
    assert!(output.split_once(" doctor").is_some_and(|(_, report)| report.contains("rc_verbs/rxe0:1")), "{output}");
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs Debian's archive and micromamba"]
fn the_c_programs_for_windows_pass_over_soft_roce() {
    let pairs = "atomics busy_target churn epochs errors finalized_target layouts lenient many shared short threads";
    let by_default = pairs.split(' ').map(|name| (name, 2)).chain([("lock_all", 3)]);
    // The software adapter lacks some atomics, so UCX uses none of them, and emulates them only when told to.
    let with_atomics = [("atomics", 4), ("epochs", 2), ("lock_all", 3), ("short", 2), ("threads", 2)];
    let command = |(name, ranks)| command_for(&format!("rma/{name}"), ranks, "");
    let jobs = by_default.map(command).chain(["export RANKWIRE_RDMA_WINDOWS=on".into()]);
    over_soft_roce(jobs.chain(with_atomics.map(command)));
}

#[test]
#[ignore = "needs UCX"]
fn the_network_wakes_a_sleeping_rank() {
    Job::c("tests/c/p2p/woken.c").ranks(2).flags(["--launcher", "fork", "-H", "a,b"]).succeeds();
}

#[test]
#[ignore = "needs UCX"]
fn locking_all_ranks_waits_for_them_together() {
    Job::c("tests/c/rma/lock_all.c").arg("silent").ranks(3).flags(["--launcher", "fork", "-H", "a,b,c"]).succeeds();
}

#[test]
fn only_a_job_on_several_nodes_needs_ucx() {
    let folder = scratch("no-ucx");
    std::fs::write(folder.join("libucp.so.0"), "not a library").unwrap();
    let job = Job::c(ACT).arg("idle").ranks(2).library_folder(folder);
    job.succeeds();
    assert!(job.flags(["--launcher", "fork", "-H", "a,b"]).fails().contains("install it with `apt install libucx0`"));
}

#[test]
#[ignore = "needs UCX"]
fn gpu_buffers_cross_nodes_in_messages_and_windows() {
    for program in ["tests/c/gpu/exchange.c", "tests/c/rma/on_gpu.c"] {
        Job::c(program).gpu(MockGpu::Cuda, 1).ranks(2).flags(["--launcher", "fork", "-H", "a,b"]).succeeds();
    }
}

#[test]
#[ignore = "needs UCX"]
fn calls_in_a_gpu_stream_cross_nodes() {
    for (program, arguments) in [("stream_messages", &["chain", "graphs"][..]), ("stream_collectives", &["3001"])] {
        let job = Job::c(format!("tests/c/gpu/{program}.c")).gpu(MockGpu::Cuda, 2).args(arguments);
        job.ranks(2).flags(["--launcher", "fork", "-H", "a,b"]).succeeds();
    }
}

#[test]
#[ignore = "needs PMIx"]
fn one_node_jobs_run_under_other_launchers() {
    let open_mpi = fetch::openmpi().join("bin/mpirun");
    let child = format!("'{}' hello", Build::new(ACT).with(&Mpi::rankwire()).display());
    for (launcher, flags) in
        [(hydra(), &[][..]), (hydra(), &["-pmi-port"]), (open_mpi, &["--allow-run-as-root", "--oversubscribe"])]
    {
        let act = |args: &[&str]| Job::c(ACT).launcher([&launcher]).flags(flags).args(args).ranks(2);
        assert_eq!(sorted(act(&["hello"])), "0 of 2, 2 here, program 0|1 of 2, 2 here, program 0");
        assert_eq!(sorted(act(&["system", &child])), "0 of 1, 1 here, program 0");
        assert_eq!(act(&["abort", "7"]).run().status.code(), Some(7));
    }
}

#[test]
#[ignore = "needs root, sshd, UCX and Slurm"]
fn jobs_run_under_slurm_as_an_ordinary_user() {
    check_slurm(&Cluster::start_by(Cluster::script("with-slurm"), "slurm"));
}

/// It has `--external-launcher` steps, and PMIx 5.
#[test]
#[ignore = "needs root, sshd, UCX, Slurm and Debian's archive"]
fn jobs_run_under_slurm_24_11_too() {
    let packages =
        ["slurmd", "slurmctld", "slurm-client", "slurm-wlm-basic-plugins", "libpmix2t64", "libhwloc15", "libc6"];
    let script =
        Cluster::script("with-slurm").env("SLURM_UNPACKED", fetch::debian_files_of("trixie", "slurm", &packages));
    let cluster = Cluster::start_by(script, "newer-slurm");
    assert!(cluster.on_front(Job::new("srun").arg("--version")).succeeds().contains(" 24.11."));
    check_slurm(&cluster);
}

fn check_slurm(cluster: &Cluster) {
    // The tree may lie in root's home, so the user gets it, and a folder to work in, under /run.
    let [act, spawn] = [ACT, "tests/c/comm/spawn_hosts.c"].map(|source| Build::new(source).with(&Mpi::rankwire()));
    let (tree, act, spawn) = (prefix().display().to_string(), act.display(), spawn.display());
    cluster.shell(&format!(
        "mkdir -m 777 /run/user && cp -rL '{tree}/bin/rankwire' '{act}' '{spawn}' /run/user && cp -a '{tree}/lib' /run/user"
    ));
    cluster.shell("cd /run/user && mkdir bin && mv rankwire bin && ln -s rankwire bin/mpirun");
    let as_user = |script: &str| {
        let user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "-C", "/run/user"];
        let job = Job::new("sh")
            .args(["-c", &format!("PATH=/run/user/bin:$PATH; export LD_LIBRARY_PATH=/run/user/lib; {script}")]);
        cluster.on_front(job.wrapper(user))
    };
    for script in [
        "srun -Q -N2 -n4 --mpi=pmi2 ./act hello",
        "srun -Q -N2 -n4 --mpi=pmix ./act hello",
        "salloc -Q -N2 -n4 mpirun ./act hello",
        "salloc -Q -N2 -n4 srun -N1 -n1 --mpi=pmix mpirun -n 4 ./act hello",
        "salloc -Q -N2 -n4 srun -N1 -n1 --mpi=none mpirun ./act hello",
        "SLURM_LABELIO=1 salloc -Q -N2 -n4 mpirun ./act hello",
        "salloc -Q -N1 -n2 : -N1 -n2 mpirun ./act hello",
    ] {
        assert_eq!(sorted(as_user(script)), TWO_BY_TWO, "{script}");
    }
    assert!(as_user("srun -Q -N2 -n4 --mpi=none ./act hello").fails().contains("Use srun --mpi=pmi2"));
    assert_eq!(as_user("salloc -Q -N2 -n4 mpirun -n 1 ./spawn_hosts 3").succeeds(), "a b b ");

    let cpus = Job::new("nproc").succeeds().trim().parse::<u32>().unwrap().min(2);
    let seen = ["a", "a", "b", "b"].map(|host| format!("{host} 0,1 {cpus} name")).join("|");
    for request in ["--ntasks-per-node=2 --gpus-per-task=1", "-n4 --gpus=4", "-n4 -c1 --gpus-per-node=2"] {
        let rank = "echo \\$(hostname) \\$CUDA_VISIBLE_DEVICES \\$(nproc) \\$SLURM_JOB_NAME";
        let batch = format!(
            "printf '#!/bin/sh\\nSRUN_CPUS_PER_TASK=1 mpirun sh -c \"%s\"' '{rank}' | sbatch -Q -J name -o out -N2 {request}"
        );
        let script = format!("{batch} >/dev/null && while squeue -h | grep -q .; do sleep 0.1; done; cat out");
        assert_eq!(sorted(as_user(&script)), seen, "{request}");
    }
}

#[test]
#[ignore = "needs root, sshd and UCX"]
fn words_streams_and_statuses_cross_ssh_unchanged() {
    let cluster = Cluster::start("ssh");
    let shell = |script| cluster.spread(Job::new("sh").args(["-c", script, "sh"]), 2);
    let text = "a  b 'c' \"d\" $HOME `e` \\ * é";
    let job = shell("printf '%s\\n' \"$(hostname) $1 $A $B\"").arg(text).env("A", text).flags(["-genv", "B", text]);
    assert_eq!(sorted(job), format!("a {text} {text} {text}|b {text} {text} {text}"));

    let input: String = (0..1_000_000).map(|number| format!("{number}\n")).collect();
    assert!(shell("cat").stdin(input.clone()).succeeds() == input);

    let outcome = shell("[ $PMI_RANK = 1 ] && exit 9; sleep 1000").run();
    assert_eq!((outcome.status.code(), &*outcome.stderr), (Some(9), "mpiexec: rank 1 on b exited with code 9\n"));

    let mut job =
        shell("exec 2>&1; trap 'echo caught $PMI_RANK; exit' TERM; echo up $PMI_RANK; sleep 1000 & wait").start();
    job.wait_for("up 0");
    job.wait_for("up 1");
    job.signal(15);
    assert_eq!(job.wait().stdout.matches("caught").count(), 2);

    let hostfile = cluster.folder.join("hostfile");
    std::fs::write(&hostfile, "\u{feff}# ours and one more\r\nfront\r\n\r\nb\tslots=2\r\nfront:1\r\n").unwrap();
    let job = Job::c(ACT).arg("hello").ranks(4).flags(["--hostfile".as_ref(), hostfile.as_os_str()]);
    assert_eq!(sorted(cluster.on_front(job)), TWO_BY_TWO);
}

#[test]
#[ignore = "needs root, sshd and UCX"]
fn the_launcher_opens_no_port_and_its_death_ends_every_rank() {
    let cluster = Cluster::start("killed");
    let (job, processes) = cluster.endless_job();
    assert_eq!(cluster.on_front(Job::new("ss").args(["-Hlntu"])).succeeds(), "");
    job.signal(9);
    assert_all_end(&processes);
}

#[test]
#[ignore = "needs root, sshd and UCX"]
fn a_lost_host_is_named_and_no_rank_is_left() {
    for fault in ["ip link set to-b down", "kill -KILL $(cat b.pid)"] {
        let cluster = Cluster::start("lost");
        let (job, processes) = cluster.endless_job();
        cluster.shell(fault);
        let outcome = job.wait();
        assert!(!outcome.status.success() && outcome.stderr.contains("host b"), "{outcome}");
        assert_all_end(&processes);
    }
}

#[test]
#[ignore = "needs root, sshd and UCX"]
fn a_host_that_cannot_take_part_is_named() {
    let cluster = Cluster::start("unusable");
    let job = cluster.spread(Job::new("sleep").arg("1000"), 2).env("RANKWIRE_HOST_TIMEOUT", "3");
    let other = job.clone().flags(["--prefix".as_ref(), cluster.folder.as_os_str()]);
    assert!(other.fails().contains("cannot start ranks on host "));
    cluster.shell(
        "mkdir bin; printf '#!/bin/sh\\necho Welcome; echo rankwire-node 0.0.1/0; cat' >bin/rankwire; chmod +x bin/*",
    );
    assert!(other.fails().contains(" has Rankwire \"0.0.1/0\", but this is "));
    // ssh reaches both, but they cannot reach each other.
    cluster.shell("for port in to-a to-b; do bridge link set dev $port isolated on; done");
    let errors = cluster.spread(Job::c(ACT).arg("idle"), 2).fails();
    assert!(
        errors.contains("cannot reach rank 1 on host b") || errors.contains("cannot reach rank 0 on host a"),
        "{errors}"
    );
    cluster.shell("ip link set to-b down");
    assert!(job.fails().contains("host b"));
}
