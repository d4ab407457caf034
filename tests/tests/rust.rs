//! The Rust API as a new user gets it: a project outside the checkout depends on it by git URL, and runs under the
//! `rankwire` program that `cargo install --git` gives. Its programs are the crate's own test and example.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rankwire_tests::{Job, MockGpu, output_of, root, scratch, target};
use serde_json::{Value, json};

const MANIFEST: &str = r#"
[package]
name = "user-project"
edition = "2024"

[features]
default = ["cudarc"]
cudarc = []

[dependencies]
rankwire = { git = "URL", features = ["cudarc"] }
cudarc = { version = "0.19", default-features = false, features = ["cuda-12000"] }

[profile.dev]
debug = false
"#;

/// A repository of the sources as they are now, committed or not. The same sources give the same commit.
fn repository_url() -> String {
    let repository = scratch("rust-repository");
    let parts = ["Cargo.toml", "Cargo.lock", "crates", "docs", "spec", "tests", "xtask"];
    output_of(Command::new("cp").current_dir(root()).arg("-R").args(parts).arg(&repository));
    let commit = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "Sources"];
    for arguments in [&["init"][..], &["add", "--force", "."], &commit] {
        let dates = ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "2000-01-01T00:00:00Z"));
        output_of(Command::new("git").current_dir(&repository).envs(dates).args(arguments));
    }
    format!("file://{}", repository.display())
}

/// Sharing the target folder spares building the other projects' crates again.
fn cargo(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(folder).env("CARGO_TARGET_DIR", target());
    command
}

/// The folder with the launcher and the project's programs.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let (url, home) = (repository_url(), scratch("rust-home"));
    let project = std::env::temp_dir().join(format!("rankwire-user-project-{}", std::process::id()));
    fs::create_dir_all(project.join("src/bin")).unwrap();
    fs::write(project.join("Cargo.toml"), MANIFEST.replace("URL", &url)).unwrap();
    for (from, to) in [
        ("tests/job.rs", "src/bin/user-job.rs"),
        ("examples/heat.rs", "src/bin/user-heat.rs"),
        ("examples/shared_array.rs", "src/bin/user-share.rs"),
    ] {
        fs::copy(root().join("crates/bindings/rankwire").join(from), project.join(to)).unwrap();
    }
    for source in [&["--git", &url, "--locked", "rankwire-cli"][..], &["--path", "."]] {
        output_of(cargo(&project).args(["install", "--debug", "--root"]).arg(&home).args(source));
    }
    fs::remove_dir_all(project).unwrap();
    home.join("bin")
});

fn job(program: &str, ranks: usize) -> Job {
    Job::new(PROGRAMS.join(program)).launcher([PROGRAMS.join("rankwire"), "run".into()]).ranks(ranks)
}

#[test]
#[ignore = "needs git, and a second build by `cargo install`"]
fn the_whole_api_works_on_host_and_gpu_buffers() {
    job("user-job", 2).succeeds();
    job("user-job", 3).arg("gpu").gpu(MockGpu::Cuda, 1).succeeds();
}

#[test]
#[ignore = "needs git, and a second build by `cargo install`"]
fn the_example_gives_one_answer_on_any_number_of_ranks() {
    // 1000 * C(400, 200) / 4^200
    for ranks in [1, 2, 5] {
        assert_eq!(job("user-heat", ranks).succeeds(), "after 200 steps the hottest cell is at 39.8693\n");
    }
}

#[test]
#[ignore = "needs git, and a second build by `cargo install`"]
fn a_panic_ends_the_job_and_names_its_rank() {
    let report = job("user-job", 2).arg("panic").fails();
    assert!(report.contains("on purpose") && report.contains("rank 1"), "{report}");
}

#[test]
#[ignore = "needs git, and a second build by `cargo install`"]
fn a_profile_has_exact_counts_with_and_without_the_launcher() {
    let [profile, trace] = ["profile", "trace"].map(|name| scratch(&format!("rust-{name}")).join("report.json"));
    let read = |file: &Path| serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap();
    for (job, ranks) in [(job("user-job", 3), 3), (Job::new(PROGRAMS.join("user-job")), 1)] {
        job.arg("counted").env("RANKWIRE_PROFILE_JSON", &profile).env("RANKWIRE_TRACE", &trace).succeeds();
        let (profile, trace) = (read(&profile), read(&trace));
        for (name, count, bytes) in [
            ("MPI_Send", 1, 12),
            ("MPI_Recv", 1, 12),
            ("MPI_Isend", 1, 12),
            ("MPI_Irecv", 1, 40),
            ("MPI_Sendrecv", 1, 12),
            ("MPI_Allreduce", 2, 24),
            ("MPI_Bcast", 1, 40),
        ] {
            let call = profile["calls"].as_array().unwrap().iter().find(|call| call["name"] == name).unwrap();
            assert!(call["count"] == ranks * count && call["bytes"] == ranks * bytes, "{call}");
        }
        assert_eq!(profile["pairs"][0], json!({"from": 0, "to": 1 % ranks, "messages": 3, "bytes": 36}));
        assert_eq!(
            trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "f").count(),
            3 * ranks
        );
    }
}

#[test]
#[ignore = "needs git, and a second build by `cargo install`"]
fn a_crash_shows_its_stack() {
    let report = job("user-job", 2).arg("overflow").fails();
    let texts =
        ["has overflowed its stack", "was killed by SIGABRT", "    user_job::recurse in ", "    user_job::main in "];
    assert!(texts.iter().all(|text| report.contains(text)), "{report}");
}

#[test]
#[ignore = "needs git, and a second build by `cargo install`"]
fn threads_and_ranks_share_an_array() {
    let printed = job("user-share", 3).gpu(MockGpu::Cuda, 2).succeeds();
    assert_eq!(printed.matches("the sum is 34359607296").count(), 3 * 2 + 3, "{printed}");
}
