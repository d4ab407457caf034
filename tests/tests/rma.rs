//! One-sided communication.

use rankwire_tests::{Job, StandIn, Suite};

#[test]
fn windows() {
    Suite::area("rma").run();
}

#[test]
fn windows_in_gpu_memory() {
    for (driver, ranks) in [(StandIn::Cuda, 1), (StandIn::Cuda, 3), (StandIn::Hip6, 2)] {
        Job::c("tests/c/rma/on_gpu.c").gpu(driver, 2).ranks(ranks).succeeds();
    }
}
