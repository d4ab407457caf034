//! What can go wrong with a GPU, in words that name the driver call.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{library} cannot be loaded: {reason}")]
    NotInstalled { library: &'static str, reason: String },
    #[error("this GPU driver has no {0}")]
    Missing(&'static str),
    #[error("{call} failed with {name} ({code})")]
    Call { call: &'static str, code: i32, name: String },
    #[error("the stream's device has been reset")]
    Reset,
    #[error("the GPU kernels do not compile: {0}")]
    Compile(String),
    #[error("{wanted} more bytes of {what} would pass Rankwire's limit of {limit} bytes a rank")]
    Limit { what: &'static str, wanted: usize, limit: usize },
}

impl Error {
    /// The driver's own code. CUDA and HIP agree on all those that Rankwire tells apart.
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Call { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::Limit { .. } | Self::Call { code: code::OUT_OF_MEMORY, .. })
    }
}

pub(crate) mod code {
    pub const INVALID_VALUE: i32 = 1;
    pub const OUT_OF_MEMORY: i32 = 2;
    pub const DEVICE_UNAVAILABLE: i32 = 46;
    pub const NO_DEVICE: i32 = 100;
    pub const NO_PEER_ACCESS: i32 = 217;
    pub const NOT_READY: i32 = 600;
    pub const PEER_ALREADY_ENABLED: i32 = 704;
    pub const CAPTURE_IMPLICIT: i32 = 906;
}
