//! How much shared memory a rank spends. Pairs grow as the square of ranks, so rings shrink as ranks grow.

use rankwire_os::cpus::{SHORT_LAP, lap_bytes};
use rankwire_ring::Shape;

/// The pipes lie at the start of a rank's slice, and are backed by memory only once used.
pub const PIPES_BYTES: u64 = 4 << 20;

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

/// Among more ranks, a reader's cache holds little of any one pipe, and more pipes matter more.
pub fn pipe_bytes(ranks: usize) -> usize {
    if ranks <= 4 { lap_bytes() } else { SHORT_LAP }
}

pub fn pipes(ranks: usize) -> usize {
    if ranks <= 32 { PIPES_BYTES as usize / pipe_bytes(ranks) } else { 2 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_and_pipes_stay_under_7_mib_up_to_256_ranks() {
        for ranks in 1..=256 {
            let total = ranks * ring_shape(ranks).bytes().next_multiple_of(4096) + pipes(ranks) * pipe_bytes(ranks);
            assert!(total < 7 << 20, "{ranks} ranks take {total} bytes each");
        }
    }
}
