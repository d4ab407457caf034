//! The commands that look at the machine: `topo`, `doctor` and `bench`; and the reports of a job's profile.

mod bench;
mod doctor;
mod html;
#[allow(unsafe_code)]
mod job;
mod output;
pub mod profile;
mod topo;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Tool {
    /// Show the GPUs and the links between them
    Topo(topo::Options),
    /// Check what works on this machine, and say what would be faster
    Doctor(doctor::Options),
    /// Measure messages, collectives, GPU pairs and shared arrays
    Bench(bench::Options),
}

impl Tool {
    pub fn run(self) -> ExitCode {
        let outcome = match &self {
            Self::Topo(options) => topo::run(options),
            Self::Doctor(options) => doctor::run(options),
            Self::Bench(options) => bench::run(options),
        };
        outcome.map_or_else(|error| crate::fail("rankwire", &error.to_string(), 1), |()| ExitCode::SUCCESS)
    }
}
