//! `rankwire topo`, `doctor` and `bench`, with no GPU and on the mock drivers. No test looks at a speed.

use std::fs;

use rankwire_tests::{Build, Job, MockGpu, bin, confine, prefix, scratch};
use serde_json::{Value, json};

fn rankwire(words: &str) -> Job {
    Job::new(bin("rankwire")).args(words.split(' '))
}

#[track_caller]
fn report(job: Job) -> Value {
    let report: Value = serde_json::from_str(&job.arg("--json").succeeds()).unwrap();
    assert_eq!(report["format_version"], 1);
    report
}

/// The items of a list that have all of `wanted`'s fields.
fn matching<'a>(list: &'a Value, wanted: &Value) -> Vec<&'a Value> {
    let matches = |item: &&Value| wanted.as_object().unwrap().iter().all(|(name, value)| item[name] == *value);
    list.as_array().unwrap().iter().filter(matches).collect()
}

#[track_caller]
fn only(list: &Value, wanted: Value) -> &Value {
    let found = matching(list, &wanted);
    assert_eq!(found.len(), 1, "{wanted} in {list:#}");
    found[0]
}

fn with_nvml(name: &str, job: Job) -> Job {
    let folder = scratch(name);
    let library = Build::new("tests/c/tools/nvml.c").flags(["-shared", "-fPIC"]).without_mpi();
    fs::copy(library, folder.join("libnvidia-ml.so.1")).unwrap();
    job.library_folder(folder).env("CUDA_VISIBLE_DEVICES", "")
}

#[test]
fn topo_reads_a_captured_tree() {
    let tree = scratch("sysroot");
    let topo = rankwire("topo --sysroot").arg(&tree);
    assert!(topo.fails().contains("has no sys or proc folder"));
    fs::create_dir(tree.join("sys")).unwrap();
    assert!(topo.succeeds().contains("None found"));

    for (node, bus) in [(1, 7), (2, 10)] {
        let node = tree.join(format!("sys/class/kfd/kfd/topology/nodes/{node}"));
        fs::create_dir_all(node.join("io_links/0")).unwrap();
        fs::write(node.join("properties"), format!("simd_count 4\nlocation_id {}\n", bus << 8)).unwrap();
        fs::write(node.join("io_links/0/properties"), "type 2\nnode_to 0\nweight 20\n").unwrap();
    }
    assert!(topo.succeeds().contains("Weight (lower is nearer)\n        GPU0  GPU1\n  GPU0  .     40\n"));
    let topology = report(topo);
    only(&topology["gpus"], json!({"index": 0, "bus_id": "0000:07:00.0", "memory_bytes": null}));
    only(&topology["links"], json!({"from": 1, "to": 0, "type": "PCIE", "hops": 2, "weight": 40}));
}

#[test]
fn info_and_status_have_the_frame_of_every_report() {
    let info = report(rankwire("info").env("RANKWIRE_GPU", "no"));
    assert_eq!((&info["report"], &info["rankwire_version"]), (&json!("info"), &json!(env!("CARGO_PKG_VERSION"))));
    only(&info["settings"], json!({"name": "RANKWIRE_GPU", "value": "off", "default": "on"}));
    assert!(report(rankwire("status"))["jobs"].is_array());
}

#[test]
fn colour_and_progress_appear_only_on_a_terminal() {
    const BOLD: &str = "\x1b[1m";
    const PROGRESS: &str = "\r\x1b[Kbarrier on host memory";
    let bench = rankwire("bench barrier").env_remove("NO_COLOR");
    assert!(!bench.succeeds().contains('\x1b'));
    let in_terminal = bench.wrapper(["python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])"]);
    let shown = |printed: String| [BOLD, PROGRESS].map(|part| printed.contains(part));
    assert_eq!(shown(in_terminal.succeeds()), [true, true]);
    assert_eq!(shown(in_terminal.env("NO_COLOR", "1").succeeds()), [false, true]);
}

#[test]
fn topo_asks_nvml_and_the_drivers() {
    let topology = report(with_nvml("nvml topo", rankwire("topo")));
    only(&topology["gpus"], json!({"bus_id": "0000:a0:00.0", "power_watts": 71.5, "temperature_celsius": null}));
    only(&topology["links"], json!({"from": 0, "to": 1, "type": "NVLINK", "hops": 1, "peer_access": true}));
    only(&topology["links"], json!({"from": 3, "to": 2, "type": "NVLINK", "hops": 2}));
    only(&topology["links"], json!({"from": 1, "to": 2, "type": "PCIE", "peer_access": false}));

    let topology = report(rankwire("topo").gpu(MockGpu::Hip6, 2).env("MOCK_GPU_PROFILE", "one-way"));
    assert_eq!(matching(&topology["gpus"], &json!({"vendor": "AMD"})).len(), 2);
    only(&topology["links"], json!({"from": 0, "peer_access": true}));
    only(&topology["links"], json!({"from": 1, "peer_access": false}));
}

#[test]
fn doctor_passes_a_locked_down_machine_and_names_the_fallback() {
    let diagnosis = report(rankwire("doctor").wrapper([confine()]).env("PATH", prefix().join("bin")));
    assert_eq!(diagnosis["jobs_can_run"], true);
    for capability in ["launcher", "shared memory", "host messages", "first on the path"] {
        only(&diagnosis["checks"], json!({"capability": capability, "works": true}));
    }
    for capability in ["a core for each rank", "UCX", "CUDA driver", "ROCm driver"] {
        only(&diagnosis["checks"], json!({"capability": capability}));
    }
    let copy = only(&diagnosis["checks"], json!({"capability": "cross-process copy", "works": false}));
    assert!(copy["fallback"].is_string() && copy["remedy"].as_str().unwrap().contains("SYS_PTRACE"), "{copy}");
}

#[test]
fn doctor_notices_another_mpi_and_a_small_bar() {
    let folder = scratch("another mpi");
    fs::write(folder.join("mpirun"), "").unwrap();
    let printed = with_nvml("nvml doctor", rankwire("doctor")).env("PATH", &folder).succeeds();
    for part in
        ["another mpi/mpirun belongs to another MPI", "a BAR of 256 MiB for 16 GiB", "Resizable BAR", "Jobs can run."]
    {
        assert!(printed.contains(part), "{printed}");
    }
}

#[test]
fn doctor_fails_only_when_jobs_cannot_run() {
    let outcome = rankwire("doctor").env("RANKWIRE_GPU_ORDER", "fast").run();
    assert_eq!(outcome.status.code(), Some(1), "{outcome}");
    assert!(outcome.stdout.contains("RANKWIRE_GPU_ORDER=\"fast\" is not valid"), "{outcome}");
}

#[test]
fn doctor_reports_what_the_gpus_can_do() {
    let doctor = |driver, gpus, profile| report(rankwire("doctor").gpu(driver, gpus).env("MOCK_GPU_PROFILE", profile));
    let diagnosis = doctor(MockGpu::Cuda, 2, "corrupt:0-1");
    for capability in ["IPC", "GPU kernels"] {
        assert_eq!(
            matching(&diagnosis["checks"], &json!({"capability": capability, "works": true})).len(),
            2,
            "{diagnosis:#}"
        );
    }
    assert!(!matching(&diagnosis["checks"], &json!({"capability": "host registration", "works": true})).is_empty());
    only(&diagnosis["checks"], json!({"capability": "peer access", "subject": "1 of 2 pairs", "works": true}));
    only(&diagnosis["checks"], json!({"capability": "peer access", "fallback": "data is staged through the host"}));
    only(&diagnosis["gpus"], json!({"index": 1, "unified_addressing": true, "integrated": false}));

    let diagnosis = doctor(MockGpu::OldCuda, 1, "jetson");
    only(&diagnosis["checks"], json!({"capability": "host registration", "works": false}));
    only(&diagnosis["checks"], json!({"capability": "GPU messages", "works": true}));
    only(
        &doctor(MockGpu::Hip5, 1, "zeros")["checks"],
        json!({"capability": "IPC", "reason": "mapped memory reads as zeros"}),
    );
}

#[test]
fn bench_runs_every_benchmark_that_needs_no_gpu() {
    let results = report(rankwire("bench -n 3 --size 16").env("RANKWIRE_GPU", "off"));
    // Ten benchmarks at two sizes, and the barrier.
    assert_eq!(matching(&results["messages"], &json!({"ranks": 3, "memory": "host"})).len(), 21);
    assert_eq!(results["skipped"][0], "p2p: there is no GPU to use: RANKWIRE_GPU is off");

    let under_a_launcher = rankwire("bench pingpong --size 8").ranks(3).succeeds();
    assert_eq!(under_a_launcher.matches("pingpong: host memory, 3 ranks").count(), 1, "{under_a_launcher}");
}

#[test]
fn bench_refuses_bad_requests_before_it_works() {
    assert!(rankwire("bench --size 3X").fails().contains("use a size such as"));
    assert!(rankwire("bench --html /no/such/folder/report.html").fails().contains("cannot write /no/such/folder"));
    assert!(rankwire("bench --memory device").env("RANKWIRE_GPU", "off").fails().contains("there is no GPU to use"));
}

#[test]
fn bench_p2p_marks_denied_and_corrupting_pairs() {
    for driver in [MockGpu::Cuda, MockGpu::Hip6] {
        let p2p = rankwire("bench p2p --size 64K").gpu(driver, 4).env("MOCK_GPU_PROFILE", "deny:0-1,corrupt:2-3");
        let pairs = &report(p2p)["p2p"]["pairs"];
        let denied = only(pairs, json!({"gpu": 0, "peer": 1, "access": "denied", "copy_by_engine": null}));
        assert!(denied["copy_without_peer_access"]["wall_seconds"].is_f64());
        only(pairs, json!({"gpu": 2, "peer": 3, "access": "corrupts", "read_by_kernel": null}));
        let working = matching(pairs, &json!({"access": "works"}));
        assert_eq!(working.len(), 10, "{pairs:#}");
        for figure in ["copy_without_peer_access", "copy_by_engine", "copy_by_kernel", "read_by_kernel"] {
            assert!(working.iter().all(|pair| pair[figure]["event_seconds"].is_f64()), "{figure}");
        }
    }
}

#[test]
fn bench_on_gpus_writes_one_self_contained_page() {
    let page = scratch("bench page").join("report.html");
    let results = report(rankwire("bench --size 16 --html").arg(&page).gpu(MockGpu::Cuda, 2));
    assert_eq!(matching(&results["messages"], &json!({"memory": "device"})).len(), 21);
    for placement in ["replicated", "sharded", "peer", "host-mapped", "auto"] {
        assert!(only(&results["share"]["placements"], json!({"placement": placement}))["pass_seconds"].is_f64());
    }
    let html = fs::read_to_string(page).unwrap();
    for part in
        ["aria-label=\"GPU topology\"", "<table class=\"heat\">", "Collectives on device memory", "read-only cache"]
    {
        assert!(html.contains(part), "{part}");
    }
    assert!(["src=", "href=", "url(", "<script", "NaN"].iter().all(|part| !html.contains(part)));
}
