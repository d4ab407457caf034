//! Shared arrays: one large read-only array, loaded once, with the right pointer for each GPU.
//!
//! A load runs through the modules in this order: `survey` (GPUs and free memory), `layout` (where the copies go),
//! `holdings` (the memory itself). `load` drives them, over a `team` of one process or of a communicator's ranks.

#[allow(unsafe_code)]
mod array;
#[allow(unsafe_code)]
pub mod device;
#[allow(unsafe_code)]
mod holdings;
#[allow(unsafe_code)]
mod joint;
mod layout;
#[allow(unsafe_code)]
mod load;
mod placement;
mod survey;
mod team;

pub use array::{Array, Reader, SharedArray, View};
pub use joint::Joint;
pub use layout::size;
pub use placement::Placement;
pub use survey::Request;
