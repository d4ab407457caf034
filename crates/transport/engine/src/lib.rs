//! Rankwire's engine: it moves and matches messages between host and GPU buffers, and knows nothing of C.
//!
//! From the bottom: `naming` and `memory` are the nouns, `transport` moves packets, `engine` owns the state, `p2p`
//! turns packets into messages, `progress` runs one round of all that, and `lock` guards it and waits.

mod background;
mod engine;
mod error;
mod lock;
mod memory;
mod naming;
mod p2p;
mod progress;
mod report;
mod tasks;
mod transport;

pub use engine::{Engine, Setup};
pub use error::{Error, ErrorClass, Result};
pub use lock::{Awaited, Call, GlobalLock, Stall, Watch, take_idle_time};
pub use memory::{Buffer, SharedAddress, SharedMemory};
pub use naming::{
    Activity, CommContext, Completion, Context, ContextId, Group, Pattern, Peer, ProcessName, Rank, RequestId, Status,
    Subcontext, Tag,
};
pub use p2p::state::message::Message;
pub use p2p::state::requests::Requests;
pub use p2p::{Attempt, Mode, OfferOutcome};
pub use progress::Working;
pub use rankwire_gpu::Place;
pub use rankwire_ring::Header;
pub use report::{Finding, Findings, Path, Traffic};
pub use tasks::{Step, TaskId, Tasks};
pub use transport::shm::{ControlBlock, Node, WAIT_STATE_WORDS, WIRE_VERSION};
pub use transport::{Arrival, Bulk, Exposed, Network, Payload, Polled, Taker, Transport, Waker};
pub use transport::{Atomic, Import, RemoteAccess, RemoteKey, RemoteMemory};
