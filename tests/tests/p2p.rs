//! Point-to-point communication, with derived datatypes and with threads.

use rankwire_tests::Suite;

#[test]
fn point_to_point() {
    Suite::area("p2p").run();
}

#[test]
fn derived_datatypes() {
    Suite::area("datatype").run();
}

#[test]
fn threads() {
    Suite::area("threads").run();
}
