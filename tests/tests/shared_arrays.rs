//! Shared arrays through the C interface, on the mock drivers.

use rankwire_tests::{Build, Job, MockGpu, Mpi};

fn four_ranks(driver: MockGpu, gpus: usize) -> Job {
    Job::c("tests/c/shared_arrays/ranks.c").gpu(driver, gpus).ranks(4).arg("20")
}

#[test]
fn ranks_on_one_gpu_share_one_copy() {
    let printed = four_ranks(MockGpu::Cuda, 1).succeeds();
    assert!(printed.starts_with("22 MiB of GPU memory for 4 ranks: replicated, since 20 MiB fits"), "{printed}");
}

#[test]
fn ranks_on_several_gpus_get_each_placement() {
    four_ranks(MockGpu::Cuda, 2).succeeds();
    four_ranks(MockGpu::Hip6, 4).succeeds();
}

#[test]
fn ranks_that_cannot_map_a_copy_keep_their_own() {
    for (name, value) in [("MOCK_GPU_PROFILE", "jetson"), ("MOCK_GPU_PROFILE", "zeros"), ("RANKWIRE_GPU_IPC", "off")] {
        four_ranks(MockGpu::Cuda, 1).arg("private").env(name, value).succeeds();
    }
}

#[test]
fn threads_need_no_mpi_init() {
    for (mpi, driver) in [(Mpi::rankwire(), MockGpu::Hip5), (Mpi::rankwire_abi(), MockGpu::Cuda)] {
        Job::built(&Build::new("tests/c/shared_arrays/threads.c"), &mpi).gpu(driver, 4).succeeds();
    }
}

#[test]
fn the_example_runs_or_says_that_there_is_no_gpu() {
    let example = Job::c("examples/shared_array.c").ranks(4).args(["1", "2"]);
    let printed = example.clone().gpu(MockGpu::Cuda, 2).succeeds();
    assert!(printed.contains("rank 3 on GPU 1: the last element is 131071 (replicated, since 1 MiB fits"), "{printed}");
    assert!(example.env("RANKWIRE_GPU", "off").fails().contains("there is no GPU to use: RANKWIRE_GPU is off"));
}
