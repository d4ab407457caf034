//! Fortran programs that are built with our wrapper.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rankwire_tests::fortran::{BINDINGS, program};
use rankwire_tests::{Build, Job, MockGpu, Mpi, bin, output_of, prefix, root, scratch};

/// As NumPy computes it.
const HALO: &str = "After 500 steps the mean temperature is 4.797031\n";

fn runs_every_binding(label: &str, compiler: &str, has_sections: bool) {
    let in_c = Build::new("tests/fortran/mixed.c").flags(["-c"]).with(&Mpi::rankwire());
    let flags = [format!("-fc={compiler}"), in_c.display().to_string()];
    let built = |name, binding| program(label, &bin("mpifort"), &flags, name, binding);
    for binding in BINDINGS {
        assert_eq!(built("standard", binding).ranks(2).succeeds(), "Rankwire\n");
    }
    built("mixed", "F08").ranks(1).succeeds();
    let sections = built("sections", "F08").ranks(2);
    if has_sections {
        sections.succeeds();
        sections.arg("gpu").gpu(MockGpu::Cuda, 1).succeeds();
    } else {
        assert!(sections.fails().contains("the check failed"), "MPI_SUBARRAYS_SUPPORTED should be false");
    }
}

fn script(path: &Path, text: &str) -> String {
    fs::write(path, format!("#!/bin/sh\n{text}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    path.display().to_string()
}

#[test]
#[ignore = "needs gfortran"]
fn with_gfortran() {
    runs_every_binding("gfortran", "gfortran", true);
}

#[test]
#[ignore = "needs flang-19"]
fn with_flang() {
    runs_every_binding("flang", "flang-new-19", true);
}

#[test]
#[ignore = "needs gfortran"]
fn with_a_compiler_whose_descriptors_are_unknown() {
    let disguised = r#"[ "$1" = --version ] && echo Another || exec gfortran -fallow-argument-mismatch "$@""#;
    runs_every_binding("another", &script(&scratch("another-compiler").join("fc"), disguised), false);
}

#[test]
#[ignore = "needs gfortran"]
fn many_wrappers_build_the_modules_once_though_there_is_no_home() {
    let folder = scratch("module-cache");
    let counting = format!(r#"case "$*" in *modules.f90) echo >>{folder:?}/builds; esac; exec gfortran "$@""#);
    let compiler = script(&folder.join("fc"), &counting);
    let wrapper = Job::new(bin("mpif90")).arg(root().join("examples/fortran/halo.f90")).current_dir(&folder);
    let wrapper = wrapper.env("OMPI_FC", compiler).env("HOME", "/dev/null").env_remove("XDG_CACHE_HOME");
    let running = ["a", "b", "c", "d"].map(|name| wrapper.clone().args(["-o", name]).env("TMPDIR", &folder).start());
    running.into_iter().map(|job| job.wait()).for_each(|outcome| assert!(outcome.is_clean(), "{outcome}"));
    assert_eq!(fs::read_to_string(folder.join("builds")).unwrap(), "\n");
    for ranks in [1, 2, 7] {
        assert_eq!(Job::new(folder.join("d")).ranks(ranks).succeeds(), HALO);
    }
}

#[test]
#[ignore = "needs gfortran"]
fn mpif_h_is_clean_in_fixed_form() {
    let source = scratch("fixed-form").join("old.f");
    fs::write(&source, "      PROGRAM OLD\n      IMPLICIT NONE\n      INCLUDE 'mpif.h'\n      END\n").unwrap();
    Job::new(bin("mpif77")).args(["-std=f95", "-Wall", "-Werror", "-fsyntax-only"]).arg(source).succeeds();
}

#[test]
fn a_missing_compiler_is_named() {
    let errors = Job::new(bin("mpifort")).arg("a.f90").env("MPICH_FC", "no-such-compiler").fails();
    assert!(errors.contains("\"no-such-compiler\"") && errors.contains("MPICH_FC"), "{errors}");
}

/// Runs `script` in a copy of the example, with `tree` on the path, and then the program that it has built.
fn builds_the_example(name: &str, tree: &Path, script: &str) {
    let folder = scratch(name);
    let path = format!("{}/bin:{}", tree.display(), std::env::var("PATH").unwrap());
    let script = format!("cp {:?}/* .; {script} >&2; mpirun -n 3 build/halo", root().join("examples/fortran"));
    let mut shell = Command::new("sh");
    shell.args(["-ec", &script]).env("PATH", path).env("PKG_CONFIG_PATH", tree.join("lib/pkgconfig"));
    assert_eq!(output_of(shell.current_dir(folder)), HALO);
}

#[test]
#[ignore = "needs gfortran and cmake"]
fn cmake_builds_the_example_from_the_wheel() {
    let environment = scratch("fortran-wheel");
    output_of(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(&environment));
    let mut pip = Command::new(rankwire_tests::fetch::python());
    pip.args(["-m", "pip", "--python"]).arg(environment.join("bin/python")).args(["install", "--config-settings"]);
    output_of(pip.arg(format!("tree={}", prefix().display())).arg(root()));
    builds_the_example("fortran-cmake", &environment, "cmake -B build >&2; cmake --build build");
}

#[test]
#[ignore = "needs gfortran and meson"]
fn meson_builds_the_example() {
    builds_the_example("fortran-meson", prefix(), "meson setup build >&2; meson compile -C build");
}

#[test]
#[ignore = "needs gfortran and pkg-config"]
fn pkg_config_builds_the_example() {
    // The tree may have been installed before gfortran was.
    output_of(Command::new(bin("mpifort")).arg("-install-modules"));
    let build = r#"mkdir build; eval "gfortran halo.f90 -o build/halo $(pkg-config --cflags --libs mpi-fort)""#;
    builds_the_example("fortran-pkg-config", prefix(), build);
}
