//! Mapping other processes' device memory, probing peer access, and learning when mapped memory has been freed.

#[allow(unsafe_code)]
pub mod fabric;
pub mod freed;
pub mod imports;
#[allow(unsafe_code)]
pub mod mappings;
pub mod monitor;
#[allow(unsafe_code)]
pub mod probe;
