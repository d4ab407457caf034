//! `rankwire node`: what ssh or srun runs on each other host.

use super::relay;
use crate::control::{ControlChannel, HELLO, ToDaemon, VERSION};
use crate::daemon;
use crate::poll::Poll;
use crate::system::Signals;
use crate::topology::Topology;
use rustix::event::PollFlags;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;
use std::time::{Duration, Instant};

pub const SUBCOMMAND: &str = "node";
/// Its arguments, which also start the lines that they make it print.
pub const LISTEN: &str = "listen";
pub const TOPOLOGY: &str = "topology";
const ASSIGNMENT_TIMEOUT: Duration = Duration::from_secs(300);
const STEP_TIMEOUT: Duration = Duration::from_secs(5);

pub fn main(args: &[OsString]) -> ExitCode {
    let outcome = match args.first().and_then(|mode| mode.to_str()) {
        Some(TOPOLOGY) => serde_json::to_string(&Topology::of_this_host())
            .map_err(io::Error::other)
            .and_then(|json| crate::write_out(&format!("\n{TOPOLOGY} {json}\n"))),
        Some(LISTEN) => serve_by_tcp(),
        _ => serve_standard_streams(),
    };
    let fail = |error| crate::fail("rankwire", &format!("on {}: {error}", rankwire_os::process::host_name()), 1);
    outcome.map_or_else(fail, |()| ExitCode::SUCCESS)
}

fn serve_standard_streams() -> io::Result<()> {
    serve(io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?)
}

/// One srun starts all hosts, with one standard input. So each gets only a token there, and says where it listens.
fn serve_by_tcp() -> io::Result<()> {
    let token = io::read_to_string(io::stdin())?;
    let variable = |name| std::env::var(name).map_err(|_| io::Error::other(format!("Slurm has not set {name}")));
    // The address from which this host reaches srun's is on the network that Slurm itself uses.
    let srun = (variable("SLURM_LAUNCH_NODE_IPADDR")?, 9).to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound)?;
    let route = UdpSocket::bind(if srun.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    route.connect(srun)?;
    let listener = TcpListener::bind((route.local_addr()?.ip(), 0))?;
    crate::write_out(&format!("\n{LISTEN} {} {}\n", variable("SLURMD_NODENAME")?, listener.local_addr()?))?;
    let stream = accept(listener, token.as_bytes())?;
    serve(stream.try_clone()?.into(), stream.try_clone()?.into())?;
    // Closing with bytes unread would reset the connection, and lose what has yet to leave.
    let _ = stream.shutdown(Shutdown::Write).and(stream.set_nonblocking(false));
    let _ = io::copy(&mut &stream, &mut io::sink());
    Ok(())
}

/// The first connection that sends `token`.
fn accept(listener: TcpListener, token: &[u8]) -> io::Result<TcpStream> {
    let deadline = Instant::now() + ASSIGNMENT_TIMEOUT;
    while !token.is_empty() {
        let mut poll = Poll::new();
        poll.add(listener.as_fd(), PollFlags::IN, ());
        if poll.until([Some(deadline)]).is_empty() {
            break;
        }
        let (mut stream, mut heard) = (listener.accept()?.0, vec![0; token.len()]);
        stream.set_read_timeout(Some(STEP_TIMEOUT)).and(stream.set_nodelay(true))?;
        if stream.read_exact(&mut heard).is_ok() && heard == token {
            return Ok(stream);
        }
    }
    Err(io::Error::other("the launcher did not connect"))
}

fn serve(reader: OwnedFd, writer: OwnedFd) -> io::Result<()> {
    let mut writer = File::from(writer);
    writer.write_all(format!("\n{HELLO}{VERSION}\n").as_bytes())?;
    let (mut parent, deadline) = (ControlChannel::new(reader, writer.into())?, Instant::now() + ASSIGNMENT_TIMEOUT);
    while !parent.closed && Instant::now() < deadline {
        let mut poll = Poll::new();
        parent.watch(&mut poll, ());
        poll.until([Some(deadline)]);
        parent.fill();
        if let Some(ToDaemon::Start(job)) = parent.receive() {
            match job.remote.clone().filter(|_| !job.below.is_empty()) {
                Some(remote) => relay::serve(parent, &Signals::capture()?, *job, &remote),
                None => daemon::serve(parent, &Signals::capture()?, *job),
            }
            return Ok(());
        }
    }
    Err(io::Error::other("the launcher sent no job"))
}
