//! How much shared memory a rank spends. Pairs grow as the square of ranks, so rings shrink as ranks grow.

use rankwire_copy::{CopyPolicy, SHORT_LAP};
use rankwire_ring::{BOUNCE_BYTES, Shape};

/// The bulk buffers, and then the bounce buffers, lie at the start of a rank's slice. They are backed by memory only once used.
pub const BOUNCE_START: usize = 4 << 20;
pub const POOL_BYTES: u64 = (BOUNCE_START + 32 * BOUNCE_BYTES) as u64;

/// The rings that a rank writes come to about 3 MiB at most, up to 256 ranks.
pub fn ring_shape(ranks: usize) -> Shape {
    let (slots, area_kib) = match ranks {
        0..=4 => (256, 512),
        5..=16 => (256, 128),
        17..=32 => (256, 64),
        33..=64 => (128, 32),
        65..=128 => (32, 16),
        _ => (32, 8),
    };
    Shape { slots, area_bytes: area_kib << 10 }
}

/// `ulimit -f` can make a slice short. Rings to every rank then get at most a quarter of it, as far as they can shrink.
pub fn ring_shape_within(ranks: usize, slice_len: u64) -> Shape {
    let smaller = [16, 32, 64, 128, usize::MAX].map(|more| ring_shape(more.max(ranks)));
    let fits = |shape: &Shape| rings_bytes(ranks, *shape) <= slice_len / 4;
    [ring_shape(ranks)].into_iter().chain(smaller).find(fits).unwrap_or(ring_shape(usize::MAX))
}

/// Bulk buffers and bounce buffers only add speed, so they must fit in that quarter too.
pub fn has_room_for_pool(ranks: usize, slice_len: u64) -> bool {
    POOL_BYTES + rings_bytes(ranks, ring_shape(ranks)) <= slice_len / 4
}

fn rings_bytes(ranks: usize, shape: Shape) -> u64 {
    (ranks * shape.bytes().next_multiple_of(rankwire_os::memory::page_size())) as u64
}

/// Among more ranks, a reader's cache holds little of any one bulk buffer, and more bulk buffers matter more.
pub fn bulk_bytes(ranks: usize) -> usize {
    if ranks <= 4 { CopyPolicy::current().lap_bytes() } else { SHORT_LAP }
}

/// Up to this many ranks, each has as many bulk buffers as it has room for.
pub const FEW_RANKS: usize = 32;

pub fn bulk_buffers(ranks: usize) -> usize {
    if ranks <= FEW_RANKS { BOUNCE_START / bulk_bytes(ranks) } else { 2 }
}

/// How many bounce buffers a rank adds to a pair, and to all pairs. Eight carry a whole answer of 256 KiB.
pub fn bounce_buffers(ranks: usize) -> (u8, u8) {
    if ranks <= 5 { (8, 32) } else { (2, 16) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_and_the_pool_stay_under_7_and_a_half_mib_up_to_256_ranks() {
        for ranks in 1..=256 {
            let total =
                ranks * ring_shape(ranks).bytes().next_multiple_of(4096) + bulk_buffers(ranks) * bulk_bytes(ranks);
            let total = total + usize::from(bounce_buffers(ranks).1) * BOUNCE_BYTES;
            assert!(total < 15 << 19, "{ranks} ranks take {total} bytes each");
        }
    }
}
