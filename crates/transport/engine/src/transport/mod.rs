//! Moves packets between pairs of processes, in order: through shared memory on a node, else over a network.

mod directory;
mod faults;
#[allow(unsafe_code)]
mod network;
#[allow(unsafe_code)]
mod packets;
mod peers;
pub(crate) mod shm;
mod waker;

pub(crate) use directory::{Directory, PerPeer};
pub use network::{Arrival, Bulk, Exposed, Network, Payload, Polled};
pub use packets::Transport;
pub use waker::Waker;
