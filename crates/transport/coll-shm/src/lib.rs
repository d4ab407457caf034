//! Collectives that run directly on a segment of one node's shared memory, with no messages.
//!
//! Each member writes only its own section of the [`Segment`], and the others read it in place. All members number the
//! *steps* of their calls alike. In a step a member may publish one *post*; it reuses a post's memory only when every
//! member has said that it is done with that step. Data here is packed, contiguous and on the host.
//!
//! A call's first step follows from the call's number alone, so members that disagree on one call are in step again at
//! the next.
//!
//! The algorithms are `async` methods of [`Phase`], and suspend only where their [`Process`] does. So the same code
//! serves a blocking call, whose process never suspends, and a nonblocking one.

#[allow(unsafe_code)]
mod algorithm;
mod layout;
#[cfg(test)]
#[allow(unsafe_code)]
mod model;
#[allow(unsafe_code)]
mod phase;
#[allow(unsafe_code)]
mod process;
#[allow(unsafe_code)]
mod segment;
mod signature;
mod tuning;
mod waiting;

pub use algorithm::{Form, Part, ShortCall};
pub use layout::Step;
pub use phase::Phase;
pub use process::{Process, Stop, run_blocking};
pub use segment::Segment;
pub use signature::Signature;
pub use tuning::Tuning;
