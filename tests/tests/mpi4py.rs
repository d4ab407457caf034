//! mpi4py's own suite, whole, on the stock wheel.

use std::sync::Mutex;

use rankwire_tests::{Job, scratch};

/// The suite has 2,127 tests. MPICH skips 75 of them on two ranks.
const FEWEST_TESTS: usize = 2100;
const MOST_SKIPS_ON_TWO_RANKS: usize = 110;

/// The number that follows each `marker` in the ranks' reports.
fn figures(report: &str, marker: &str) -> Vec<usize> {
    let number = |rest: &str| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    report.split(marker).skip(1).filter_map(number).collect()
}

/// Returns the most tests that a rank skipped.
fn passes_on(ranks: usize) -> usize {
    // Ranks that wait for each other should not wait for another job's too.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = (ranks > 1).then(|| ONE_AT_A_TIME.lock());
    let outcome = Job::mpi4py_suite().ranks(ranks).current_dir(scratch(&format!("mpi4py-{ranks}"))).run();
    assert!(outcome.status.success(), "{outcome}");
    let ran = figures(&outcome.stderr, "Ran ");
    assert!(ran.len() == ranks && ran.iter().all(|tests| *tests >= FEWEST_TESTS), "{outcome}");
    let skipped = figures(&outcome.stderr, "skipped=").into_iter().max().unwrap_or(0);
    println!("{ranks} ranks: {} tests, {skipped} skipped, {:.0?}", ran[0], outcome.elapsed);
    skipped
}

#[test]
fn mpi4py_passes_on_one_rank() {
    passes_on(1);
}

#[test]
fn mpi4py_passes_on_two_ranks() {
    let skipped = passes_on(2);
    assert!(skipped <= MOST_SKIPS_ON_TWO_RANKS, "{skipped} tests were skipped");
}

#[test]
fn mpi4py_passes_on_three_ranks() {
    passes_on(3);
}
