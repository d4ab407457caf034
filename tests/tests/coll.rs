//! Collectives, on host memory and on the mock GPUs.

use rankwire_tests::{Job, MockGpu, Suite, confine, scratch};

#[test]
fn programs() {
    Suite::area("coll").run();
}

/// Left alone, a machine on which pulling is slow would hardly try it.
#[test]
fn exchanges_with_and_without_cross_process_copy() {
    for ranks in [2, 3] {
        let job = Job::c("tests/c/coll/movement.c").ranks(ranks).env("CHECK_SMALL", "1");
        job.env("RANKWIRE_SINGLE_COPY", "on").succeeds();
    }
    Job::c("tests/c/coll/exchanges.c").ranks(3).wrapper([confine()]).succeeds();
}

fn on_gpus(program: &str, memory: &str, ranks: usize, devices: usize) -> Job {
    let job = Job::c(format!("tests/c/coll/{program}.c")).arg(memory).ranks(ranks);
    job.gpu(MockGpu::Cuda, devices).env("CHECK_SMALL", "1")
}

#[test]
fn every_collective_on_gpu_buffers() {
    for program in ["movement", "reductions"] {
        on_gpus(program, "device", 2, 1).succeeds();
        on_gpus(program, "mixed", 3, 2).succeeds();
    }
    on_gpus("neighbours", "mixed", 2, 1).succeeds();
    on_gpus("overlap", "device", 2, 1).succeeds();
}

#[test]
fn mistakes_on_gpu_buffers_and_with_cross_process_copy() {
    for program in ["disagreement", "room"] {
        on_gpus(program, "device", 2, 1).succeeds();
        on_gpus(program, "mixed", 3, 2).succeeds();
        Job::c(format!("tests/c/coll/{program}.c")).ranks(2).env("RANKWIRE_SINGLE_COPY", "on").succeeds();
    }
}

#[test]
fn sums_have_the_same_bits_on_every_path() {
    for (memory, devices) in [("device", 1), ("device", 2), ("mixed", 1)] {
        on_gpus("same_bits", memory, 3, devices).succeeds();
    }
    on_gpus("same_bits", "pool", 2, 1).succeeds();
    for profile in ["jetson", "zeros", "open-fails:0", "no-kernels", "one-way"] {
        on_gpus("same_bits", "device", 3, 2).env("MOCK_GPU_PROFILE", profile).succeeds();
    }
}

#[test]
fn one_participant_works_for_each_gpu() {
    for devices in [1, 2] {
        let job = on_gpus("gpu_worker", "device", 4, devices).env("RANKWIRE_INTERNAL_AWAIT_PROBES", "1");
        let outcome = job.current_dir(scratch("coll-gpu-worker")).run();
        assert!(outcome.status.success(), "{}", outcome.stderr);
    }
}
