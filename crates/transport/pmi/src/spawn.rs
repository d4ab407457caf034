//! What a rank that spawns a job gives to `rankwire spawn`, on its standard input.

use serde::{Deserialize, Serialize};
use std::ffi::OsString;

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
