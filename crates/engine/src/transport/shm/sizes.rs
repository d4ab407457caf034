//! How much shared memory a rank spends. Pairs grow as the square of ranks, so rings shrink as ranks grow.

use rankwire_os::cpus::{SHORT_LAP, lap_bytes};
use rankwire_ring::{Shape, TRAY_BYTES};

/// The pipes, and then the trays, lie at the start of a rank's slice. They are backed by memory only once used.
pub const TRAYS_START: usize = 4 << 20;
pub const PIPES_BYTES: u64 = (TRAYS_START + 32 * TRAY_BYTES) as u64;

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

/// Up to this many ranks, each has as many pipes as it has room for.
pub const FEW_RANKS: usize = 32;

pub fn pipes(ranks: usize) -> usize {
    if ranks <= FEW_RANKS { TRAYS_START / pipe_bytes(ranks) } else { 2 }
}

/// How many trays a rank brings to a pair, and to all pairs. Eight carry a whole answer of 256 KiB.
pub fn trays(ranks: usize) -> (u8, u8) {
    if ranks <= 5 { (8, 32) } else { (2, 16) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_pipes_and_trays_stay_under_7_and_a_half_mib_up_to_256_ranks() {
        for ranks in 1..=256 {
            let total = ranks * ring_shape(ranks).bytes().next_multiple_of(4096) + pipes(ranks) * pipe_bytes(ranks);
            let total = total + usize::from(trays(ranks).1) * TRAY_BYTES;
            assert!(total < 15 << 19, "{ranks} ranks take {total} bytes each");
        }
    }
}
