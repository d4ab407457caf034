//! A safe wrapper of one UCX worker. The library is loaded at run time, and only by a job on several nodes.
//!
//! Packets are UCX active messages. With RDMA, the receiver of a long message reads it from the sender's registered
//! buffer. Otherwise it is a tagged message whose receive is always posted first. Windows use UCX's put, get and
//! atomics.

#[allow(unsafe_code)]
mod api;
#[allow(unsafe_code)]
mod callbacks;
#[allow(unsafe_code)]
mod config;
#[allow(unsafe_code)]
mod devices;
#[allow(unsafe_code)]
mod rdma;
#[allow(unsafe_code)]
mod teardown;
#[allow(unsafe_code)]
mod worker;

pub use callbacks::{Endpoint, Preamble};
pub use devices::Transports;
pub use rdma::{Key, Reach};
pub use worker::{Content, Operation, Worker};

use rankwire_engine::{Finding, Result};
use rankwire_settings::Choice;

/// Starts UCX as a job would, and says what it is and what it carries.
pub fn probe() -> Result<Vec<Finding>> {
    Worker::open(1, 1, Choice::Auto).map(|worker| worker.findings("UCX"))
}
