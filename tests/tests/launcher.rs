//! The launcher on one node: flags, variables, streams, and programs that start programs.

use rankwire_tests::{Build, Job, Mpi, bin, prefix, scratch};
use std::io::{Read, Write};
use std::process::Stdio;

const ACT: &str = "tests/c/launch/act.c";

fn shell(ranks: usize, script: &str) -> Job {
    Job::new("sh").args(["-c", script]).ranks(ranks)
}

fn act() -> String {
    Build::new(ACT).with(&Mpi::rankwire()).display().to_string()
}

#[track_caller]
fn lines(job: Job) -> Vec<String> {
    let mut lines: Vec<_> = job.succeeds().lines().map(String::from).collect();
    lines.sort();
    lines
}

const TWO: [&str; 2] = ["0 of 2, 2 here, program 0", "1 of 2, 2 here, program 0"];

#[test]
fn other_launchers_flags_are_accepted() {
    let flags =
        "--allow-run-as-root --oversubscribe --mca btl_vader_single_copy_mechanism none -bind-to none -map-by slot";
    assert_eq!(lines(Job::c(ACT).arg("hello").ranks(2).flags(flags.split(' '))), TWO);
}

#[test]
fn ranks_get_their_variables() {
    let script = "echo $PMI_RANK/$PMI_SIZE $OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE $MPI_LOCALRANKID/$MPI_LOCALNRANKS \
                  $OMPI_COMM_WORLD_LOCAL_RANK/$OMPI_COMM_WORLD_LOCAL_SIZE $A $B $RANKWIRE_EXPLAIN ${LOCAL_RANK-unset}";
    let job = shell(2, script).flags(["--launcher", "fork", "-H", "a,b", "-x", "A=1", "-genv", "B", "2", "--explain"]);
    assert_eq!(lines(job), ["0/2 0/2 0/1 0/1 1 2 on unset", "1/2 1/2 0/1 0/1 1 2 on unset"]);
    let path = shell(1, "echo $LD_LIBRARY_PATH").library_folder("/other").succeeds();
    assert_eq!(path, format!("{}/lib:/other\n", prefix().canonicalize().unwrap().display()));
}

#[test]
fn several_programs_make_one_job() {
    let job = Job::c(ACT).ranks(1).args(["hello", ":", "-n", "2", "-wdir", "/", &act(), "hello"]);
    assert_eq!(lines(job), ["0 of 3, 3 here, program 0", "1 of 3, 3 here, program 1", "2 of 3, 3 here, program 1"]);
}

#[test]
fn a_program_has_its_own_folder_and_variables() {
    let script = "echo $PMI_RANK $OMPI_COMM_WORLD_NODE_RANK $(pwd -P) $A $B";
    let second = [":", "-c", "2", "-wdir", "/usr", "-env", "A", "two", "sh", "-c", script];
    let job = shell(1, script).args(second).flags("-genv B all -env A one -wdir /".split(' '));
    assert_eq!(lines(job), ["0 0 / one all", "1 1 /usr two all", "2 2 /usr two all"]);
}

#[test]
fn ranks_are_bound_only_when_asked() {
    let job = shell(2, "grep Cpus_allowed_list /proc/self/status | cut -f2");
    let all = job.clone().launcher(["sh", "-c", "shift; exec \"$@\""]).succeeds();
    assert_eq!(lines(job.clone()), [all.trim(), all.trim()]);
    let bound = lines(job.flags(["--bind-to", "hwthread"]));
    assert!(bound.iter().all(|cpus| cpus.parse::<u32>().is_ok()), "{bound:?}");
    assert_eq!(bound[0] == bound[1], bound[0] == all.trim());
}

#[test]
fn mistakes_get_one_line() {
    let outcome = Job::new("./no-such-program").ranks(4).run();
    assert_eq!(outcome.stderr, "mpiexec: cannot run \"./no-such-program\": no such program was found\n");
    assert_eq!(outcome.status.code(), Some(127));
    assert!(Job::new("true").ranks(1).flags(["--oversubscrib"]).fails().contains("did you mean --oversubscribe?"));
    let outcome = Job::c(ACT).arg("hello").ranks(3).env("RANKWIRE_EXPLIAN", "1").run();
    assert_eq!(outcome.stderr, "mpiexec: RANKWIRE_EXPLIAN is not a setting; the nearest is RANKWIRE_EXPLAIN\n");
    assert!(outcome.status.success());
    let alone = Job::c(ACT).arg("hello").env("RANKWIRE_EXPLIAN", "1").run();
    assert_eq!(alone.stderr, "rankwire: RANKWIRE_EXPLIAN is not a setting; the nearest is RANKWIRE_EXPLAIN\n");
}

#[test]
fn lines_arrive_whole_and_in_order() {
    let script = "for n in $(seq 200); do printf $PMI_RANK:; printf $n:; printf '%9000s\\n' $PMI_RANK; done";
    let mut counts = [0; 4];
    for line in shell(4, script).succeeds().lines() {
        let rank: usize = line[..1].parse().unwrap();
        counts[rank] += 1;
        assert_eq!(line, format!("{rank}:{}:{rank:>9000}", counts[rank]));
    }
    assert_eq!(counts, [200; 4]);
}

#[test]
fn output_is_tagged_on_request() {
    assert_eq!(lines(shell(2, "echo a; echo b").flags(["-l"])), ["[0] a", "[0] b", "[1] a", "[1] b"]);
    assert_eq!(shell(1, "echo a >&2").flags(["--tag-output"]).run().stderr, "[1,0]<stderr>: a\n");
}

#[test]
fn a_prompt_appears_before_its_answer() {
    let mut command = shell(1, "printf 'name? '; read name; echo hello $name").flags(["--timeout", "100"]).command();
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut prompt = [0; 6];
    child.stdout.as_mut().unwrap().read_exact(&mut prompt).unwrap();
    child.stdin.take().unwrap().write_all(b"you\n").unwrap();
    assert_eq!((&prompt, &child.wait_with_output().unwrap().stdout[..]), (b"name? ", &b"hello you\n"[..]));
}

#[test]
fn ranks_see_a_terminal_when_the_launcher_does() {
    let job = shell(2, "[ -t 1 ] && echo terminal || echo pipe");
    assert_eq!(job.succeeds(), "pipe\npipe\n");
    let in_terminal = job.wrapper(["python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])"]);
    assert_eq!(in_terminal.succeeds(), "terminal\r\nterminal\r\n");
}

#[test]
fn one_rank_gets_all_of_a_large_input() {
    let job = shell(2, "echo $PMI_RANK $(wc -c)").stdin(vec![b'x'; 30_000_000]);
    assert_eq!(lines(job.clone()), ["0 30000000", "1 0"]);
    assert_eq!(lines(job.flags(["--stdin", "1"])), ["0 0", "1 30000000"]);
}

#[test]
fn the_job_ends_when_its_reader_leaves() {
    assert_eq!(Job::new("yes").ranks(2).wrapper(["sh", "-c", "\"$@\" | head -n 1", "sh"]).succeeds(), "y\n");
}

#[test]
fn a_rank_may_fork_and_run_other_mpi_programs() {
    Job::c(ACT).arg("fork").ranks(2).succeeds();
    Job::c(ACT).arg("no-handlers").env("RANKWIRE_STACKS", "off").ranks(2).succeeds();
    let system = |command: String| lines(Job::c(ACT).args(["system", &command]).ranks(3));
    assert_eq!(system(format!("'{}' hello", act())), ["0 of 1, 1 here, program 0"]);
    assert_eq!(system(format!("'{}' -n 2 '{}' hello", bin("mpirun").display(), act())), TWO);
}

#[test]
fn a_script_may_run_programs_in_turn_and_close_descriptors() {
    let script = format!("'{0}' hello && eval \"exec $PMI_FD>&-\" && '{0}' hello", act());
    assert_eq!(lines(Job::new("bash").args(["-c", &script]).ranks(2)), [TWO[0], TWO[0], TWO[1], TWO[1]]);
}

#[test]
fn three_hundred_ranks_fit_the_usual_limit_on_files() {
    let job = Job::c(ACT).arg("idle").ranks(300).wrapper(["sh", "-c", "ulimit -n 1024 && exec \"$@\"", "sh"]);
    job.succeeds();
}

#[test]
fn ranks_keep_the_limit_on_files_that_the_launcher_was_given() {
    let in_place_of_ssh = r#"sh -c 'ulimit -Sn 200; eval "exec $2"' sh"#;
    let job = shell(2, "ulimit -Sn").flags(["--launcher-exec", in_place_of_ssh, "-H", "other,localhost"]);
    assert_eq!(lines(job.wrapper(["sh", "-c", "ulimit -Sn 300 && exec \"$@\"", "sh"])), ["200", "300"]);
}

#[test]
fn a_program_built_for_mpich_runs_under_our_launcher() {
    let job = Job::built(&Build::new(ACT), &Mpi::mpich()).launcher([bin("mpiexec")]).arg("hello").ranks(2);
    assert_eq!(lines(job.env("RANKWIRE_REPLACE_MPI", "off")), TWO);
}

#[test]
#[ignore = "needs root, to act as a second user"]
fn another_user_cannot_join() {
    // The knock is the same both times; only the user differs.
    let knock = scratch("knock").join("knock.py");
    let script = "import os, socket, sys\nos.setuid(int(sys.argv[1]))\npeer = socket.socket(socket.AF_UNIX)\n\
                  peer.connect('\\0' + os.environ['RANKWIRE_INTERNAL_LAUNCHER'].split(':')[3])\n\
                  try:\n peer.send(b'cmd=rankwire_inspect\\n')\n print(len(socket.recv_fds(peer, 999, 1)[1]))\n\
                  except ConnectionError:\n print(0)\n";
    std::fs::write(&knock, script).unwrap();
    let descriptors = |user| Job::new("python3").arg(&knock).arg(user).ranks(1).succeeds();
    assert_eq!([descriptors("0"), descriptors("65534")], ["1\n", "0\n"]);
}

#[test]
fn queries_answer_as_build_scripts_expect() {
    let facts = Job::new(bin("ompi_info")).args(["--parsable", "--all"]).succeeds();
    assert!(facts.lines().any(|line| line == "mca:mpi:base:param:mpi_built_with_cuda_support:value:true"));
    assert!(facts.starts_with("package:Rankwire"));
    let settings = Job::new(bin("rankwire")).arg("info").env("RANKWIRE_UNMATCHED_LIMIT", "1024k").succeeds();
    assert!(settings.contains("RANKWIRE_UNMATCHED_LIMIT=1M  (default 128M)"), "{settings}");
    assert!(Job::new(bin("rankwire")).args(["completions", "bash"]).succeeds().contains("--bind-to"));
    assert!(std::fs::read_to_string(prefix().join("share/man/man1/mpirun.1")).unwrap().contains("hostfile"));
}
