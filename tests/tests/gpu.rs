//! Jobs with GPU buffers, on the mock drivers. `tests/gpu/run` runs the same programs on a real GPU.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use rankwire_tests::{Job, MockGpu, bin, root, scratch};

fn job(program: &str, driver: MockGpu, devices: usize, ranks: usize) -> Job {
    Job::c(format!("tests/c/gpu/{program}.c")).gpu(driver, devices).ranks(ranks)
}

/// The C name of every form of every function in the table that takes a message's buffer.
fn calls_with_buffers() -> BTreeSet<String> {
    const NOT_MESSAGES: [&str; 4] = ["MPI_T_", "MPI_Abi_", "MPIX_Info_", "MPIX_Section_"];
    let files = root().join("spec/functions").read_dir().unwrap();
    let table: String = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let mut calls = BTreeSet::new();
    for (name, rest) in table.lines().filter(|line| line.starts_with("MPI")).filter_map(|line| line.split_once('(')) {
        let (parameters, flags) = rest.split_once(')').unwrap();
        let takes_buffer = parameters.split(',').any(|parameter| parameter.ends_with(" buffer"));
        if !takes_buffer || NOT_MESSAGES.iter().any(|prefix| name.starts_with(prefix)) || name.contains("Shared_array")
        {
            continue;
        }
        let nonblocking = match name.strip_prefix("MPI_File_") {
            Some(verb) => format!("MPI_File_i{verb}"),
            None => {
                let letter = flags.split_once("nonblocking=").map_or("I", |(_, rest)| &rest[..1]);
                format!("MPI_{letter}{}", name[4..].to_lowercase())
            }
        };
        let forms = [
            ("", name.into()),
            ("nonblocking", nonblocking),
            ("persistent", format!("{name}_init")),
            ("enqueue", format!("MPIX_{}_enqueue", &name[4..])),
        ];
        for (_, form) in forms.into_iter().filter(|(flag, _)| flags.contains(flag)) {
            calls.extend(flags.contains("large").then(|| format!("{form}_c")));
            calls.insert(form);
        }
    }
    calls
}

fn sweep(driver: MockGpu, devices: usize, ranks: usize) {
    let made: BTreeSet<_> = job("sweep", driver, devices, ranks).succeeds().lines().map(String::from).collect();
    assert_eq!(made.symmetric_difference(&calls_with_buffers()).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn every_call_on_one_shared_gpu() {
    sweep(MockGpu::Cuda, 1, 3);
}

#[test]
fn every_call_on_hip_5() {
    sweep(MockGpu::Hip5, 1, 2);
}

#[test]
fn every_call_on_two_hip_6_gpus() {
    sweep(MockGpu::Hip6, 2, 2);
}

#[test]
fn every_kind_of_memory() {
    job("exchange", MockGpu::Cuda, 1, 2).succeeds();
}

/// Runs the exchange of device memory, and checks that the explanation has these phrases.
#[track_caller]
fn explains(job: Job, phrases: &[&str]) {
    let outcome = job.arg("device").flags(["--explain"]).env("RANKWIRE_INTERNAL_AWAIT_PROBES", "1").run();
    let text = format!("{}{}", outcome.stdout, outcome.stderr);
    assert!(outcome.status.success() && phrases.iter().all(|phrase| text.contains(phrase)), "{phrases:?}: {outcome}");
}

#[test]
fn four_gpus() {
    explains(job("exchange", MockGpu::Cuda, 4, 4), &["peer access"]);
    // Messages flow while the probes run.
    job("exchange", MockGpu::Cuda, 4, 4).arg("device").succeeds();
    let own_gpu_only = ["sh", "-c", "CUDA_VISIBLE_DEVICES=$((3 - PMI_RANK)) exec \"$@\"", "sh"];
    explains(job("exchange", MockGpu::Cuda, 4, 3).rank_wrapper(own_gpu_only), &["a hidden GPU"]);
}

#[test]
fn explaining_holds_no_message_back_for_a_probe_and_still_gives_its_verdict() {
    // Its verdict comes only once a rank has ended its messages, and so never if a message waits for it.
    let (folder, probe) =
        (scratch("late-probe"), "#!/bin/sh\nuntil [ -e done ]; do sleep 0.01; done\nexec \"$REAL\" \"$@\"\n");
    std::fs::write(folder.join("probe"), probe).unwrap();
    std::fs::set_permissions(folder.join("probe"), PermissionsExt::from_mode(0o755)).unwrap();
    let job = job("one_message", MockGpu::Cuda, 2, 2).flags(["--explain"]).current_dir(&folder);
    let outcome =
        job.env("RANKWIRE_INTERNAL_GPU_PROBE_PROGRAM", folder.join("probe")).env("REAL", bin("rankwire")).run();
    let verdict = "yes (copies and kernels moved a pattern both ways, after the last message had been staged)";
    assert!(outcome.status.success() && outcome.stderr.contains(verdict), "{outcome}");
}

#[test]
fn partitions_of_one_card_are_different_gpus() {
    explains(
        job("exchange", MockGpu::Hip6, 2, 2).env("MOCK_GPU_PROFILE", "partitions"),
        &["peer access for", "yes (copies"],
    );
}

#[test]
fn peer_access_is_proved_without_a_second_context() {
    let job = |profile: &str| {
        let job = job("exchange", MockGpu::Cuda, 3, 3).env("MOCK_GPU_PROFILE", profile);
        job.env("MOCK_GPU_LOCKS", scratch(&format!("contexts-{profile}")))
    };
    // A probe's failure would rule peer access out.
    let without_probe = |profile| job(profile).env("RANKWIRE_INTERNAL_GPU_PROBE_PROGRAM", "false");
    let proved_here = "yes (copies moved a pattern";
    explains(without_probe("nvlink"), &["yes (a direct link"]);
    explains(without_probe("nvlink,corrupt"), &["damaged the data"]);
    explains(without_probe("exclusive"), &[proved_here]);
    explains(without_probe("").env("MOCK_GPU_MEMORY", "100000000"), &[proved_here]);
    explains(job("full"), &[proved_here]);
}

#[test]
fn drivers_that_lack_something_or_lie() {
    for (driver, devices, profile, reason) in [
        (MockGpu::OldCuda, 1, "jetson", "CUDA_ERROR_NOT_SUPPORTED"),
        (MockGpu::Cuda, 1, "zeros", "reads as zeros"),
        (MockGpu::Cuda, 1, "open-fails:0", "cuIpcOpenMemHandle"),
        (MockGpu::Cuda, 1, "no-kernels", "cuModuleLoadData"),
        (MockGpu::Cuda, 2, "corrupt", "damaged the data"),
        (MockGpu::Hip6, 2, "corrupt:1-0", "damaged the data"),
        (MockGpu::Cuda, 2, "hang", "never finished"),
        (MockGpu::Cuda, 2, "one-way", "denies peer access"),
    ] {
        let job = job("exchange", driver, devices, 2).env("MOCK_GPU_PROFILE", profile);
        job.clone().arg("device").succeeds();
        explains(job, &[reason]);
    }
}

#[test]
fn memory_that_runs_out() {
    let job = || job("exchange", MockGpu::Cuda, 1, 2);
    explains(job().env("MOCK_GPU_PINNED", "0"), &["pinned memory"]);
    // The program's own two buffers take 13.6 MB.
    explains(job().env("MOCK_GPU_MEMORY", "14000000"), &["CUDA_ERROR_OUT_OF_MEMORY"]);
}

#[test]
fn each_capability_switched_off() {
    for (name, devices) in [("IPC", 1), ("PEER", 2), ("KERNELS", 1)] {
        let name = format!("RANKWIRE_GPU_{name}");
        explains(job("exchange", MockGpu::Cuda, devices, 2).env(&name, "off"), &[&name]);
    }
    let staged = job("exchange", MockGpu::Cuda, 1, 2).env("RANKWIRE_GPU_IPC", "off");
    explains(staged.env("RANKWIRE_GPU_REGISTER", "off"), &["RANKWIRE_GPU_REGISTER"]);
}

#[test]
fn the_mapping_cache() {
    job("cache", MockGpu::Cuda, 1, 2).succeeds();
    job("cache", MockGpu::Hip6, 1, 2).succeeds();
}

#[test]
fn a_huge_allocation_is_mapped_once_and_given_back() {
    job("arena", MockGpu::Cuda, 1, 2).arg("5").succeeds();
    job("arena", MockGpu::Hip6, 1, 2).arg("5").succeeds();
    let eight_gpus = job("arena", MockGpu::Cuda, 8, 8).env("MOCK_GPU_PROFILE", "nvlink");
    eight_gpus.arg("60").env("MOCK_GPU_MEMORY", (80u64 << 30).to_string()).succeeds();
}

#[test]
fn messages_and_graph_captures_survive_each_other() {
    for (driver, devices, first) in [(MockGpu::Cuda, 1, "0"), (MockGpu::Cuda, 2, "3"), (MockGpu::Hip6, 1, "1")] {
        job("capture", driver, devices, 2).arg(first).succeeds();
    }
}

#[test]
fn calls_on_host_memory_do_not_start_the_driver() {
    MockGpu::ALL.into_iter().for_each(|driver| drop(job("host_only", driver, 2, 2).succeeds()));
}

#[test]
fn the_drivers_state_stays_the_programs() {
    job("driver_state", MockGpu::Cuda, 1, 2).succeeds();
    job("driver_state", MockGpu::Hip6, 1, 2).succeeds();
    job("driver_state", MockGpu::Cuda, 1, 2).env("RANKWIRE_GPU_ORDER", "none").succeeds();
}

#[test]
fn managed_memory_on_a_jetson() {
    for driver in [MockGpu::OldCuda, MockGpu::Cuda] {
        job("managed", driver, 1, 2).env("MOCK_GPU_PROFILE", "jetson").succeeds();
    }
}

#[test]
fn virtual_memory_on_the_host() {
    job("host_located", MockGpu::Cuda, 2, 2).succeeds();
}

#[test]
fn pitches_that_the_driver_refuses() {
    let job = job("managed", MockGpu::Cuda, 1, 1).env("MOCK_GPU_PROFILE", "strict-pitch");
    job.env("RANKWIRE_GPU_KERNELS", "off").succeeds();
}

#[test]
fn a_staged_send_frees_its_cells_however_it_ends() {
    job("staging_cells", MockGpu::Cuda, 1, 2).succeeds();
}

#[test]
fn what_a_call_waits_for() {
    MockGpu::ALL.into_iter().for_each(|driver| drop(job("order", driver, 1, 2).succeeds()));
    job("order", MockGpu::Cuda, 3, 3).succeeds();
    for driver in [MockGpu::Cuda, MockGpu::OldCuda, MockGpu::Hip6] {
        job("order", driver, 1, 2).arg("none").env("RANKWIRE_GPU_ORDER", "none").succeeds();
    }
}

#[test]
fn the_same_bits_on_host_and_gpu() {
    job("bits", MockGpu::Cuda, 1, 3).succeeds();
    job("bits", MockGpu::Cuda, 2, 4).succeeds();
}

#[test]
fn a_rank_outside_mpi_holds_nobody_up() {
    job("absent", MockGpu::Cuda, 1, 4).succeeds();
}

/// On one GPU that the ranks share through MPS.
fn with_mps(program: &str, ranks: usize) -> Job {
    job(program, MockGpu::Cuda, 1, ranks).env("MOCK_GPU_PROFILE", "mps")
}

#[test]
fn plain_calls_with_mps() {
    with_mps("exchange", 2).arg("device").succeeds();
    with_mps("absent", 4).succeeds();
    with_mps("order", 2).succeeds();
    with_mps("sweep", 2).args(["messages", "collectives", "windows"]).succeeds();
    with_mps("bits", 3).succeeds();
    explains(job("exchange", MockGpu::Cuda, 1, 2), &["mpirun --mps"]);
}

#[test]
fn short_calls_where_ranks_do_not_take_turns() {
    with_mps("proposals", 3).succeeds();
    with_mps("bursts", 3).arg("150").succeeds();
    job("bursts", MockGpu::Cuda, 2, 2).env("MOCK_GPU_PROFILE", "nvlink").arg("100").succeeds();
}

#[test]
fn calls_in_a_stream() {
    with_mps("streams", 2).succeeds();
    job("streams", MockGpu::Cuda, 1, 3).succeeds();
    job("streams", MockGpu::Hip6, 1, 2).succeeds();
}

#[test]
fn calls_in_a_stream_without_kernels() {
    job("streams", MockGpu::Cuda, 1, 2).arg("blocking").env("RANKWIRE_GPU_KERNELS", "off").succeeds();
    job("streams", MockGpu::OldCuda, 1, 2).arg("blocking").env("MOCK_GPU_PROFILE", "jetson").succeeds();
}

#[test]
fn messages_in_a_stream() {
    with_mps("stream_messages", 2).args(["chain", "graphs", "truncation", "new_buffers"]).succeeds();
}

#[test]
#[ignore = "needs several idle cores"]
fn every_message_in_a_stream() {
    with_mps("stream_messages", 3).succeeds();
    job("stream_messages", MockGpu::Hip6, 2, 2).succeeds();
}

#[test]
fn messages_in_a_stream_where_ranks_take_turns() {
    job("stream_messages", MockGpu::Cuda, 1, 2).succeeds();
}

#[test]
fn collectives_in_a_stream() {
    with_mps("stream_collectives", 2).arg("3001").succeeds();
    job("stream_collectives", MockGpu::Cuda, 1, 2).arg("5").succeeds();
    job("stream_collectives", MockGpu::Hip6, 2, 2).arg("5").succeeds();
}

#[test]
fn collectives_in_a_stream_on_eight_gpus() {
    job("stream_collectives", MockGpu::Cuda, 8, 8).env("MOCK_GPU_PROFILE", "nvlink").arg("5").succeeds();
}

#[test]
fn every_link_carries_its_share_and_no_more() {
    job("links", MockGpu::Cuda, 8, 8).env("MOCK_GPU_PROFILE", "nvlink").succeeds();
    job("links", MockGpu::Cuda, 3, 3).succeeds();
}

#[test]
fn a_failure_ends_a_waiting_kernel() {
    for arguments in [["dies", "message"], ["dies", "collective"], ["disagrees", "collective"]] {
        for job in [with_mps("stream_failure", 2), job("stream_failure", MockGpu::Cuda, 1, 2)] {
            let outcome = job.flags(["--enable-recovery"]).args(arguments).run();
            assert!(outcome.stderr.contains("the stream went on"), "{arguments:?}: {outcome}");
        }
    }
}

#[test]
fn a_fault_is_an_error_that_names_the_call() {
    for (rank, words) in [("0", "4"), ("1", "4"), ("0", "1000000"), ("1", "1000000"), ("all", "1000000")] {
        for call in ["send", "allreduce"] {
            let errors = job("fault", MockGpu::Cuda, 1, 2).args([rank, words, call]).fails();
            assert!(errors.contains(" cu") && errors.contains("failed with CUDA_ERROR_ILLEGAL_ADDRESS"), "{errors}");
        }
    }
}

#[test]
fn the_benchmark_passes_its_own_checks() {
    for mode in ["cuda", "pool", "mixed"] {
        let bench = Job::c("bench/mpibench.c").gpu(MockGpu::Cuda, 1).ranks(2).env("MAX_BYTES", "262144");
        assert!(bench.args([mode, "stream", "halo", "allreduce", "alltoall"]).succeeds().contains("allreduce 262144"));
    }
}
