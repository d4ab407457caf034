//! What each rank of a running job is doing, for `rankwire status` and for a job that has run out of time.
//!
//! Each daemon describes its own ranks, and the launcher puts their answers together. Either of them may be asked, on its
//! named socket; a daemon passes the question on.

mod show;
mod status;

pub use status::status;

use crate::control::Assignment;
use crate::daemon::{ClientId, Clients};
use rankwire_os::memory::SharedFile;
use rankwire_pmi::protocol::Reply;
use rankwire_runtime::RankState;
use rankwire_unwind::Frame;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

/// How long the launcher waits for the daemons' next answer: without stacks, and with them.
pub const HOST_PATIENCE: Duration = Duration::from_secs(2);
pub const STACK_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Survey {
    pub id: u64,
    pub program: String,
    pub size: u32,
    /// In order.
    pub ranks: Vec<RankStatus>,
    /// Why some are missing.
    pub error: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RankStatus {
    pub rank: u32,
    pub host: String,
    /// That of its MPI program, which may be below a wrapper. None once it has ended.
    pub pid: Option<u32>,
    #[serde(with = "State")]
    pub state: RankState,
    pub stacks: Vec<ThreadStack>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RankState")]
enum State {
    NotStarted,
    Running,
    Waiting { call: String, awaited: String, time: Duration },
    Finalized,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ThreadStack {
    /// The thread's name, unless it is the main one.
    pub thread: Option<String>,
    pub frames: Vec<Frame>,
    /// Why there are none.
    pub error: Option<String>,
}

impl Survey {
    /// With no ranks yet.
    pub fn of(job: &Assignment) -> Self {
        let program = job.programs[0].words[0].to_string_lossy().into();
        Self { id: job.id, program, size: job.size, ..Self::default() }
    }

    /// In a memory file, so that a slow reader holds up no job.
    pub fn send_to(&self, client: ClientId, clients: &Clients) {
        let bytes = postcard::to_stdvec(&(crate::control::VERSION, self)).expect("a survey is plain data");
        let file = SharedFile::create("rankwire-status").and_then(|file| {
            file.resize(bytes.len() as u64)?;
            File::from(file.as_fd().try_clone_to_owned()?).write_all_at(&bytes, 0).map(|()| file)
        });
        clients.reply(client, &Reply::Survey, file.ok().as_ref());
    }

    /// `None` if it comes from another version of Rankwire.
    fn decode(bytes: &[u8]) -> Option<Self> {
        let (version, rest) = postcard::take_from_bytes::<&str>(bytes).ok()?;
        postcard::from_bytes(rest).ok().filter(|_| version == crate::control::VERSION)
    }
}
