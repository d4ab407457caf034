//! Scans: each member gets the left fold of the members before it, and of itself if the scan is inclusive.
//!
//! Cost: a short vector takes one step, in which each member folds all that comes before it. A long one goes down a
//! chain in pieces, and each member reads, folds and posts it once.

use crate::phase::Phase;
use crate::process::{Process, Stop};

impl<P: Process> Phase<'_, P> {
    /// An exclusive scan leaves the first member's output alone.
    ///
    /// # Safety
    /// As for [`Phase::reduce`].
    pub async unsafe fn scan(
        mut self,
        element: usize,
        inclusive: bool,
        input: *const u8,
        output: *mut u8,
        len: usize,
    ) -> Result<(), Stop> {
        let (me, is_short) = (self.segment.me, len <= self.segment.short);
        let (count, is_last) = (me + usize::from(inclusive), me + 1 == self.segment.members);
        for (step, range) in self.pieces(len, self.segment.piece(len, 1, element)) {
            let (mine, output, piece) =
                (input.wrapping_add(range.start), output.wrapping_add(range.start), range.len());
            // SAFETY: the range is within both buffers and every post. In place, it is read before it is written.
            unsafe {
                if is_short || me == 0 {
                    if !is_last {
                        self.post(step, mine, piece).await?;
                    }
                    if count > 0 {
                        self.fold_posts((step, 0, count), mine, output, piece).await?;
                    }
                } else {
                    let before = self.read(me - 1, step, piece).await?;
                    let through = if inclusive { output } else { self.temporary(piece) };
                    if inclusive || !is_last {
                        self.process.fold(&[before, mine], through, piece).await?;
                    }
                    if !is_last {
                        self.post(step, through, piece).await?;
                    }
                    if !inclusive {
                        self.deliver(before, output, piece, len);
                    }
                }
            }
            self.segment.done_with(step);
        }
        self.end();
        Ok(())
    }
}
