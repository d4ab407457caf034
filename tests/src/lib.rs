//! The harness for tests that use an installed Rankwire as its users do. It links none of the library's crates.
//!
//! Everything that it makes lies under `target/tests/`. Every failure is a panic that quotes the command and its
//! output.
//!
//! | Variable | Effect |
//! |---|---|
//! | `TEST_PREFIX=DIR` | Test this installed tree, instead of installing a development build. |
//! | `TEST_ONLY=p2p/sizes` | A [`Suite`] runs only the programs whose name holds this text. |
//! | `TEST_ON=rankwire`, `abi` or `mpich` | A [`Suite`] runs only on these libraries (commas part several). |

mod build;
pub mod fetch;
mod folders;
mod install;
mod job;
mod running;
mod suite;

pub use build::{Build, confine};
pub use folders::{root, scratch, target};
pub use install::{Mpi, bin, prefix};
pub use job::Job;
pub use rankwire_stand_in::StandIn;
pub use running::{Outcome, Running, output_of};
pub use suite::Suite;

/// Leaves a test out for want of `what`, with a message. Under CI, which installs everything, it fails instead.
pub fn skip(what: &str) {
    assert!(std::env::var_os("CI").is_none(), "this test needs {what}");
    eprintln!("skipped: this test needs {what}");
}

fn words(words: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>) -> Vec<std::ffi::OsString> {
    words.into_iter().map(|word| word.as_ref().to_owned()).collect()
}
