//! The runtime: starting and ending MPI in a process, connecting to other `jobs`, and `stall` detection.
//!
//! The world model and every session each count as one user. The first user makes the engine and its network (`start`).
//! After the last (`finalize`), both are only parked, since a session may start after all have ended.

mod explain;
mod finalize;
mod jobs;
mod network;
mod node_events;
#[allow(unsafe_code)]
mod process;
mod stall;
mod start;
mod state;

pub use finalize::end;
pub use jobs::intercomm::{intercomm_create, intercomm_from_groups};
pub use jobs::names::{lookup_name, publish_name, unpublish_name};
pub use jobs::ports::{accept, close_port, connect, join, open_port};
pub use jobs::spawn::{parent, spawn};
pub use node_events::NodeEvent;
pub use process::{abort, abort_on_request, job, job_size};
pub use rankwire_pmi::spawn::SpawnProgram;
pub use stall::report::{RankState, describe_ranks, rank_states};
pub use start::{start, world};
pub use state::{Model, ThreadLevel};
