//! Operations that finish while one of their ranks computes outside MPI.

use rankwire_tests::{Job, MockGpu, Suite};

fn job(name: &str) -> Job {
    Job::c(format!("tests/c/progress/{name}.c")).ranks(2)
}

#[test]
fn every_kind_of_operation_finishes_without_a_rank() {
    Suite::area("progress").run();
    job("absent_rank").env("RANKWIRE_SINGLE_COPY", "off").succeeds();
}

#[test]
fn gpu_operations_finish_without_a_rank() {
    for ipc in ["on", "off"] {
        job("on_gpu").gpu(MockGpu::Cuda, 1).env("RANKWIRE_GPU_IPC", ipc).succeeds();
    }
}

#[test]
#[ignore = "needs UCX"]
fn operations_finish_without_a_rank_on_another_node() {
    let apart = |job: Job| job.flags(["--launcher", "fork", "-H", "a,b"]).env("UCX_NET_DEVICES", "lo");
    apart(job("absent_rank")).succeeds();
    apart(job("on_gpu").gpu(MockGpu::Cuda, 1)).succeeds();
}

#[test]
fn memory_from_mpi_is_reached_while_its_process_is_stopped() {
    job("stopped_peer").arg("shared").env("RANKWIRE_SINGLE_COPY", "off").succeeds();
}

#[test]
#[ignore = "needs cross-process copy to be allowed"]
fn a_waiting_rank_copies_for_a_stopped_one() {
    job("stopped_peer").succeeds();
}

#[test]
fn the_progress_thread_costs_nothing_until_it_is_needed() {
    job("thread_cost").succeeds();
}

#[test]
fn partitions_leave_as_they_become_ready() {
    Job::c("tests/c/p2p/partitioned.c").ranks(2).arg("early").succeeds();
}
