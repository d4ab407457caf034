//! The harness for tests that use an installed Rankwire as its users do. It links none of the library's crates.
//!
//! Everything that it makes lies under `target/tests/`. Every failure is a panic that quotes the command and its
//! output.
//!
//! | Variable | Effect |
//! |---|---|
//! | `TEST_PREFIX=DIR` | Test this installed tree, instead of installing a development build. |
//! | `TEST_ONLY=p2p/sizes` | A [`Suite`], or MPICH's, runs only the programs whose name holds this text. |
//! | `TEST_ON=rankwire`, `abi` or `mpich` | A [`Suite`] runs on these libraries (commas part several), not on both of ours. |

mod build;
pub mod fetch;
mod folders;
pub mod fortran;
mod install;
mod job;
pub mod mpich;
mod running;
mod suite;

pub use build::{Build, confine, exports};
pub use folders::{root, scratch, target};
pub use install::{Mpi, bin, prefix};
pub use job::Job;
pub use rankwire_mock_gpu::MockGpu;
pub use running::{Outcome, Running, output_of};
pub use suite::Suite;

/// The items whose name `TEST_ONLY` chooses. Commas part several choices, and each must name one of `known`.
fn chosen<'a, T>(items: &'a [T], known: &[T], name: impl Fn(&T) -> &str) -> Vec<&'a T> {
    let only = std::env::var("TEST_ONLY").unwrap_or_default();
    for choice in only.split(',') {
        assert!(known.iter().any(|item| name(item).contains(choice)), "TEST_ONLY: no program is named {choice:?}");
    }
    items.iter().filter(|item| only.split(',').any(|choice| name(item).contains(choice))).collect()
}

fn words(words: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>) -> Vec<std::ffi::OsString> {
    words.into_iter().map(|word| word.as_ref().to_owned()).collect()
}
