//! `cargo xtask install`: builds Rankwire and lays out a relocatable tree.

mod build;
mod options;
mod tree;

use std::process::ExitCode;

use options::{Result, USAGE};

fn run() -> Result<()> {
    let Some(options) = options::parse()? else {
        println!("{USAGE}");
        return Ok(());
    };
    tree::make_folders(&options.prefix)?;
    tree::install(&options)?;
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
