//! What Rankwire needs from Linux. Everything here works on kernel 4.9, or says that it does not.

pub mod cgroup;
pub mod cpus;
#[allow(unsafe_code)]
pub mod cross_copy;
pub mod descriptors;
pub mod futex;
#[allow(unsafe_code)]
pub mod memory;
#[allow(unsafe_code)]
pub mod process;
