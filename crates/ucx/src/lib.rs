//! The engine's [`Network`](rankwire_engine::Network), over UCX. Only a job on several nodes loads the library.
//!
//! Packets are UCX active messages, and bulk transfers are tagged messages whose receive is always posted first.
//! Matching, credit and datatypes stay in the engine.

#[allow(unsafe_code)]
mod api;
#[allow(unsafe_code)]
mod guest;
#[allow(unsafe_code)]
mod network;
mod order;
mod sideline;
#[allow(unsafe_code)]
mod worker;

pub use network::Ucx;
pub use sideline::{Note, Sideline};

use rankwire_engine::{Error, ErrorClass, Result};

/// Starts UCX as a job would, and says what it is and what it carries.
pub fn probe() -> Result<String> {
    worker::Worker::open(1).map(|worker| worker.describe())
}

fn failure(message: impl ToString) -> Error {
    Error::new(ErrorClass::Other, message.to_string())
}
