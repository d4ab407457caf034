//! The command line.

use std::path::PathBuf;

use lexopt::prelude::*;

pub const USAGE: &str = "\
Builds Rankwire and installs it. The tree can be moved, and installed again while jobs run from it.

Usage: cargo xtask install --prefix DIR [OPTIONS]

Options:
  --prefix DIR      Where bin/, include/ and lib/ go
  --profile NAME    The Cargo profile [default: release]
  --target TRIPLE   Build for another machine
  --mpich-only      Leave out the libraries with other binary interfaces than MPICH's";

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub struct Options {
    pub prefix: PathBuf,
    pub profile: String,
    pub target: Option<String>,
    pub mpich_only: bool,
}

/// `None` asks for help.
pub fn parse() -> Result<Option<Options>> {
    let mut parser = lexopt::Parser::from_env();
    let (mut install, mut prefix) = (false, None);
    let mut options = Options { prefix: PathBuf::new(), profile: "release".into(), target: None, mpich_only: false };
    while let Some(argument) = parser.next()? {
        match argument {
            Value(task) if task == "install" => install = true,
            Long("prefix") => prefix = Some(parser.value()?).filter(|folder| !folder.is_empty()),
            Long("profile") => options.profile = parser.value()?.string()?,
            Long("target") => options.target = Some(parser.value()?.string()?),
            Long("mpich-only") => options.mpich_only = true,
            Short('h') | Long("help") => return Ok(None),
            other => return Err(format!("{}\n\n{USAGE}", other.unexpected()).into()),
        }
    }
    options.prefix = prefix.filter(|_| install).ok_or(format!("say `install --prefix DIR`\n\n{USAGE}"))?.into();
    Ok(Some(options))
}
