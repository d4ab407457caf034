//! What the head of a job and its nodes say to each other.

use crate::node::Binding;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// Both ends must be the same release and speak the same messages.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/1");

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
