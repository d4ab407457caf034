//! The subcommands of `rankwire`.

use crate::compile::Wrapper;
use crate::{info, manual, node, run};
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
    /// Show what each rank of your running jobs on this host waits for
    Status {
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
}

/// Every subcommand, with those that parse their own arguments.
pub fn describe() -> clap::Command {
    let first = [run::describe("run"), Wrapper::C.describe("cc"), Wrapper::CXX.describe("c++")];
    Command::command().subcommands(first.map(|command| command.display_order(0)))
}

pub fn run(mut args: Vec<OsString>) -> ExitCode {
    // These take flags in other programs' styles, which clap cannot parse.
    match args.first().and_then(|word| word.to_str()) {
        Some("run") => return run::launch(args.split_off(1)),
        Some("cc") => return Wrapper::C.run(args.split_off(1)),
        Some("c++") => return Wrapper::CXX.run(args.split_off(1)),
        Some(node::SUBCOMMAND) => return node::serve_standard_streams(),
        // For installers that cannot make links.
        Some("as") if args.len() > 1 => return crate::act_as(&args[1].clone().to_string_lossy(), args.split_off(2)),
        _ => args.insert(0, "rankwire".into()),
    }
    match Command::from_arg_matches(&describe().get_matches_from(args)).unwrap_or_else(|error| error.exit()) {
        Command::Info { json } => info::settings(json),
        Command::Status { json } => crate::status::show(json),
        Command::Tool(tool) => tool.run(),
        Command::Completions { shell } => crate::print(&manual::completions(shell, describe())),
        Command::GpuProbe => rankwire_gpu::run_probe(),
        Command::Manual { share } => manual::install(&share),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_description_is_consistent() {
        super::describe().debug_assert();
    }
}
