//! The stream between a daemon and its parent, which is the launcher or a relay.
//!
//! It is a socket pair on one host, ssh's standard streams between two, and a TCP connection under Slurm. Neither end
//! ever blocks on it: output and input flow against credit, and control messages pass them.

mod messages;

pub use messages::*;

use crate::poll::Poll;
use rustix::event::PollFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

/// A daemon's first line. Whatever a login script printed before it is skipped.
pub const HELLO: &str = "rankwire-node ";
/// How often each end of a channel between hosts shows that it is alive.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
pub const CHUNK: usize = 64 << 10;
const MAX_MESSAGE: usize = 1 << 30;

/// Messages, each after its length.
pub struct ControlChannel {
    reader: File,
    writer: File,
    incoming: Vec<u8>,
    outgoing: VecDeque<u8>,
    /// Nothing is written until the other end has said hello.
    pub is_held: bool,
    pub closed: bool,
    pub last_heard: Instant,
}

impl ControlChannel {
    pub fn new(reader: OwnedFd, writer: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&reader, true)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        let (reader, writer, last_heard) = (reader.into(), writer.into(), Instant::now());
        let (incoming, outgoing) = Default::default();
        Ok(Self { reader, writer, incoming, outgoing, is_held: false, closed: false, last_heard })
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
        while !self.outgoing.is_empty() && !self.is_held {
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
    pub fn watch<'a, T: Copy>(&'a self, poll: &mut Poll<'a, T>, token: T) {
        if !self.closed {
            poll.add(self.reader.as_fd(), PollFlags::IN, token);
            if !self.outgoing.is_empty() && !self.is_held {
                poll.add(self.writer.as_fd(), PollFlags::OUT, token);
            }
        }
    }

    /// Says that this end is done, and waits until all has been written or the other end is lost.
    pub fn finish(&mut self, timeout: Duration) {
        self.send(&ToLauncher::Done);
        while !self.flush() && !self.closed && self.last_heard.elapsed() < timeout {
            let mut poll = Poll::new();
            self.watch(&mut poll, ());
            poll.until([Some(Instant::now() + HEARTBEAT)]);
            self.fill();
        }
    }

    pub fn close(&mut self) {
        self.closed = true;
        // A daemon at the end of a TCP connection waits for this.
        let _ = rustix::net::shutdown(&self.writer, rustix::net::Shutdown::Write);
    }

    pub fn fill(&mut self) {
        let mut bytes = [0; CHUNK];
        match self.reader.read(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => self.close(),
            Ok(len) => {
                self.incoming.extend_from_slice(&bytes[..len]);
                self.last_heard = Instant::now();
            }
        }
    }

    /// The version in the other end's hello, once that has come.
    pub fn hello(&mut self) -> Option<String> {
        while let Some(end) = self.incoming.iter().position(|&byte| byte == b'\n') {
            let line: Vec<u8> = self.incoming.drain(..=end).collect();
            if let Some(version) = line.strip_prefix(HELLO.as_bytes()) {
                return Some(String::from_utf8_lossy(version).trim().into());
            }
        }
        self.incoming.truncate(CHUNK);
        None
    }

    /// The next whole message. One that makes no sense closes the channel.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        let (len, rest) = self.incoming.split_first_chunk()?;
        let len = u32::from_le_bytes(*len) as usize;
        let message = if len > MAX_MESSAGE { None } else { postcard::from_bytes(rest.get(..len)?).ok() };
        self.closed |= message.is_none();
        self.incoming.drain(..if message.is_some() { 4 + len } else { self.incoming.len() });
        message
    }
}
