//! One-sided communication.

use rankwire_tests::Suite;

#[test]
fn windows() {
    Suite::area("rma").run();
}
