//! Typed views of a layout's words. [`Layout`](super::Layout) documents the format.

pub const HEADER_WORDS: usize = 4;
/// The link that stands for consecutive bytes.
pub const PLAIN: usize = 0;
pub const VECTOR: u64 = 0;
pub const LIST: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vector {
    pub count: u64,
    pub stride: i64,
    /// Packed bytes of each repeat.
    pub item: u64,
    pub child: usize,
}

impl Vector {
    pub const WORDS: usize = 5;

    /// Where one more repeat would start.
    pub fn reach(&self) -> Option<i64> {
        self.stride.checked_mul(self.count.try_into().ok()?)
    }

    /// The displacement of the repeat that holds packed byte `at`, and how far into that repeat the byte is.
    #[inline(always)]
    pub fn find(&self, at: u64) -> (i64, u64) {
        if at < self.item { (0, at) } else { (self.stride.wrapping_mul((at / self.item) as i64), at % self.item) }
    }
}

/// The entries' words, and the packed size after them.
#[derive(Clone, Copy)]
pub struct List<'a>(&'a [u64]);

pub struct Entry {
    pub start: u64,
    pub end: u64,
    pub displacement: i64,
    pub child: usize,
}

impl List<'_> {
    pub fn count(&self) -> usize {
        self.0.len() / 3
    }

    #[inline(always)]
    pub fn entry(&self, index: usize) -> Entry {
        let words = &self.0[3 * index..3 * index + 4];
        Entry { start: words[0], displacement: words[1] as i64, child: words[2] as usize, end: words[3] }
    }

    /// The index of the entry that holds packed byte `at`.
    #[inline(always)]
    pub fn find(&self, at: u64) -> usize {
        if at == 0 { 0 } else { self.0.as_chunks::<3>().0.partition_point(|entry| entry[0] <= at) - 1 }
    }
}

pub enum Node<'a> {
    Vector(Vector),
    List(List<'a>),
}

impl<'a> Node<'a> {
    /// The node at `link`, and its length in words; `None` if none fits there.
    #[inline(always)]
    pub fn parse(words: &'a [u64], link: usize) -> Option<(Node<'a>, usize)> {
        match *words.get(link..)? {
            [VECTOR, count, stride, item, child, ..] => Some((
                Node::Vector(Vector { count, stride: stride as i64, item, child: child as usize }),
                Vector::WORDS,
            )),
            [LIST, count, ref rest @ ..] => {
                let entries = rest.get(..=(count as usize).checked_mul(3)?)?;
                Some((Node::List(List(entries)), 2 + entries.len()))
            }
            _ => None,
        }
    }

    /// The node at a link of a checked layout.
    #[inline(always)]
    pub fn at(words: &'a [u64], link: usize) -> Node<'a> {
        Node::parse(words, link).expect("the layout was checked").0
    }
}
