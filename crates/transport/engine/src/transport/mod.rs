//! Moves packets between pairs of processes, in order: through shared memory on a node, else over a network.

mod directory;
mod faults;
#[allow(unsafe_code)]
mod network;
#[allow(unsafe_code)]
mod packets;
mod peers;
#[allow(unsafe_code)]
mod remote_memory;
pub(crate) mod shm;
mod waker;

pub(crate) use directory::{Directory, PerPeer};
pub use network::{Arrival, Bulk, Exposed, Network, Payload, Polled, Taker};
pub use packets::Transport;
pub use remote_memory::{Atomic, Import, RemoteAccess, RemoteKey, RemoteMemory};
pub use waker::Waker;
