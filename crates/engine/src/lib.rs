//! Rankwire's engine: it moves and matches messages between host and GPU buffers, and knows nothing of C.
//!
//! From the bottom: `naming` and `memory` are the nouns, `transport` moves packets, `p2p` turns them into messages,
//! `engine` owns the state, and `gate` locks it and waits.

mod engine;
mod error;
mod gate;
mod memory;
mod naming;
mod p2p;
mod report;
mod task;
mod transport;
mod waker;

pub use engine::{Engine, Setup};
pub use error::{Error, ErrorClass, Result};
pub use gate::{Awaited, Call, Gate, Stall, Watch};
pub use memory::{
    Buffer, Handoff, Race, SharedAddress, SharedMemory, Stopover, Turn, copy_bytes, copy_outsized, copy_piece,
    exceeds_cache, floods_cache, one_way_room, sender_should_copy,
};
pub use naming::{Channel, Context, ContextId, Group, Pattern, Peer, ProcessName, Rank, Route, Tag};
pub use p2p::{Activity, Attempt, Completion, Message, Mode, RequestId, Status};
pub use rankwire_gpu::Place;
pub use rankwire_ring::Header;
pub use report::{Finding, Path, Traffic};
pub use task::{Step, TaskId};
pub use transport::shm::{Desk, NOTICE_WORDS, Node, WIRE_VERSION};
pub use transport::{Arrival, Bulk, Network, Polled};
pub use waker::Waker;
