//! Sockets between processes that share no job.

use rankwire_engine::{Awaited, Call, Error, ErrorClass, Result};
use rankwire_os::limits;
use rankwire_os::process::{is_same_user, spawn_quiet_thread};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

/// A roster of the largest job fits.
const LONGEST_MESSAGE: usize = 1 << 29;
const MAGIC: [u8; 4] = [b'r', b'w', b'0', rankwire_engine::WIRE_VERSION as u8];

pub fn listen(name: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?).map_err(limits::named)
}

pub fn dial(name: &str) -> io::Result<UnixStream> {
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?).map_err(limits::named)?;
    let refusal = || io::Error::new(io::ErrorKind::PermissionDenied, "it belongs to another user");
    if is_same_user(&stream) { Ok(stream) } else { Err(refusal()) }
}

/// A thread that answers this user's connections to a name, until this is dropped.
pub struct Server {
    listener: Arc<UnixListener>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub fn start(name: &str, answer: impl Fn(&UnixStream) -> io::Result<()> + Send + 'static) -> io::Result<Self> {
        let listener = Arc::new(listen(name)?);
        let theirs = listener.clone();
        let thread = spawn_quiet_thread("rankwire", move || {
            loop {
                match theirs.accept() {
                    Ok((stream, _)) if is_same_user(&stream) => {
                        // A caller that stops reading loses its own answer only.
                        let _ = stream.set_write_timeout(Some(Duration::from_secs(10))).and_then(|()| answer(&stream));
                    }
                    Err(error) if error.kind() == io::ErrorKind::InvalidInput => break,
                    Err(_) => std::thread::sleep(Duration::from_millis(10)),
                    Ok(_) => {}
                }
            }
        })?;
        Ok(Self { listener, thread: Some(thread) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This makes `accept` fail with EINVAL.
        if rustix::net::shutdown(&self.listener, Shutdown::Both).is_ok() {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}

/// Exchanges one message each way over a stream socket, making progress meanwhile. It reads nothing past the other's
/// message and leaves the socket's flags alone, since the socket may be the program's.
pub fn exchange(call: &mut Call, socket: impl AsFd, bytes: &[u8], class: ErrorClass) -> Result<Vec<u8>> {
    let outgoing = [&MAGIC, &(bytes.len() as u32).to_le_bytes(), bytes].concat();
    let mut transfer =
        Transfer { socket: socket.as_fd(), unsent: &outgoing, incoming: vec![0; Transfer::HEADER], received: 0 };
    let mut outcome = Ok(false);
    call.wait_until(Awaited::Other("another job's reply"), |_| {
        outcome = transfer.advance();
        !matches!(outcome, Ok(false))
    });
    outcome.map_err(|error| Error::new(class, format!("the connection to the other process failed: {error}")))?;
    Ok(transfer.incoming.split_off(Transfer::HEADER))
}

struct Transfer<'a> {
    socket: BorrowedFd<'a>,
    unsent: &'a [u8],
    incoming: Vec<u8>,
    received: usize,
}

impl Transfer<'_> {
    const HEADER: usize = 8;

    /// True once both messages have gone.
    fn advance(&mut self) -> io::Result<bool> {
        let unless_blocked = |result| match result {
            Err(Errno::AGAIN | Errno::INTR) => Ok(None),
            other => Result::map(other, Some),
        };
        if !self.unsent.is_empty() {
            let sent = rustix::net::send(self.socket, self.unsent, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            self.unsent = &self.unsent[unless_blocked(sent)?.unwrap_or(0)..];
        }
        while self.received < self.incoming.len() {
            let read = rustix::net::recv(self.socket, &mut self.incoming[self.received..], RecvFlags::DONTWAIT);
            match unless_blocked(read.map(|(len, _)| len))? {
                None => return Ok(false),
                Some(0) => return Err(io::Error::other("the other end closed it")),
                Some(len) => self.received += len,
            }
            if self.received == Self::HEADER {
                let len = bytemuck::pod_read_unaligned::<u32>(&self.incoming[4..]).to_le() as usize;
                if !self.incoming.starts_with(&MAGIC) || len > LONGEST_MESSAGE {
                    return Err(io::Error::other("the other end is not this version of Rankwire"));
                }
                self.incoming.resize(Self::HEADER + len, 0);
            }
        }
        Ok(self.unsent.is_empty())
    }
}
