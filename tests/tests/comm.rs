//! Groups, communicators, topologies, sessions and other jobs.

use rankwire_tests::{Build, Job, Mpi, Suite, scratch};

#[test]
fn programs() {
    Suite::area("comm").run();
}

#[test]
fn a_program_with_no_launcher_spawns_and_joins() {
    Job::c("tests/c/comm/spawn.c").succeeds();
    Job::c("tests/c/comm/join.c").succeeds();
}

#[test]
fn spawned_jobs_have_their_parents_universe() {
    Job::c("tests/c/comm/spawn.c").ranks(1).flags(["-usize", "37"]).env("UNIVERSE", "37").succeeds();
}

#[test]
fn a_setting_limits_the_wait_to_be_accepted() {
    Job::c("tests/c/comm/unanswered.c").ranks(1).env("RANKWIRE_CONNECT_TIMEOUT", "1").succeeds();
}

#[test]
#[ignore = "needs UCX"]
fn a_port_on_another_node_accepts_or_refuses() {
    Job::c("tests/c/comm/ports.c").ranks(2).flags(["--launcher", "fork", "-H", "a,b"]).succeeds();
}

#[test]
fn jobs_meet_by_a_name_that_goes_with_its_publisher() {
    let (name, folder) = (format!("a service/{}", std::process::id()), scratch("service"));
    let job =
        |role: &str| Job::c("tests/c/comm/service.c").args([role, &name]).current_dir(&folder).env("TMPDIR", &folder);
    let mut server = job("serve").ranks(2).start();
    server.wait_for("serving");
    assert_eq!(job("call").ranks(3).succeeds(), "met 2\n");
    let outcome = server.wait();
    assert!(outcome.is_clean() && outcome.stdout.ends_with("met 3\n"), "{outcome}");
    assert!(job("call").ranks(1).fails().contains("the name is unknown"));
    assert_eq!(folder.read_dir().unwrap().count(), 0);
}

#[test]
fn mpi4py_futures_runs_its_workers() {
    assert_eq!(Job::python("tests/python/futures.py").ranks(1).succeeds(), "2470\n2470\n");
    assert_eq!(Job::python("tests/python/futures.py").succeeds(), "2470\n2470\n");
}

/// On hosts that a script stands in for, which names each in `HOST`.
fn on_stand_in_hosts(job: Job, name: &str) -> Job {
    let folder = scratch(name);
    std::fs::write(folder.join("agent"), "HOST=$1 exec sh -c \"$2\"").unwrap();
    job.flags(["--launcher-exec", "sh agent"]).current_dir(folder)
}

#[test]
#[ignore = "needs UCX"]
fn spawned_jobs_take_free_slots_and_give_them_back() {
    let job = Job::c("tests/c/comm/spawn_slots.c").ranks(2).flags(["-H", "a:2,b:2,c:2,d:2"]);
    on_stand_in_hosts(job, "spawn-slots").succeeds();
}

#[test]
#[ignore = "needs UCX"]
fn on_64_hosts_no_step_goes_through_one_process() {
    let program = Build::new("tests/c/comm/many_hosts.c").flags(["-rdynamic"]);
    let job = Job::built(&program, &Mpi::rankwire()).arg("pid").ranks(64);
    let job = job.flags(["-hosts-group", "h[1-64]", "--report-pid", "pid"]).env("RANKWIRE_HOST_TIMEOUT", "120");
    print!("{}", on_stand_in_hosts(job.env("UCX_TLS", "tcp").env("UCX_NET_DEVICES", "lo"), "many-hosts").succeeds());
}
