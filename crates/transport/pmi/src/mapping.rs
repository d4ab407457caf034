//! `PMI_process_mapping`, which says what node each rank is on.
//!
//! `(vector,(0,4,2),(4,1,8))` reads: from node 0, 4 nodes of 2 ranks; from node 4, 1 node of 8. The list repeats
//! until every rank has a node. Hydra from 4.1 on also writes a node's number alone, and `[...]x3` for a repeated list.

use std::collections::HashMap;
use std::fmt::Write;
use std::hash::Hash;

pub const KEY: &str = "PMI_process_mapping";

/// The node of each of `size` ranks, numbered in order, or `None` if the text is no mapping.
pub fn parse(text: &str, size: u32) -> Option<Vec<u32>> {
    expand(text, size).map(number_in_order)
}

/// As `parse`, with the text's own numbers.
pub fn expand(text: &str, size: u32) -> Option<Vec<u32>> {
    let mut rest = text.strip_prefix("(vector,")?.strip_suffix(')')?;
    let nodes = list(&mut rest, size as usize, 0).filter(|_| rest.is_empty())?;
    Some(nodes.into_iter().cycle().take(size as usize).collect())
}

/// Reads items with commas between. It gives at least one node, and no more than `most` are ever needed.
fn list(text: &mut &str, most: usize, depth: u32) -> Option<Vec<u32>> {
    let mut nodes = Vec::new();
    loop {
        let item = if skip(text, '[') {
            (depth < 8).then(|| list(text, most, depth + 1))?.filter(|_| skip(text, ']'))?
        } else if skip(text, '(') {
            let (first, count) = (number(text).filter(|_| skip(text, ','))?, number(text).filter(|_| skip(text, ','))?);
            let ranks = number(text).filter(|&ranks| skip(text, ')') && ranks > 0 && count > 0)?;
            let block = (first..first.checked_add(count)?).flat_map(|node| std::iter::repeat_n(node, ranks as usize));
            block.take(most.max(1)).collect()
        } else {
            vec![number(text)?]
        };
        let times = if skip(text, 'x') { number(text).filter(|&times| times > 0)? } else { 1 };
        let room = most.max(1) - nodes.len();
        nodes.extend(item.iter().cycle().take(room.min(item.len().saturating_mul(times as usize))));
        if !skip(text, ',') {
            return Some(nodes);
        }
    }
}

fn skip(text: &mut &str, mark: char) -> bool {
    text.strip_prefix(mark).map(|rest| *text = rest).is_some()
}

fn number(text: &mut &str) -> Option<u32> {
    let digits;
    (digits, *text) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    digits.parse().ok()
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
    fn hydras_newer_forms_are_read() {
        assert_eq!(parse("(vector,(0,1,4),1)", 5).unwrap(), [0, 0, 0, 0, 1]);
        assert_eq!(parse("(vector,[(0,2,2)]x2)", 8).unwrap(), [0, 0, 1, 1, 0, 0, 1, 1]);
        assert_eq!(expand("(vector,2x2,[0,1x2]x2,5)", 9).unwrap(), [2, 2, 0, 1, 1, 0, 1, 1, 5]);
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
