//! Telling whether a process of another job is alive. No launcher says so, and a PID may mean another process here.
//!
//! A process that may meet another job holds a socket's name from then on, which the kernel frees when it dies.

use rankwire_engine::{Engine, Error, ErrorClass, ProcessName, Result};
use std::cell::OnceCell;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

#[derive(Default)]
struct Pulse(OnceCell<UnixDatagram>);

fn address(ProcessName { job, rank }: ProcessName) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("rankwire-pulse-{job:016x}-{rank}"))
}

pub fn start_pulse(engine: &mut Engine) -> Result<()> {
    let pulse = engine.extension::<Pulse>();
    if pulse.0.get().is_none() {
        let socket = address(engine.name_of(engine.me())).and_then(|address| UnixDatagram::bind_addr(&address));
        let socket = socket.map_err(|error| Error::new(ErrorClass::Other, format!("cannot open a socket: {error}")))?;
        pulse.0.get_or_init(|| socket);
    }
    Ok(())
}

/// For a process of another job whose name has come in a roster.
pub fn has_died(process: ProcessName) -> bool {
    let reach = || UnixDatagram::unbound()?.connect_addr(&address(process)?);
    reach().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}
