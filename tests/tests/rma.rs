//! One-sided communication.

use rankwire_tests::{Job, MockGpu, Suite};

#[test]
fn windows() {
    Suite::area("rma").run();
}

#[test]
fn short_operations_go_on_when_the_kernel_begins_to_refuse_copies() {
    Job::c("tests/c/rma/short.c").arg("refused").ranks(2).env("CHECK_SMALL", "1").succeeds();
}

#[test]
#[ignore = "needs cross-process copy to be allowed"]
fn a_stopped_target_on_the_node_is_never_needed() {
    Job::c("tests/c/rma/stopped_target.c").arg("accumulates").ranks(2).succeeds();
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
