//! MPICH's own `f77`, `f90` and `f08` tests, except those in `tests/mpich-left-out-fortran.txt`.

use rankwire_tests::mpich::{Part, Tree};

/// The lists of MPICH 4.0.2 have about 360 lines.
const FEWEST_TESTS: usize = 330;

#[test]
#[ignore = "needs gfortran, and MPICH's suite from Debian's source package"]
fn mpichs_fortran_tests_pass() {
    let tree = Tree::build(Part::FORTRAN);
    let tests = tree.tests(include_str!("../mpich-left-out-fortran.txt"));
    assert!(tests.len() >= FEWEST_TESTS, "the lists gave only {} tests", tests.len());
    tree.run(&tests);
}
