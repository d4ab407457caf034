//! Programs that were built for Open MPI, on our `libmpi.so.40`.

mod headers;
mod packages;

use rankwire_tests::{Build, Job, MockGpu, Mpi, Suite};

/// Those that are about handles, constants, statuses or callbacks, and use nothing that Open MPI's header lacks.
#[test]
fn programs() {
    let chosen = [
        "interface/attributes",
        "interface/early_free",
        "interface/failed_calls",
        "interface/tolerated",
        "p2p/completion",
        "p2p/modes",
        "p2p/partitioned",
        "p2p/probe",
        "p2p/sendrecv",
        "p2p/truncation",
        "coll/errors",
        "coll/neighbours",
        "comm/groups",
        "comm/inter",
        "comm/refusals",
        "comm/sessions",
        "comm/topologies",
        "datatype/pack",
        "files/errors",
        "files/representations",
        "rma/errors",
    ];
    Suite::all().only(&chosen).run_on(&Mpi::rankwire_open_mpi(), 4, |job, _| job);
}

#[test]
fn open_mpis_own_habits_hold_and_it_answers_the_gpu_query() {
    let job = Job::built(&Build::new("tests/c/interface/open_mpi.c"), &Mpi::rankwire_open_mpi()).ranks(3);
    job.clone().env("RANKWIRE_GPU", "off").succeeds();
    job.gpu(MockGpu::Cuda, 1).arg("expect a GPU").succeeds();
}
