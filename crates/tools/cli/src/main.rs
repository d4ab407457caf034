//! The `rankwire` program. It also answers as `mpiexec`, `mpicc` and the rest, by the name that it is called under.

mod binding;
mod commands;
mod compile;
mod console;
mod control;
mod crash;
mod daemon;
mod info;
mod json;
mod libraries;
mod manual;
mod poll;
mod prefix;
mod run;
mod survey;
#[allow(unsafe_code)]
mod system;
mod tools;
mod topology;
mod tree;

use console::{fail, print, warn, write_out};
use std::path::Path;
use std::process::ExitCode;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn main() -> ExitCode {
    let mut args = std::env::args_os();
    let called = args.next().unwrap_or_default();
    let name = Path::new(&called).file_name().unwrap_or_default().to_string_lossy();
    commands::act_as(&name, args.collect())
}
