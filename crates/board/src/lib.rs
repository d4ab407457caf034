//! Blocking collectives that run directly on one node's shared memory, with no messages.
//!
//! Each member writes only its own section of the board, and the others read it in place. All members number the
//! *steps* of their calls alike. In a step a member may publish one *post*; it reuses a post's memory only when every
//! member has said that it is done with that step. Data here is packed, contiguous and on the host.

#[allow(unsafe_code)]
mod delivery;
mod layout;
#[allow(unsafe_code)]
mod movement;
#[allow(unsafe_code)]
mod protocol;
#[allow(unsafe_code)]
mod reduction;
#[allow(unsafe_code)]
mod short;

pub use protocol::{Board, Mismatch, Step, Turn, Waiter};

/// How a board moves data. All members use the same values. None changes a reduction's result.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Each member's room for posts that do not fit in a cache line. A multiple of 128.
    pub ring_bytes: usize,
    /// How many trays each of two members brings, up to 8. See `rankwire_ring::Trays`: a member that has read a post
    /// in a tray keeps the tray for a post of its own.
    pub trays: u8,
    /// Whether long posts use all the trays in turn, and not the one that was read last.
    pub rotates_trays: bool,
    /// A long call is cut into about this many pieces, so that readers start early ...
    pub pieces: usize,
    /// ... but of no less than this many bytes for each reader,
    pub least_piece: usize,
    /// and no more than this, or than the ring allows.
    pub most_piece: usize,
    /// Up to this size each member folds the whole vector, in one round instead of two.
    pub whole_fold: usize,
    /// When the members' outputs together reach this size, they are written past the caches.
    pub streaming: usize,
    /// Except for a broadcast, which has no other input, when they come to no more than this.
    pub cached_broadcast: usize,
    /// A call starts the ring again once this much, and 32 times its first post, has been used. Small calls so keep
    /// to a few pages, which stay in the cache.
    pub shortest_lap: usize,
    /// Posts of this size or more go round the whole ring.
    pub whole_lap_from: usize,
    /// After a post shorter than this, the ring's next lines are fetched for the next one.
    pub write_ahead: usize,
}
