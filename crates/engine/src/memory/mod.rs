//! Memory as messages see it: the program's buffers, and what ranks on a node share.

#[allow(unsafe_code)]
mod across;
#[allow(unsafe_code)]
mod buffer;
#[allow(unsafe_code)]
mod copy;
#[allow(unsafe_code)]
mod handoff;
#[allow(unsafe_code)]
mod lines;
mod race;
mod shared;

pub use across::{Stopover, floods_cache, sender_should_copy};
pub use buffer::Buffer;
pub(crate) use buffer::Piece;
pub use copy::{copy_bytes, copy_outsized, copy_piece, exceeds_cache, one_way_room};
pub use handoff::Handoff;
pub use race::{Race, Turn};
pub use shared::{SharedAddress, SharedMemory};
pub(crate) use shared::{Slice, no_memory};
