//! The collectives that only move data. A small one is one step; a large one is a step for each piece, and a member
//! posts the next piece before it reads the last, so that it seldom waits.
//!
//! Cost: each byte is written to the board once, and read once by each member that wants it.

use std::ops::Range;

use crate::{Mismatch, Step, Turn, Waiter};

/// The `index`th run of `piece` bytes in `0..len`; empty past the end.
#[inline]
pub(crate) fn nth_piece(index: usize, piece: usize, len: usize) -> Range<usize> {
    len.min(index * piece)..len.min((index + 1) * piece)
}

/// At least one. Avoids dividing in a small call.
#[inline]
pub(crate) fn count_pieces(len: usize, piece: usize) -> usize {
    if len <= piece { 1 } else { len.div_ceil(piece) }
}

impl<W: Waiter> Turn<'_, W> {
    /// The root does not wait for its readers. They follow its length, which is returned, so a longer buffer
    /// is no error.
    ///
    /// # Safety
    /// `data` is readable at the root, and writable elsewhere, for `len` bytes; `root` is a member.
    #[inline(always)]
    pub unsafe fn broadcast(mut self, root: usize, data: *mut u8, len: usize) -> Result<usize, W::Error> {
        let first = self.take_steps(1);
        let sent = if root == self.board.me { len } else { self.read_any(root, first)?.1 };
        // SAFETY: the caller's contract.
        unsafe {
            if sent > len.min(self.board.short) {
                return self.broadcast_in_pieces(root, first, data, len, sent);
            } else if root == self.board.me {
                self.post(first, data, len, len)?;
            } else {
                let (post, _) = self.read_any(root, first)?;
                self.deliver_short(post, data, sent);
            }
        }
        self.end().map(|()| sent)
    }

    /// # Safety
    /// As for [`Turn::broadcast`]; the root has `sent` bytes.
    #[inline(never)]
    unsafe fn broadcast_in_pieces(
        mut self,
        root: usize,
        first: Step,
        data: *mut u8,
        len: usize,
        sent: usize,
    ) -> Result<usize, W::Error> {
        let piece = self.board.piece(sent, 1, 1);
        let pieces = count_pieces(sent, piece);
        let volume = if len * self.board.members <= self.board.tuning.cached_broadcast { 0 } else { len };
        self.take_steps(pieces - 1);
        for (index, step) in (0..pieces).zip(first..) {
            let range = nth_piece(index, piece, sent.min(len));
            // SAFETY: the range is within `data`, and within the root's post.
            unsafe {
                if root == self.board.me {
                    self.post(step, data.add(range.start), range.len(), len)?;
                } else {
                    let (post, _) = self.read_any(root, step)?;
                    self.deliver(post, data.add(range.start), range.len(), volume);
                }
            }
            self.done_with(step);
        }
        if sent > len {
            self.report(Mismatch { member: root, theirs: sent, mine: len });
        }
        self.end().map(|()| sent)
    }

    /// Runs `post` on each piece of `0..len`, and `collect` on it one piece later.
    #[inline]
    pub(crate) fn pipeline(
        mut self,
        len: usize,
        piece: usize,
        post: impl Fn(&mut Self, Step, Range<usize>) -> Result<(), W::Error>,
        collect: impl Fn(&mut Self, Step, Range<usize>) -> Result<(), W::Error>,
    ) -> Result<(), W::Error> {
        let pieces = count_pieces(len, piece);
        let first = self.take_steps(pieces);
        for (index, step) in (0..pieces + 1).zip(first..) {
            if index < pieces {
                post(&mut self, step, nth_piece(index, piece, len))?;
            }
            if index > 0 {
                collect(&mut self, step - 1, nth_piece(index - 1, piece, len))?;
                self.done_with(step - 1);
            }
        }
        self.end()
    }

    /// `output(member)` is where that member's block goes, and its length; `longest` is the greatest of those.
    ///
    /// # Safety
    /// The blocks are writable. `input` is readable for the length of this member's block, and is that block or
    /// overlaps none.
    #[inline]
    pub unsafe fn allgather(
        self,
        input: *const u8,
        longest: usize,
        output: impl Fn(usize) -> (*mut u8, usize),
    ) -> Result<(), W::Error> {
        let (piece, output_bytes) = (self.board.piece(longest, 1, 1), longest * self.board.members);
        let within =
            |range: &Range<usize>, len: usize| (range.start.min(len), range.end.min(len).saturating_sub(range.start));
        let post = |turn: &mut Self, step, range: Range<usize>| {
            let (own, len) = output(turn.board.me);
            let (start, count) = within(&range, len);
            // SAFETY: within `input` and this member's block.
            unsafe {
                turn.post(step, input.add(start), count, len)?;
                turn.deliver(input.add(start), own.add(start), count, output_bytes);
            }
            Ok(())
        };
        self.pipeline(longest, piece, post, |turn, step, range| {
            for member in turn.board.others() {
                let (block, len) = output(member);
                let (start, count) = within(&range, len);
                let post = turn.read(member, step, len)?;
                // SAFETY: within the member's block, and its post.
                unsafe { turn.deliver(post, block.add(start), count, output_bytes) };
            }
            Ok(())
        })
    }

    /// Posts `part(member)`, a pointer and a length of at most `pitch`, for each other member.
    ///
    /// # Safety
    /// The parts are readable.
    #[inline(always)]
    pub(crate) unsafe fn post_parts(
        &mut self,
        step: Step,
        pitch: usize,
        call_bytes: usize,
        part: impl Fn(usize) -> (*const u8, usize),
    ) -> Result<(), W::Error> {
        let draft = self.draft(step, pitch * (self.board.members - 1))?;
        for (index, member) in self.board.others().enumerate() {
            let (from, len) = part(member);
            // SAFETY: the caller's contract; the draft has `pitch` bytes for each.
            unsafe { self.fill(&draft, index * pitch, from, len, call_bytes) };
        }
        self.publish(draft, call_bytes);
        Ok(())
    }

    /// Waits for this member's part of what `member` gave [`Turn::post_parts`].
    #[inline(always)]
    pub(crate) fn read_part(
        &mut self,
        member: usize,
        step: Step,
        pitch: usize,
        call_bytes: usize,
    ) -> Result<*const u8, W::Error> {
        let me = self.board.me;
        let index = if me > member { me } else { me + self.board.members } - member - 1;
        Ok(self.read(member, step, call_bytes)?.wrapping_add(index * pitch))
    }

    /// Both sides have a block of `len` bytes for each member, `pitch` apart.
    ///
    /// # Safety
    /// The input blocks are readable and the output blocks writable. The sides are the same or do not overlap.
    #[inline]
    pub unsafe fn alltoall(
        self,
        (input, input_pitch): (*const u8, usize),
        (output, output_pitch): (*mut u8, usize),
        len: usize,
    ) -> Result<(), W::Error> {
        let (me, members) = (self.board.me, self.board.members);
        let piece = self.board.piece(len, members - 1, 1);
        let from = |member: usize, range: &Range<usize>| input.wrapping_add(member * input_pitch + range.start);
        let to = |member: usize, range: &Range<usize>| output.wrapping_add(member * output_pitch + range.start);
        let post = |turn: &mut Self, step, range: Range<usize>| {
            // SAFETY: the range is within every block.
            unsafe {
                turn.post_parts(step, range.len(), len, |member| (from(member, &range), range.len()))?;
                turn.deliver(from(me, &range), to(me, &range), range.len(), len * members);
            }
            Ok(())
        };
        self.pipeline(len, piece, post, |turn, step, range| {
            for member in turn.board.others() {
                let part = turn.read_part(member, step, range.len(), len)?;
                // SAFETY: within the part and the block. In place, this range of the block has been posted already.
                unsafe { turn.deliver(part, to(member, &range), range.len(), len * members) };
            }
            Ok(())
        })
    }
}
