//! Reads another process's stacks, and names their frames. Only the `rankwire` program links this.
//!
//! A thread's registers and memory come from its [`Offer`], or from the kernel ([`threads`]). A [`Process`] unwinds them
//! into a [`Trace`] of addresses, which is quick. Naming those is slower, and can wait until the process has gone.

mod frames;
#[allow(unsafe_code)]
mod image;
mod offer;
mod process;
#[allow(unsafe_code)]
pub mod threads;
mod walk;

pub use frames::{Frame, Purpose, Trace};
pub use image::Images;
pub use offer::Offer;
pub use process::Process;
pub use walk::Memory;
