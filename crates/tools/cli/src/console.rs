//! Results and complaints on the standard streams.

use std::io::Write;
use std::process::ExitCode;

/// Prints a command's result.
pub fn print(text: &str) -> ExitCode {
    write_out(text).map_or_else(|error| fail("rankwire", &format!("cannot write: {error}"), 1), |()| ExitCode::SUCCESS)
}

/// A reader that has left early, as `head` does, is no error.
pub fn write_out(text: &str) -> std::io::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

pub fn warn(name: &str, message: &str) {
    let _ = std::io::stderr().write_all(format!("{name}: {message}\n").as_bytes());
}

pub fn fail(name: &str, message: &str, code: u8) -> ExitCode {
    warn(name, message);
    code.into()
}

/// What a tool comes to. Its error is printed.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
