//! The sockets of the node's PMI server.
//!
//! Clients wait for each reply before they ask again, so a reply fits its socket and writing never waits for long.

use crate::poll::Poll;
use rankwire_os::memory::SharedFile;
use rankwire_os::{descriptors, process::is_same_user};
use rankwire_pmi::protocol::{Reply, Request};
use rankwire_pmi::wire::Lines;
use rustix::event::PollFlags;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

/// How long a client has to take a reply that is larger than its socket.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

pub type ClientId = u64;

#[derive(Clone, Copy)]
pub enum Ready {
    Listener,
    Client(ClientId),
}

pub struct Client {
    pub socket: UnixStream,
    /// The local rank that it speaks for; none until a client of the named socket has joined.
    pub index: Option<usize>,
    lines: Lines,
    attached: Option<OwnedFd>,
}

pub enum Input {
    Nothing,
    Request(io::Result<Request>, Option<OwnedFd>),
    Closed,
}

impl Client {
    pub fn read_request(&mut self) -> Input {
        let mut bytes = [0; 4096];
        loop {
            if let Some(line) = self.lines.pop().transpose() {
                let request = line.and_then(|line| Request::parse(&line)).map_err(io::Error::other);
                // A descriptor comes with all the lines that were read at once, and earlier ones may have no reply.
                let takes_one = matches!(request, Ok(Request::Join { .. } | Request::Stack));
                return Input::Request(request, self.attached.take_if(|_| takes_one));
            }
            match descriptors::receive(&self.socket, &mut bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Input::Nothing,
                Ok((0, _)) | Err(_) => return Input::Closed,
                Ok((len, attached)) => {
                    self.lines.push(&bytes[..len]);
                    self.attached = attached.or(self.attached.take());
                }
            }
        }
    }
}

pub struct Clients {
    listener: Option<UnixListener>,
    pub open: BTreeMap<ClientId, Client>,
    last: ClientId,
}

impl Clients {
    /// Jobs run without the named socket. It serves `rankwire status`, and ranks whose wrappers close descriptors.
    pub fn new(name: &str) -> Self {
        let listener = SocketAddr::from_abstract_name(name).and_then(|address| UnixListener::bind_addr(&address));
        Self {
            listener: listener.ok().filter(|listener| listener.set_nonblocking(true).is_ok()),
            open: BTreeMap::new(),
            last: 0,
        }
    }

    pub fn add(&mut self, socket: UnixStream, index: Option<usize>) -> ClientId {
        let _ = socket.set_nonblocking(true);
        self.last += 1;
        self.open.insert(self.last, Client { socket, index, lines: Lines::default(), attached: None });
        self.last
    }

    pub fn watch<'a, T: Copy>(&'a self, poll: &mut Poll<'a, T>, token: fn(Ready) -> T) {
        self.listener.iter().for_each(|listener| poll.add(listener.as_fd(), PollFlags::IN, token(Ready::Listener)));
        for (&id, client) in &self.open {
            poll.add(client.socket.as_fd(), PollFlags::IN, token(Ready::Client(id)));
        }
    }

    /// Another user's connection is closed unread.
    pub fn accept(&mut self) {
        match self.listener.as_ref().map(UnixListener::accept) {
            Some(Ok((socket, _))) if is_same_user(&socket) => drop(self.add(socket, None)),
            // It would stay ready for ever.
            Some(Err(error)) if error.raw_os_error() == Some(libc::EMFILE) => self.listener = None,
            _ => {}
        }
    }

    /// A client that cannot be written to is gone, which reading will show.
    pub fn reply(&self, id: ClientId, reply: &Reply, memory: Option<&SharedFile>) {
        let (Some(Client { socket, .. }), line) = (self.open.get(&id), reply.encode()) else { return };
        let sent = match memory {
            Some(memory) => descriptors::send(socket, line.as_bytes(), memory.as_fd()),
            None => (&*socket).write(line.as_bytes()),
        };
        if !sent.as_ref().is_ok_and(|&sent| sent == line.len()) {
            let _ = socket.set_write_timeout(Some(WRITE_TIMEOUT)).and(socket.set_nonblocking(false));
            if sent.and_then(|sent| (&*socket).write_all(&line.as_bytes()[sent..])).is_err() {
                let _ = socket.shutdown(std::net::Shutdown::Write);
            }
            let _ = socket.set_nonblocking(true);
        }
    }
}
