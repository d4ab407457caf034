//! A blocking connection to a launcher, or to a peer that speaks in PMI lines.

use crate::wire::{Line, Lines};
use crate::{Context, PmiError, Result};
use rankwire_os::{descriptors, process::is_same_user};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::SendFlags;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// How long the other end has for a reply that waits on no other rank.
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Connection {
    socket: OwnedFd,
    /// Held from a request to its reply. Requests that have no reply do without it.
    incoming: Mutex<Lines>,
}

impl Connection {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self { socket: socket.into(), incoming: Mutex::default() }
    }

    /// Connects to an abstract socket, which must be this user's: anyone can bind any name.
    pub fn to_own_socket(name: &str) -> std::io::Result<Self> {
        let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
        if is_same_user(&socket) {
            Ok(Self::new(socket))
        } else {
            Err(std::io::Error::other("it belongs to another user"))
        }
    }

    pub fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    pub fn send(&self, request: &str) -> Result<()> {
        let line = format!("{request}\n");
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            match retry_on_intr(|| rustix::net::send(&self.socket, rest, SendFlags::NOSIGNAL)) {
                Err(Errno::AGAIN) => wait(&self.socket, PollFlags::OUT, Some(TIMEOUT))?,
                Err(Errno::PIPE | Errno::CONNRESET) => return Err(closed()),
                sent => rest = &rest[sent.context("cannot write to the launcher")?..],
            }
        }
        Ok(())
    }

    /// Sends a short line with its newline, for a signal handler: this allocates nothing and takes no lock.
    pub fn send_last(&self, line: &str) {
        let _ = retry_on_intr(|| rustix::net::send(&self.socket, line.as_bytes(), SendFlags::NOSIGNAL));
    }

    /// Sends `request`, if any, and returns the next line with the descriptor that came with it.
    pub fn exchange(&self, request: Option<&str>, timeout: Option<Duration>) -> Result<(Line, Option<OwnedFd>)> {
        let mut incoming = self.incoming.lock().unwrap_or_else(PoisonError::into_inner);
        request.map_or(Ok(()), |request| self.send(request))?;
        let (mut bytes, mut attached) = ([0; 4096], None);
        loop {
            if let Some(line) = incoming.pop()? {
                return Ok((line, attached));
            }
            wait(&self.socket, PollFlags::IN, timeout)?;
            let Ok((len @ 1.., descriptor)) = descriptors::receive(&self.socket, &mut bytes) else {
                return Err(closed());
            };
            incoming.push(&bytes[..len]);
            attached = attached.or(descriptor);
        }
    }

    /// Sends `request`, whose reply must be the command `expected` and a success.
    pub fn call(&self, request: &str, expected: &str, timeout: Option<Duration>) -> Result<Line> {
        let (reply, _) = self.exchange(Some(request), timeout)?;
        if reply.command() == expected && reply.succeeded() {
            return Ok(reply);
        }
        Err(PmiError(format!("the launcher answered {reply} to {}", request.split(' ').next().unwrap_or_default())))
    }
}

pub fn wait(socket: impl AsFd, event: PollFlags, timeout: Option<Duration>) -> Result<()> {
    let limit = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    match retry_on_intr(|| poll(&mut [PollFd::new(&socket, event)], limit.as_ref()))
        .context("cannot wait on a socket")?
    {
        0 => Err(PmiError(format!("no answer came in {} s", timeout.unwrap_or_default().as_secs()))),
        _ => Ok(()),
    }
}

fn closed() -> PmiError {
    PmiError("the connection was closed".into())
}
