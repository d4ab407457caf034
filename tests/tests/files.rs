//! MPI-IO.

use std::process::Command;

use rankwire_tests::{Job, StandIn, Suite, fetch, prefix, root, scratch, skip};

#[test]
fn programs() {
    Suite::area("files").run()
}

#[test]
fn strided_gpu_buffers() {
    let job = Job::c("tests/c/files/staging.c").arg("gpu").gpu(StandIn::Cuda, 1);
    job.ranks(2).current_dir(scratch("gpu-files")).succeeds();
}

#[test]
fn a_full_disk_is_err_no_space() {
    if !Command::new("unshare").args(["-rm", "true"]).status().is_ok_and(|status| status.success()) {
        return skip("mount namespaces");
    }
    let on_a_tiny_disk = r#"mkdir disk && mount -t tmpfs -o size=256k tiny disk && cd disk && exec "$@""#;
    let job = Job::c("tests/c/files/full_disk.c").ranks(3).current_dir(scratch("full-disk"));
    job.wrapper(["unshare", "-rm", "sh", "-c", on_a_tiny_disk, "sh"]).succeeds();
}

#[test]
fn prebuilt_h5py_writes_what_serial_h5py_reads() {
    if Command::new("micromamba").arg("--version").output().is_err() {
        return skip("micromamba");
    }
    let parallel = fetch::conda("h5py-mpich", &["h5py=3.16=mpi_mpich*", "python=3.12"]);
    let serial = fetch::pip("h5py", &["h5py==3.16.0"]);
    let folder = scratch("h5py");
    let script = |environment: &std::path::Path, name: &str| {
        Job::new(environment.join("bin/python")).arg(root().join("tests/python").join(name)).current_dir(&folder)
    };
    // conda's libraries find their own MPICH through RPATH, which only preloading overrides.
    script(&parallel, "hdf5_parallel.py").env("LD_PRELOAD", prefix().join("lib/libmpi.so.12")).ranks(4).succeeds();
    assert_eq!(script(&serial, "hdf5_serial.py").succeeds(), "Rankwire\n");
}
