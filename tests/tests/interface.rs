//! The C interface as a whole: errors, objects, and programs that were built for another library.

use std::path::Path;

use rankwire_tests::{Build, Job, Mpi, Suite, bin, fetch, prefix, scratch, skip};

#[test]
fn programs() {
    Suite::area("interface").run();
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
    for (compiler, library) in [("mpicc", "libmpi.so.12"), ("mpicc_abi", "libmpi_abi.so.1")] {
        let mpich = Mpi::installed(&format!("foreign-{compiler}"), &fetch::mpich(), compiler);
        let job = |source| {
            // MPICH's wrapper records its own folder, which only a preload overrides.
            let preload = format!("LD_PRELOAD={}", prefix().join("lib").join(library).display());
            Job::new(Build::new(source).with(&mpich)).rank_wrapper(["env", &preload]).ranks(2)
        };
        // This one passes only on Rankwire, so it also shows which library ran.
        job("tests/c/interface/bad_arguments.c").succeeds();
        job("tests/c/interface/attributes.c").succeeds();
        job("tests/c/p2p/probe.c").succeeds();
    }
}

#[test]
fn debians_netpipe_passes_its_integrity_check() {
    let netpipe = Path::new("/usr/bin/NPmpich2");
    if !netpipe.exists() {
        return skip("Debian's netpipe-mpich2");
    }
    let job = Job::new(netpipe).args(["-i", "-n", "3", "-u", "1048576"]).launcher([bin("mpiexec")]).ranks(2);
    let outcome =
        job.library_folder(prefix().join("lib")).current_dir(scratch("netpipe")).env("RANKWIRE_EXPLAIN", "on").run();
    let passed = outcome.stderr.matches("Integrity check passed").count();
    assert!(outcome.status.success() && passed > 20 && !outcome.stderr.contains("failed"), "{outcome}");
    // Debian's own MPICH would run under our launcher too, but would explain nothing.
    assert!(outcome.stderr.contains("shared memory"), "{outcome}");
}
