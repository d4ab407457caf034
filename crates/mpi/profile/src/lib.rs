//! What one rank did in MPI, for `--profile` and `--trace`, and as [`Ranges`] for the GPU vendors' profilers.
//!
//! A rank writes its [`Log`] in a memory file. Rankwire's launcher holds that file too, so it has the figures even of a
//! rank that was killed. Either of them turns the log into a [`Record`], which is plain data for the reports.

mod advice;
#[allow(unsafe_code)]
mod clock;
#[allow(unsafe_code)]
mod log;
#[allow(unsafe_code)]
mod ranges;
mod record;
mod timing;
#[allow(unsafe_code)]
mod watching;

pub use log::Log;
pub use ranges::Ranges;
pub use record::{CallFigures, Event, PeerFigures, Record, What};
pub use timing::{Envelope, Kind, Timing};
pub use watching::{Watchers, finish, ranks_must_gather, start, watchers};

/// The subcommand of `rankwire` that reads records from its standard input, and makes the reports.
pub const SUBCOMMAND: &str = "profile-report";
