//! The engine's [`Network`](rankwire_engine::Network) for a job on several nodes.
//!
//! `network` holds the state and implements the trait. `connecting`, `packets`, `transfers` and `losses` each do one
//! part of that, on the data in `peers`, `connection` and `order`. The runtime talks to other ranks through the
//! `out_of_band` channel, which the engine never sees. The bytes move by UCX, and matching, credit and datatypes stay in
//! the engine.

mod acks;
mod connecting;
mod connection;
mod contact;
mod losses;
#[allow(unsafe_code)]
mod network;
mod order;
mod out_of_band;
#[allow(unsafe_code)]
mod packets;
mod peers;
#[allow(unsafe_code)]
mod transfers;

pub use acks::{CloseCount, Counts, PeerCounters};
pub use network::JobNetwork;
pub use out_of_band::{Introduction, OobMessage, OutOfBand};
