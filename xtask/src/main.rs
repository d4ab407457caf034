//! `cargo xtask install`: builds Rankwire and lays out a relocatable tree.

mod build;
mod tree;

use std::path::PathBuf;
use std::process::ExitCode;

use lexopt::prelude::*;

const USAGE: &str = "\
Builds Rankwire and installs it. The tree can be moved, and installed again while jobs run from it.

Usage: cargo xtask install --prefix DIR [OPTIONS]

Options:
  --prefix DIR      Where bin/, include/ and lib/ go
  --profile NAME    The Cargo profile [default: release]
  --target TRIPLE   Build for another machine
  --mpich-only      Leave out libmpi_abi.so.1, the library with the standard's binary interface";

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

struct Options {
    prefix: PathBuf,
    profile: String,
    target: Option<String>,
    standard_abi: bool,
}

/// `None` asks for help.
fn options() -> Result<Option<Options>> {
    let mut parser = lexopt::Parser::from_env();
    let (mut install, mut prefix) = (false, None);
    let mut options = Options { prefix: PathBuf::new(), profile: "release".into(), target: None, standard_abi: true };
    while let Some(argument) = parser.next()? {
        match argument {
            Value(task) if task == "install" => install = true,
            Long("prefix") => prefix = Some(parser.value()?).filter(|folder| !folder.is_empty()),
            Long("profile") => options.profile = parser.value()?.string()?,
            Long("target") => options.target = Some(parser.value()?.string()?),
            Long("mpich-only") => options.standard_abi = false,
            Short('h') | Long("help") => return Ok(None),
            other => return Err(format!("{}\n\n{USAGE}", other.unexpected()).into()),
        }
    }
    options.prefix = prefix.filter(|_| install).ok_or(format!("say `install --prefix DIR`\n\n{USAGE}"))?.into();
    Ok(Some(options))
}

fn run() -> Result<()> {
    let Some(options) = options()? else {
        println!("{USAGE}");
        return Ok(());
    };
    tree::make_folders(&options.prefix)?;
    tree::install(&build::build(&options)?, &options)?;
    println!("Installed Rankwire. Put {} on your PATH.", options.prefix.canonicalize()?.join("bin").display());
    Ok(())
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("xtask: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
