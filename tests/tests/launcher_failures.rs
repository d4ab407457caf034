//! A job that goes wrong ends, says why, and leaves no process behind.

use rankwire_tests::{Job, Running};
use std::time::{Duration, Instant};

const ACT: &str = "tests/c/launch/act.c";
const SIGINT: i32 = 2;
const SIGKILL: i32 = 9;
const SIGUSR1: i32 = 10;

/// Runs a job that would wait for ever but for the launcher, and checks its status and its one line.
#[track_caller]
fn ends(job: Job, code: i32, rank: usize, reason: &str) -> String {
    let outcome = job.env("RANKWIRE_STALL_CHECK", "off").run();
    let said: Vec<_> = outcome.stderr.lines().filter(|line| line.starts_with("mpiexec:")).collect();
    let [line] = said[..] else { panic!("{outcome}") };
    assert!(line.starts_with(&format!("mpiexec: rank {rank} on ")) && line.ends_with(reason), "{outcome}");
    assert_eq!(outcome.status.code(), Some(code), "{outcome}");
    outcome.stdout
}

#[test]
fn the_first_failure_is_named() {
    let act = |args: &[&str]| Job::c(ACT).args(args).ranks(3);
    assert_eq!(ends(act(&["crash"]), 139, 2, "was killed by SIGSEGV"), "last words\n");
    ends(act(&["exit", "0"]), 1, 2, "exited without calling MPI_Finalize");
    ends(act(&["exit", "3"]), 3, 2, "exited with code 3 without calling MPI_Finalize");
    ends(act(&["abort", "7"]), 7, 2, "aborted the job with code 7");
}

#[test]
fn a_failure_after_finalizing_lets_the_others_finish() {
    assert_eq!(ends(Job::c(ACT).arg("fail-afterwards").ranks(2), 5, 1, "exited with code 5"), "finished\n");
}

#[test]
fn a_wrapper_script_cannot_hide_a_failure() {
    let wrapped = |script, args: &[&str]| Job::c(ACT).args(args).ranks(2).rank_wrapper(["sh", "-c", script, "sh"]);
    ends(wrapped("\"$@\"; sleep 1000", &["exit", "0"]), 1, 1, "ended without calling MPI_Finalize");
    ends(
        wrapped("[ $PMI_RANK = 1 ] || exec \"$@\"", &["hello"]),
        1,
        1,
        "without calling MPI_Init, which rank 0 called",
    );
}

#[test]
fn a_job_ends_at_its_time_limit() {
    let outcome = Job::new("sleep").arg("1000").ranks(2).flags(["--timeout", "0.2"]).run();
    let report = "mpiexec: the job reached its time limit of 0.2 s\n  ranks 0-1: has not started MPI\n";
    assert!(outcome.status.code() == Some(124) && outcome.stderr.starts_with(report), "{outcome}");
}

/// Two ranks that ignore polite signals, each with an orphaned grandchild in a session of its own.
fn stubborn_job() -> (Running, Vec<u32>) {
    let script = "trap '' INT TERM; (setsid sleep 1000 &); echo up $PMI_RANK; exec sleep 1000";
    let mut job = Job::new("sh").args(["-c", script]).ranks(2).start();
    job.wait_for("up 0");
    job.wait_for("up 1");
    let processes = job.descendants();
    assert_eq!(processes.len(), 5, "a node, two ranks and two orphans");
    (job, processes)
}

#[track_caller]
fn assert_all_end(processes: &[u32]) {
    let is_alive =
        |id: &u32| std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    let start = Instant::now();
    while processes.iter().any(is_alive) {
        assert!(start.elapsed() < Duration::from_secs(30), "some of {processes:?} survived");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn nothing_survives_an_interrupted_or_a_killed_launcher() {
    for (signal, code) in [(SIGINT, Some(130)), (SIGKILL, None)] {
        let (mut job, processes) = stubborn_job();
        job.signal(signal);
        if signal == SIGINT {
            job.wait_for("a second signal");
            job.signal(signal);
        }
        assert_eq!(job.wait().status.code(), code);
        assert_all_end(&processes);
    }
}

#[test]
fn nothing_survives_a_killed_node() {
    let (job, processes) = stubborn_job();
    Job::new("sh").args(["-c", &format!("kill -KILL {}", processes[0])]).succeeds();
    assert!(job.wait().stderr.starts_with("mpiexec: lost host "));
    assert_all_end(&processes);
}

#[test]
fn a_user_signal_reaches_the_ranks() {
    let script = "trap 'echo caught; exit' USR1; echo up; while sleep 0.05; do :; done";
    let mut job = Job::new("sh").args(["-c", script]).ranks(1).start();
    job.wait_for("up");
    job.signal(SIGUSR1);
    let outcome = job.wait();
    assert!(outcome.is_clean() && outcome.stdout == "up\ncaught\n", "{outcome}");
}

#[test]
fn a_launcher_that_cannot_be_talked_to_is_an_error() {
    for (variables, hint) in [
        (&[("SLURM_NTASKS", "4"), ("SLURM_STEP_ID", "0")][..], "srun --mpi=pmi2"),
        (&[("OMPI_COMM_WORLD_SIZE", "2")], "OMPI_COMM_WORLD_SIZE=2"),
        (&[("PMI_FD", "99"), ("PMI_RANK", "0"), ("PMI_SIZE", "2")], "PMI_FD=99 is not an open socket"),
        (&[("RANKWIRE_INTERNAL_LAUNCHER", "0:0:0:old")], "another version of Rankwire"),
    ] {
        let job = variables.iter().fold(Job::c(ACT).arg("hello"), |job, (name, value)| job.env(name, value));
        let errors = job.fails();
        assert!(errors.contains(hint), "{errors}");
    }
    let batch_script = Job::c(ACT).arg("hello").env("SLURM_NTASKS", "4").env("SLURM_PROCID", "0");
    assert_eq!(batch_script.succeeds(), "0 of 1, 1 here, program 0\n");
}
