//! Debian's and conda-forge's builds for Open MPI, unchanged, under our launcher. Their own Open MPI is in their
//! library folder too, so each test also shows that it was not the one that ran.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rankwire_tests::{Job, Outcome, fetch, root, scratch};

const PYTHON: &str = "/usr/bin/python3";

fn debian() -> PathBuf {
    fetch::debian_packages(
        "debian-open-mpi",
        &["hpcc", "python3-mpi4py", "python3-petsc4py-real", "scalapack-mpi-test"],
    )
}

/// The variables stand in for installing the packages.
fn job(program: impl AsRef<Path>) -> Job {
    let (tree, lib) = (debian(), fetch::debian_libraries(&debian()));
    let job = Job::new(tree.join(program)).env("PYTHONPATH", tree.join("usr/lib/python3/dist-packages"));
    job.library_folder(lib.join("blas")).library_folder(lib.join("lapack")).library_folder(lib)
}

/// Only Rankwire explains its paths.
fn on_rankwire(job: Job) -> Outcome {
    let outcome = job.env("RANKWIRE_EXPLAIN", "on").run();
    assert!(outcome.status.success() && outcome.stderr.contains("bytes by shared memory"), "{outcome}");
    outcome
}

#[test]
#[ignore = "needs Debian's package archive"]
fn hpcc_passes_its_checks() {
    let folder = scratch("hpcc");
    let example = fs::read_to_string(debian().join("usr/share/doc/hpcc/examples/_hpccinf.txt")).unwrap();
    fs::write(folder.join("hpccinf.txt"), example.replace("1000         Ns", "200 Ns")).unwrap();
    on_rankwire(job("usr/bin/hpcc").ranks(4).current_dir(&folder));
    let report = fs::read_to_string(folder.join("hpccoutf.txt")).unwrap();
    let expected = ["Success=1", "CommWorldProcs=4", "MPIRandomAccess_Errors=0", "PTRANS_residual=0", "HPL_N=200"];
    assert!(
        expected.iter().all(|line| report.lines().any(|own| own == *line)) && !report.contains("FAILED"),
        "{report}"
    );
}

#[test]
#[ignore = "needs Debian's package archive and its Python"]
fn debians_mpi4py_passes_its_suite() {
    let suite = fetch::mpi4py_release("mpi4py==3.1.4").join("test/runtests.py");
    let outcome = on_rankwire(
        job(PYTHON)
            .arg(suite)
            .arg("--no-builddir")
            .ranks(2)
            .current_dir(scratch("debian-mpi4py"))
            .deadline(Duration::from_secs(900)),
    );
    let counts = outcome.stderr.split("Ran ").skip(1).filter_map(|rest| rest.split(' ').next()?.parse::<u32>().ok());
    assert!(counts.filter(|count| *count > 1000).count() == 2, "{outcome}");
}

#[test]
#[ignore = "needs Debian's package archive and its Python"]
fn debians_petsc_solves_with_mumps() {
    let petsc = debian().join(format!("usr/lib/petscdir/petsc3.18/{}-linux-gnu-real", std::env::consts::ARCH));
    let modules = [petsc, debian().join("usr")].map(|tree| tree.join("lib/python3/dist-packages"));
    let job = job(PYTHON).env("PYTHONPATH", std::env::join_paths(modules).unwrap());
    assert_eq!(on_rankwire(job.arg("tests/python/mumps.py").ranks(3)).stdout, "solved by mumps on 3 ranks\n");
}

/// The drivers for MPICH cover the rest: the same Fortran and C code makes the calls.
#[test]
#[ignore = "needs Debian's package archive"]
fn debians_scalapack_factorises() {
    for (driver, input) in [("xdlu", "LU.dat"), ("xdllt", "LLT.dat"), ("xzqr", "QR.dat"), ("xdinv", "INV.dat")] {
        let folder = scratch(&format!("scalapack-open-mpi-{driver}"));
        fs::copy(debian().join("usr/share/scalapack").join(input), folder.join(input)).unwrap();
        let driver = fetch::debian_libraries(&debian()).join("scalapack/openmpi-tests").join(driver);
        let report = on_rankwire(job(driver).ranks(4).current_dir(folder)).stdout;
        assert!(report.contains("PASSED") && !report.contains("FAILED"), "{report}");
    }
}

#[test]
#[ignore = "needs micromamba"]
fn condas_h5py_writes_what_serial_h5py_reads() {
    let parallel = fetch::conda("h5py-open-mpi", &["h5py=3.16=mpi_openmpi*", "python=3.12"]);
    let (serial, folder) = (fetch::pip("h5py", &["h5py==3.16.0"]), scratch("h5py-open-mpi"));
    let script = |environment: &Path, name: &str| {
        Job::new(environment.join("bin/python")).arg(root().join("tests/python").join(name)).current_dir(&folder)
    };
    script(&parallel, "hdf5_parallel.py").ranks(4).succeeds();
    assert_eq!(script(&serial, "hdf5_serial.py").succeeds(), "Rankwire\n");
}
