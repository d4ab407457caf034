//! The `rankwire` program. It also answers as `mpiexec`, `mpicc` and the rest, by the name that it is called under.

mod commands;
mod compile;
mod info;
mod json;
mod link;
mod manual;
mod node;
mod prefix;
mod run;
mod status;
#[allow(unsafe_code)]
mod system;
mod tools;
mod waiting;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn main() -> ExitCode {
    let mut args = std::env::args_os();
    let called = args.next().unwrap_or_default();
    let name = Path::new(&called).file_name().unwrap_or_default().to_string_lossy();
    act_as(&name, args.collect())
}

fn act_as(name: &str, args: Vec<OsString>) -> ExitCode {
    // Distributions install `mpirun.rankwire` and the like beside other MPIs.
    let name = name.split('.').next().unwrap_or(name);
    if let Some(wrapper) = compile::Wrapper::named(name) {
        return wrapper.run(args);
    }
    match name {
        "mpiexec" | "mpirun" => run::launch_as(name, args),
        "ompi_info" => info::open_mpi_style(&args),
        _ => commands::run(args),
    }
}

/// Prints a command's result.
fn print(text: &str) -> ExitCode {
    write_out(text).map_or_else(|error| fail("rankwire", &format!("cannot write: {error}"), 1), |()| ExitCode::SUCCESS)
}

/// A reader that has left early, as `head` does, is no error.
fn write_out(text: &str) -> std::io::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

fn warn(name: &str, message: &str) {
    let _ = std::io::stderr().write_all(format!("{name}: {message}\n").as_bytes());
}

fn fail(name: &str, message: &str, code: u8) -> ExitCode {
    warn(name, message);
    code.into()
}
