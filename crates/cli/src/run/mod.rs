//! The launcher: `rankwire run`, `mpiexec` and `mpirun`.
//!
//! This process is the job's head. It reads the command line, places ranks on hosts, and then merges the output and
//! hears the fate of a [`node`](crate::node) on each host.

mod allocation;
mod flags;
mod head;
mod host;
mod hostfile;
mod options;
mod output;
mod placement;
mod store;
mod units;

pub use flags::describe;

use crate::{VERSION, fail, print, warn};
use options::Request;
use rankwire_settings::{Settings, misspelt_variables};
use std::ffi::OsString;
use std::process::ExitCode;

/// The exit status for a command line that cannot be used.
const USAGE: u8 = 2;

/// Runs `rankwire run` with these arguments. It forks, so the process must have one thread.
pub fn launch(args: Vec<OsString>) -> ExitCode {
    launch_as("rankwire run", args)
}

pub fn launch_as(name: &str, args: Vec<OsString>) -> ExitCode {
    let mut options = match options::parse(args) {
        Ok(Request::Run(options)) => *options,
        Ok(Request::Help) => return print(&describe("run").bin_name(name).render_help().to_string()),
        Ok(Request::Version) => return print(&format!("{name} (Rankwire) {VERSION}\n")),
        Err(message) => return fail(name, &message, USAGE),
    };
    // A nested launcher's variables have been checked by the outer one.
    if !allocation::is_nested() {
        misspelt_variables().iter().for_each(|warning| warn(name, warning));
    }
    options.warnings.iter().for_each(|warning| warn(name, warning));
    let prepared = Settings::from_env().map_err(|error| error.to_string()).and_then(|settings| {
        allocation::apply(&mut options)?;
        Ok((settings, placement::place(&options)?))
    });
    match prepared {
        Ok((settings, placement)) => match head::run(name, &options, &settings, &placement) {
            Ok(code) => code.into(),
            Err(error) => fail(name, &format!("cannot start the job: {error}"), 1),
        },
        Err(message) => fail(name, &message, USAGE),
    }
}
