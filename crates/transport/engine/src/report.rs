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

/// A choice about this process, or about one peer.
pub type Finding = rankwire_settings::Finding<Peer>;

/// The latest finding about each capability and peer, oldest first.
#[derive(Default)]
pub struct Findings(Vec<Finding>);

impl Findings {
    pub fn record(&mut self, finding: Finding) {
        self.0.retain(|old| (old.capability, old.subject) != (finding.capability, finding.subject));
        self.0.push(finding);
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Finding> {
        self.0.iter()
    }
}
