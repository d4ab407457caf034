//! Point-to-point communication, with derived datatypes and with threads.

use rankwire_tests::{Job, Suite};

#[test]
fn point_to_point() {
    Suite::area("p2p").run();
}

#[test]
fn every_copy_policy_moves_every_size() {
    for policy in ["memcpy", "string-move", "prefetch"] {
        let job = Job::c("tests/c/p2p/sizes.c").ranks(2).env("RANKWIRE_SINGLE_COPY", "off");
        job.env("RANKWIRE_INTERNAL_COPY", policy).succeeds();
    }
}

#[test]
fn derived_datatypes() {
    Suite::area("datatype").run();
}

#[test]
fn threads() {
    Suite::area("threads").run();
}
