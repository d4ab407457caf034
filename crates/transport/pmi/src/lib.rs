//! Job start-up: how a process learns its rank and finds its peers, whoever launched it.
//!
//! A rank uses [`Job`]. Rankwire's launcher uses [`protocol`], which is PMI-1 with a few added requests.

mod business_card;
mod connection;
mod detect;
mod error;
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
pub mod spawn;
mod store;
pub mod wire;

pub use detect::{LAUNCHER_VARIABLES, announced_size};
pub use error::PmiError;
use error::{Context, Result};
pub use job::{Job, exit_code};
pub use native::{RunningJob, inspect, running_jobs};
pub use protocol::Cause;

/// The most ranks that a job can have.
pub const MAX_RANKS: u32 = 1 << 24;

/// Joins the job that the environment describes, or makes a job of one if there is no launcher.
pub fn join() -> Result<Job> {
    match detect::launcher()? {
        detect::Launcher::None => Job::singleton(),
        detect::Launcher::Native { launch_info, inherited } => native::join(&launch_info, inherited),
        detect::Launcher::Foreign(launcher) => foreign::join(launcher),
    }
}
