//! Reductions: always the left fold in member order, read straight from the segment. Lengths are whole elements of
//! `element` bytes, which is at most [`Segment::short`](crate::Segment::short).
//!
//! Cost: a small vector takes a step for each piece, and each member folds all of it. A large one takes two.
//! A member posts only the slices that others fold, folds its own and posts it while it is in the cache, and copies
//! the others' results: it reads and writes about twice the vector, however many members there are.

use std::ops::Range;

use super::pipeline::{count_pieces, nth_piece};
use crate::layout::Step;
use crate::phase::Phase;
use crate::process::{Process, Stop};

impl<P: Process> Phase<'_, P> {
    /// Folds `len` bytes of the first `count` members into `output`: `mine`, and from each other member's post for
    /// `step` the part that is meant for this one. Parts are `pitch` apart, or 0 if all get the same.
    ///
    /// # Safety
    /// As for [`Process::fold`], and the parts have that length.
    pub(super) async unsafe fn fold_posts(
        &mut self,
        (step, pitch, count): (Step, usize, usize),
        mine: *const u8,
        output: *mut u8,
        len: usize,
    ) -> Result<(), Stop> {
        for member in 0..count {
            self.segment.operands[member] = match member == self.segment.me {
                true => mine,
                false => self.read(member, step, len).await?.wrapping_add(self.segment.place_at(member) * pitch),
            };
        }
        // SAFETY: the posts stay as they are until this member is done with the step.
        unsafe { self.process.fold(&self.segment.operands[..count], output, len).await }
    }

    /// Private memory for `len` bytes, until the next call of this function.
    pub(super) fn temporary(&mut self, len: usize) -> *mut u8 {
        self.segment.folded.reserve(len);
        self.segment.folded.as_mut_ptr()
    }

    /// Reduces `len` bytes to `root`, or to every member if there is none.
    ///
    /// # Safety
    /// `input` is readable and, where a result is due, `output` writable. They are equal or do not overlap.
    pub async unsafe fn reduce(
        mut self,
        element: usize,
        root: Option<usize>,
        input: *const u8,
        output: *mut u8,
        len: usize,
    ) -> Result<(), Stop> {
        let (me, members) = (self.segment.me, self.segment.members);
        let output = root.is_none_or(|root| root == me).then_some(output);
        if len > self.segment.tuning.whole_fold {
            // SAFETY: the buffers are passed on as they came.
            return unsafe { self.reduce_in_slices(element, root, input, output, len).await };
        }
        for (to_post, to_read) in self.pipeline(len, self.segment.piece(len, 1, element)) {
            if let Some((step, range)) = to_post.filter(|_| root != Some(me)) {
                // SAFETY: the range is within the input.
                unsafe { self.post(step, input.add(range.start), range.len()).await? };
            }
            let Some((step, range)) = to_read else { continue };
            if let Some(output) = output {
                let (mine, output) = (input.wrapping_add(range.start), output.wrapping_add(range.start));
                // SAFETY: within the buffers and the posts. In place, this range has been posted already.
                unsafe { self.fold_posts((step, 0, members), mine, output, range.len()).await? };
            }
            self.segment.done_with(step);
        }
        self.end();
        Ok(())
    }

    /// Slice `i` of the vector is folded by member `i % members`, in round `i / members`. The pipeline has three
    /// stages: post round `r`, fold round `r - 1`, copy the results of round `r - 2`.
    ///
    /// # Safety
    /// As for [`Phase::reduce`].
    async unsafe fn reduce_in_slices(
        mut self,
        element: usize,
        root: Option<usize>,
        input: *const u8,
        output: Option<*mut u8>,
        len: usize,
    ) -> Result<(), Stop> {
        let (me, members) = (self.segment.me, self.segment.members);
        let pitch = self.segment.piece((len / element).div_ceil(members) * element, members, element);
        let rounds = count_pieces(len, pitch * members);
        let first = self.take_steps(2 * (rounds + 1));
        // In the order in which they are posted.
        let parts_step = |round: usize| first + 2 * round as Step;
        let result_step = |round: usize| parts_step(round + 1) + 1;
        let slice = |round: usize, member: usize| nth_piece(round * members + member, pitch, len);
        for round in 0..rounds + 2 {
            if round < rounds {
                let room = self.room(parts_step(round), pitch * (members - 1)).await?;
                let part = |member| (input.wrapping_add(slice(round, member).start), slice(round, member).len());
                // SAFETY: slices are within the input, and no longer than the pitch.
                unsafe { self.publish_parts(room, pitch, part) };
            }
            if let Some(round) = round.checked_sub(1).filter(|&round| round < rounds) {
                let (Range { start, end }, is_wanted) = (slice(round, me), root != Some(me));
                let own = output.map(|output| output.wrapping_add(start));
                // An output that bypasses the cache would be slow to post from.
                let result = own.filter(|_| !is_wanted || !self.exceeds_cache(len));
                let result = result.unwrap_or_else(|| self.temporary(pitch));
                // SAFETY: the buffers, the parts and `result` each hold the slice.
                unsafe {
                    self.fold_posts((parts_step(round), pitch, members), input.add(start), result, end - start).await?;
                    if is_wanted {
                        self.post(result_step(round), result, end - start).await?;
                    }
                    own.into_iter().for_each(|own| self.deliver(result, own, end - start, len));
                }
            }
            if let (Some(round), Some(output)) = (round.checked_sub(2), output) {
                for member in self.segment.others().filter(|_| rounds == 1 && members > 2) {
                    let label = self.label(member, result_step(round)).await?;
                    self.segment.prefetch(member, label, 0, pitch);
                }
                for member in self.segment.others() {
                    let (range, result) = (slice(round, member), self.read(member, result_step(round), len).await?);
                    // SAFETY: within the post and the output. In place, this slice has been posted already.
                    unsafe { self.deliver(result, output.add(range.start), range.len(), len) };
                }
            }
            self.segment.done_with(parts_step(round) - 1);
        }
        self.end();
        Ok(())
    }

    /// `input(member)` is the block that goes into that member's result, and its length; `longest` is the greatest.
    ///
    /// # Safety
    /// The blocks are readable. `output` is writable for the length of this member's block. It overlaps none, or starts
    /// where the first does.
    pub async unsafe fn reduce_scatter(
        mut self,
        element: usize,
        input: impl Fn(usize) -> (*const u8, usize),
        output: *mut u8,
        longest: usize,
    ) -> Result<(), Stop> {
        let (me, members) = (self.segment.me, self.segment.members);
        let part = |member: usize, range: &Range<usize>| {
            let (start, len) = input(member);
            (start.wrapping_add(range.start), range.end.min(len).saturating_sub(range.start))
        };
        for (to_post, to_read) in self.pipeline(longest, self.segment.piece(longest, members - 1, element)) {
            if let Some((step, range)) = to_post {
                let room = self.room(step, range.len() * (members - 1)).await?;
                // SAFETY: each part is within its block.
                unsafe { self.publish_parts(room, range.len(), |member| part(member, &range)) };
            }
            let Some((step, range)) = to_read else { continue };
            let ((mine, len), output) = (part(me, &range), output.wrapping_add(range.start));
            let overlaps = (1..len).contains(&mine.addr().abs_diff(output.addr()));
            let result = if overlaps { self.temporary(len) } else { output };
            // SAFETY: within the parts and `output`. In place, what this range overwrites has been posted or folded.
            unsafe {
                self.fold_posts((step, range.len(), members), mine, result, len).await?;
                self.deliver(result, output, len, 0);
            }
            self.segment.done_with(step);
        }
        self.end();
        Ok(())
    }
}
