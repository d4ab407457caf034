//! The engine's [`Network`](rankwire_engine::Network) for a job on several nodes.
//!
//! `network` keeps the connections, `order` puts packets back in sequence, and `acks` counts them. The runtime
//! talks to other ranks through the `out_of_band` channel, which the engine never sees. The bytes move by UCX, and
//! matching, credit and datatypes stay in the engine.

mod acks;
mod connection;
mod contact;
#[allow(unsafe_code)]
mod network;
mod order;
mod out_of_band;

pub use acks::{CloseCount, Counts, PeerCounters};
pub use network::JobNetwork;
pub use out_of_band::{Introduction, OobMessage, OutOfBand};
