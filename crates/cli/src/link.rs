//! What the head of a job and its nodes say to each other, and the stream that carries it.
//!
//! The stream is a socket pair on this host and ssh's standard streams elsewhere, so the launcher never listens on
//! the network. Neither end ever blocks on it: output and input flow against credit, and control messages pass them.

use crate::node::Binding;
use rustix::event::{PollFd, PollFlags, Timespec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// A node's first line. Whatever a login script printed before it is skipped.
pub const GREETING: &str = "rankwire-node ";
/// Both ends must be the same release and speak the same messages.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/1");
/// How often each end of a link between hosts shows that it is alive.
pub const BEAT: Duration = Duration::from_millis(500);
pub const CHUNK: usize = 64 << 10;
const MAX_MESSAGE: usize = 1 << 30;

/// One of the programs in `mpirun a : b`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub words: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub folder: Option<PathBuf>,
    /// Searched before `PATH`.
    pub path: Option<OsString>,
}

/// One node's part of a job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Assignment {
    pub id: u64,
    pub secret: u128,
    pub size: u32,
    pub universe_size: u32,
    pub mapping: String,
    pub node: u32,
    pub host: String,
    pub programs: Vec<Program>,
    /// The ranks to start, each with the index of its program.
    pub ranks: Vec<(u32, u32)>,
    pub binding: Binding,
    pub input_rank: Option<u32>,
    /// The width and height of the terminal, if that is where output goes.
    pub terminal: Option<(u16, u16)>,
    pub remote: Option<Remote>,
}

/// What a node cannot inherit when it is on another host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Remote {
    pub variables: Vec<(OsString, OsString)>,
    pub folder: PathBuf,
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub code: u8,
    pub message: String,
}

/// Which of the MPI programs that each rank runs in turn, from 0. Each has its own store and shared memory.
pub type Round = u32;

#[derive(Serialize, Deserialize)]
pub enum ToNode {
    Start(Box<Assignment>),
    /// Every node has arrived at the barrier.
    Release(Round),
    Value {
        round: Round,
        key: String,
        value: Option<String>,
    },
    /// Standard input; none marks its end.
    Input(Vec<u8>),
    /// This many more bytes of output may be sent.
    Credit(usize),
    /// Passes a signal on, unless the ranks have had it from the terminal.
    Signal {
        number: i32,
        delivered: bool,
    },
    /// Ends the job because it failed.
    Stop,
    Beat,
}

#[derive(Serialize, Deserialize)]
pub enum ToHead {
    /// No bytes marks the stream's end.
    Output {
        rank: u32,
        stream: Stream,
        bytes: Vec<u8>,
    },
    InputTaken,
    /// The node's first rank to start this round.
    Joined {
        rank: u32,
        round: Round,
    },
    /// All of the node's ranks are in the barrier, and have put these since the last.
    Arrived {
        round: Round,
        values: Vec<(String, String)>,
    },
    LookUp {
        round: Round,
        key: String,
    },
    /// A rank exited outside MPI. A failure here does not end the job.
    Exited {
        rank: u32,
        rounds: Round,
        failure: Option<Failure>,
    },
    Failed(Failure),
    Signalled(i32),
    Done,
    Beat,
}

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

/// Descriptors to wait for, each with a token that says what it is.
pub struct Waiting<'a, T> {
    descriptors: Vec<PollFd<'a>>,
    tokens: Vec<T>,
}

impl<'a, T: Copy> Waiting<'a, T> {
    pub fn new() -> Self {
        Self { descriptors: Vec::new(), tokens: Vec::new() }
    }

    pub fn add(&mut self, descriptor: BorrowedFd<'a>, event: PollFlags, token: T) {
        self.descriptors.push(PollFd::from_borrowed_fd(descriptor, event));
        self.tokens.push(token);
    }

    /// Sleeps until something is ready or the earliest deadline, and returns what is ready, in the order added.
    pub fn until(mut self, deadlines: impl IntoIterator<Item = Option<Instant>>) -> Vec<T> {
        let left =
            deadlines.into_iter().flatten().min().map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let _ =
            rustix::event::poll(&mut self.descriptors, left.and_then(|left| Timespec::try_from(left).ok()).as_ref());
        let ready = self.descriptors.iter().zip(self.tokens).filter(|(descriptor, _)| !descriptor.revents().is_empty());
        ready.map(|(_, token)| token).collect()
    }
}

/// Whether a deadline is set and has passed.
pub fn is_due(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| deadline <= Instant::now())
}
