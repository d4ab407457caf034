//! The sockets behind a port: a Unix one for this node, and a TCP one for others.
//!
//! A port's name is `rankwire-port-ID-SECRET-ADDRESS,...`. The owner accepts a connection by sending the id, which
//! shows the caller which address was right, and the caller confirms with the secret.

use super::socket;
use rankwire_engine::{Awaited, Call};
use rankwire_os::process::{is_same_user, random};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

const PREFIX: &str = "rankwire-port-";
/// `MPI_MAX_PORT_NAME` is at least 256.
const LONGEST_NAME: usize = 255;
/// How long the other end has for a step that needs no call of its program's.
const STEP_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Listener {
    pub name: String,
    id: String,
    secret: String,
    local: UnixListener,
    remote: Option<TcpListener>,
}

impl Listener {
    pub fn open(for_other_nodes: bool) -> io::Result<Self> {
        let (id, secret) = (format!("{:016x}", random()), format!("{:016x}{:016x}", random(), random()));
        let local = socket::listen(&format!("{PREFIX}{id}"))?;
        local.set_nonblocking(true)?;
        // A confined process may have no network, and its port still serves its own node.
        let any = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)), (Ipv4Addr::UNSPECIFIED, 0).into()];
        let remote = for_other_nodes.then(|| TcpListener::bind(&any[..]).ok()).flatten();
        let mut name = format!("{PREFIX}{id}-{secret}-");
        if let Some(listener) = &remote {
            listener.set_nonblocking(true)?;
            let (port, interfaces) = (listener.local_addr()?.port(), if_addrs::get_if_addrs().unwrap_or_default());
            let mut addresses: Vec<_> = interfaces.iter().filter(|it| !it.is_loopback()).map(|it| it.ip()).collect();
            addresses.sort_unstable();
            for address in addresses {
                let longer = format!("{name}{},", SocketAddr::new(address, port));
                name = if longer.len() <= LONGEST_NAME { longer } else { name };
            }
        }
        Ok(Self { name, id, secret, local, remote })
    }

    /// The next connection, if one has come.
    pub fn poll(&self) -> io::Result<Option<OwnedFd>> {
        let local = self.local.accept().map(|(stream, _)| is_same_user(&stream).then(|| stream.into()));
        let caller = local.or_else(|error| match &self.remote {
            Some(remote) if error.kind() == io::ErrorKind::WouldBlock => remote.accept().map(|it| Some(it.0.into())),
            _ => Err(error),
        });
        caller.or_else(|error| if error.kind() == io::ErrorKind::WouldBlock { Ok(None) } else { Err(error) })
    }

    /// Gives `answer` to each caller from another node that knows the name, until `close`. It needs no engine.
    pub fn serve(&self, answer: &[u8]) {
        let Some(listener) = self.remote.as_ref().filter(|listener| listener.set_nonblocking(false).is_ok()) else {
            return;
        };
        for stream in listener
            .incoming()
            .take_while(|it| !it.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::InvalidInput))
        {
            let mut secret = vec![0; self.secret.len()];
            // A caller that fails loses its own answer only.
            let _ = stream.and_then(|mut stream| {
                stream.set_read_timeout(Some(Duration::from_secs(2)))?;
                stream.write_all(self.id.as_bytes()).and_then(|()| stream.read_exact(&mut secret))?;
                stream.write_all(if secret == self.secret.as_bytes() { answer } else { &[] })
            });
        }
    }

    pub fn close(&self) {
        self.remote.iter().for_each(|listener| _ = net::shutdown(listener, net::Shutdown::Both));
    }

    /// Accepts a connection. `None` if its caller has given up, or does not know the port's name.
    pub fn admit(&self, call: &mut Call, caller: OwnedFd) -> Option<OwnedFd> {
        net::send(&caller, self.id.as_bytes(), SendFlags::NOSIGNAL).ok()?;
        await_text(call, vec![caller], &self.secret, "a caller to confirm", STEP_TIMEOUT).ok()
    }
}

/// Connects to a port, and waits until its owner accepts.
pub fn dial(call: &mut Call, name: &str, tries_locally: bool, timeout: Duration) -> Result<OwnedFd, String> {
    let parts: Vec<_> = name.strip_prefix(PREFIX).unwrap_or_default().split('-').collect();
    let [id, secret, addresses] = parts[..] else { return Err("that is no port's name".into()) };
    let sockets = match tries_locally.then(|| call.unlocked(|| socket::dial(&format!("{PREFIX}{id}")))) {
        Some(Ok(local)) => vec![local.into()],
        // Over TCP the owner would accept, and then fail with this caller.
        Some(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error.to_string()),
        _ => addresses.split(',').filter_map(|address| start_connecting(address.parse().ok()?).ok()).collect(),
    };
    let socket = await_text(call, sockets, id, "the port's owner to accept", timeout)?;
    net::send(&socket, secret.as_bytes(), SendFlags::NOSIGNAL).map_err(|error| error.to_string())?;
    Ok(socket)
}

fn start_connecting(address: SocketAddr) -> Result<OwnedFd, Errno> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, None)?;
    net::sockopt::set_tcp_user_timeout(&socket, STEP_TIMEOUT.as_millis() as u32)?;
    match net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(error) => Err(error),
    }
}

/// The first of `sockets` on which `text` arrives.
fn await_text(
    call: &mut Call,
    mut sockets: Vec<OwnedFd>,
    text: &str,
    awaited: &'static str,
    timeout: Duration,
) -> Result<OwnedFd, String> {
    let (start, mut bytes, mut found) = (Instant::now(), vec![0; text.len()], None);
    call.wait_until(Awaited::Other(awaited), |_| {
        for socket in std::mem::take(&mut sockets) {
            match net::recv(&socket, &mut bytes[..], RecvFlags::DONTWAIT | RecvFlags::PEEK) {
                Ok((len, _)) if &bytes[..len] == text.as_bytes() => found = Some(socket),
                Ok((len @ 1.., _)) if len < text.len() => sockets.push(socket),
                Err(Errno::AGAIN | Errno::INTR) => sockets.push(socket),
                _ => {}
            }
        }
        found.is_some() || sockets.is_empty() || start.elapsed() >= timeout
    });
    match found {
        Some(socket) if net::recv(&socket, &mut bytes[..], RecvFlags::DONTWAIT).is_ok() => Ok(socket),
        _ if sockets.is_empty() => Err("it is closed, or its host cannot be reached".into()),
        _ => Err(format!("nobody accepted in {timeout:?}; the hint `timeout` gives more seconds")),
    }
}
