//! mpi4py's own suite, whole, on the stock wheel.

use rankwire_tests::{Job, scratch};

/// The suite has 2,127 tests. MPICH skips 75 of them on two ranks.
const FEWEST_TESTS: usize = 2100;
const MOST_SKIPS: usize = 110;

/// The number that follows each `marker` in the ranks' reports.
fn figures(report: &str, marker: &str) -> Vec<usize> {
    let number = |rest: &str| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    report.split(marker).skip(1).filter_map(number).collect()
}

#[test]
#[ignore = "needs mpi4py's suite, from its source distribution"]
fn mpi4py_passes_on_two_ranks() {
    let outcome = Job::mpi4py_suite().ranks(2).current_dir(scratch("mpi4py-suite")).run();
    assert!(outcome.status.success(), "{outcome}");
    let ran = figures(&outcome.stderr, "Ran ");
    assert!(ran.len() == 2 && ran.iter().all(|tests| *tests >= FEWEST_TESTS), "{outcome}");
    assert!(figures(&outcome.stderr, "skipped=").iter().all(|skipped| *skipped <= MOST_SKIPS), "{outcome}");
}
