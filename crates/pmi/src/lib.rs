//! Job start-up: how a process learns its rank and finds its peers, whoever launched it.
//!
//! A rank uses [`Job`]. Rankwire's launcher uses [`protocol`], which is PMI-1 with two added requests.

mod connection;
mod detect;
mod foreign;
mod job;
pub mod mapping;
mod native;
mod pmi1;
#[allow(unsafe_code)]
mod pmix;
#[allow(unsafe_code)]
mod process;
pub mod process_tree;
pub mod protocol;
pub mod wire;

pub use detect::LAUNCHER_VARIABLES;
pub use job::{Job, exit_code};
pub use native::{RunningJob, running_jobs};

/// The most ranks that a job can have.
pub const MAX_RANKS: u32 = 1 << 24;

/// Why a process could not join its job, or lost touch with its launcher.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PmiError(String);

type Result<T, E = PmiError> = std::result::Result<T, E>;

impl std::fmt::Display for PmiError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for PmiError {}

/// Says what was being done when a system call failed.
trait Context<T> {
    fn context(self, doing: &str) -> Result<T>;
}

impl<T, E: std::fmt::Display> Context<T> for Result<T, E> {
    fn context(self, doing: &str) -> Result<T> {
        self.map_err(|error| PmiError(format!("{doing}: {error}")))
    }
}
