//! The two lock-free structures that ranks on a node share: a one-way packet ring and a doorbell.
//!
//! Both are valid when zeroed. The unit tests run them under loom, which tries every weak memory ordering.

mod bell;
#[allow(unsafe_code)]
mod fetch;
#[allow(unsafe_code)]
mod layout;
#[cfg(test)]
#[allow(unsafe_code)]
mod model;
#[allow(unsafe_code)]
mod reader;
mod sync;
#[allow(unsafe_code)]
mod trays;
#[allow(unsafe_code)]
mod writer;

pub use bell::Bell;
pub use fetch::{fetch_all_for_writing, fetch_for_writing};
pub use layout::{Header, INLINE, Pipe, Ring, Shape};
pub use reader::{Packet, Reader};
pub use trays::{Stack, TRAY_BYTES, Trays, take_tray};
pub use writer::Writer;
