//! GPUs: the [`Driver`] interface over CUDA and HIP, the kernels, and the [`Gpus`] service that an engine uses.

#[allow(unsafe_code)]
pub mod driver;
mod error;
mod findings;
mod kernels;
#[allow(unsafe_code)]
mod loader;
#[allow(unsafe_code)]
mod probe;
#[allow(unsafe_code)]
mod proof;
#[allow(unsafe_code)]
mod service;

pub use driver::{Driver, Vendor};
pub use error::{Error, Result};
pub use findings::{Capability, Finding};
pub use kernels::Kernel;
pub use probe::{prove_peer, run_probe};
pub use proof::Refusal;
pub use service::{Device, Export, Gpus, Imported, Pinned, Place, ProgramStream, Scratch, Span, Ticket, Turn};
