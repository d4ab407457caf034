//! MPICH's own C test suite: every line of its lists, except the tests in `tests/mpich-left-out.txt`.
//!
//! To keep it within minutes on a small machine, lines that need more than `MOST_GIBIBYTES` do not run, and the
//! longest loops and waits are cut short: see `is_sampled`, `sample_datatypes` and `shorten`.

use std::time::Duration;

use rankwire_tests::mpich::{Part, Test, Tree};

const LEFT_OUT: &str = include_str!("../mpich-left-out.txt");
/// The lists of MPICH 4.0.2 have about 1,200 lines.
const FEWEST_TESTS: usize = 1100;
const MOST_GIBIBYTES: f64 = 7.0;

/// The number in an argument such as `-count=17`.
fn number_in(test: &Test, prefixes: &[&str]) -> Option<u64> {
    let number = |argument: &String| prefixes.iter().find_map(|prefix| argument.strip_prefix(prefix)?.parse().ok());
    test.arguments.iter().find_map(number)
}

fn limit(test: &mut Test, prefix: &str, most: u64) {
    if number_in(test, &[prefix]).is_some_and(|number| number > most) {
        test.arguments.retain(|argument| !argument.starts_with(prefix));
        test.arguments.push(format!("{prefix}{most}"));
    }
}

/// The two `pingping` programs check up to 32 MiB of messages on each communicator, which no argument changes. Of
/// their lines with long messages we run every third, which still has both types, and receives with and without room
/// to spare. `win_large_shm` reserves 9 GiB a rank in all, so it runs once.
fn is_sampled(test: &Test) -> bool {
    if test.name.ends_with("/pingping") && number_in(test, &["-sendcnt="]).is_some_and(|count| count >= 512) {
        return number_in(test, &["-seed="]).is_some_and(|seed| seed % 3 == 0);
    }
    test.name != "rma/win_large_shm" || test.ranks == 3
}

/// DTPools gives a test random datatypes from the line's seed. We try only the first of them, from 64 for short
/// messages down to 2 for long ones, in buffers of at most 64 MiB or twice their data. A `-count` stops at about 16 MB.
fn sample_datatypes(test: &mut Test) {
    if number_in(test, &["-testsize="]).is_none() {
        return;
    }
    // The one type signature that is no single datatype has 4 ints and 8 doubles.
    let is_mixed = test.arguments.iter().any(|argument| argument.contains('+'));
    limit(test, "-count=", if is_mixed { 100_000 } else { 4_000_000 });
    let bytes = number_in(test, &["-count=", "-recvcnt="]).expect("a count") * if is_mixed { 80 } else { 16 };
    // These send thousands of messages with each datatype.
    let most = if test.name.contains("/pingping") { 1 } else { ((1 << 20) / bytes).clamp(2, 64) };
    limit(test, "-testsize=", most);
    let buffer = (16 * bytes).clamp(4 << 20, (2 * bytes).max(64 << 20));
    test.variables.push(("MPITEST_MAXBUFFER".into(), buffer.to_string()));
}

fn shorten(test: &mut Test) {
    match test.name.as_str() {
        // It spins until the launcher ends it.
        "init/timeout" => test.time_limit = Some(Duration::from_secs(1)),
        "rma/rma_contig" => limit(test, "-iter=", 500),
        "rma/win_large_shm" => test.gibibytes = 3.0,
        // Its lines set MPICH's variable for this timeout. It then waits 5 s more, which we would report.
        "errors/spawn/connect_timeout_no_accept" => test.variables.extend(
            [("RANKWIRE_CONNECT_TIMEOUT", "1"), ("RANKWIRE_STALL_CHECK", "off")]
                .map(|(name, value)| (name.into(), value.into())),
        ),
        // Threads that send millions of elements do so for 2 rounds, not 64.
        _ if number_in(test, &["-count="]).is_some_and(|count| count >= 1 << 20) => limit(test, "-iter=", 2),
        _ => {}
    }
}

#[test]
#[ignore = "needs MPICH's suite, from Debian's source package"]
fn mpichs_suite_passes() {
    let tree = Tree::build(Part::C);
    let mut tests = tree.tests(LEFT_OUT);
    tests.retain(|test| test.gibibytes <= MOST_GIBIBYTES && is_sampled(test));
    assert!(tests.len() >= FEWEST_TESTS, "the lists gave only {} tests", tests.len());
    tests.iter_mut().for_each(sample_datatypes);
    tests.iter_mut().for_each(shorten);
    tree.run(&tests);
}
