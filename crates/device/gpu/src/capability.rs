//! The GPU capabilities that are tried at run time, and the words in which `--explain` and `doctor` report them.

use rankwire_settings::Finding;

use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    Registration,
    PinnedMemory,
    DeviceMemory,
    Kernels,
    Export,
    Import,
    PeerAccess,
    Sharing,
}

impl Capability {
    /// `subject` says which GPU or GPUs, as in `GPU 0000:07:00.0`.
    pub fn finding(self, subject: String, outcome: Result<&str, String>) -> Finding<String> {
        match outcome {
            Ok(reason) => Finding::works(self.name(), Some(subject), reason),
            Err(reason) => Finding {
                remedy: Some(self.remedy()),
                ..Finding::fails(self.name(), Some(subject), reason, self.fallback())
            },
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Registration => "host registration",
            Self::PinnedMemory => "pinned memory",
            Self::DeviceMemory => "device buffers",
            Self::Kernels => "GPU kernels",
            Self::Export => "IPC export",
            Self::Import => "IPC",
            Self::PeerAccess => "peer access",
            Self::Sharing => "sharing a GPU",
        }
    }

    /// What happens without it.
    fn fallback(self) -> &'static str {
        match self {
            Self::Registration => "copies pass through the driver's own pinned memory",
            Self::PinnedMemory => "copies use pageable memory",
            Self::Kernels => "reductions run on the host, and packing uses the copy engines",
            Self::Sharing => "ranks take turns on it, and each change of turn costs over 100 µs",
            Self::DeviceMemory | Self::Export | Self::Import | Self::PeerAccess => "data is staged through the host",
        }
    }

    /// What may bring it back.
    fn remedy(self) -> &'static str {
        match self {
            Self::Registration | Self::PinnedMemory => "raise the locked-memory limit (ulimit -l)",
            Self::DeviceMemory => "leave a few hundred MiB of the GPU's memory free",
            Self::Kernels => "install the driver's compiler: libnvidia-ptxjitcompiler, or hiprtc for ROCm",
            Self::Export | Self::Import => {
                "run the ranks in one container; with ROCm, try the other value of HSA_ENABLE_IPC_MODE_LEGACY"
            }
            Self::Sharing => "give each rank a GPU of its own, or start the job with `mpirun --mps`",
            Self::PeerAccess => "put the IOMMU in pass-through mode (iommu=pt) and turn PCIe ACS off",
        }
    }
}
