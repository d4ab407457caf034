//! The Jetson's architecture: a cross build, run under qemu-user. Emulation does not show weak memory ordering;
//! the ring's loom models cover that.

use rankwire_tests::{Mpi, Suite, fetch, output_of, root, target};
use std::process::Command;

const TRIPLE: &str = "aarch64-unknown-linux-gnu";
const COMPILER: &str = "aarch64-linux-gnu-gcc";
const EMULATOR: [&str; 3] = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"];

/// Cargo with a toolchain that has the target, and its own build folder.
fn cross_cargo() -> Command {
    let toolchain = fetch::conda("rust-aarch64", &["rust=1.94.0", &format!("rust-std-{TRIPLE}")]).join("bin");
    let mut cargo = Command::new(toolchain.join("cargo"));
    cargo.current_dir(root()).env("RUSTC", toolchain.join("rustc")).env("CARGO_TARGET_DIR", target().join("aarch64"));
    cargo.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER", "cc").env("CARGO_INCREMENTAL", "0");
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", COMPILER);
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", EMULATOR.join(" "));
    cargo
}

#[test]
#[ignore = "needs a cross compiler, qemu-user and micromamba"]
fn the_core_and_jobs_of_several_ranks_run_on_aarch64() {
    let prefix = target().join("aarch64/prefix");
    let install = ["xtask", "install", "--profile", "dev", "--mpich-only", "--target", TRIPLE, "--prefix"];
    output_of(cross_cargo().args(install).arg(&prefix));
    let core = ["-p", "rankwire-os", "-p", "rankwire-datatype", "-p", "rankwire-engine"];
    output_of(cross_cargo().args(["test", "--lib", "--target", TRIPLE]).args(core));

    let (prefix_text, lib) = (prefix.display(), prefix.join("lib"));
    let compiler = format!("{COMPILER}\n-I{prefix_text}/include\n-L{0}\n-Wl,-rpath,{0}\n-lmpi", lib.display());
    let mpi = Mpi::installed("aarch64", &prefix, "mpicc").with_compiler(compiler.lines());
    let mpi = mpi.with_launcher(EMULATOR.into_iter().chain([format!("{prefix_text}/bin/rankwire").as_str(), "run"]));
    let suite = Suite::all().only(&["p2p", "datatype", "coll", "threads"]).without("heavy").without("native");
    // The emulator is this machine's program, and cannot load the other architecture's audit module.
    suite.run_on(&mpi, 3, |job, _| job.rank_wrapper(EMULATOR).env("RANKWIRE_REPLACE_MPI", "off"));
}
