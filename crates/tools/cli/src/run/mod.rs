//! The launcher: `rankwire run`, `mpiexec` and `mpirun`.
//!
//! It reads the command line, places ranks on hosts, and starts a [`daemon`](crate::daemon) on each. Then it merges their
//! output, and decides when and how the job ends.

mod allocation;
mod command_line;
mod ending;
mod event_loop;
mod hostfile;
mod leases;
mod options;
mod output;
mod output_format;
mod placement;
mod rankfile;
mod remote;
mod slurm;
mod spawn;
mod store;
mod surveys;

pub use command_line::describe;

use crate::tools::profile::{self, Reports};
use crate::topology::Topology;
use crate::{VERSION, binding, fail, print, warn};
use command_line::Request;
use options::{Options, RemoteStart};
use placement::Placement;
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
    // The variables that stand for flags were meant for the outer launcher, if there is one.
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let (is_nested, mut variables) = (allocation::is_nested(), variables.collect::<Vec<_>>());
    variables.retain(|(name, _)| !is_nested || name.ends_with("_TIMEOUT"));
    match command_line::parse(args, &variables) {
        Ok(Request::Run(options)) => run(name, *options).unwrap_or_else(|message| fail(name, &message, USAGE)),
        Ok(Request::Help) => print(&describe("run").bin_name(name).render_help().to_string()),
        // Horovod chooses its flags by the names in this text.
        Ok(Request::Version) => {
            print(&format!("{name} (Rankwire) {VERSION}\nIt takes the flags of Open MPI and MPICH.\n"))
        }
        Err(message) => fail(name, &message, USAGE),
    }
}

/// Runs the job that a rank asks for in `MPI_Comm_spawn`.
pub fn spawn() -> ExitCode {
    const NAME: &str = "rankwire spawn";
    let run_request = || {
        let ((mut options, _lease), settings) = (spawn::read_request()?, Settings::from_env());
        let variables = profile::variables_for_spawned_job(NAME, &settings.map_err(|error| error.to_string())?);
        options.variables.extend(variables.map(|(name, value)| (name.into(), Some(value.into()))));
        run(NAME, options)
    };
    run_request().unwrap_or_else(|message| fail(NAME, &message, USAGE))
}

/// An error is one of usage, found before anything has started.
fn run(name: &str, mut options: Options) -> Result<ExitCode, String> {
    // A nested launcher's variables have been checked by the outer one.
    if !allocation::is_nested() {
        misspelt_variables().iter().for_each(|warning| warn(name, warning));
    }
    options.warnings.iter().for_each(|warning| warn(name, warning));
    let settings = Settings::from_env().map_err(|error| error.to_string())?;
    allocation::apply(&mut options)?;
    let remote = remote::describe(&options, &settings)?;
    let mut placement = placement::place(&options, &|host| remote::topology(host, &options, &remote))?;
    if options.remote_start == Some(RemoteStart::Slurm) && !allocation::is_nested() && !slurm::holds_this_node() {
        placement.nodes.iter_mut().for_each(|node| node.is_forked = false);
    }
    if options.reports_hosts {
        placement.slots.iter().for_each(|(host, slots, _)| warn(name, &format!("host {host} has {slots} slots")));
    }
    if options.is_dry_run {
        return Ok(print(&list_bindings(&options, &placement)?));
    }
    let is_spawned = options.variables.iter().any(|(name, _)| name == rankwire_pmi::spawn::PARENT_VARIABLE);
    let reports = Reports::prepare(&ranks_settings(settings, &options))?;
    report_pid(&options)?;
    let _lease = spawn::lease_named_hosts(&options, &placement);
    spawn::leave_free_slots(&mut options, &placement);
    Ok(match event_loop::run(name, &options, &remote, &placement) {
        Ok((code, records)) => match reports.make(name, is_spawned, records) {
            Ok(()) => code.into(),
            Err(message) => fail(name, &message, code.max(1)),
        },
        Err(error) => fail(name, &format!("cannot start the job: {}", rankwire_os::limits::named(error)), 1),
    })
}

/// With the flags' variables. The ranks report any bad value themselves.
fn ranks_settings(mut settings: Settings, options: &Options) -> Settings {
    for (name, value) in options.variables.iter().chain(options.parts.iter().flat_map(|part| &part.program.variables)) {
        let (name, value) = (name.to_string_lossy(), value.as_ref().map(|value| value.to_string_lossy()));
        _ = value.map(|value| settings.set(&name, &value));
    }
    settings
}

/// Where each rank would run, if every host were built like this one.
fn list_bindings(options: &Options, placement: &Placement) -> Result<String, String> {
    let (topology, mut lines) = (Topology::of_this_host(), vec![String::new(); placement.node_of_rank.len()]);
    for node in &placement.nodes {
        let bindings = node.ranks.iter().map(|&(_, program)| &options.parts[program as usize].program.binding);
        let cpus = binding::resolve(&topology, &bindings.zip(&node.slots).collect::<Vec<_>>())?;
        for (&(rank, _), cpus) in node.ranks.iter().zip(cpus) {
            lines[rank as usize] = binding::report(rank, &node.host, &cpus);
        }
    }
    Ok(lines.concat())
}

fn report_pid(options: &Options) -> Result<(), String> {
    let (Some(file), line) = (&options.pid_file, format!("{}\n", std::process::id())) else { return Ok(()) };
    let written = match file.to_str() {
        Some("-") => crate::write_out(&line),
        Some("+") => std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()),
        _ => std::fs::write(file, line),
    };
    written.map_err(|error| format!("--report-pid: cannot write {}: {error}", file.display()))
}
