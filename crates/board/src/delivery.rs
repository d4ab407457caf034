//! Copying into a call's output, in the way that suits its size and where the bytes are.

use crate::{Turn, Waiter};

impl<W: Waiter> Turn<'_, W> {
    /// Copies into a call's output, of which each member has `output_bytes`.
    ///
    /// # Safety
    /// `from` is readable and `to` writable for `len` bytes; they are equal or do not overlap.
    #[inline]
    pub(crate) unsafe fn deliver(&self, from: *const u8, to: *mut u8, len: usize, output_bytes: usize) {
        // SAFETY: the caller's contract.
        unsafe {
            match from == to {
                true => {}
                false if self.streams(output_bytes) => W::stream(from, to, len),
                false => W::copy(from, to, len, output_bytes, self.board.is_in_tray(from)),
            }
        }
    }

    /// Copies out of a post, in a call of one step.
    ///
    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`].
    #[inline(always)]
    pub(crate) unsafe fn deliver_short(&self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's contract.
        unsafe { W::copy(from, to, len, 0, self.board.is_in_tray(from)) }
    }

    #[inline]
    pub(crate) fn streams(&self, output_bytes: usize) -> bool {
        output_bytes * self.board.members >= self.board.tuning.streaming
    }
}
