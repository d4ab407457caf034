//! Runs Cargo, and learns from its report where the products are.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::{Options, Result};

/// Cargo's messages about one build.
pub struct Built(Vec<serde_json::Value>);

pub fn build(options: &Options) -> Result<Built> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // From the root, where a relative `CARGO_TARGET_DIR` means what it does to every other command.
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).stderr(Stdio::inherit());
    cargo.args(["build", "--message-format=json-render-diagnostics", "--profile", &options.profile]);
    cargo.args(["--package=rankwire-cli", "--package=rankwire-abi-mpich"]);
    cargo.args(options.standard_abi.then_some("--package=rankwire-abi-std"));
    cargo.args(options.target.iter().map(|target| format!("--target={target}")));
    let output = cargo.output().map_err(|error| format!("cannot run cargo: {error}"))?;
    if !output.status.success() {
        return Err("the build failed; Cargo's messages are above".into());
    }
    Ok(Built(serde_json::Deserializer::from_slice(&output.stdout).into_iter().flatten().collect()))
}

impl Built {
    /// The contents of the product with that file name.
    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        let files = self.0.iter().filter_map(|message| message["filenames"].as_array()).flatten();
        let path = files.filter_map(|file| file.as_str().map(PathBuf::from)).find(|path| path.ends_with(name));
        Ok(std::fs::read(path.ok_or(format!("Cargo did not build {name}"))?)?)
    }
}
