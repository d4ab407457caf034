//! Installing with pip into a fresh environment. The wheels pack the tree under test, so nothing is built twice.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rankwire_tests::{Job, output_of, prefix, root, scratch};

/// A new Python environment that has installed mpi4py and `source`, which packs the tree under test.
fn environment(name: &str, source: &str) -> PathBuf {
    let folder = scratch(name);
    // Borrowing this machine's pip saves installing one.
    output_of(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(&folder));
    let install = ["install", "--no-compile", "--config-settings", &tree_setting(), source, "mpi4py==4.1.2"];
    output_of(pip().arg("--python").arg(folder.join("bin/python")).args(install));
    folder
}

fn pip() -> Command {
    let mut command = Command::new(rankwire_tests::fetch::python());
    command.args(["-m", "pip"]);
    command
}

fn tree_setting() -> String {
    format!("tree={}", prefix().display())
}

/// An environment made from a wheel file.
static FROM_WHEEL: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = scratch("wheel");
    output_of(pip().args(["wheel", "--config-settings", &tree_setting(), "--wheel-dir"]).arg(&folder).arg(root()));
    let wheel = folder.read_dir().unwrap().next().unwrap().unwrap().path().display().to_string();
    assert!(wheel.contains("-py3-none-manylinux_2_") && wheel.ends_with(&format!("_{}.whl", std::env::consts::ARCH)));
    environment("wheel environment", &wheel)
});

/// `program`, as it runs once `environment` has been activated.
fn activated(environment: &Path, program: &str) -> Job {
    let path = format!("{}/bin:{}", environment.display(), std::env::var("PATH").unwrap());
    Job::new(program).env("PATH", path).current_dir(environment)
}

fn adds_vectors(environment: &Path) {
    std::fs::copy(root().join("examples/add.py"), environment.join("add.py")).unwrap();
    for flags in [&[][..], &["--allow-run-as-root", "--mca", "btl_vader_single_copy_mechanism", "none"]] {
        let printed = activated(environment, "mpirun").args(flags).args(["-np", "4", "python", "add.py"]).succeeds();
        assert_eq!(printed, "4 ranks added 1000000 pairs; the last sum is 2999997.\n");
    }
}

#[test]
#[ignore = "needs git, and installs by pip"]
fn a_wheel_and_mpi4py_are_enough() {
    adds_vectors(&FROM_WHEEL);
    let alone = ["-c", "from mpi4py import MPI; print(MPI.Get_library_version())"];
    assert!(activated(&FROM_WHEEL, "python").args(alone).succeeds().starts_with("Rankwire"));
}

#[test]
#[ignore = "needs git, and installs by pip"]
fn a_git_url_and_mpi4py_are_enough() {
    adds_vectors(&environment("git environment", &format!("git+file://{}", root().display())));
}

#[test]
#[ignore = "needs git, and installs by pip"]
fn the_wheel_holds_the_whole_tree() {
    let listing = output_of(Command::new("find").current_dir(prefix()).args([".", "!", "-type", "d"]));
    assert!(listing.contains("./include/mpi.h\n"));
    assert_eq!(listing.lines().find(|file| !FROM_WHEEL.join(file).is_file()), None);
}

#[test]
#[ignore = "needs git, and installs by pip"]
fn the_wheel_compiles_c_through_its_scripts() {
    let source = root().join("tests/projects/sum.c");
    activated(&FROM_WHEEL, "mpicc").arg(source).args(["-o", "sum"]).succeeds();
    assert_eq!(activated(&FROM_WHEEL, "mpiexec").args(["-n", "3", "./sum"]).succeeds(), "Rankwire: 3\n");
}
