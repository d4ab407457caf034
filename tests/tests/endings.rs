//! The end of a job: `MPI_Finalize`, sessions, `MPI_Abort` in a signal handler, and the time that a signal leaves.

use rankwire_tests::{Build, Job, Mpi, Running, fetch, scratch};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::{scope, sleep};
use std::time::Duration;

const SIGHUP: i32 = 1;
const SIGINT: i32 = 2;
const SIGUSR1: i32 = 10;
const SIGTERM: i32 = 15;

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    OneNode,
    ThreeNodes,
    Hydra,
    HydraOnTwoNodes,
}

/// Our launcher, and then Hydra.
type Layouts = [Layout; 2];
const ON_ONE_NODE: Layouts = [Layout::OneNode, Layout::Hydra];
const ACROSS_NODES: Layouts = [Layout::ThreeNodes, Layout::HydraOnTwoNodes];

/// Three ranks of a program in `tests/c/launch`, in a folder of their own.
fn job(program: &str, words: &str, layout: Layout) -> Job {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let folder = scratch(&format!("ending-{}", COUNT.fetch_add(1, Ordering::Relaxed)));
    let job = Job::c(format!("tests/c/launch/{program}.c")).args(words.split(' ')).ranks(3).current_dir(folder);
    let (job, hydra) = (job.deadline(Duration::from_secs(90)), || [fetch::mpich().join("bin/mpiexec")]);
    match layout {
        Layout::OneNode => job,
        Layout::ThreeNodes => job.flags(["--launcher", "fork", "-H", "a,b,c"]),
        Layout::Hydra => job.launcher(hydra()),
        Layout::HydraOnTwoNodes => job.launcher(hydra()).flags(["-launcher", "fork", "-hosts", "a:1,b:2"]),
    }
}

/// These jobs mostly sleep, so they run side by side.
fn side_by_side<T: Send>(cases: impl IntoIterator<Item = T>, check: impl Fn(T) + Sync) {
    scope(|scope| cases.into_iter().for_each(|case| _ = scope.spawn(|| check(case))));
}

fn finalize_waits_for_the_others_and_serves_them(layouts: Layouts) {
    for scene in ["file", "unwaited-sends", "unreceived-sends", "freed-receive", "cancel", "window", "open-session"] {
        side_by_side(layouts, |layout| _ = job("finalize", scene, layout).succeeds());
    }
}

#[test]
fn finalize_waits_for_connected_jobs_while_they_live() {
    let scenes = ["late-child", "late-parent", "disconnected-child"];
    side_by_side(scenes, |scene| _ = job("finalize", scene, Layout::OneNode).succeeds());
    let outcome = job("finalize", "dead-child", Layout::OneNode).run();
    assert!(outcome.status.success() && outcome.stderr.contains("killed by SIGKILL"), "{outcome}");
}

fn ranks_need_not_have_the_same_sessions(layouts: Layouts) {
    for scene in ["uneven", "slow-between", "last-messages", "unreceived"] {
        side_by_side(layouts, |layout| _ = job("sessions", scene, layout).succeeds());
    }
}

fn a_session_needs_only_the_ranks_that_it_talks_to(layout: Layout) {
    job("sessions", "absent", layout).succeeds();
    let errors = job("sessions", "in-vain", layout).fails();
    assert!(errors.contains("can never finish") && errors.contains("waiting for rank 2"), "{errors}");
}

#[test]
fn a_signal_handler_can_abort_whatever_is_held() {
    let program = Build::new("tests/c/launch/abort_in_handler.c");
    for mpi in [Mpi::rankwire(), Mpi::rankwire_abi()] {
        for held in ["lock", "shared-lock", "lock-elsewhere", "output", "allocator"] {
            let outcome = Job::built(&program, &mpi).arg(held).ranks(2).deadline(Duration::from_secs(30)).run();
            assert!(outcome.status.code() == Some(7) && outcome.stdout.starts_with("last words"), "{outcome}");
            assert!(outcome.stderr.starts_with("rank 0: MPI_Abort was called with the code 7\n"), "{outcome}");
        }
    }
}

/// The job, and the process of its last rank.
fn ready(job: Job) -> (Running, String) {
    let mut job = job.start();
    let last = job.wait_for("\n").trim().strip_prefix("ready ").expect("the first line").to_owned();
    (job, last)
}

#[track_caller]
fn assert_saves(job: Running, code: i32) {
    let outcome = job.wait();
    assert!(outcome.stdout.matches("saved").count() == 2 && outcome.status.code() == Some(code), "{outcome}");
    assert!(outcome.stderr.lines().all(|line| line.starts_with("mpiexec: ")), "{outcome}");
}

fn ranks_have_thirty_seconds_after_sigterm_though_one_has_died(layout: Layout) {
    let (job, _) = ready(job("checkpoint", "30 die", layout));
    job.signal(SIGTERM);
    assert_saves(job, 143);
}

fn jobs_end_well(layouts: Layouts) {
    scope(|scope| {
        scope.spawn(|| ranks_have_thirty_seconds_after_sigterm_though_one_has_died(layouts[0]));
        finalize_waits_for_the_others_and_serves_them(layouts);
        ranks_need_not_have_the_same_sessions(layouts);
        a_session_needs_only_the_ranks_that_it_talks_to(layouts[0]);
    });
}

#[test]
fn jobs_end_well_on_one_node() {
    jobs_end_well(ON_ONE_NODE);
}

#[test]
#[ignore = "needs UCX"]
fn jobs_end_well_across_nodes() {
    jobs_end_well(ACROSS_NODES);
}

#[test]
#[ignore = "needs UCX"]
fn ranks_save_their_state_however_the_signal_comes() {
    let saver = |how: &str| job("checkpoint", &format!("3 {how}"), Layout::ThreeNodes);
    side_by_side([(SIGHUP, "exit", 129), (SIGINT, "die", 130), (SIGUSR1, "exit", 3)], |(signal, how, code)| {
        // As a script's `mpirun &` starts it, whether or not the tests run under `nohup`.
        let (job, _) = ready(saver(how).wrapper(["env", "--default-signal=HUP", "--ignore-signal=INT,QUIT"]));
        job.signal(signal);
        assert_saves(job, code);
    });
    let terminate = |processes: &str| Job::new("sh").args(["-c", &format!("kill -TERM {processes}; true")]).run();
    side_by_side(["one rank", "every process", "wrappers"], |receiver| {
        let wrapper = if receiver == "wrappers" { &["sh", "-c", "\"$@\"; true", "sh"][..] } else { &[] };
        let (job, last) = ready(saver("die").rank_wrapper(wrapper));
        let everyone = job.descendants().into_iter().rev().chain([job.id()]).map(|id| id.to_string());
        terminate(&match receiver {
            "one rank" => last,
            "every process" => everyone.collect::<Vec<_>>().join(" "),
            _ => job.id().to_string(),
        });
        assert_saves(job, 143);
    });
}

#[test]
#[ignore = "needs UCX"]
fn a_second_signal_or_an_abort_or_the_deadline_ends_the_wait() {
    side_by_side([("10 die", true), ("10 abort", false), ("1000 die", false)], |(words, insists)| {
        let (mut job, _) = ready(job("checkpoint", words, Layout::ThreeNodes));
        job.signal(SIGTERM);
        if insists {
            job.wait_for("a second signal ends them at once");
            sleep(Duration::from_millis(100));
            job.signal(SIGTERM);
        }
        let outcome = job.wait();
        assert!(outcome.status.code() == Some(143) && !outcome.stdout.contains("saved"), "{outcome}");
    });
}
