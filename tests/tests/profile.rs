//! `--profile` and `--trace`: what is planted is named, counts are exact, and a job that ends badly leaves its reports.

use std::fs;
use std::path::{Path, PathBuf};

use rankwire_tests::{Build, Job, MockGpu, Mpi, Outcome, bin, fetch, fortran, root, scratch};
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

#[test]
fn turns_on_a_gpu_and_waits_for_the_default_stream_are_named() {
    let job = |gpus| Job::c("tests/c/gpu/held_stream.c").gpu(MockGpu::Cuda, gpus).ranks(2);
    let advice = watch("turns", job(1)).advice();
    assert!(
        advice.contains("took turns on a GPU") && advice.contains("--mps") && !advice.contains("stream"),
        "{advice}"
    );
    let advice = watch("held", job(2).arg("held")).advice();
    assert!(advice.contains("default stream") && !advice.contains("on a GPU"), "{advice}");
    for (name, job) in [("own-gpus", job(2)), ("mps", job(1).env("MOCK_GPU_PROFILE", "mps"))] {
        let advice = watch(name, job).advice();
        assert!(!advice.contains("GPU"), "{advice}");
    }
}

#[test]
#[ignore = "needs root and UCX"]
fn tcp_beside_a_faster_network_is_named() {
    // In a mount namespace of its own, the host has only its own interfaces and whatever the test adds.
    let advice = |name: &str, adapter: &str| {
        let script =
            format!("cp -a /sys/class/net . && mkdir -p {adapter} && mount --bind . /sys/class && exec \"$@\"");
        let job = scene("late", 4).flags(["--launcher", "fork", "--host", "a:2,b:2"]).current_dir(scratch(name));
        watch(name, job.wrapper(["unshare", "--mount", "sh", "-c", &script, "sh"])).advice()
    };
    let beside = advice("beside-slingshot", "cxi/cxi0");
    assert!(beside.contains("went by TCP beside a faster network (this host has cxi0"), "{beside}");
    let alone = advice("only-ethernet", "net");
    assert!(alone.contains("rank 2") && !alone.contains("TCP"), "{alone}");
}

#[test]
fn calls_are_ranges_under_a_vendors_profiler() {
    let tool = Build::new("tests/c/tools/injection.c").flags(["-shared", "-fPIC"]).without_mpi();
    let job = || Job::c(SOURCE).arg("healthy");
    let (nsight, preloaded) = (job().env("NVTX_INJECTION64_PATH", &tool), job().env("LD_PRELOAD", &tool));
    let ranges =
        |kind| format!("{kind}(MPI_Sendrecv)\n{kind}(MPI_Allreduce)\n").repeat(10) + &format!("{kind}(MPI_Finalize)\n");
    for (kind, job) in [
        ("nvtx", nsight.clone()),
        ("nvtx", nsight.clone().env("RANKWIRE_PROFILE_JSON", scratch("ranges").join("profile.json"))),
        ("roctx", preloaded.clone().env("ROCPROF_MARKER_API_TRACE", "1")),
        ("roctx", preloaded.clone().env("ROCTRACER_DOMAIN", ":roctx:hip")),
    ] {
        let printed = job.succeeds();
        assert!(printed.ends_with(&ranges(kind)), "{printed}");
    }
    for job in [nsight.env("RANKWIRE_RANGES", "off"), preloaded, job().env("NVTX_INJECTION64_PATH", "/nonexistent")] {
        assert_eq!(job.succeeds(), "");
    }
}

#[test]
fn watching_changes_no_path_and_the_counters_see_collectives() {
    let trace = scratch("paths").join("trace.json");
    let counted = [&[][..], &["--explain"], &["--profile"], &["--trace", trace.to_str().unwrap()]].map(|flags| {
        let outcome = scene("paths", 2).flags(flags).run();
        assert!(outcome.status.success(), "{outcome}");
        outcome.stdout
    });
    assert!(counted.iter().all(|bytes| *bytes == counted[0]), "{counted:#?}");
}

#[test]
fn a_flood_of_small_messages_keeps_its_counts_and_its_one_long_wait() {
    let file = scratch("profile-flood").join("profile.json");
    let outcome = scene("flood", 2).env("RANKWIRE_PROFILE_JSON", &file).run();
    let reports = Reports { profile: read(&file, &outcome), trace: Value::Null, outcome };
    let receives = reports.call("MPI_Recv");
    assert!(receives["count"] == 100_001 && receives["bytes"] == 800_008, "{receives}");
    assert!(receives["waiting_seconds"].as_f64().unwrap() > 0.25, "{receives}");
    assert_eq!(reports.profile["pairs"], json!([{"from": 1, "to": 0, "messages": 100_001, "bytes": 800_008}]));
}

#[test]
fn a_spawned_job_has_reports_of_its_own() {
    let folder = scratch("profile-spawn");
    let outcome = scene("spawn", 2).flags(["--profile", "--profile-json", "run.json"]).current_dir(&folder).run();
    let titles = ["Profile of a spawned job of 3 ranks", "Profile of 2 ranks"];
    assert!(outcome.status.success() && titles.iter().all(|title| outcome.stderr.contains(title)), "{outcome}");
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    let barriers = |file: &PathBuf| {
        let calls = read(file, &outcome)["calls"].as_array().unwrap().clone();
        calls.iter().find(|call| call["name"] == "MPI_Barrier").unwrap()["count"].clone()
    };
    assert_eq!(files.iter().map(barriers).collect::<Value>(), json!([4, 3]), "{files:?}");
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

/// The scenes of `planted.py` and `planted.F90`. `places` are in the stacks of the crash and of the hang.
fn check_planted(language: &str, program: &Job, places: [&str; 2]) {
    let job = |scene: &str| program.clone().arg(scene).gpu(MockGpu::Cuda, 4).ranks(4);
    let watch = |scene: &str| watch(&format!("{language}-{scene}"), job(scene).env("RANKWIRE_GPU_IPC", "off"));
    let late = watch("late");
    assert!(late.profile["late_ranks"] == json!([2]) && late.outcome.status.success(), "{}", late.profile);
    assert!(watch("uneven").advice().contains("The work is uneven: 2 ranks are late"));
    let chatty = watch("chatty");
    let exchanges = chatty.call("MPI_Sendrecv");
    assert!(exchanges["count"] == 2000 && exchanges["bytes"] == 16000, "{exchanges}");
    assert!(chatty.advice().contains("Ranks 1 and 3 exchanged 2000 of the job's 2000 messages"), "{}", chatty.advice());
    assert!(watch("staged").advice().contains("staged through the host"));
    assert_eq!(watch("healthy").profile["late_ranks"], json!([]));

    let crash = job("crash").fails();
    assert!(crash.split_once("mpiexec: rank 2 on ").is_some_and(|(_, stack)| stack.contains(places[0])), "{crash}");
    let hang = job("hang").flags(["--timeout", "5"]).fails();
    let texts = [&format!("stack of rank 2:\n    {}", places[1]), "stack of ranks 0-1, 3:\n    MPI_Barrier\n"];
    assert!(texts.iter().all(|text| hang.contains(text)), "{hang}");
}

#[test]
#[ignore = "needs pip"]
fn what_is_planted_in_python_is_named() {
    check_planted("python", &Job::python("tests/python/planted.py"), ["    atoi in libc", "pause in libc"]);
}

#[test]
#[ignore = "needs gfortran"]
fn what_is_planted_in_fortran_is_named() {
    let flags = ["-g".into(), MockGpu::Cuda.folder().join("libcuda.so.1")];
    let program = fortran::program("profile", &bin("mpifort"), &flags, "planted", "F08");
    let source = root().join("tests/fortran/planted.F90");
    let place = |name: &str| {
        let line = fs::read_to_string(&source).unwrap().lines().position(|line| line.ends_with(&format!("! {name}")));
        format!("scenes::{name} at {}:{}", source.display(), line.unwrap() + 1)
    };
    check_planted("fortran", &program, [&place("crash"), &place("hang")]);
}

#[test]
fn a_job_that_ends_badly_leaves_its_reports() {
    for (how, flags, receives) in
        [("abort", &[][..], 1), ("crash", &[], 1), ("hang", &["--timeout", "3"], 1), ("stall", &[], 2)]
    {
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
