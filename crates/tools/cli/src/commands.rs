//! The subcommands of `rankwire`.

use crate::compile::Wrapper;
use crate::{info, manual, run, tree};
use clap::{CommandFactory, FromArgMatches, Parser};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

/// Rankwire is an MPI library for host, CUDA and ROCm buffers.
#[derive(Parser)]
#[command(name = "rankwire", version, arg_required_else_help = true)]
enum Command {
    /// Print the version, the installed tree, and every setting with its value
    Info {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what each rank of your running jobs is doing, on all their hosts
    Status {
        /// Only the job whose id starts so
        job: Option<String>,
        /// Add the ranks' stacks, with equal ones grouped
        #[arg(long)]
        stacks: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    #[command(flatten)]
    Tool(crate::tools::Tool),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages and completion scripts under a share folder
    #[command(hide = true)]
    Manual { share: PathBuf },
    /// Test a copy between two GPUs, in a process that may be lost
    #[command(hide = true)]
    GpuProbe,
    /// Run MPS in a folder until standard input ends
    #[command(hide = true)]
    MpsKeeper { folder: PathBuf },
}

/// Every subcommand, with those that parse their own arguments.
pub fn describe() -> clap::Command {
    let first = [
        run::describe("run"),
        Wrapper::C.describe("cc"),
        Wrapper::CXX.describe("c++"),
        Wrapper::FORTRAN.describe("fortran"),
    ];
    Command::command().subcommands(first.map(|command| command.display_order(0)))
}

/// Runs the program of this name.
pub fn act_as(name: &str, args: Vec<OsString>) -> ExitCode {
    // Distributions install `mpirun.rankwire` and the like beside other MPIs.
    let name = name.split('.').next().unwrap_or(name);
    if let Some(wrapper) = Wrapper::named(name) {
        return wrapper.run(args);
    }
    match name {
        "mpiexec" | "mpirun" | "orterun" => run::launch_as(name, args),
        "ompi_info" => info::open_mpi_style(&args),
        _ => run(args),
    }
}

fn run(mut args: Vec<OsString>) -> ExitCode {
    // These take flags in other programs' styles, which clap cannot parse.
    match args.first().and_then(|word| word.to_str()) {
        Some("run") => return run::launch(args.split_off(1)),
        Some("cc") => return Wrapper::C.run(args.split_off(1)),
        Some("fortran") => return Wrapper::FORTRAN.run(args.split_off(1)),
        Some("c++") => return Wrapper::CXX.run(args.split_off(1)),
        Some(rankwire_pmi::spawn::SUBCOMMAND) => return run::spawn(),
        Some(rankwire_profile::SUBCOMMAND) => return crate::tools::profile::report_from_input(),
        Some(rankwire_stack::SUBCOMMAND) => return crate::crash::print_for_parent(&args[1..]),
        Some(tree::SUBCOMMAND) => return tree::main(&args[1..]),
        // For installers that cannot make links.
        Some("as") if args.len() > 1 => return act_as(&args[1].clone().to_string_lossy(), args.split_off(2)),
        _ => args.insert(0, "rankwire".into()),
    }
    match Command::from_arg_matches(&describe().get_matches_from(args)).unwrap_or_else(|error| error.exit()) {
        Command::Info { json } => info::settings(json),
        Command::Status { job, json, stacks } => crate::survey::status(job.as_deref(), json, stacks),
        Command::Tool(tool) => tool.run(),
        Command::Completions { shell } => crate::print(&manual::completions(shell, describe())),
        Command::GpuProbe => rankwire_gpu::run_probe(),
        Command::MpsKeeper { folder } => crate::daemon::keep_mps(&folder),
        Command::Manual { share } => manual::install(&share, describe()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_description_is_consistent() {
        super::describe().debug_assert();
    }
}
