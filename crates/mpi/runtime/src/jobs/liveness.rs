//! Telling whether a process of another job is alive. No launcher says so, and a PID may mean another process here.
//!
//! A process that may connect to another job holds a socket's name from then on, which the kernel frees when it dies.
//! On another node, the end of its connection tells.

use crate::state::Runtime;
use rankwire_engine::{Engine, Error, ErrorClass, Peer, ProcessName, Result};
use std::cell::OnceCell;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

#[derive(Default)]
struct LivenessSocket(OnceCell<UnixDatagram>);

fn address(ProcessName { job, rank }: ProcessName) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("rankwire-alive-{job:016x}-{rank}"))
}

pub fn open_liveness_socket(engine: &mut Engine) -> Result<()> {
    let liveness = engine.extension::<LivenessSocket>();
    if liveness.0.get().is_none() {
        let socket = address(engine.transport.name_of(engine.me()))
            .and_then(|address| UnixDatagram::bind_addr(&address))
            .map_err(rankwire_os::limits::named);
        let socket = socket.map_err(|error| Error::new(ErrorClass::Other, format!("cannot open a socket: {error}")))?;
        liveness.0.get_or_init(|| socket);
    }
    Ok(())
}

/// For a process of another job whose name has come in a roster.
pub fn has_died(engine: &Engine, runtime: &Runtime, peer: Peer) -> bool {
    if !engine.transport.is_local(peer) {
        return runtime.oob.get().is_some_and(|oob| oob.counters(peer.0).has_exited);
    }
    let reach = || UnixDatagram::unbound()?.connect_addr(&address(engine.transport.name_of(peer))?);
    reach().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}
