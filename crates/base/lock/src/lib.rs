//! A lock that costs its first thread no atomic instruction while no other thread uses it.
//!
//! The unit tests run it under loom, which tries every weak memory ordering.

mod biased;
#[cfg(test)]
mod model;
#[cfg_attr(test, path = "loom_sys.rs")]
mod sys;

pub use biased::{BiasedLock, Hold};
