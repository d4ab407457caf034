//! How much shared memory a rank spends. Pairs grow as the square of ranks, so rings shrink as ranks grow.

use rankwire_ring::{PIPE_BYTES, Shape};

/// The pipes lie at the start of a rank's slice, and are backed by memory only once used.
pub const MOST_PIPES: usize = 8;
pub const PIPES_BYTES: u64 = (MOST_PIPES * PIPE_BYTES) as u64;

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

pub fn pipes(ranks: usize) -> usize {
    if ranks <= 32 { MOST_PIPES } else { 2 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_and_pipes_stay_under_7_mib_up_to_256_ranks() {
        for ranks in 1..=256 {
            let total = ranks * ring_shape(ranks).bytes().next_multiple_of(4096) + pipes(ranks) * PIPE_BYTES;
            assert!(total < 7 << 20, "{ranks} ranks take {total} bytes each");
        }
    }
}
