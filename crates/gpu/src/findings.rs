//! A record of each capability that has been tried, for `--explain` and `doctor`.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub capability: Capability,
    /// Which GPU or GPUs, as in `GPU 0000:07:00.0`.
    pub subject: String,
    pub works: bool,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    Registration,
    PinnedMemory,
    DeviceMemory,
    Kernels,
    Export,
    Import,
    PeerAccess,
}

impl Capability {
    pub fn name(self) -> &'static str {
        match self {
            Self::Registration => "host registration",
            Self::PinnedMemory => "pinned memory",
            Self::DeviceMemory => "device buffers",
            Self::Kernels => "GPU kernels",
            Self::Export => "IPC export",
            Self::Import => "IPC",
            Self::PeerAccess => "peer access",
        }
    }

    /// What happens without it.
    pub fn fallback(self) -> &'static str {
        match self {
            Self::Registration => "copies pass through the driver's own pinned memory",
            Self::PinnedMemory => "copies use pageable memory",
            Self::Kernels => "reductions run on the host, and packing uses the copy engines",
            Self::DeviceMemory | Self::Export | Self::Import | Self::PeerAccess => "data is staged through the host",
        }
    }

    /// What may bring it back.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Registration | Self::PinnedMemory => "raise the locked-memory limit (ulimit -l)",
            Self::DeviceMemory => "leave a few hundred MiB of the GPU's memory free",
            Self::Kernels => "install the driver's compiler: libnvidia-ptxjitcompiler, or hiprtc for ROCm",
            Self::Export | Self::Import => {
                "run the ranks in one container; with ROCm, try the other value of HSA_ENABLE_IPC_MODE_LEGACY"
            }
            Self::PeerAccess => "put the IOMMU in pass-through mode (iommu=pt) and turn PCIe ACS off",
        }
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { capability, subject, works, reason } = self;
        match works {
            true => write!(f, "{subject}: {} works: {reason}", capability.name()),
            false => write!(f, "{subject}: no {}: {reason}; {}", capability.name(), capability.fallback()),
        }
    }
}
