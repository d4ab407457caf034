//! Reductions: always the left fold in member order, read straight from the board.
//!
//! Cost: a small vector takes a step for each piece, and each member folds all of it. A large one takes two.
//! A member posts only the slices that others fold, folds its own and posts it while it is in the cache, and copies
//! the others' results: it reads and writes about twice the vector, however many members there are.

use std::ops::Range;

use rankwire_datatype::Reducer;

use crate::movement::{count_pieces, nth_piece};
use crate::{Step, Turn, Waiter};

impl<W: Waiter> Turn<'_, W> {
    /// Folds `count` elements of `mine` and of each other member's `operand`.
    ///
    /// # Safety
    /// As for [`Reducer::fold`].
    #[inline(always)]
    pub(crate) unsafe fn fold(
        &mut self,
        reducer: &Reducer,
        mine: *const u8,
        operand: impl Fn(&mut Self, usize) -> Result<*const u8, W::Error>,
        output: *mut u8,
        count: usize,
    ) -> Result<(), W::Error> {
        for member in 0..self.board.members {
            self.board.operands[member] = if member == self.board.me { mine } else { operand(self, member)? };
        }
        // SAFETY: the caller's contract.
        unsafe { reducer.fold(&self.board.operands, &[output], count) };
        Ok(())
    }

    /// Reduces `len` bytes to `root`, or to every member if there is none.
    ///
    /// # Safety
    /// `input` is readable and, where a result is due, `output` writable. They are equal or do not overlap.
    #[inline]
    pub unsafe fn reduce(
        self,
        reducer: &Reducer,
        root: Option<usize>,
        input: *const u8,
        output: *mut u8,
        len: usize,
    ) -> Result<(), W::Error> {
        let element = reducer.basic().size() as usize;
        let output = root.is_none_or(|root| root == self.board.me).then_some(output);
        if len > self.board.tuning.whole_fold {
            let job = Sliced { reducer, root, input, output, len };
            // SAFETY: the caller's contract.
            return unsafe { job.run(self) };
        }
        let piece = self.board.piece(len, 1, element);
        let post = |turn: &mut Self, step, range: Range<usize>| match root == Some(turn.board.me) {
            true => Ok(()),
            // SAFETY: the range is within the input.
            false => unsafe { turn.post(step, input.add(range.start), range.len(), len) },
        };
        self.pipeline(len, piece, post, |turn, step, range| {
            let Some(output) = output else { return Ok(()) };
            let operand = |turn: &mut Self, member| turn.read(member, step, len);
            // SAFETY: within the buffers and the posts. In place, this range has been posted already.
            unsafe {
                turn.fold(reducer, input.add(range.start), operand, output.add(range.start), range.len() / element)
            }
        })
    }

    /// The input has a block of `len` bytes for each member, `pitch` apart; each gets the fold of the blocks for it.
    ///
    /// # Safety
    /// The blocks are readable. `output` is writable for `len` bytes, and is the first block or overlaps none.
    pub unsafe fn reduce_scatter(
        self,
        reducer: &Reducer,
        (input, pitch): (*const u8, usize),
        output: *mut u8,
        len: usize,
    ) -> Result<(), W::Error> {
        let element = reducer.basic().size() as usize;
        let piece = self.board.piece(len, self.board.members - 1, element);
        let from = |member: usize, range: &Range<usize>| input.wrapping_add(member * pitch + range.start);
        let post = |turn: &mut Self, step, range: Range<usize>| {
            // SAFETY: the range is within every block.
            unsafe { turn.post_parts(step, range.len(), len, |member| (from(member, &range), range.len())) }
        };
        self.pipeline(len, piece, post, |turn, step, range| {
            let part = |turn: &mut Self, member| turn.read_part(member, step, range.len(), len);
            // SAFETY: within the parts and `output`. In place, this range of the first block has been posted already.
            unsafe {
                turn.fold(reducer, from(turn.board.me, &range), part, output.add(range.start), range.len() / element)
            }
        })
    }
}

/// A large reduction. Slice `i` of the vector is folded by member `i % members`, in round `i / members`.
struct Sliced<'a> {
    reducer: &'a Reducer,
    root: Option<usize>,
    input: *const u8,
    output: Option<*mut u8>,
    len: usize,
}

impl Sliced<'_> {
    /// A three-stage pipeline: post round `r`, fold round `r - 1`, copy the results of round `r - 2`.
    ///
    /// # Safety
    /// As for [`Turn::reduce`].
    #[inline(never)]
    unsafe fn run<W: Waiter>(&self, mut turn: Turn<W>) -> Result<(), W::Error> {
        let (members, element) = (turn.board.members, self.reducer.basic().size() as usize);
        let pitch = turn.board.piece((self.len / element).div_ceil(members) * element, members, element);
        let rounds = count_pieces(self.len, pitch * members);
        let first = turn.take_steps(2 * (rounds + 1));
        // In the order in which they are posted.
        let parts_step = |round: usize| first + 2 * round as Step;
        let result_step = |round: usize| parts_step(round + 1) + 1;
        let slice = |round: usize, member: usize| nth_piece(round * members + member, pitch, self.len);
        for round in 0..rounds + 2 {
            if round < rounds {
                let part = |member| (self.input.wrapping_add(slice(round, member).start), slice(round, member).len());
                // SAFETY: slices are within the input.
                unsafe { turn.post_parts(parts_step(round), pitch, self.len, part)? };
            }
            if let Some(round) = round.checked_sub(1).filter(|&round| round < rounds) {
                let mine = slice(round, turn.board.me);
                // SAFETY: the caller's contract.
                unsafe { self.fold_slice(&mut turn, parts_step(round), result_step(round), pitch, mine)? };
            }
            if let (Some(round), Some(output)) = (round.checked_sub(2), self.output) {
                for member in turn.board.others() {
                    let (range, result) = (slice(round, member), turn.read(member, result_step(round), self.len)?);
                    // SAFETY: within the post and the output. In place, this slice has been posted already.
                    unsafe { turn.deliver(result, output.add(range.start), range.len(), self.len) };
                }
            }
            turn.done_with(parts_step(round) - 1);
        }
        turn.end()
    }

    /// # Safety
    /// As for [`Turn::reduce`], and `range` is within the vector.
    unsafe fn fold_slice<W: Waiter>(
        &self,
        turn: &mut Turn<W>,
        parts_step: Step,
        result_step: Step,
        pitch: usize,
        range: Range<usize>,
    ) -> Result<(), W::Error> {
        let count = range.len() / self.reducer.basic().size() as usize;
        let mine = self.input.wrapping_add(range.start);
        let output = self.output.map(|output| output.wrapping_add(range.start));
        let part = |turn: &mut Turn<W>, member| turn.read_part(member, parts_step, pitch, self.len);
        let is_shared = self.root != Some(turn.board.me);
        let result = output.filter(|_| !is_shared || !turn.streams(self.len)).unwrap_or_else(|| {
            turn.board.folded.reserve(pitch);
            turn.board.folded.as_mut_ptr()
        });
        // SAFETY: the caller's contract; the parts and `result` each hold the slice.
        unsafe {
            turn.fold(self.reducer, mine, part, result, count)?;
            if is_shared {
                turn.post(result_step, result, range.len(), self.len)?;
            }
            if let Some(output) = output {
                turn.deliver(result, output, range.len(), self.len);
            }
        }
        Ok(())
    }
}
