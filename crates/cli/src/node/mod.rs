//! One node of a job: a process that starts the node's ranks, serves them, and outlives none of them.
//!
//! The head forks it on its own host and starts it through ssh on the others. It adopts every orphan below it and
//! leaves the head's process group, so when the head vanishes, even by `SIGKILL`, it is there to end them all.

mod binding;
mod clients;
mod daemon;
mod ranks;
mod service;
mod start;
mod store;
mod streams;

pub use binding::{Binding, Unit};
pub use ranks::kill_descendants;

use crate::link::{Assignment, GREETING, Link, ToNode, VERSION};
use crate::system::Signals;
use crate::waiting::Waiting;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// The hidden subcommand that ssh runs.
pub const SUBCOMMAND: &str = "node";
const ASSIGNMENT_TIMEOUT: Duration = Duration::from_secs(300);

pub use daemon::serve;

/// Serves a head that is at the other end of standard input and output.
pub fn serve_standard_streams() -> ExitCode {
    match await_assignment() {
        Ok((link, signals, assignment)) => {
            serve(link, &signals, assignment);
            ExitCode::SUCCESS
        }
        Err(error) => crate::fail("rankwire", &format!("on {}: {error}", rankwire_os::process::host_name()), 1),
    }
}

fn await_assignment() -> io::Result<(Link, Signals, Assignment)> {
    io::stdout().write_all(format!("\n{GREETING}{VERSION}\n").as_bytes())?;
    let mut link = Link::new(io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?)?;
    let deadline = Instant::now() + ASSIGNMENT_TIMEOUT;
    while !link.closed && Instant::now() < deadline {
        let mut waiting = Waiting::new();
        link.watch(&mut waiting, ());
        waiting.until([Some(deadline)]);
        link.fill();
        if let Some(ToNode::Start(assignment)) = link.receive() {
            return Ok((link, Signals::capture()?, *assignment));
        }
    }
    Err(io::Error::other("the launcher sent no job"))
}
