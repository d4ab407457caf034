//! Calls of one step, written straight, since instructions are most of their cost. Each posts and reads exactly what
//! its general form does at that size, so members need not agree on which they use.

use rankwire_datatype::Reducer;

use crate::{Board, Turn, Waiter};

impl Board {
    /// Whether [`Turn::short_allgather`] and [`Turn::short_alltoall`] take blocks of `len` bytes.
    #[inline(always)]
    pub fn is_short(&self, len: usize) -> bool {
        len <= self.short
    }

    /// Whether [`Turn::short_allreduce`] takes `len` bytes.
    #[inline(always)]
    pub fn is_short_fold(&self, len: usize) -> bool {
        len <= self.short && len <= self.tuning.whole_fold
    }
}

impl<W: Waiter> Turn<'_, W> {
    #[inline(always)]
    pub fn barrier(mut self) -> Result<(), W::Error> {
        let step = self.take_steps(1);
        let draft = self.draft(step, 0)?;
        self.publish(draft, 0);
        for member in self.board.others() {
            self.read_any(member, step)?;
        }
        self.end()
    }

    /// # Safety
    /// As for [`Turn::reduce`], and the fold is short.
    #[inline(always)]
    pub unsafe fn short_allreduce(
        mut self,
        reducer: &Reducer,
        input: *const u8,
        output: *mut u8,
        len: usize,
    ) -> Result<(), W::Error> {
        let step = self.take_steps(1);
        // SAFETY: the caller's contract; each post has `len` bytes.
        unsafe {
            self.post(step, input, len, len)?;
            let count = len as u32 / reducer.basic().size() as u32;
            self.fold(reducer, input, |turn, member| turn.read(member, step, len), output, count as usize)?;
        }
        self.end()
    }

    /// # Safety
    /// `input` is readable for a short block, and `output` writable for one of each member. They do not overlap,
    /// unless `input` is this member's block.
    #[inline(always)]
    pub unsafe fn short_allgather(mut self, input: *const u8, output: *mut u8, len: usize) -> Result<(), W::Error> {
        let step = self.take_steps(1);
        // SAFETY: the caller's contract; each post has `len` bytes.
        unsafe {
            self.post(step, input, len, len)?;
            self.deliver(input, output.add(self.board.me * len), len, 0);
            for member in self.board.others() {
                let post = self.read(member, step, len)?;
                self.deliver_short(post, output.add(member * len), len);
            }
        }
        self.end()
    }

    /// # Safety
    /// As for [`Turn::alltoall`], with short blocks that follow each other.
    #[inline(always)]
    pub unsafe fn short_alltoall(mut self, input: *const u8, output: *mut u8, len: usize) -> Result<(), W::Error> {
        let (step, own) = (self.take_steps(1), self.board.me * len);
        // SAFETY: the caller's contract; each part has `len` bytes.
        unsafe {
            self.post_parts(step, len, len, |member| (input.add(member * len), len))?;
            self.deliver(input.add(own), output.add(own), len, 0);
            for member in self.board.others() {
                let part = self.read_part(member, step, len, len)?;
                self.deliver_short(part, output.add(member * len), len);
            }
        }
        self.end()
    }
}
