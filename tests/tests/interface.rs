//! The C interface as a whole: errors, objects, and programs that were built for another library.

use rankwire_tests::{Build, Job, Mpi, Suite, bin, fetch, prefix, scratch};

#[test]
fn programs() {
    Suite::area("interface").run();
}

#[test]
#[ignore = "needs time, since MPICH's ranks spin"]
fn the_programs_that_test_only_the_standard_pass_on_mpich() {
    Suite::all().without("heavy").run_on_mpich();
}

#[test]
fn cost_grows_with_the_number_of_objects_and_no_faster() {
    println!("{}", Job::c("tests/c/interface/growth.c").ranks(2).succeeds());
}

#[test]
#[ignore = "needs time, to make millions of objects"]
fn the_limits_on_objects_are_as_the_manual_says() {
    Job::c("tests/c/interface/most_objects.c").ranks(2).succeeds();
}

#[test]
fn misuse_ends_the_job_and_says_why() {
    let job = |how| Job::c("tests/c/interface/misuse.c").arg(how).ranks(2);
    for (how, words) in [
        ("early", ["MPI_Comm_rank", "before MPI_Init"]),
        ("late", ["MPI_Comm_rank", "after MPI_Finalize"]),
        ("twice", ["MPI_Init", "only once"]),
        ("fatal", ["MPI_Send", "rank 77"]),
    ] {
        let stderr = job(how).fails();
        assert!(words.iter().all(|word| stderr.contains(word)), "{how}: {stderr}");
    }
    assert_eq!(job("abort").run().status.code(), Some(42));
}

#[test]
fn programs_built_by_mpich_run_on_both_libraries() {
    for compiler in ["mpicc", "mpicc_abi"] {
        let mpich = Mpi::installed(&format!("foreign-{compiler}"), &fetch::mpich(), compiler);
        // MPICH's wrapper records its own folder.
        let job = |source| Job::new(Build::new(source).with(&mpich)).ranks(2);
        // This one passes only on Rankwire, so it also shows which library ran.
        job("tests/c/interface/bad_arguments.c").succeeds();
        job("tests/c/interface/attributes.c").succeeds();
        job("tests/c/p2p/probe.c").succeeds();
    }
}

#[test]
#[ignore = "needs Debian's netpipe-mpich2"]
fn debians_netpipe_passes_its_integrity_check() {
    let job =
        Job::new("/usr/bin/NPmpich2").args(["-i", "-n", "3", "-u", "1048576"]).launcher([bin("mpiexec")]).ranks(2);
    let outcome =
        job.library_folder(prefix().join("lib")).current_dir(scratch("netpipe")).env("RANKWIRE_EXPLAIN", "on").run();
    let passed = outcome.stderr.matches("Integrity check passed").count();
    assert!(outcome.status.success() && passed > 20 && !outcome.stderr.contains("failed"), "{outcome}");
    // Debian's own MPICH would run under our launcher too, but would explain nothing.
    assert!(outcome.stderr.contains("shared memory"), "{outcome}");
}

#[test]
fn code_for_two_interfaces_in_one_process_is_one_mpi() {
    let host = Build::new("tests/c/interface/plugin_host.c").without_mpi();
    let plugin = Build::new("tests/c/interface/plugin.c").flags(["-shared", "-fPIC"]);
    let builds = interfaces().map(|mpi| plugin.with(&mpi));
    for pair in [[0, 1], [1, 0], [0, 2], [2, 0], [1, 2], [2, 1]] {
        Job::new(&host).args(pair.map(|index| &builds[index])).ranks(3).succeeds();
    }
}

#[test]
fn one_job_mixes_programs_of_all_three_interfaces() {
    for source in ["p2p/completion", "coll/reductions", "comm/groups", "rma/shared", "files/collective"] {
        let [first, others @ ..] = interfaces().map(|mpi| Build::new(format!("tests/c/{source}.c")).with(&mpi));
        let job = Job::new(first).ranks(1).env("CHECK_SMALL", "1").current_dir(scratch("three-interfaces"));
        others.iter().fold(job, |job, program| job.args([":", "-n", "1"]).arg(program)).succeeds();
    }
}

fn interfaces() -> [Mpi; 3] {
    [Mpi::rankwire(), Mpi::rankwire_abi(), Mpi::rankwire_open_mpi()]
}
