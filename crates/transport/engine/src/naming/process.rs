//! The two names of a process.

use bytemuck::{Pod, Zeroable};

/// An index into this engine's table of processes. The own job's ranks come first, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

/// A process as every process knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessName {
    pub job: u64,
    pub rank: u64,
}
