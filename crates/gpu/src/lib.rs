//! GPUs: the [`Driver`] interface over CUDA and HIP.

#[allow(unsafe_code)]
pub mod driver;
mod error;
#[allow(unsafe_code)]
#[allow(dead_code)]
mod loader;

pub use driver::{Driver, Vendor};
pub use error::{Error, Result};
