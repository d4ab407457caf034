//! Finding a packed offset in memory, and listing the runs that follow it.

use super::Layout;
use super::nodes::{Node, PLAIN, Vector};

/// A position within the innermost vector of runs.
#[derive(Clone, Copy, Default)]
struct Cursor {
    displacement: i64,
    /// Bytes left in this run.
    left: u64,
    /// Whole runs of `block` bytes that follow, each `gap` after the end of the last.
    more: u64,
    block: u64,
    gap: i64,
}

impl Layout {
    /// The displacement of the byte at `offset` in the packed stream.
    pub fn displacement(&self, offset: u64) -> i64 {
        self.seek(offset).displacement
    }

    /// The `(displacement, length)` runs of `len` packed bytes from `offset`, in packed order. Runs that touch are joined.
    pub fn runs(&self, offset: u64, len: u64) -> Runs<'_> {
        let len = if self.size() == 0 { 0 } else { len };
        Runs { layout: self, offset, end: offset.saturating_add(len), cursor: Cursor::default() }
    }

    fn seek(&self, mut at: u64) -> Cursor {
        let (mut displacement, mut node) = (self.first(), Node::Vector(self.stream));
        loop {
            let (repeats, more) = match node {
                Node::Vector(vector) => {
                    let more = vector.count - 1 - at / vector.item;
                    let (start, within) = vector.find(at);
                    (displacement, at) = (displacement.wrapping_add(start), within);
                    (vector, more)
                }
                Node::List(list) => {
                    let entry = list.entry(list.find(at));
                    (displacement, at) = (displacement.wrapping_add(entry.displacement), at - entry.start);
                    (Vector { count: 1, stride: 0, item: entry.end - entry.start, child: entry.child }, 0)
                }
            };
            if repeats.child == PLAIN {
                let (block, gap) = (repeats.item, repeats.stride.wrapping_sub(repeats.item as i64));
                return Cursor {
                    displacement: displacement.wrapping_add(at as i64),
                    left: block - at,
                    more,
                    block,
                    gap,
                };
            }
            node = Node::at(&self.words, repeats.child);
        }
    }
}

/// See [`Layout::runs`].
#[derive(Clone)]
pub struct Runs<'a> {
    layout: &'a Layout,
    offset: u64,
    end: u64,
    cursor: Cursor,
}

impl Iterator for Runs<'_> {
    type Item = (i64, u64);

    fn next(&mut self) -> Option<(i64, u64)> {
        let mut run: Option<(i64, u64)> = None;
        while self.offset < self.end {
            let cursor = &mut self.cursor;
            if cursor.left == 0 && cursor.more == 0 {
                *cursor = self.layout.seek(self.offset);
            } else if cursor.left == 0 {
                cursor.displacement = cursor.displacement.wrapping_add(cursor.gap);
                (cursor.left, cursor.more) = (cursor.block, cursor.more - 1);
            }
            let (start, length) = run.get_or_insert((cursor.displacement, 0));
            if start.wrapping_add(*length as i64) != cursor.displacement {
                break;
            }
            let taken = cursor.left.min(self.end - self.offset);
            *length += taken;
            self.offset += taken;
            cursor.left -= taken;
            cursor.displacement = cursor.displacement.wrapping_add(taken as i64);
        }
        run
    }
}
