//! How a partitioned transfer is cut into messages. The receiver's partitions decide, since only they can be watched.

use std::ops::Range;

/// Beyond this many, neighbouring partitions share a message.
const MOST_PIECES: u64 = 4096;
/// A long partition is cut further, so that its first bytes can leave while the sender fills the rest.
const LONG_PIECE: u64 = 256 << 10;
const MOST_PIECES_IN_A_PARTITION: u64 = 16;

/// Where each piece ends. There is at least one.
pub struct Pieces(Vec<u64>);

impl Pieces {
    /// For a receiver with `partitions` of `each` bytes, at an end whose buffer has `len`. If the two ends' lengths
    /// differ, the last piece takes up the difference, as one message would.
    pub fn new(partitions: u64, each: u64, len: u64) -> Self {
        let group = partitions.div_ceil(MOST_PIECES).max(1);
        let groups = partitions.div_ceil(group);
        let cuts = (each / LONG_PIECE).clamp(1, MOST_PIECES_IN_A_PARTITION.min(MOST_PIECES / groups.max(1)));
        let end = |piece: u64| ((piece / cuts * group * each) + each / cuts * (piece % cuts)).min(len);
        Self((1..groups * cuts).map(end).chain([len]).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn bytes(&self, piece: usize) -> Range<u64> {
        piece.checked_sub(1).map_or(0, |before| self.0[before])..self.0[piece]
    }

    /// The pieces that hold any of these bytes; all of them for no bytes.
    pub fn holding(&self, bytes: Range<u64>) -> Range<usize> {
        if bytes.is_empty() {
            return 0..self.count();
        }
        self.0.partition_point(|&end| end <= bytes.start)..self.0.partition_point(|&end| end < bytes.end) + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_the_buffer_and_end_where_partitions_do() {
        for (partitions, each) in [(0, 8), (3, 0), (5, 12), (2, (1 << 20) + 3), (4096, 1 << 30), (10_001, 4)] {
            let pieces = Pieces::new(partitions, each, partitions * each);
            assert!(pieces.count() as u64 <= MOST_PIECES && pieces.0.is_sorted());
            assert_eq!(pieces.0.last(), Some(&(partitions * each)));
            for partition in (0..partitions).filter(|_| each != 0 && partitions <= MOST_PIECES) {
                let (bytes, holding) = (
                    partition * each..(partition + 1) * each,
                    pieces.holding(partition * each..(partition + 1) * each),
                );
                assert_eq!(pieces.bytes(holding.start).start..pieces.bytes(holding.end - 1).end, bytes);
            }
        }
        assert_eq!(Pieces::new(2, 1 << 20, 2 << 20).count(), 8);
        assert_eq!([Pieces::new(3, 10, 12).0, Pieces::new(3, 10, 35).0], [[10, 12, 12], [10, 20, 35]]);
    }
}
