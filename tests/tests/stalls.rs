//! Jobs that wait: those that can never finish are ended, doubtful ones are reported once, and the rest are left alone.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStderr, Stdio};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rankwire_tests::{Job, MockGpu, bin, scratch};

/// Longer than the library takes to end a job or to warn.
const LONG: Duration = Duration::from_secs(9);
const TWO_NODES: [&str; 4] = ["--launcher", "fork", "-H", "a:2,b:1"];

fn scene(words: &str, ranks: usize) -> Job {
    Job::c("tests/c/stall/wait.c").args(words.split(' ')).ranks(ranks).deadline(Duration::from_secs(60))
}

/// These jobs mostly sleep, so they run side by side.
fn side_by_side<T: Send>(cases: impl IntoIterator<Item = T>, check: impl Fn(T) + Sync) {
    scope(|scope| cases.into_iter().for_each(|case| _ = scope.spawn(|| check(case))));
}

#[track_caller]
fn assert_ended(job: Job, texts: &[&str]) -> String {
    let stderr = job.fails();
    assert_eq!(stderr.matches("can never finish").count(), 1, "{stderr}");
    assert!(texts.iter().all(|text| stderr.contains(text)), "{texts:?} should be in:\n{stderr}");
    let mut waits = stderr.split(" for ").filter_map(|rest| rest.split_once(" s, ")?.0.parse::<u32>().ok());
    assert!(waits.any(|seconds| (1..10).contains(&seconds)), "{stderr}");
    stderr
}

/// A job that goes on when its input is closed.
struct Held {
    launcher: Child,
    stderr: Lines<BufReader<ChildStderr>>,
}

impl Held {
    fn start(job: Job) -> Self {
        let mut command = job.flags(["--timeout", "90"]).command();
        let mut launcher = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { stderr: BufReader::new(launcher.stderr.take().unwrap()).lines(), launcher }
    }

    /// Reads one report, which ends by naming its switch.
    fn report(&mut self) -> String {
        let lines = self.stderr.by_ref().map(Result::unwrap).take_while(|line| !line.contains("RANKWIRE_STALL_CHECK"));
        lines.collect::<Vec<_>>().join("\n")
    }

    #[track_caller]
    fn finishes_with_no_more_said(mut self) {
        drop(self.launcher.stdin.take());
        let rest: Vec<_> = self.stderr.map(Result::unwrap).collect();
        assert!(self.launcher.wait().unwrap().success() && rest.is_empty(), "{rest:#?}");
    }
}

#[test]
fn a_wait_for_a_finalized_rank_ends_the_job_at_any_thread_level() {
    let cases = [
        ("receive", "MPI_Recv", "a message from rank 1 with tag 7 on MPI_COMM_WORLD"),
        ("receive threads", "MPI_Recv", "waiting for every rank to finalize"),
        ("any-source threads", "MPI_Recv", "a message from any rank with any tag"),
        ("send threads", "MPI_Send", "rank 1 to receive a message with tag 7"),
        ("probe threads", "MPI_Probe", "a message from rank 1 with tag 7"),
        ("barrier threads", "MPI_Barrier", "waiting for rank 1 on MPI_COMM_WORLD"),
        ("ibarrier threads", "MPI_Wait", "waiting for rank 1 on MPI_COMM_WORLD"),
        ("lone-close threads", "MPI_File_close", "waiting for rank 1 on the file /dev/null"),
        ("inside-finalize threads", "MPI_Recv", "rank 1: in MPI_Finalize"),
        ("joined threads", "MPI_Wait", "a message from rank 1 with tag 7"),
        ("beside-a-thread threads", "MPI_Recv", "a message from rank 1 with tag 7"),
    ];
    side_by_side(cases, |(words, call, text)| {
        _ = assert_ended(scene(words, 2), &[&format!("rank 0: in {call} "), text])
    });
}

#[test]
fn a_python_exception_on_one_rank_ends_the_job() {
    let texts = ["ValueError: the input is bad", "a message from rank 1 with tag 3 on MPI_COMM_WORLD"];
    assert_ended(Job::python("tests/python/exception.py").ranks(2), &texts);
}

#[test]
fn a_wait_for_a_dead_process_of_another_job_ends_the_job() {
    assert_ended(scene("dead-child threads", 1), &["a rank that has ended", "a message from rank 0 of job "]);
}

#[test]
fn ranks_that_wait_for_each_other_are_each_described() {
    let ring =
        ["from rank 1 with tag 10 on ring", "from rank 2 with tag 11 on ring", "from rank 0 with tag 12 on ring"];
    let mixed = ["rank 0: in MPI_Send", "in MPI_Barrier"];
    let cases = [("cycle", &ring[..]), ("cycle threads", &ring), ("mixed", &mixed)];
    side_by_side(cases, |(words, texts)| _ = assert_ended(scene(words, 3), texts));
}

#[test]
fn a_wait_on_very_many_communicators_is_judged_like_any_other() {
    assert_ended(scene("many", 2), &["rank 0: in MPI_Waitany", "; or 19997 more"]);
}

#[test]
fn a_spawned_job_that_waits_for_its_finalizing_parent_is_ended_alone() {
    let outcome = scene("orphan", 1).run();
    assert!(outcome.status.success() && outcome.stderr.contains("can never finish"), "{outcome}");
}

fn is_only_reported(job: Job, text: &str) {
    let mut job = Held::start(job);
    let report = job.report();
    assert!(report.contains("keeps waiting") && report.contains(text), "{report}");
    job.finishes_with_no_more_said();
}

#[test]
fn a_wait_that_another_thread_can_cancel_is_only_reported() {
    is_only_reported(scene("cancelled threads", 2), "rank 0: in MPI_Wait");
}

#[test]
fn a_stuck_job_is_left_to_its_own_watchdog() {
    let outcome = scene("watchdog", 2).run();
    assert_eq!(outcome.status.code(), Some(14), "{outcome}");
}

#[test]
fn a_stall_that_a_thread_or_a_gpu_could_end_is_reported_once() {
    let on_gpu = scene("gpu-work", 2).gpu(MockGpu::Cuda, 1);
    let mut jobs = [scene("rescue threads", 2), on_gpu].map(Held::start);
    let reports = jobs.each_mut().map(Held::report);
    for report in &reports {
        assert!(report.contains("keeps waiting") && report.contains("rank 1: in MPI_Recv"), "{report}");
    }
    let ways_out = ["default stream", "RANKWIRE_GPU_ORDER=none", "rankwire_gpu_order"];
    let names_them = reports.each_ref().map(|report| ways_out.iter().all(|text| report.contains(text)));
    assert_eq!(names_them, [false, true], "{reports:#?}");
    sleep(LONG);
    jobs.into_iter().for_each(Held::finishes_with_no_more_said);
}

#[test]
fn a_job_that_stalls_for_lack_of_credit_gets_more() {
    // It needs nine grants. Those that come with time alone, three seconds apart, would miss the deadline.
    scene("credit", 3).env("RANKWIRE_UNMATCHED_LIMIT", "64k").deadline(Duration::from_secs(24)).succeeds();
}

#[test]
fn long_waits_for_a_rank_outside_mpi_or_for_a_working_thread_print_nothing() {
    let unchecked = scene("rescue threads", 2).env("RANKWIRE_STALL_CHECK", "off");
    let jobs = [
        scene("relay", 3),
        scene("either", 3),
        scene("between-sessions", 2),
        scene("passed-on", 8),
        scene("slow-parent", 1),
        scene("late-parent", 2),
        scene("file-work", 2).current_dir(scratch("stalled-file")),
        scene("slow-operator threads", 2),
        unchecked,
    ]
    .map(Held::start);
    sleep(LONG);
    jobs.into_iter().for_each(Held::finishes_with_no_more_said);
}

#[test]
fn with_the_check_off_a_hopeless_job_runs_to_its_time_limit() {
    let outcome = scene("receive", 2).env("RANKWIRE_STALL_CHECK", "off").flags(["--timeout", "6"]).run();
    assert!(outcome.status.code() == Some(124) && !outcome.stderr.contains("never finish"), "{outcome}");
}

#[test]
#[ignore = "needs UCX"]
fn jobs_across_nodes_that_may_yet_finish_go_on() {
    let quiet = Held::start(scene("relay", 3).flags(TWO_NODES));
    side_by_side(
        [("cancelled threads", "rank 0: in MPI_Wait"), ("rescue threads", "rank 1: in MPI_Recv")],
        |(words, text)| {
            is_only_reported(scene(words, 3).flags(TWO_NODES), text);
        },
    );
    sleep(LONG);
    quiet.finishes_with_no_more_said();
}

#[test]
#[ignore = "needs UCX"]
fn a_wait_for_a_finalized_rank_on_another_node_ends_the_job() {
    assert_ended(scene("receive threads", 3).flags(TWO_NODES), &["a message from rank 2 with tag 7"]);
}

#[test]
#[ignore = "needs UCX"]
fn ranks_that_wait_for_each_other_across_nodes_end_the_job() {
    let texts = [
        "rank 0: in MPI_Recv for ",
        "waiting for every rank to finalize",
        "waiting for a message from rank 0 with tag 7 on MPI_COMM_WORLD",
    ];
    let report = assert_ended(scene("pair", 3).flags(TWO_NODES), &texts);
    assert!(!report.contains("for 0 s"), "{report}");
}

#[test]
fn status_shows_what_each_rank_of_a_running_job_does() {
    // No other test's job has five ranks in a chain.
    let job = Held::start(scene("relay", 5));
    let status = |flags: &[&str]| Job::new(bin("rankwire")).arg("status").args(flags).succeeds();
    let awaited = |rank| format!("a message from rank {rank} with tag 7 on MPI_COMM_WORLD");
    let is_settled = |text: &str| text.contains("rank 0: running") && (0..4).all(|rank| text.contains(&awaited(rank)));
    let start = Instant::now();
    while !status(&[]).split("job ").any(is_settled) {
        assert!(start.elapsed() < 6 * LONG, "{}", status(&[]));
        sleep(Duration::from_millis(200));
    }
    let json: serde_json::Value = serde_json::from_str(&status(&["--json"])).unwrap();
    let ours = json["jobs"].as_array().unwrap().iter().find(|job| job["ranks"][4]["awaited"] == awaited(3)).unwrap();
    assert!(
        ours["size"] == 5 && ours["ranks"][0]["state"] == "running" && ours["ranks"][4]["call"] == "MPI_Recv",
        "{ours}"
    );
    job.finishes_with_no_more_said();
}
