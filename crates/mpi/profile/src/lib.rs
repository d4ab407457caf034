//! What one rank did in MPI, for `--profile` and `--trace`.
//!
//! A rank writes its [`Log`] in a memory file. Rankwire's launcher holds that file too, so it has the figures even of a
//! rank that was killed. Either of them turns the log into a [`Record`], which is plain data for the reports.

#[allow(unsafe_code)]
mod clock;
#[allow(unsafe_code)]
mod log;
mod record;

pub use clock::ticks;
pub use log::Log;
pub use record::{CallFigures, Event, PeerFigures, Record, What};

/// The subcommand of `rankwire` that reads records from its standard input, and makes the reports.
pub const SUBCOMMAND: &str = "profile-report";
