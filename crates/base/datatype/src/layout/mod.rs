//! A datatype compiled to flat, pointer-free words that a CPU, a GPU or another process can follow.

mod check;
mod compile;
#[allow(unsafe_code)]
mod copy;
mod nodes;
mod seek;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use check::Summary;
use nodes::{HEADER_WORDS, Node, PLAIN, Vector};
pub use seek::Runs;

use crate::{Datatype, ErrorKind, Result};

/// Where each byte of the packed stream lies in memory. It describes one element and the extent, so it serves any count.
///
/// # Format
/// [`as_bytes`](Self::as_bytes) is an array of little-endian 64-bit words, aligned to 8. Displacements and strides are
/// signed bytes; address arithmetic wraps. A *link* is the index of a node's first word, or 0 for plain consecutive
/// bytes. Links point backwards, and nodes may be shared.
///
/// | | Words |
/// |---|---|
/// | header | `size`, `extent`, `first` (a displacement), `root` (a link) |
/// | vector node | `0`, `count`, `stride`, `item` (packed bytes of each repeat), link |
/// | list node | `1`, `count`, then `count` entries of (`start` in packed bytes, displacement, link), then the packed size |
///
/// Starts rise strictly from 0, so an entry ends at the word three after its start. Finding packed byte `at` needs no
/// stack:
///
/// ```c
/// address = base + at / w[0] * w[1] + w[2];  at %= w[0];
/// for (n = w[3]; n != 0;)
///     if (w[n] == 0) {
///         address += at / w[n + 3] * w[n + 2];  at %= w[n + 3];  n = w[n + 4];
///     } else {
///         e = n + 2 + 3 * i;  /* the last i < w[n + 1] with w[e] <= at, by bisection */
///         address += w[e + 1];  at -= w[e];  n = w[e + 2];
///     }
/// address += at;
/// ```
#[derive(Clone, Debug)]
pub struct Layout {
    id: u64,
    words: Box<[u64]>,
    summary: Summary,
    /// The endless stream of elements, as one vector with as little beneath it as possible.
    stream: Vector,
}

/// `blocks` runs of `block` bytes, `stride` apart, from displacement `first`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided {
    pub first: i64,
    pub block: u64,
    pub stride: i64,
    pub blocks: u64,
}

impl Layout {
    pub(crate) fn compile(datatype: &Datatype) -> Layout {
        Layout::from_words(compile::compile(datatype).into()).expect("a datatype compiles to a valid layout")
    }

    /// Rebuilds a layout from [`as_bytes`](Self::as_bytes), which need not be aligned here. Whatever is accepted touches
    /// nothing outside its [`span`](Self::span).
    pub fn from_bytes(bytes: &[u8]) -> Result<Layout> {
        let (words, rest) = bytes.as_chunks();
        let layout = Layout::from_words(words.iter().copied().map(u64::from_le_bytes).collect());
        layout.filter(|_| rest.is_empty()).ok_or_else(|| {
            ErrorKind::Type.because(format!("{} bytes do not describe a datatype's layout", bytes.len()))
        })
    }

    fn from_words(words: Box<[u64]>) -> Option<Layout> {
        let summary = check::summarise(&words)?;
        let [size, extent, _, root] = *words.first_chunk::<HEADER_WORDS>()?;
        let mut stream = Vector { count: u64::MAX, stride: extent as i64, item: size, child: root as usize };
        if stream.child == PLAIN {
            if size == extent || size == 0 {
                stream.item = u64::MAX;
            }
        } else if let Node::Vector(root) = Node::at(&words, stream.child)
            && root.reach() == Some(stream.stride)
        {
            stream = Vector { count: u64::MAX, ..root };
        }
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Some(Layout { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), words, summary, stream })
    }

    /// A key for caches: within a process, only a layout's clones share its id.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.words)
    }

    /// Packed bytes of one element.
    #[inline]
    pub fn size(&self) -> u64 {
        self.words[0]
    }

    #[inline]
    pub fn extent(&self) -> i64 {
        self.words[1] as i64
    }

    #[inline]
    fn first(&self) -> i64 {
        self.words[2] as i64
    }

    /// The largest power of two, up to 16, that divides every run's displacement and length in every element. With a
    /// base pointer aligned as well, a kernel can seek once for each unit of this size.
    pub fn alignment(&self) -> u64 {
        1 << (self.summary.low_bits | self.extent() as u64 | 16).trailing_zeros()
    }

    /// The runs in one element, counting any that happen to touch as two.
    pub fn runs_per_element(&self) -> u64 {
        self.summary.runs
    }

    /// Whether each run of an element lies wholly after the one before.
    pub fn is_ascending(&self) -> bool {
        self.summary.ascending
    }

    /// One element as a plain vector, if it is one. A single run is one block whose stride is the extent.
    pub fn strided(&self) -> Option<Strided> {
        let first = self.first();
        match self.words[3] as usize {
            PLAIN => Some(Strided { first, block: self.size(), stride: self.extent(), blocks: 1 }),
            root => match Node::at(&self.words, root) {
                Node::Vector(Vector { count, stride, item, child: PLAIN }) => {
                    Some(Strided { first, block: item, stride, blocks: count })
                }
                _ => None,
            },
        }
    }

    /// The displacements touched by the first `packed_len` bytes: exact for whole elements, while a partial last
    /// element counts as whole. Ends that overflow saturate.
    pub fn span(&self, packed_len: u64) -> Range<i64> {
        if packed_len == 0 || self.size() == 0 {
            return 0..0;
        }
        let last = ((packed_len - 1) / self.size()) as i128 * self.extent() as i128;
        let clamp = |at: i128| at.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        clamp(self.summary.low + last.min(0))..clamp(self.summary.high + last.max(0))
    }
}

impl PartialEq for Layout {
    fn eq(&self, other: &Layout) -> bool {
        self.words == other.words
    }
}

impl Eq for Layout {}
