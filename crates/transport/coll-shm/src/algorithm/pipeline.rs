//! Cutting a call into pieces, with a step for each.

use std::ops::Range;

use crate::layout::Step;
use crate::phase::Phase;
use crate::process::Process;

/// The `index`th run of `piece` bytes in `0..len`; empty past the end.
#[inline]
pub fn nth_piece(index: usize, piece: usize, len: usize) -> Range<usize> {
    len.min(index * piece)..len.min((index + 1) * piece)
}

/// At least one. Avoids dividing in a small call.
#[inline]
pub fn count_pieces(len: usize, piece: usize) -> usize {
    if len <= piece { 1 } else { len.div_ceil(piece) }
}

type Piece = (Step, Range<usize>);

impl<P: Process> Phase<'_, P> {
    /// Takes a step for each piece of `0..len`.
    #[inline]
    pub(crate) fn pieces(&mut self, len: usize, piece: usize) -> impl Iterator<Item = Piece> + use<P> {
        let count = count_pieces(len, piece);
        let first = self.take_steps(count);
        (0..count).map(move |index| (first + index as Step, nth_piece(index, piece, len)))
    }

    /// The same, in stages: a piece to post, and the one before it to read. So a member seldom waits.
    #[inline]
    pub(crate) fn pipeline(
        &mut self,
        len: usize,
        piece: usize,
    ) -> impl Iterator<Item = (Option<Piece>, Option<Piece>)> + use<P> {
        let count = count_pieces(len, piece);
        let first = self.take_steps(count);
        let nth = move |index: usize| (index < count).then(|| (first + index as Step, nth_piece(index, piece, len)));
        (0..count + 1).map(move |index| (nth(index), nth(index.wrapping_sub(1))))
    }
}
