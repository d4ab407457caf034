//! Each build tool finds the installed tree by the `PATH` alone, and builds a small real project that then runs.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use rankwire_tests::{Job, bin, output_of, prefix, root, scratch, target};

fn on_path(program: &str) -> Job {
    let path = format!("{}:{}", bin("").display(), std::env::var("PATH").unwrap());
    Job::new(program).env("PATH", path).deadline(Duration::from_secs(900))
}

#[track_caller]
fn builds(job: Job) {
    let outcome = job.run();
    assert!(outcome.status.success(), "{outcome}");
}

#[track_caller]
fn sums(program: PathBuf) {
    assert_eq!(Job::new(program).ranks(3).succeeds(), "Rankwire: 3\n");
}

fn project(name: &str) -> PathBuf {
    root().join("tests/projects").join(name)
}

#[test]
#[ignore = "needs cmake"]
fn cmake_finds_it_for_c_and_cpp() {
    let build = scratch("cmake");
    builds(on_path("cmake").arg("-S").arg(project("cmake")).arg("-B").arg(&build));
    builds(on_path("cmake").arg("--build").arg(&build));
    builds(on_path("ctest").arg("--no-tests=error").current_dir(&build));
    sums(build.join("sum_cpp"));
}

#[test]
#[ignore = "needs meson"]
fn meson_finds_it_for_c_and_cpp() {
    let build = scratch("meson");
    builds(on_path("meson").arg("setup").arg(&build).arg(project("meson")));
    builds(on_path("meson").args(["compile", "-C"]).arg(&build));
    sums(build.join("sum_c"));
    sums(build.join("sum_cpp"));
}

#[test]
#[ignore = "needs pkg-config"]
fn pkg_config_finds_it() {
    let program = scratch("pkg-config").join("sum");
    let script = r#"eval "cc \"\$0\" -o \"\$1\" $(pkg-config --cflags --libs mpi)""#;
    let build = Job::new("sh").args(["-c", script]).arg(project("sum.c")).arg(&program);
    builds(build.env("PKG_CONFIG_PATH", prefix().join("lib/pkgconfig")));
    assert_eq!(Job::new(program).succeeds(), "Rankwire: 0\n");
}

#[test]
#[ignore = "needs libclang"]
fn the_mpi_crate_finds_it() {
    let (build, copy) = (target().join("tests/rsmpi"), scratch("rsmpi"));
    output_of(Command::new("cp").arg("-r").arg(project("rsmpi/.")).arg(&copy));
    builds(on_path(env!("CARGO")).args(["build", "--target-dir"]).arg(&build).current_dir(copy));
    sums(build.join("debug/sum"));
}
