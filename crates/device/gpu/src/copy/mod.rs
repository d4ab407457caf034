//! Copies on one device: by the copy engines, by kernels, by one that stays, coalesced, or staged through pinned memory.

#[allow(unsafe_code)]
pub mod coalesce;
#[allow(unsafe_code)]
pub mod engine;
#[allow(unsafe_code)]
pub mod launch;
#[allow(unsafe_code)]
pub mod resident;
#[allow(unsafe_code)]
pub mod staging;
