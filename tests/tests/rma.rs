//! One-sided communication.

use rankwire_tests::{Job, MockGpu, Suite};

#[test]
fn windows() {
    Suite::area("rma").run();
}

#[test]
fn windows_in_gpu_memory() {
    for (driver, ranks) in [(MockGpu::Cuda, 1), (MockGpu::Cuda, 3), (MockGpu::Hip6, 2)] {
        Job::c("tests/c/rma/on_gpu.c").gpu(driver, 2).ranks(ranks).succeeds();
    }
}

#[test]
fn windows_come_after_the_default_stream() {
    for (driver, devices) in [(MockGpu::Cuda, 1), (MockGpu::Cuda, 2), (MockGpu::Hip6, 2)] {
        Job::c("tests/c/gpu/window_order.c").gpu(driver, devices).ranks(2).succeeds();
    }
}
