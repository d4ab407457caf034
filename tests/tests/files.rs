//! MPI-IO.

use rankwire_tests::{Job, MockGpu, Suite, fetch, root, scratch};

#[test]
fn programs() {
    Suite::area("files").run()
}

#[test]
fn strided_gpu_buffers() {
    let job = Job::c("tests/c/files/staging.c").arg("gpu").gpu(MockGpu::Cuda, 1);
    job.ranks(2).current_dir(scratch("gpu-files")).succeeds();
}

#[test]
fn files_come_after_the_default_stream() {
    for driver in [MockGpu::Cuda, MockGpu::Hip6] {
        Job::c("tests/c/gpu/file_order.c").gpu(driver, 1).ranks(2).current_dir(scratch("file-order")).succeeds();
    }
}

/// `file_system` is the number that `statfs` gives.
fn with_local_locks(file_system: &str) -> Job {
    Job::c("tests/c/files/local_locks.c")
        .arg(file_system)
        .ranks(4)
        .current_dir(scratch(&format!("locks-{file_system}")))
}

/// The mock's ranks are separate clients even in a job on one node, like the ranks of separate jobs.
#[test]
fn locks_that_exclude_only_their_own_client() {
    let (afs, lustre) = ("5346414f", "bd00bd0");
    with_local_locks(afs).succeeds();
    with_local_locks(lustre).arg("no locks").succeeds();
}

#[test]
#[ignore = "needs UCX"]
fn locks_that_exclude_only_their_own_node() {
    let (nfs, ext4) = ("6969", "ef53");
    for job in [nfs, ext4].map(with_local_locks) {
        job.flags(["--launcher", "fork", "-H", "a:2,b:2"]).env("UCX_NET_DEVICES", "lo").succeeds();
    }
}

#[test]
#[ignore = "needs mount namespaces"]
fn a_full_disk_is_err_no_space() {
    let on_a_tiny_disk = r#"mkdir disk && mount -t tmpfs -o size=256k tiny disk && cd disk && exec "$@""#;
    let job = Job::c("tests/c/files/full_disk.c").ranks(3).current_dir(scratch("full-disk"));
    job.wrapper(["unshare", "-rm", "sh", "-c", on_a_tiny_disk, "sh"]).succeeds();
}

#[test]
#[ignore = "needs micromamba"]
fn prebuilt_h5py_writes_what_serial_h5py_reads() {
    let parallel = fetch::conda("h5py-mpich", &["h5py=3.16=mpi_mpich*", "python=3.12"]);
    let serial = fetch::pip("h5py", &["h5py==3.16.0"]);
    let folder = scratch("h5py");
    let script = |environment: &std::path::Path, name: &str| {
        Job::new(environment.join("bin/python")).arg(root().join("tests/python").join(name)).current_dir(&folder)
    };
    script(&parallel, "hdf5_parallel.py").ranks(4).succeeds();
    assert_eq!(script(&serial, "hdf5_serial.py").succeeds(), "Rankwire\n");
}
