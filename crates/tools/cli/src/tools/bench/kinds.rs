//! What can be measured, and in which memory.

use std::fmt::{self, Display};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Benchmark {
    /// One message each way between the first and the last rank
    Pingpong,
    /// Many messages in flight from the first rank to the last
    Bandwidth,
    /// All of the next nine
    Collectives,
    Barrier,
    Bcast,
    Reduce,
    Allreduce,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    ReduceScatter,
    /// Copies and reads between every pair of GPUs
    P2p,
    /// The placements of a shared array
    Share,
}

impl Benchmark {
    pub fn is_collective(self) -> bool {
        (Self::Barrier..=Self::ReduceScatter).contains(&self)
    }

    pub fn needs_ranks(self) -> bool {
        self.is_collective() || matches!(self, Self::Pingpong | Self::Bandwidth)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum MemoryKind {
    Host,
    Device,
}

impl Display for Benchmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
