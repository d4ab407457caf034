//! The phase of a collective that the ranks of one node run together, on a segment of shared memory and on their GPUs.
//!
//! On one node that is the whole call, and across nodes a step of its plan. All ranks cut a phase into the same parts,
//! each of which the GPUs or the host then do.

#[allow(unsafe_code)]
mod attachment;
mod call;
#[allow(unsafe_code)]
mod device;
#[allow(unsafe_code)]
mod exchange;
mod failure;
#[allow(unsafe_code)]
mod host;
#[allow(unsafe_code)]
mod mapping;
#[allow(unsafe_code)]
mod member;
mod shape;
#[allow(unsafe_code)]
pub mod short;
mod stage;

pub use attachment::{Attachment, AttachmentSlot};
pub use call::NodeCall;
pub use failure::Outcome;
pub use mapping::count_traffic;
pub use shape::kernel_alignment;
