//! The stream between the head of a job and one of its nodes.
//!
//! The stream is a socket pair on this host and ssh's standard streams elsewhere, so the launcher never listens on
//! the network. Neither end ever blocks on it: output and input flow against credit, and control messages pass them.

mod messages;

pub use messages::*;

use crate::waiting::Waiting;
use rustix::event::PollFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

/// A node's first line. Whatever a login script printed before it is skipped.
pub const GREETING: &str = "rankwire-node ";
/// How often each end of a link between hosts shows that it is alive.
pub const BEAT: Duration = Duration::from_millis(500);
pub const CHUNK: usize = 64 << 10;
const MAX_MESSAGE: usize = 1 << 30;

/// Messages, each after its length.
pub struct Link {
    reader: File,
    writer: File,
    incoming: Vec<u8>,
    outgoing: VecDeque<u8>,
    pub closed: bool,
    pub last_heard: Instant,
}

impl Link {
    pub fn new(reader: OwnedFd, writer: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&reader, true)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        let (reader, writer, last_heard) = (reader.into(), writer.into(), Instant::now());
        Ok(Self { reader, writer, incoming: Vec::new(), outgoing: VecDeque::new(), closed: false, last_heard })
    }

    pub fn over(socket: impl Into<OwnedFd>) -> io::Result<Self> {
        let socket = socket.into();
        Self::new(socket.try_clone()?, socket)
    }

    pub fn send(&mut self, message: &impl Serialize) {
        let bytes = postcard::to_stdvec(message).expect("messages are plain data");
        self.outgoing.extend((bytes.len() as u32).to_le_bytes());
        self.outgoing.extend(&bytes);
    }

    /// Writes what the stream will take now. Returns whether that was everything.
    pub fn flush(&mut self) -> bool {
        while !self.outgoing.is_empty() {
            match self.writer.write(self.outgoing.as_slices().0) {
                Ok(len) => drop(self.outgoing.drain(..len)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                // The reading side notices the loss, after whatever was sent before it.
                Err(_) => self.outgoing.clear(),
            }
        }
        true
    }

    /// Adds what to wait for.
    pub fn watch<'a, T: Copy>(&'a self, waiting: &mut Waiting<'a, T>, token: T) {
        if !self.closed {
            waiting.add(self.reader.as_fd(), PollFlags::IN, token);
            if !self.outgoing.is_empty() {
                waiting.add(self.writer.as_fd(), PollFlags::OUT, token);
            }
        }
    }

    pub fn fill(&mut self) {
        let mut bytes = [0; CHUNK];
        match self.reader.read(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => self.closed = true,
            Ok(len) => {
                self.incoming.extend_from_slice(&bytes[..len]);
                self.last_heard = Instant::now();
            }
        }
    }

    /// The version in the other end's greeting, once that has come.
    pub fn greeting(&mut self) -> Option<String> {
        while let Some(end) = self.incoming.iter().position(|&byte| byte == b'\n') {
            let line: Vec<u8> = self.incoming.drain(..=end).collect();
            if let Some(version) = line.strip_prefix(GREETING.as_bytes()) {
                return Some(String::from_utf8_lossy(version).trim().into());
            }
        }
        self.incoming.truncate(CHUNK);
        None
    }

    /// The next whole message. One that makes no sense closes the link.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        let (len, rest) = self.incoming.split_first_chunk()?;
        let len = u32::from_le_bytes(*len) as usize;
        let message = if len > MAX_MESSAGE { None } else { postcard::from_bytes(rest.get(..len)?).ok() };
        self.closed |= message.is_none();
        self.incoming.drain(..if message.is_some() { 4 + len } else { self.incoming.len() });
        message
    }
}
