//! Jobs with GPU buffers, on the stand-in drivers. `tests/gpu/run` runs the same programs on a real GPU.

use std::collections::BTreeSet;

use rankwire_tests::{Job, StandIn, root};

fn job(program: &str, driver: StandIn, devices: usize, ranks: usize) -> Job {
    Job::c(format!("tests/c/gpu/{program}.c")).gpu(driver, devices).ranks(ranks)
}

/// The C name of every form of every function in the table that takes a message's buffer.
fn calls_with_buffers() -> BTreeSet<String> {
    const NOT_MESSAGES: [&str; 3] = ["MPI_T_", "MPI_Abi_", "MPIX_Info_"];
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
        let forms = [("", name.into()), ("nonblocking", nonblocking), ("persistent", format!("{name}_init"))];
        for (_, form) in forms.into_iter().filter(|(flag, _)| flags.contains(flag)) {
            calls.extend(flags.contains("large").then(|| format!("{form}_c")));
            calls.insert(form);
        }
    }
    calls
}

fn sweep(driver: StandIn, devices: usize, ranks: usize) {
    let made: BTreeSet<_> = job("sweep", driver, devices, ranks).succeeds().lines().map(String::from).collect();
    assert_eq!(made.symmetric_difference(&calls_with_buffers()).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn every_call_on_one_shared_gpu() {
    sweep(StandIn::Cuda, 1, 3);
}

#[test]
fn every_call_on_hip_5() {
    sweep(StandIn::Hip5, 1, 2);
}

#[test]
fn every_call_on_two_hip_6_gpus() {
    sweep(StandIn::Hip6, 2, 2);
}

#[test]
fn every_kind_of_memory() {
    job("exchange", StandIn::Cuda, 1, 2).succeeds();
}

/// Runs the exchange of device memory, and checks that the explanation has these phrases.
#[track_caller]
fn explains(job: Job, phrases: &[&str]) {
    let outcome = job.arg("device").flags(["--explain"]).run();
    let text = format!("{}{}", outcome.stdout, outcome.stderr);
    assert!(outcome.status.success() && phrases.iter().all(|phrase| text.contains(phrase)), "{phrases:?}: {outcome}");
}

#[test]
fn four_gpus() {
    explains(job("exchange", StandIn::Cuda, 4, 4), &["peer access"]);
    // Without --explain, messages flow while the probes run.
    job("exchange", StandIn::Cuda, 4, 4).arg("device").succeeds();
    let own_gpu_only = ["sh", "-c", "CUDA_VISIBLE_DEVICES=$((3 - PMI_RANK)) exec \"$@\"", "sh"];
    explains(job("exchange", StandIn::Cuda, 4, 3).rank_wrapper(own_gpu_only), &["a hidden GPU"]);
}

#[test]
fn drivers_that_lack_something_or_lie() {
    for (driver, devices, profile, reason) in [
        (StandIn::OldCuda, 1, "jetson", "CUDA_ERROR_NOT_SUPPORTED"),
        (StandIn::Cuda, 1, "zeros", "reads as zeros"),
        (StandIn::Cuda, 1, "open-fails:0", "cuIpcOpenMemHandle"),
        (StandIn::Cuda, 1, "no-kernels", "cuModuleLoadData"),
        (StandIn::Cuda, 2, "corrupt", "damaged the data"),
        (StandIn::Hip6, 2, "corrupt:1-0", "damaged the data"),
        (StandIn::Cuda, 2, "hang", "never finished"),
        (StandIn::Cuda, 2, "one-way", "denies peer access"),
    ] {
        let job = job("exchange", driver, devices, 2).env("STAND_IN_PROFILE", profile);
        job.clone().arg("device").succeeds();
        explains(job, &[reason]);
    }
}

#[test]
fn memory_that_runs_out() {
    let job = || job("exchange", StandIn::Cuda, 1, 2);
    explains(job().env("STAND_IN_PINNED", "0"), &["pinned memory"]);
    // The program's own two buffers take 13.6 MB.
    explains(job().env("STAND_IN_MEMORY", "14000000"), &["CUDA_ERROR_OUT_OF_MEMORY"]);
}

#[test]
fn each_capability_switched_off() {
    for (name, devices) in [("IPC", 1), ("PEER", 2), ("KERNELS", 1)] {
        let name = format!("RANKWIRE_GPU_{name}");
        explains(job("exchange", StandIn::Cuda, devices, 2).env(&name, "off"), &[&name]);
    }
    let staged = job("exchange", StandIn::Cuda, 1, 2).env("RANKWIRE_GPU_IPC", "off");
    explains(staged.env("RANKWIRE_GPU_REGISTER", "off"), &["RANKWIRE_GPU_REGISTER"]);
}

#[test]
fn the_mapping_cache() {
    job("cache", StandIn::Cuda, 1, 2).succeeds();
    job("cache", StandIn::Hip6, 1, 2).succeeds();
}

#[test]
fn a_send_that_starts_before_it_is_matched() {
    job("head_start", StandIn::Cuda, 1, 2).succeeds();
}

#[test]
fn what_a_call_waits_for() {
    StandIn::ALL.into_iter().for_each(|driver| drop(job("order", driver, 1, 2).succeeds()));
    job("order", StandIn::Cuda, 1, 2).arg("setting").env("RANKWIRE_GPU_ORDER", "default-stream").succeeds();
}

#[test]
fn the_same_bits_on_host_and_gpu() {
    job("bits", StandIn::Cuda, 1, 3).succeeds();
    job("bits", StandIn::Cuda, 2, 4).succeeds();
}

#[test]
fn a_rank_outside_mpi_holds_nobody_up() {
    job("absent", StandIn::Cuda, 1, 4).succeeds();
}

#[test]
fn calls_in_a_stream() {
    job("streams", StandIn::Cuda, 1, 3).env("CUDA_MODULE_LOADING", "EAGER").succeeds();
    job("streams", StandIn::Cuda, 1, 2).arg("blocking").succeeds();
    job("streams", StandIn::Hip6, 1, 2).succeeds();
    job("streams", StandIn::OldCuda, 1, 2).arg("blocking").env("STAND_IN_PROFILE", "jetson").succeeds();
}

#[test]
fn a_fault_is_an_error_that_names_the_call() {
    for arguments in ["0 4 send", "all 1000000 send", "1 4 allreduce", "all 1000000 allreduce"] {
        let errors = job("fault", StandIn::Cuda, 1, 2).args(arguments.split(' ')).fails();
        assert!(errors.contains(" cu") && errors.contains("failed with CUDA_ERROR_ILLEGAL_ADDRESS"), "{errors}");
    }
    // A rank may not notice its own fault if another does the device's work. Either way the job ends.
    for arguments in ["0 1000000 send", "1 1000000 send", "0 1000000 allreduce", "1 1000000 allreduce"] {
        let outcome = job("fault", StandIn::Cuda, 1, 2).args(arguments.split(' ')).run();
        assert!(outcome.is_clean() || (!outcome.timed_out && outcome.stderr.contains("ILLEGAL_ADDRESS")), "{outcome}");
    }
}

#[test]
fn the_benchmark_passes_its_own_checks() {
    for mode in ["cuda", "pool", "mixed"] {
        let bench = Job::c("bench/mpibench.c").gpu(StandIn::Cuda, 1).ranks(2).env("MAX_BYTES", "262144");
        assert!(bench.args([mode, "stream", "halo", "allreduce", "alltoall"]).succeeds().contains("allreduce 262144"));
    }
}
