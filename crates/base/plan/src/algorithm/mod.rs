//! One algorithm a file, its cost on top: `n` members, `b` bytes. Each ends with its last round closed.

pub mod bruck;
pub mod direct;
pub mod dissemination;
pub mod node_fold;
pub mod node_tree;
pub mod pipelined_tree;
pub mod prefix;
pub mod ring;
pub mod through_leaders;

/// 1, 2, 4 ... below `limit`.
fn doublings(limit: usize) -> impl DoubleEndedIterator<Item = usize> + Clone {
    (0..limit.next_power_of_two().trailing_zeros()).map(|exponent| 1 << exponent)
}
