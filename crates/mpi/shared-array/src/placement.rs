//! The ways in which GPUs can share an array.

/// Where a shared array's bytes live.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// Replicated if that fits; otherwise peer or host-mapped, whichever works and measures faster.
    /// Never sharded, since kernels must be written for that.
    #[default]
    Auto,
    /// A copy on each GPU.
    Replicated,
    /// A consecutive part on each GPU.
    Sharded,
    /// One copy on one GPU of each machine, which the others read over peer access.
    Peer,
    /// One copy in each machine's pinned host memory, which every GPU reads over its bus.
    HostMapped,
}

impl std::fmt::Display for Placement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Replicated => "replicated",
            Self::Sharded => "sharded",
            Self::Peer => "peer",
            Self::HostMapped => "host-mapped",
        })
    }
}
