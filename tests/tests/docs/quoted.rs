//! Blocks with no language: files that Rankwire reads, and what it prints.

use std::fs;
use std::time::{Duration, Instant};

use rankwire_tests::{Build, Job, Mpi, bin, confine, root, scratch};

use crate::markdown::Block;

pub fn check(block: &Block) {
    let starts = |text| block.text.starts_with(text);
    let printed = match () {
        () if starts("# name and slots") => return hostfile(block),
        () if starts("# mpirun --app") => return app_file(block),
        () if starts("MPI_Send: rank") => solver("bad-rank", 2).fails(),
        () if starts("rankwire: ending the job") => solver("stall", 2).fails(),
        () if starts("$ rankwire status") => status(block),
        () if starts("mpirun: rank 1 on box was killed") => crash(),
        () if starts("rankwire: rank 0 of") => explanation(),
        () if starts("Profile of") => return profile(block),
        () => panic!("{block}: nothing checks this block; give it a language, or a case in {}", file!()),
    };
    assert_eq!(missing_line(block, &printed), None, "{block} differs from this:\n{printed}");
}

fn solver(scene: &str, ranks: usize) -> Job {
    let program = Build::new("tests/c/docs/solver.c").flags(["-g"]).with(&Mpi::rankwire());
    Job::new("./solver").arg(scene).ranks(ranks).current_dir(program.parent().unwrap())
}

fn hostfile(block: &Block) {
    let file = scratch("docs hostfile").join("hosts");
    fs::write(&file, &block.text).unwrap();
    let job = Job::new(bin("mpirun")).args(["--launcher", "fork", "--hostfile"]).arg(file);
    let mut slots: Vec<_> = job.args(["printenv", "MPI_LOCALNRANKS"]).succeeds().lines().map(String::from).collect();
    slots.sort();
    assert_eq!(slots.concat(), "144444444", "{block}");
}

fn app_file(block: &Block) {
    let folder = scratch("docs app file");
    fs::write(folder.join("jobs"), block.text.replace("./manager", "echo").replace("./worker", "pwd")).unwrap();
    let printed = Job::new(bin("mpirun")).args(["--app", "jobs"]).current_dir(&folder).succeeds();
    let mut lines: Vec<_> = printed.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, [&["/tmp"; 7][..], &["input.txt"]].concat(), "{block}");
}

fn explanation() -> String {
    as_quoted(&solver("exchange", 2).flags(["--explain"]).wrapper([confine()]).run().stderr)
}

fn crash() -> String {
    let job = Job::built(&Build::new("tests/c/tools/faults.c").flags(["-g"]), &Mpi::rankwire());
    as_quoted(&job.arg("store").launcher([bin("mpirun")]).ranks(2).fails())
}

/// With the manual's name for this host, and with sources in no folder.
fn as_quoted(printed: &str) -> String {
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let printed = printed.replace(&format!(" on {}", host.trim()), " on box");
    ["docs", "tools"]
        .iter()
        .fold(printed, |text, area| text.replace(&format!("{}/tests/c/{area}/", root().display()), ""))
}

/// The columns' widths and units vary too, so this compares the other words.
fn profile(block: &Block) {
    let printed = Job::c("tests/c/tools/profiled.c").arg("late").ranks(4).flags(["--profile"]).run().stderr;
    let words = block.text.split([' ', '\n']).filter(|word| !word.contains(char::is_numeric) && *word != "box:");
    words.for_each(|word| assert!(printed.contains(word), "{block}: no {word:?} in this:\n{printed}"));
}

/// Asks until the ranks have come to the quoted state.
fn status(block: &Block) -> String {
    let (_job, start) = (solver("late-root", 3).start(), Instant::now());
    loop {
        let status = |words: &[&str]| Job::new(bin("rankwire")).arg("status").args(words).run().stdout;
        let jobs = status(&[]);
        let ids = jobs.lines().filter_map(|line| line.strip_prefix("job ")?.strip_suffix(": \"./solver\", 3 ranks"));
        let printed = as_quoted(&ids.map(|id| status(&["--stacks", id])).collect::<String>());
        if missing_line(block, &printed).is_none() || start.elapsed() > Duration::from_secs(20) {
            return printed;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn missing_line<'a>(block: &'a Block, printed: &str) -> Option<&'a str> {
    let printed = without_figures(printed);
    // This line's answer depends on the machine.
    const CORES: &str = "  a core for each rank:";
    let lines = block.text.lines().map(|line| if line.starts_with(CORES) { CORES } else { line });
    lines.filter(|line| !line.starts_with("$ ")).find(|line| !printed.contains(&without_figures(line)))
}

/// Times, sizes and ids differ from run to run.
fn without_figures(text: &str) -> String {
    let words = text.split_inclusive(|c: char| !c.is_alphanumeric());
    let blank = |word: &str| format!("#{}", word.trim_start_matches(char::is_alphanumeric));
    words.map(|word| if word.contains(char::is_numeric) { blank(word) } else { word.into() }).collect()
}
