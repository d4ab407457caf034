//! The two lock-free structures that ranks on a node share: a one-way packet ring and a doorbell.
//!
//! Both are valid when zeroed. The unit tests run them under loom, which tries every weak memory ordering.

mod bell;
#[allow(unsafe_code)]
mod bounce;
#[allow(unsafe_code)]
mod layout;
#[cfg(test)]
#[allow(unsafe_code)]
mod model;
#[allow(unsafe_code)]
mod reader;
mod sync;
#[allow(unsafe_code)]
mod writer;

pub use bell::Bell;
pub use bounce::{BOUNCE_BYTES, BounceBuffers, BounceStack, prefetch_bounce};
pub use layout::{BulkBuffer, Header, INLINE, Ring, Shape};
pub use reader::{Packet, Reader};
pub use writer::Writer;
