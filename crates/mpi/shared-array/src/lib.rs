//! Shared arrays: one large read-only array, loaded once, with the right pointer for each GPU.
//!
//! A load runs through the modules in this order: `inventory` (GPUs and free memory), `layout` (where the copies go),
//! `allocations` (the memory itself). `load` drives them, for one process or for a communicator's ranks.

#[allow(unsafe_code)]
mod allocations;
mod array;
#[allow(unsafe_code)]
mod collective;
#[allow(unsafe_code)]
pub mod device;
mod inventory;
mod layout;
#[allow(unsafe_code)]
mod load;
mod participants;
mod placement;
#[allow(unsafe_code)]
mod typed;

pub use array::{Array, Reader};
pub use collective::CollectiveArray;
pub use inventory::Request;
pub use layout::size;
pub use placement::Placement;
pub use typed::{SharedArray, View};
