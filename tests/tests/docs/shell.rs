//! Blocks of shell commands, run in a copy of the examples with the tree under test on the path.

use std::fs;
use std::process::Command;

use rankwire_tests::{Job, bin, fetch, output_of, prefix, root, scratch};

use crate::markdown::Block;

/// Commands that start so are run.
const RUN: [&str; 8] = ["examples/demo", "mpicc ", "mpicxx ", "mpiexec ", "mpirun ", "rankwire ", "python ", "./"];

/// Those that start so are not, and this comes first. Each comment says what runs them instead.
const NOT_RUN: &[&str] = &[
    // This test is a part of the one, and uses the tree that the other makes.
    "tests/run",
    "cargo xtask install ",
    // fortran.rs, since they need a Fortran compiler
    "mpifort ",
    "mpirun -n 4 ./halo",
    // wheel.rs
    "pip install ",
    // rust.rs
    "cargo install --git ",
    "cargo add --git ",
    "cargo build ",
    "rankwire run -n 4 target/",
    // cluster.rs, which makes the hosts
    "mpirun -H ",
    "srun ",
    "tests/cluster/",
    // Nothing: benchmarks need a quiet machine, and minutes.
    "bench/",
    "mpicc -O2 bench/",
];

/// `examples/demo` builds a tree. This gives it the one under test, so that nothing is built twice.
const CARGO: &str = r#"cargo() { [[ "$1 $2 $3" = "xtask install --prefix" ]] && mkdir -p "${4%/*}" && ln -sfn "$TREE" "$4"; }
export -f cargo
"#;

pub fn check(block: &Block) {
    let script = script(block);
    if !script.is_empty() {
        let outcome = bash(&block.to_string().replace(':', "-"), &script).run();
        assert!(outcome.status.success(), "{block}: {outcome}");
    }
}

/// Bash, running `script` in a new folder.
pub fn bash(name: &str, script: &str) -> Job {
    let folder = scratch(name);
    output_of(Command::new("cp").arg("-R").arg(root().join("examples")).arg(&folder));
    fs::copy(root().join("tests/projects/sum.c"), folder.join("solver.c")).unwrap();
    let python = fetch::python();
    let path = format!("{}:{}", bin("").display(), python.parent().unwrap().display());
    Job::new("bash")
        .args(["-euo", "pipefail", "-c", &format!("{CARGO}{script}")])
        .env("PATH", format!("{path}:{}", std::env::var("PATH").unwrap()))
        .env("TREE", prefix())
        .env("MPI4PY_LIBMPI", prefix().join("lib/libmpi.so.12"))
        .env("HOME", &folder)
        // No example may reach a real host that has its name.
        .env("RANKWIRE_SSH", "false")
        .current_dir(folder)
}

/// The commands of a block that are to be run.
fn script(block: &Block) -> String {
    let is_run = |line: &&str| {
        let words = line.split(' ').skip_while(|word| word.is_empty() || word.contains('='));
        let command = words.collect::<Vec<_>>().join(" ");
        let is_among = |starts: &[&str]| starts.iter().any(|start| command.starts_with(start));
        let is_left_out = line.trim().is_empty() || command.starts_with('#') || is_among(NOT_RUN);
        assert!(is_left_out || is_among(&RUN), "{block}: add {line:?} to RUN or NOT_RUN in {}", file!());
        !is_left_out
    };
    block.text.replace("\\\n", "").lines().filter(is_run).collect::<Vec<_>>().join("\n")
}
