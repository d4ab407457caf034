//! The collectives that only move data. A small one is one step, and a large one a step for each piece.
//!
//! Cost: each byte is written to the segment once, and read once by each member that wants it.

use std::ops::Range;

use crate::phase::Phase;
use crate::process::{Process, Stop};

impl<P: Process> Phase<'_, P> {
    pub async fn barrier(mut self) -> Result<(), Stop> {
        let step = self.take_steps(1);
        let room = self.room(step, 0).await?;
        self.publish(room);
        for member in self.segment.others() {
            self.read(member, step, 0).await?;
        }
        self.end();
        Ok(())
    }

    /// Opens a broadcast, and returns the root's length. All members then go on as if their signature had that length.
    /// Below `announced_from` the length comes with the root's first post, which it must make without waiting for others.
    pub async fn root_length(&mut self, root: usize, len: usize, announced_from: usize) -> Result<usize, Stop> {
        if root != self.segment.me {
            self.segment.signature = self.label(root, self.segment.next_step).await?.signature();
        }
        if let Some(sent) = self.segment.signature.length().filter(|&sent| sent < announced_from) {
            return Ok(sent);
        }
        let (step, mut bytes) = (self.take_steps(1), len.to_ne_bytes());
        match root == self.segment.me {
            true => self.post_metadata(step, &bytes).await?,
            false => _ = self.read_metadata(root, step, &mut bytes).await?,
        }
        Ok(usize::from_ne_bytes(bytes))
    }

    /// The root does not wait for its readers.
    ///
    /// # Safety
    /// `data` is readable at the root, and writable elsewhere, for `len` bytes; `root` is a member.
    pub async unsafe fn broadcast(mut self, root: usize, data: *mut u8, len: usize) -> Result<(), Stop> {
        let volume = if len * self.segment.members <= self.segment.tuning.cached_broadcast { 0 } else { len };
        for (step, range) in self.pieces(len, self.segment.piece(len, 1, 1)) {
            // SAFETY: the range is within `data`, and within the root's post.
            unsafe {
                if root == self.segment.me {
                    self.post(step, data.add(range.start), range.len()).await?;
                } else {
                    let post = self.read(root, step, len).await?;
                    self.deliver(post, data.add(range.start), range.len(), volume);
                }
            }
            self.segment.done_with(step);
        }
        self.end();
        Ok(())
    }

    /// `output(member)` is where that member's block goes, and its length; `longest` is the greatest of those.
    ///
    /// # Safety
    /// The blocks are writable. `input` is readable for the length of this member's block, and is that block or
    /// overlaps none.
    pub async unsafe fn allgather(
        mut self,
        input: *const u8,
        longest: usize,
        output: impl Fn(usize) -> (*mut u8, usize),
    ) -> Result<(), Stop> {
        let output_bytes = longest * self.segment.members;
        let within = |range: &Range<usize>, len: usize| range.start.min(len)..range.end.min(len);
        for (to_post, to_read) in self.pipeline(longest, self.segment.piece(longest, 1, 1)) {
            if let Some((step, range)) = to_post {
                let (own, len) = output(self.segment.me);
                let range = within(&range, len);
                // SAFETY: within `input` and this member's block.
                unsafe {
                    self.post(step, input.add(range.start), range.len()).await?;
                    self.deliver(input.add(range.start), own.add(range.start), range.len(), output_bytes);
                }
            }
            let Some((step, range)) = to_read else { continue };
            for member in self.segment.others() {
                let (block, len) = output(member);
                let (post, range) = (self.read(member, step, len).await?, within(&range, len));
                // SAFETY: within the member's block, and its post.
                unsafe { self.deliver(post, block.add(range.start), range.len(), output_bytes) };
            }
            self.segment.done_with(step);
        }
        self.end();
        Ok(())
    }

    /// Both sides have a block of `len` bytes for each member, `pitch` apart.
    ///
    /// # Safety
    /// The input blocks are readable and the output blocks writable. The sides are the same or do not overlap.
    pub async unsafe fn alltoall(
        mut self,
        (input, input_pitch): (*const u8, usize),
        (output, output_pitch): (*mut u8, usize),
        len: usize,
    ) -> Result<(), Stop> {
        let (me, members) = (self.segment.me, self.segment.members);
        let from = |member: usize, range: &Range<usize>| input.wrapping_add(member * input_pitch + range.start);
        let to = |member: usize, range: &Range<usize>| output.wrapping_add(member * output_pitch + range.start);
        for (to_post, to_read) in self.pipeline(len, self.segment.piece(len, members - 1, 1)) {
            if let Some((step, range)) = to_post {
                let room = self.room(step, range.len() * (members - 1)).await?;
                // SAFETY: the range is within every block.
                unsafe {
                    self.publish_parts(room, range.len(), |member| (from(member, &range), range.len()));
                    self.deliver(from(me, &range), to(me, &range), range.len(), len * members);
                }
            }
            let Some((step, range)) = to_read else { continue };
            // A call that stops at a mismatch must leave the input whole.
            if range.start == 0 && input == output {
                for member in self.segment.others() {
                    self.read(member, step, len).await?;
                }
            }
            for member in self.segment.others() {
                let part =
                    self.read(member, step, len).await?.wrapping_add(self.segment.place_at(member) * range.len());
                // SAFETY: within the part and the block. In place, this range of the block has been posted already.
                unsafe { self.deliver(part, to(member, &range), range.len(), len * members) };
            }
            self.segment.done_with(step);
        }
        self.end();
        Ok(())
    }
}
