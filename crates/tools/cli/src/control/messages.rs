//! What the launcher of a job and its daemons say to each other.

use crate::binding::{Binding, Slot};
use crate::daemon::ClientId;
use crate::survey::{RankStatus, Survey, ThreadStack};
use rankwire_pmi::spawn::{SlotRequest, Slots};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

/// Both ends must be the same release and speak the same messages.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/5");

/// One of the programs in `mpirun a : b`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub words: Vec<OsString>,
    /// A name with no value is removed.
    pub variables: Vec<(OsString, Option<OsString>)>,
    pub inherit: Option<Inherit>,
    pub binding: Binding,
    pub folder: Option<PathBuf>,
    /// Searched before `PATH`.
    pub path: Option<OsString>,
}

/// Which ranks get the launcher's own variables.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Inherit {
    All,
    OnThisHost,
    Nothing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum OnFailure {
    #[default]
    EndJob,
    /// An exit outside MPI is no failure, whatever its status.
    IgnoreStatus,
    /// Only an abort ends the job.
    GoOn,
}

/// Where some of a job's ranks run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NodePlan {
    pub node: u32,
    pub host: String,
    /// Its ranks, each with the index of its program, and their slots.
    pub ranks: Vec<(u32, u32)>,
    pub slots: Vec<Slot>,
    /// Whether the launcher forks its daemon.
    pub is_forked: bool,
    /// Where its daemon listens, if Slurm has started that already.
    pub address: Option<SocketAddr>,
}

/// One node's part of a job.
#[derive(Clone, Default, Serialize, Deserialize)]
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
    pub slots: Vec<Slot>,
    /// The nodes that this one starts, itself or through others.
    pub below: Vec<NodePlan>,
    /// The name of every node.
    pub hosts: Vec<String>,
    pub gpus_per_rank: Option<u32>,
    pub uses_mps: bool,
    pub on_failure: OnFailure,
    pub reports_bindings: bool,
    pub reports_statuses: bool,
    pub input_rank: Option<u32>,
    /// The width and height of the terminal, if that is where output goes.
    pub terminal: Option<(u16, u16)>,
    pub remote: Option<Remote>,
}

/// What a daemon cannot inherit when it is on another host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Remote {
    pub variables: Vec<(OsString, OsString)>,
    pub folder: PathBuf,
    pub timeout: Duration,
    /// ssh and its flags, and what it runs on a host.
    pub shell: Vec<String>,
    pub daemon_command: String,
    /// The most nodes that one process starts.
    pub branches: u32,
    /// What a daemon that listens must hear first.
    pub token: String,
}

/// What nodes tell each other through the launcher.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub values: Vec<(Round, String, String)>,
    /// Ranks whose program of a round, or with none whose whole process, has ended.
    pub ended: Vec<(u32, Option<Round>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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

/// The launcher of a spawned job, as a client of a node's daemon.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lessee {
    pub node: u32,
    pub client: u64,
}

/// Tells one survey of the ranks from another.
pub type Ticket = u64;

/// When the ranks are killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deadline {
    Now,
    /// As after a failure.
    Soon,
    /// Until then MPI goes on working. If the ranks may be saving their state, none is ended as stuck either.
    Grace {
        length: Duration,
        saves_state: bool,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub enum ToDaemon {
    Start(Box<Assignment>),
    /// Every node has arrived at the barrier.
    Release(Round),
    Update(Update),
    /// Standard input for a node; none marks its end.
    Input(u32, Vec<u8>),
    /// A node may send this many more bytes of output.
    Credit(u32, usize),
    Leased(Lessee, Slots),
    /// Passes a signal on, unless the ranks have had it from the terminal.
    Signal {
        number: i32,
        delivered: bool,
    },
    /// Ends the job. A later order replaces an earlier one.
    End(Deadline),
    /// Some rank of this round, or with none of every round, has ended while the job goes on.
    RankEnded(Option<Round>),
    /// Asks what the node's ranks are doing.
    Survey {
        ticket: Ticket,
        stacks: bool,
    },
    /// The answer for a client of this node's.
    Inspected(u32, ClientId, Box<Survey>),
    Heartbeat,
}

#[derive(Serialize, Deserialize)]
pub enum ToLauncher {
    /// No bytes marks the stream's end.
    Output {
        rank: u32,
        stream: Stream,
        bytes: Vec<u8>,
    },
    InputTaken,
    /// The node's first rank to call `MPI_Init` in this round.
    Joined {
        rank: u32,
        round: Round,
    },
    /// All of the node's ranks are in the barrier.
    Arrived(Round),
    Published(Vec<(Round, String, String)>),
    /// A rank's program of this round, or with none its whole process, has ended while the job goes on.
    RankEnded {
        rank: u32,
        round: Option<Round>,
    },
    Lease(Lessee, SlotRequest),
    LeaseEnded(Lessee),
    /// A rank's exit status, as a shell would give it.
    Status(u32, u8),
    /// A rank exited outside MPI. A failure here does not end the job.
    Exited {
        rank: u32,
        rounds: Round,
        failure: Option<Failure>,
    },
    Failed(Failure),
    Aborted {
        failure: Failure,
        by_request: bool,
    },
    /// A node's daemon has had this signal.
    Signalled(u32, i32),
    /// A client of this node's wants a survey of the whole job.
    Inspect {
        node: u32,
        client: ClientId,
        stacks: bool,
    },
    /// All of a node's ranks. Their stacks follow, if they were asked for.
    Surveyed(Ticket, Vec<RankStatus>),
    Stacks {
        ticket: Ticket,
        rank: u32,
        stacks: Vec<ThreadStack>,
    },
    /// This node's ranks have all gone.
    NodeEnded(u32),
    /// What one rank's program did in MPI. These come last.
    Profile(Box<rankwire_profile::Record>),
    Done,
    Heartbeat,
}
