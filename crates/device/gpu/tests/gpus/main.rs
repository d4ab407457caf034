//! The service on each mock driver. With `TEST_GPU=real`, the tests that can use this machine's GPU do.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod copies;
mod lifetime;
mod reductions;
mod rig;
mod sharing;
