//! `--profile` and `--trace`: what is planted is named, counts are exact, and a job that ends badly leaves its reports.

use std::fs;
use std::path::Path;

use rankwire_tests::{Build, Job, MockGpu, Mpi, Outcome, bin, fetch, fortran, scratch};
use serde_json::{Value, json};

const SOURCE: &str = "tests/c/tools/profiled.c";

struct Reports {
    outcome: Outcome,
    profile: Value,
    trace: Value,
}

fn scene(name: &str, ranks: usize) -> Job {
    Job::c(SOURCE).arg(name).ranks(ranks)
}

fn read(file: &Path, outcome: &Outcome) -> Value {
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap_or_else(|error| panic!("{error}: {outcome}"))
}

/// By the variables, which work under any launcher.
fn watch(name: &str, job: Job) -> Reports {
    let [profile, trace] = ["profile", "trace"].map(|kind| scratch(&format!("{kind}-{name}")).join("report.json"));
    let outcome = job.env("RANKWIRE_PROFILE_JSON", &profile).env("RANKWIRE_TRACE", &trace).run();
    Reports { profile: read(&profile, &outcome), trace: read(&trace, &outcome), outcome }
}

impl Reports {
    fn call(&self, name: &str) -> &Value {
        self.profile["calls"].as_array().unwrap().iter().find(|call| call["name"] == name).unwrap_or(&Value::Null)
    }

    fn events(&self, phase: &str) -> Vec<&Value> {
        self.trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == phase).collect()
    }

    fn advice(&self) -> String {
        self.profile["advice"].to_string()
    }
}

#[test]
fn the_flags_name_a_late_rank() {
    let folder = scratch("profile-flags");
    let flags = ["--profile", "--profile-json", "a.json", "--profile-html", "a.html", "--trace", "b.json"];
    let outcome = scene("late", 4).flags(flags).current_dir(&folder).run();
    let sentence = "The others waited for rank 2 on ";
    assert!(
        outcome.status.success() && outcome.stderr.contains(sentence) && outcome.stderr.lines().count() < 20,
        "{outcome}"
    );
    assert!(fs::read_to_string(folder.join("a.html")).unwrap().contains(sentence));
    assert_eq!(read(&folder.join("a.json"), &outcome)["late_ranks"], json!([2]));
    assert!(read(&folder.join("b.json"), &outcome)["traceEvents"].is_array());
}

#[test]
fn uneven_work_and_a_chatty_pair_are_named_and_a_healthy_job_gets_no_advice() {
    let advice = watch("uneven", scene("uneven", 4)).advice();
    assert!(["uneven", "rank 2", "rank 3"].iter().all(|words| advice.contains(words)), "{advice}");
    let advice = watch("chatty", scene("chatty", 4)).advice();
    assert!(advice.contains("Ranks 1 and 3 exchanged 2000 of the job's 2040 messages, of 8 B"), "{advice}");
    assert_eq!(watch("healthy", Job::c(SOURCE).arg("healthy").ranks(2)).advice(), "[]");
}

#[test]
fn staged_gpu_data_is_named_with_its_cause() {
    let job = || Job::c("tests/c/gpu/exchange.c").arg("device").gpu(MockGpu::Cuda, 1).ranks(2);
    let advice = watch("staged", job().env("RANKWIRE_GPU_IPC", "off")).advice();
    assert!(advice.contains("staged through the host") && advice.contains("RANKWIRE_GPU_IPC"), "{advice}");
    assert!(!watch("not-staged", job()).advice().contains("staged"));
}

fn check_counts(reports: &Reports) {
    assert!(reports.outcome.status.success(), "{}", reports.outcome);
    for (name, count, bytes) in [
        ("MPI_Send", 7, 80),
        ("MPI_Recv", 5, 80),
        ("MPI_Isend", 2, 8000),
        ("MPI_Wait", 4, 0),
        ("MPI_Start", 6, 6),
        ("MPI_Allreduce", 2, 48),
        ("MPI_Alltoall", 2, 80),
        ("MPI_Scatter", 2, 8),
        ("MPI_Comm_rank", 2, 0),
    ] {
        let call = reports.call(name);
        assert!(call["count"] == count && call["bytes"] == bytes, "{name}: {call}");
    }
    assert_eq!(reports.profile["pairs"], json!([{"from": 0, "to": 1, "messages": 10, "bytes": 8083}]));
    assert_eq!(reports.profile["sizes"][2], json!({"least_bytes": 2048, "most_bytes": 4095, "messages": 2}));

    // Each arrow goes forward in time, from inside one slice to inside another.
    let time = |event: &Value, field: &str| event[field].as_f64().unwrap();
    let is_in_a_slice = |end: &Value| {
        let covers = |slice: &Value| (0.0..=time(slice, "dur")).contains(&(time(end, "ts") - time(slice, "ts")));
        reports
            .events("X")
            .into_iter()
            .any(|slice| slice["pid"] == end["pid"] && slice["tid"] == end["tid"] && covers(slice))
    };
    let (starts, ends) = (reports.events("s"), reports.events("f"));
    assert_eq!((starts.len(), ends.len(), reports.events("M").len()), (10, 10, 2));
    for (start, end) in starts.into_iter().zip(ends) {
        assert!(start["id"] == end["id"] && start["pid"] == 0 && end["pid"] == 1, "{start} {end}");
        assert!(time(start, "ts") < time(end, "ts") && is_in_a_slice(start) && is_in_a_slice(end), "{start} {end}");
    }
}

#[test]
fn counts_are_exact_on_each_interface() {
    for (name, mpi) in
        [("mpich", Mpi::rankwire()), ("abi", Mpi::rankwire_abi()), ("open-mpi", Mpi::rankwire_open_mpi())]
    {
        check_counts(&watch(name, Job::built(&Build::new(SOURCE), &mpi).arg("counted").ranks(2)));
    }
}

#[test]
#[ignore = "needs micromamba"]
fn counts_are_exact_under_another_launcher() {
    check_counts(&watch("hydra", scene("counted", 2).launcher([fetch::mpich().join("bin/mpiexec")])));
}

#[test]
fn pcontrol_marks_the_part_to_measure_also_with_no_launcher() {
    for (name, job, barriers) in [("marked", scene("marked", 2), 6), ("alone", Job::c(SOURCE).arg("marked"), 3)] {
        let reports = watch(name, job);
        assert!(
            reports.call("MPI_Barrier")["count"] == barriers && reports.call("MPI_Bcast").is_null(),
            "{}",
            reports.profile
        );
    }
}

#[test]
#[ignore = "needs pip"]
fn a_late_python_rank_is_named() {
    assert_eq!(watch("python", Job::python("tests/python/late_rank.py").ranks(3)).profile["late_ranks"], json!([1]));
}

#[test]
#[ignore = "needs gfortran"]
fn a_late_fortran_rank_is_named() {
    let reports = watch("fortran", fortran::program("profile", &bin("mpifort"), &["-O1"], "late", "F08").ranks(3));
    assert!(
        reports.profile["late_ranks"] == json!([1]) && reports.call("MPI_Barrier")["count"] == 3,
        "{}",
        reports.profile
    );
}

#[test]
fn a_job_that_ends_badly_leaves_its_reports() {
    for (how, flags, receives) in [("abort", &[][..], 1), ("hang", &["--timeout", "3"], 1), ("stall", &[], 2)] {
        let reports = watch(how, scene(how, 2).flags(flags));
        let receive = reports.call("MPI_Recv");
        assert!(!reports.outcome.status.success() && receive["count"] == receives, "{receive} {}", reports.outcome);
        assert!(receive["waiting_seconds"].as_f64().unwrap() > 0.1, "{receive}");
        assert!(reports.events("X").iter().any(|slice| slice["name"] == "MPI_Recv"), "{}", reports.trace);
    }
}

#[test]
fn a_trace_that_was_cut_says_so_and_the_counts_stay_exact() {
    let reports = watch("cut", scene("counted", 2).env("RANKWIRE_TRACE_LIMIT", "512"));
    assert!(reports.outcome.stderr.contains("the trace was cut"), "{}", reports.outcome);
    assert!(reports.trace["otherData"]["dropped_events"] != 0 && reports.call("MPI_Send")["count"] == 7);
}

#[test]
fn a_file_that_cannot_be_written_is_refused_before_the_job() {
    let outcome = Job::new("echo").arg("ran").ranks(1).flags(["--trace", "/nonexistent/trace.json"]).run();
    assert!(outcome.stdout.is_empty() && outcome.stderr.contains("cannot write /nonexistent/trace.json"), "{outcome}");
}
