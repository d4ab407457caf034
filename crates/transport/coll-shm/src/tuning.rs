//! How a segment moves data. All members use the same values. None changes a reduction's result.

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Each member's room for posts that do not fit in a cache line. A multiple of 128.
    pub ring_bytes: usize,
    /// How many bounce buffers each of two members brings, up to 8. A member that has read a post in one keeps it for a
    /// post of its own, so that its cache lines cross between the cores once and not twice.
    pub bounce_buffers: u8,
    /// A long call is cut into about this many pieces, so that readers start early ...
    pub pieces: usize,
    /// ... but of no less than this many bytes for each reader,
    pub least_piece: usize,
    /// and no more than this, or than the ring allows.
    pub most_piece: usize,
    /// Up to this size each member folds the whole vector, in one round instead of two.
    pub whole_fold: usize,
    /// When the members' outputs together reach this size, they are written with non-temporal stores.
    pub non_temporal_from: usize,
    /// Except for a broadcast, which has no other input, when they come to no more than this.
    pub cached_broadcast: usize,
    /// A call starts the ring again once this much, and 32 times its first post, has been used. Small calls so keep
    /// to a few pages, which stay in the cache.
    pub shortest_lap: usize,
    /// Posts of this size or more go round the whole ring.
    pub whole_lap_from: usize,
    /// After a post shorter than this, the ring's next lines are prefetched for the next one.
    pub prefetch_below: usize,
}
