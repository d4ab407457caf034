//! Memory as messages see it: the program's buffers, and what ranks on a node share.

#[allow(unsafe_code)]
mod buffer;
mod shared;

pub use buffer::Buffer;
pub(crate) use buffer::Piece;
pub use shared::{SharedAddress, SharedMemory};
pub(crate) use shared::{Slice, no_memory};
