//! GPUs. From the bottom: `driver` is one interface over CUDA and HIP, `context` is what we keep on a device, `copy`
//! moves data there, `ipc` maps other processes' memory, and `gpus` is the interface that the rest of Rankwire uses.

mod capability;
mod context;
mod copy;
#[allow(unsafe_code)]
pub mod driver;
mod error;
mod gpus;
mod handle;
mod ipc;
mod kernels;
#[allow(unsafe_code)]
mod loader;
mod locator;
#[allow(unsafe_code)]
mod span;
#[allow(unsafe_code)]
mod verify;

pub use capability::Capability;
pub use context::order::Fence;
pub use context::pool::{Pinned, Scratch};
pub use context::streams::WorkToken;
pub use context::unmapper::Waiting;
pub use driver::{Driver, Vendor};
pub use error::{Error, Result};
pub use gpus::program_stream::{ProgramStream, StreamStatus};
pub use gpus::reduce::stream_operator;
pub use gpus::state::Gpus;
pub use handle::{AllocationKey, Export};
pub use ipc::mappings::{Imported, Lease};
pub use ipc::probe::{reaches_peer, run_probe, verify_peer};
pub use kernels::Kernel;
pub use span::{Device, Place, Span};
pub use verify::Refusal;
