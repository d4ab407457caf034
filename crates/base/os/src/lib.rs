//! What Rankwire needs from Linux. Everything here works on kernel 4.9, or says that it does not.

pub mod cgroup;
#[allow(unsafe_code)]
pub mod cma;
pub mod cpus;
pub mod descriptors;
pub mod futex;
pub mod limits;
#[allow(unsafe_code)]
pub mod memory;
#[allow(unsafe_code)]
pub mod process;
#[allow(unsafe_code)]
pub mod signal_safe;
pub mod threads;
