//! What a rank that spawns a job gives to `rankwire spawn`, on its standard input, and how that gets its slots.

use crate::connection::Connection;
use crate::protocol::LaunchInfo;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::time::Duration;

/// The hidden subcommand of `rankwire`.
pub const SUBCOMMAND: &str = "spawn";
/// Holds the parent's port, in the ranks of a spawned job alone.
pub const PARENT_VARIABLE: &str = "RANKWIRE_INTERNAL_PARENT";
/// Holds the flags that name the slots which the parent's job has left free, and the way to reach them.
pub const FLAGS_VARIABLE: &str = "RANKWIRE_INTERNAL_SPAWN_FLAGS";

/// One of the programs in a spawned job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SpawnProgram {
    pub command: OsString,
    pub args: Vec<OsString>,
    pub ranks: u32,
    pub working_folder: Option<OsString>,
    /// Folders to look in for the command, as in `PATH`.
    pub search_path: Option<OsString>,
    /// Each is `NAME=value`.
    pub variables: Vec<OsString>,
    /// As after `--host` and `--hostfile`.
    pub hosts: Option<String>,
    pub hostfile: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct SpawnRequest {
    pub parent_port: String,
    /// The name that the parent's launcher has for this host.
    pub parent_host: Option<String>,
    pub universe_size: u32,
    pub programs: Vec<SpawnProgram>,
}

impl SpawnRequest {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(&(crate::protocol::VERSION, self)).expect("a request is plain data")
    }

    /// `None` if it comes from another version of Rankwire.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (version, request): (u32, _) = postcard::from_bytes(bytes).ok()?;
        (version == crate::protocol::VERSION).then_some(request)
    }
}

/// Hosts, each with a number of its slots.
pub type Slots = Vec<(String, u32)>;

/// What a spawned job asks of the launcher of the job that spawns it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SlotRequest {
    Any(u32),
    /// For ranks whose hosts the program has named.
    These(Slots),
}

/// Slots that count as taken until this is dropped, or its process ends.
pub struct SlotLease {
    pub slots: Slots,
    _connection: Connection,
}

impl SlotLease {
    /// Well below the time after which a launcher that waits for it would count as lost.
    const TIMEOUT: Duration = Duration::from_secs(5);

    /// Asks the launcher of the rank that started this process. `None` if that cannot be reached, or has no slots.
    pub fn take(request: &SlotRequest) -> Option<Self> {
        let launch_info = LaunchInfo::decode(&std::env::var(LaunchInfo::VARIABLE).ok()?).ok()?;
        let connection = Connection::to_own_socket(&launch_info.socket).ok()?;
        let request = format!("cmd=rankwire_lease request={}", to_word(request));
        let reply = connection.call(&request, "rankwire_leased", Some(Self::TIMEOUT)).ok()?;
        let slots: Slots = from_word(reply.field("slots")?)?;
        (!slots.is_empty()).then_some(Self { slots, _connection: connection })
    }
}

pub(crate) fn to_word(value: &impl Serialize) -> String {
    hex::encode(postcard::to_stdvec(value).expect("slots are plain data"))
}

pub(crate) fn from_word<T: DeserializeOwned>(word: &str) -> Option<T> {
    postcard::from_bytes(&hex::decode(word).ok()?).ok()
}
