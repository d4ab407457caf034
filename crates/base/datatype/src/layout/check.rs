//! Proves that words are a well-formed layout, in one pass, and measures it on the way.
//!
//! Bounds are computed here and never read from the words, so a layout from another process cannot misstate them.

use super::nodes::{HEADER_WORDS, Node, PLAIN};
use crate::MAX_NESTING;

/// A constructor adds at most two nodes to a path, and a pair type one.
const MAX_DEPTH: u32 = 2 * MAX_NESTING + 1;

#[derive(Clone, Copy, Debug)]
pub struct Summary {
    size: u64,
    /// The displacements touched are `low..high`.
    pub low: i128,
    pub high: i128,
    pub runs: u64,
    /// The bitwise or of every displacement, stride and run length.
    pub low_bits: u64,
    pub ascending: bool,
    depth: u32,
}

impl Summary {
    fn shifted(self, by: i64) -> Summary {
        let (low, high) = (self.low + by as i128, self.high + by as i128);
        Summary { low, high, low_bits: self.low_bits | by as u64, ..self }
    }

    fn repeated(self, count: u64, stride: i64) -> Option<Summary> {
        let last = i64::try_from(count.checked_sub(1)? as i128 * stride as i128).ok()? as i128;
        Some(Summary {
            size: self.size.checked_mul(count)?,
            low: self.low + last.min(0),
            high: self.high + last.max(0),
            runs: self.runs.checked_mul(count)?,
            low_bits: self.low_bits | stride as u64,
            ascending: self.ascending && stride as i128 >= self.high - self.low,
            depth: self.depth,
        })
    }

    fn followed_by(self, next: Summary) -> Option<Summary> {
        Some(Summary {
            size: self.size.checked_add(next.size)?,
            low: self.low.min(next.low),
            high: self.high.max(next.high),
            runs: self.runs.checked_add(next.runs)?,
            low_bits: self.low_bits | next.low_bits,
            ascending: self.ascending && next.ascending && self.high <= next.low,
            depth: self.depth.max(next.depth),
        })
    }
}

/// The nodes checked so far, in order of their links.
struct Checked(Vec<(usize, Summary)>);

impl Checked {
    /// What `link` stands for, if that is `size` packed bytes.
    fn follow(&self, link: usize, size: u64) -> Option<Summary> {
        if link == PLAIN {
            let runs = size.min(1);
            return Some(Summary { size, low: 0, high: size.into(), runs, low_bits: size, ascending: true, depth: 0 });
        }
        let place = self.0.binary_search_by_key(&link, |node| node.0).ok()?;
        Some(self.0[place].1).filter(|summary| summary.size == size)
    }

    fn node(&self, node: &Node) -> Option<Summary> {
        let part = |link, size| self.follow(link, size).filter(|_| size > 0);
        let summary = match node {
            Node::Vector(vector) => part(vector.child, vector.item)?.repeated(vector.count, vector.stride)?,
            Node::List(list) => {
                let mut parts = (0..list.count()).map(|index| {
                    let entry = list.entry(index);
                    let size = entry.end.checked_sub(entry.start).filter(|_| index > 0 || entry.start == 0)?;
                    Some(part(entry.child, size)?.shifted(entry.displacement))
                });
                let first = parts.next()??;
                parts.try_fold(first, |all, next| all.followed_by(next?))?
            }
        };
        (summary.depth < MAX_DEPTH).then_some(Summary { depth: summary.depth + 1, ..summary })
    }
}

pub fn summarise(words: &[u64]) -> Option<Summary> {
    let [size, _, first, root] = *words.first_chunk()?;
    let mut checked = Checked(Vec::new());
    let mut link = HEADER_WORDS;
    while link < words.len() {
        let (node, length) = Node::parse(words, link)?;
        checked.0.push((link, checked.node(&node)?));
        link += length;
    }
    let summary = checked.follow(root as usize, size)?.shifted(first as i64);
    [summary.low, summary.high, size.into()].iter().all(|&value| i64::try_from(value).is_ok()).then_some(summary)
}
