//! A crash and a hang show where, and the program notices nothing.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rankwire_tests::{Build, Job, Mpi, bin, confine, output_of, root, scratch};
use serde_json::{Value, json};

const SOURCE: &str = "tests/c/tools/faults.c";

fn built(flags: &[&str], scene: &str) -> Job {
    Job::built(&Build::new(SOURCE).flags(flags), &Mpi::rankwire()).arg(scene)
}

fn scene(name: &str) -> Job {
    built(&["-g"], name)
}

/// The number of the line that ends in this comment.
fn line(marker: &str) -> usize {
    let source = fs::read_to_string(root().join(SOURCE)).unwrap();
    source.lines().position(|line| line.ends_with(&format!("/* {marker} */"))).unwrap() + 1
}

fn frame(function: &str, marker: &str) -> String {
    format!("    {function} at {}:{}", root().join(SOURCE).display(), line(marker))
}

#[track_caller]
fn assert_in_order(report: &str, texts: &[&str]) {
    let mut rest = report;
    for text in texts {
        rest = rest.split_once(text).unwrap_or_else(|| panic!("no {text:?} in its place in:\n{report}")).1;
    }
}

#[test]
fn a_crash_shows_its_stack_also_without_ptrace_and_below_a_script() {
    let frames = [frame("store", "store"), frame("step", "step"), frame("main", "main")].join("\n");
    let stack = format!("SIGSEGV\n  stack, at an access to 0x10:\n{frames}\n");
    let job = || scene("store").ranks(3);
    for job in [job(), job().wrapper([confine()]), job().rank_wrapper(["sh", "-c", "\"$@\"; exit $?", "sh"])] {
        let outcome = job.run();
        assert!(outcome.status.code() == Some(139) && outcome.stderr.ends_with(&stack), "{outcome}");
        assert!(outcome.stderr.contains("mpiexec: rank 2 on "), "{outcome}");
    }
}

#[test]
fn awkward_crashes_show_their_stacks() {
    let (store, main) = (&*frame("store", "store"), &*frame("main", "main"));
    for (name, texts) in [
        ("thread", &["SIGSEGV", "stack of thread \"worker\"", store, &frame("worker", "worker")][..]),
        ("overflow", &["SIGSEGV", "has overflowed", &frame("recurse", "recurse"), " times)", main]),
        ("heap", &["killed by SIG", "malloc in libc", &frame("damage_heap", "heap"), main]),
        ("null-call", &["SIGSEGV", "? at address 0x0", &frame("step", "null-call"), main]),
        ("realigned", &[store, "realigned at", "step at", main]),
        ("in-handler", &["SIGABRT", "abort in libc", "give_up at", store, main]),
        ("bad-buffer", &["SIGSEGV", "\n    MPI_Send\n    step at", main]),
        ("bad-rank", &["MPI_Send: rank 99", "aborted", "stack:\n    MPI_Send\n", &frame("step", "bad-rank"), main]),
    ] {
        let report = scene(name).ranks(2).fails();
        assert_in_order(&report, texts);
        assert!(report.lines().count() < 16 && report.contains("overflowed") == (name == "overflow"), "{report}");
    }
}

#[test]
fn a_stack_says_as_much_as_the_program_has() {
    assert_in_order(&built(&[], "store").ranks(1).fails(), &["store in faults+0x", "step in faults+0x", "main in "]);
    assert_eq!(built(&["-s"], "store").ranks(1).fails().matches("    ? in faults+0x").count(), 3);
    assert_in_order(&built(&["-g", "-gz", "-no-pie"], "store").ranks(1).fails(), &[&frame("store", "store")]);

    let (folder, program) = (scratch("split debugging information"), Build::new(SOURCE).flags(["-g"]));
    fs::copy(program.with(&Mpi::rankwire()), folder.join("split")).unwrap();
    let script = "objcopy --only-keep-debug split split.debug && objcopy -S --add-gnu-debuglink=split.debug split";
    output_of(Command::new("sh").args(["-c", script]).current_dir(&folder));
    assert_in_order(&Job::new(folder.join("split")).arg("store").ranks(1).fails(), &[&frame("store", "store")]);
}

#[test]
fn a_rank_with_no_launcher_prints_its_own_stack_and_dies_of_its_signal() {
    let outcome = scene("store").run();
    assert_eq!(outcome.status.signal(), Some(11), "{outcome}");
    assert_in_order(&outcome.stderr, &["rankwire: rank 0 on ", " got SIGSEGV\n", &frame("store", "store")]);
    assert_in_order(&scene("bad-rank").fails(), &["MPI_Send: rank 99", "fatal error", &frame("step", "bad-rank")]);
}

#[test]
fn the_programs_own_handlers_and_children_are_left_alone() {
    for name in ["handled-before", "handled-after"] {
        let outcome = scene(name).ranks(2).run();
        assert!(outcome.stdout == "went on\nown handler\n" && outcome.stderr.ends_with("SIGSEGV\n"), "{outcome}");
    }
    scene("child").ranks(2).succeeds();
    assert!(scene("store").ranks(2).env("RANKWIRE_STACKS", "off").fails().ends_with("SIGSEGV\n"));
}

#[test]
#[ignore = "needs gdb"]
fn a_debugger_and_a_core_dump_show_the_crash_itself() {
    let (folder, place) = (scratch("core dump"), format!("faults.c:{}", line("store")));
    let gdb = ["gdb", "-nx", "-batch", "-ex", "run", "-ex", "bt 1", "-ex", "continue", "--args"];
    let printed = scene("store").rank_wrapper(gdb).ranks(1).run().stdout;
    assert_in_order(&printed, &["received signal SIGSEGV", "#0 ", "store (", &place]);

    let job = scene("store").arg("core").ranks(1).current_dir(&folder);
    job.wrapper(["sh", "-c", "ulimit -c unlimited; exec \"$@\"", "sh"]).fails();
    // Elsewhere a service of the host's takes the dump.
    if fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap() == "core\n" {
        let core = fs::read_dir(&folder).unwrap().next().expect("a core dump").unwrap().path();
        let program = Build::new(SOURCE).flags(["-g"]).with(&Mpi::rankwire());
        let asked = ["-nx", "-batch", "-ex", "bt 1", "-ex", "p $_siginfo._sifields._sigfault.si_addr"];
        let printed = output_of(Command::new("gdb").args(asked).arg(program).arg(&core));
        fs::remove_file(core).unwrap();
        assert_in_order(&printed, &["#0 ", "store (", &place, "(void *) 0x10"]);
    }
}

#[test]
#[ignore = "needs Java"]
fn a_java_machine_keeps_its_signals() {
    let library = Build::new("tests/java/faults.c").flags(["-shared", "-fPIC"]).with(&Mpi::rankwire());
    // With this check the machine complains of any handler of its own that has been replaced.
    let job = Job::new("java").args(["-Xcheck:jni", "tests/java/Faults.java"]).arg(library);
    assert_eq!(job.ranks(2).succeeds(), "caught 11\ncaught 11\n");
}

/// Waits until the job whose processes these are has this many ranks in its last barrier, and asks for its stacks.
fn status_of(processes: &[u32], waiting: usize) -> Value {
    let status = |words: &[&str]| {
        let printed = Job::new(bin("rankwire")).args(["status", "--json"]).args(words).succeeds();
        serde_json::from_str::<Value>(&printed).unwrap()["jobs"].as_array().unwrap().clone()
    };
    let is_ours = |job: &&Value| processes.iter().any(|pid| job["ranks"][0]["pid"] == *pid);
    let waits = |job: &&Value| (0..waiting).all(|rank| job["ranks"][rank]["state"] == "waiting");
    let start = Instant::now();
    loop {
        let jobs = status(&[]);
        if let Some(job) = jobs.iter().find(is_ours).filter(waits) {
            let [job] = &status(&["--stacks", job["id"].as_str().unwrap()])[..] else { panic!("one job was chosen") };
            return job.clone();
        }
        assert!(start.elapsed() < Duration::from_secs(60), "{jobs:?}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn status_groups_stacks_and_disturbs_nothing_also_without_ptrace() {
    for (name, is_confined) in [("compute", false), ("doze", false), ("compute", true), ("doze", true)] {
        let mut job = scene(name).ranks(3).wrapper(is_confined.then(confine)).start();
        job.wait_for("stuck");
        let status = status_of(&job.descendants(), 2);
        let has = |stack: &Value, function: &str, marker| {
            let mut frames = stack["frames"].as_array().unwrap().iter();
            frames.any(|frame| frame["function"] == function && frame["line"] == line(marker))
        };
        let [odd, others, threads @ ..] = &status["stacks"].as_array().unwrap()[..] else { panic!("{status}") };
        assert!(odd["ranks"] == json!([2]) && has(odd, name, name) && has(odd, "main", "main"), "{status}");
        assert!(others["ranks"] == json!([0, 1]) && has(others, "main", "barrier"), "{status}");
        assert!(others["frames"][0]["function"] == "MPI_Barrier" && status["error"].is_null(), "{status}");
        assert_eq!(threads.iter().filter(|stack| stack["thread"] == "worker").count(), usize::from(name == "doze"));
        // A sleep that was cut short would have failed its check by now.
        status_of(&job.descendants(), 2);
        job.signal(15);
        assert_eq!(job.wait().status.code(), Some(143));
    }
}

#[test]
fn status_answers_for_a_stopped_launcher() {
    let mut job = scene("doze").ranks(2).start();
    job.wait_for("stuck");
    job.signal(19);
    assert_eq!(status_of(&job.descendants(), 1)["stacks"][0]["frames"][0]["function"], "MPI_Barrier");
}

#[test]
fn a_time_limit_shows_the_ranks_of_every_host() {
    let flags = ["--timeout", "3", "--get-stack-traces", "--report-state-on-timeout"];
    let outcome = scene("compute").ranks(3).flags(flags).run();
    assert_eq!(outcome.status.code(), Some(124), "{outcome}");
    let (odd, others) = (frame("compute", "compute"), frame("main", "barrier"));
    let states = ["time limit of 3 s\n", "in MPI_Barrier for ", "rank 2: running\n  pids of ranks 0-2 on "];
    let stacks = ["stack of rank 2:\n", &odd, "stack of ranks 0-1:\n    MPI_Barrier\n", &others];
    assert_in_order(&outcome.stderr, &[&states[..], &stacks].concat());

    let hosts = ["--timeout", "2", "--launcher", "fork", "--host", "a,b,c"];
    let report = Job::new("sh").args(["-c", "[ $PMI_RANK = 1 ] || exec sleep 100"]).ranks(3).flags(hosts).fails();
    assert_in_order(
        &report,
        &["pid of rank 0 on a: ", "pid of rank 2 on c: ", "stack of ranks 0, 2:\n", "in sleep+0x"],
    );
    assert!(!report.contains("no answer"), "{report}");
}
