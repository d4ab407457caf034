//! Safe MPI for Rust, on host and GPU buffers. It builds with Cargo alone, and jobs start with `rankwire run`.
//!
//! ```
//! use rankwire::Op;
//!
//! let world = rankwire::init()?;
//! let mut total = 0;
//! world.allreduce(&(world.rank() + 1), &mut total, Op::Sum)?;
//! assert_eq!(total, world.size() * (world.size() + 1) / 2);
//! # Ok::<(), rankwire::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | send, receive and run collectives | [`Communicator`] |
//! | overlap them with other work | [`Communicator::scope`] |
//! | send your own structs | [`Element`](trait@Element) |
//! | pass GPU memory | [`DeviceBuffer`], [`DeviceSlice`], or cudarc's slices with the feature `cudarc` |
//! | put calls in a GPU stream or graph | [`Communicator::in_stream`] |
//! | read one array from many GPUs | [`SharedArray`] |
//!
//! # Errors
//! A failed call returns an [`Error`] and has let go of its buffers. If the library cannot let go of one, because a
//! transport has failed or a panic has struck in the middle of a transfer, it ends the job with a message instead.

#![warn(missing_docs)]

#[allow(unsafe_code)]
mod buffer;
#[allow(unsafe_code)]
mod collectives;
#[allow(unsafe_code)]
mod communicator;
#[cfg(feature = "cudarc")]
#[allow(unsafe_code)]
mod cudarc;
#[allow(unsafe_code)]
mod device;
#[allow(unsafe_code)]
mod element;
#[allow(unsafe_code)]
mod lock;
#[allow(unsafe_code)]
mod messages;
mod pending;
#[allow(unsafe_code)]
mod reduction;
#[allow(unsafe_code)]
mod scope;
#[allow(unsafe_code)]
mod shared;
#[allow(unsafe_code)]
mod stream;
mod watch;

pub use buffer::{Buffer, BufferMut};
pub use communicator::{Communicator, init};
pub use device::{DeviceBuffer, DeviceSlice};
pub use element::Element;
pub use messages::{ANY_SOURCE, ANY_TAG, Status};
pub use rankwire_derive::Element;
pub use rankwire_engine::{Error, ErrorClass, Result};
pub use rankwire_shared_array::{Placement, SharedArray, View};
pub use reduction::{Number, Op, Reduction};
pub use scope::{Incoming, Request, Scope};
pub use shared::JointArray;
pub use stream::{InStream, RawStream};

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/rust.md")]
struct ExamplesInTheManual;
