//! What the engine found out and what it did, for `--explain` and `rankwire doctor`.

use crate::naming::Peer;

/// A way for a message's bytes to travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    SharedMemory,
    SingleCopy,
    Network,
    GpuIpc,
    GpuDeviceBuffer,
    GpuHostStaging,
    WithinProcess,
}

impl Path {
    pub const ALL: [Self; 7] = [
        Self::SharedMemory,
        Self::SingleCopy,
        Self::Network,
        Self::GpuIpc,
        Self::GpuDeviceBuffer,
        Self::GpuHostStaging,
        Self::WithinProcess,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::SharedMemory => "shared memory",
            Self::SingleCopy => "cross-process copy",
            Self::Network => "network",
            Self::GpuIpc => "GPU IPC",
            Self::GpuDeviceBuffer => "GPU IPC through a device buffer",
            Self::GpuHostStaging => "GPU staging through the host",
            Self::WithinProcess => "copy within the process",
        }
    }
}

/// Message bytes sent to one peer, by path.
#[derive(Clone, Debug, Default)]
pub struct Traffic([u64; Path::ALL.len()]);

impl Traffic {
    #[inline(always)]
    pub(crate) fn add(&mut self, path: Path, bytes: u64) {
        self.0[path as usize] += bytes;
    }

    pub fn bytes(&self, path: Path) -> u64 {
        self.0[path as usize]
    }
}

/// One choice, with its reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub capability: &'static str,
    /// The other end, if the finding is about a pair.
    pub peer: Option<Peer>,
    pub works: bool,
    pub reason: String,
    /// What is used instead.
    pub fallback: Option<&'static str>,
    /// What would make it work.
    pub remedy: Option<&'static str>,
}

impl Finding {
    pub fn works(capability: &'static str, peer: Option<Peer>, reason: impl Into<String>) -> Self {
        Self { capability, peer, works: true, reason: reason.into(), fallback: None, remedy: None }
    }

    pub fn fails(
        capability: &'static str,
        peer: Option<Peer>,
        reason: impl Into<String>,
        fallback: &'static str,
    ) -> Self {
        Self { works: false, fallback: Some(fallback), ..Self::works(capability, peer, reason) }
    }
}
