//! `PMI_process_mapping`, which says what node each rank is on.
//!
//! `(vector,(0,4,2),(4,1,8))` reads: from node 0, 4 nodes of 2 ranks; from node 4, 1 node of 8. The list repeats
//! until every rank has a node.

use std::collections::HashMap;
use std::fmt::Write;
use std::hash::Hash;

pub const KEY: &str = "PMI_process_mapping";

/// The node of each of `size` ranks, or `None` if the text is no mapping.
pub fn parse(text: &str, size: u32) -> Option<Vec<u32>> {
    let blocks = text.strip_prefix("(vector,(")?.strip_suffix("))")?.split("),(").map(|block| {
        let numbers: Vec<u32> = block.split(',').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let [first, count @ (1..), ranks @ (1..)] = numbers[..] else { return None };
        Some((first..first.checked_add(count)?, ranks as usize))
    });
    let blocks: Vec<_> = blocks.collect::<Option<_>>()?;
    let nodes = blocks
        .into_iter()
        .cycle()
        .flat_map(|(nodes, ranks)| nodes.flat_map(move |node| std::iter::repeat_n(node, ranks)));
    Some(number_in_order(nodes.take(size as usize)))
}

/// Numbers distinct items from 0 in the order in which they first appear.
pub fn number_in_order<T: Hash + Eq>(items: impl IntoIterator<Item = T>) -> Vec<u32> {
    let mut numbers = HashMap::new();
    let number = |item| {
        let next = numbers.len() as u32;
        *numbers.entry(item).or_insert(next)
    };
    items.into_iter().map(number).collect()
}

/// The mapping for ranks on `nodes`.
pub fn format(nodes: &[u32]) -> String {
    let mut blocks: Vec<(u32, u32, usize)> = Vec::new();
    for run in nodes.chunk_by(|a, b| a == b) {
        match blocks.last_mut() {
            Some((first, count, ranks)) if *first + *count == run[0] && *ranks == run.len() => *count += 1,
            _ => blocks.push((run[0], 1, run.len())),
        }
    }
    if blocks.iter().all(|block| *block == blocks[0]) {
        blocks.truncate(1);
    }
    let mut text = String::from("(vector");
    for (first, count, ranks) in blocks {
        let _ = write!(text, ",({first},{count},{ranks})");
    }
    text + ")"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_repeat_until_every_rank_has_a_node() {
        assert_eq!(parse("(vector,(0,2,2),(2,1,1))", 7).unwrap(), [0, 0, 1, 1, 2, 0, 0]);
        assert_eq!(parse("(vector,(7,4000000000,1))", 2).unwrap(), [0, 1]);
    }

    #[test]
    fn malformed_mappings_are_refused() {
        for text in
            ["", "(vector)", "(vector,(0,0,1))", "(vector,(0,1,0))", "(vector,(0,1))", "(vector,(4294967295,1,1))"]
        {
            assert_eq!(parse(text, 4), None, "{text}");
        }
    }

    #[test]
    fn every_small_layout_survives_the_round_trip() {
        for code in 0..3u32.pow(7) {
            let nodes = number_in_order((0..7).map(|place| code / 3u32.pow(place) % 3));
            assert_eq!(parse(&format(&nodes), 7), Some(nodes));
        }
        assert_eq!(format(&[0, 1, 2, 0, 1, 2]), "(vector,(0,3,1))");
    }
}
