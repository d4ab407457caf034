//! What the algorithms need from the process that runs them, and why they may stop.

use std::ops::Range;
use std::task::{Context, Poll, Waker};

use crate::signature::Signature;

/// Why a member cannot finish its call. It must then [leave](crate::Phase::leave).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// `theirs` is `None` if that member left without its post, or the process gave up on it. Its length means
    /// something only if the kinds are equal.
    Mismatch { member: usize, theirs: Option<Signature> },
    /// A method of the [`Process`] failed. The process knows why.
    Failed,
}

#[expect(async_fn_in_trait, reason = "the futures stay in one thread")]
pub trait Process {
    /// How many times to look for a post in a tight loop.
    fn spins(&mut self) -> u32;

    /// After those looks, may suspend for a few rounds of progress, during which no wake-up is needed. Returns whether
    /// `ready` became true.
    async fn poll_briefly(&mut self, _ready: impl Fn() -> bool) -> bool {
        false
    }

    /// Ends once `ready` is true, which only `member` can bring about. It may sleep until [`Process::wake`].
    /// It ends sooner if the process learns by other means that the members disagree on the call.
    async fn wait_until(&mut self, member: usize, ready: impl Fn() -> bool);

    fn wake(&mut self, member: usize);

    /// Backs a range of the segment with memory, before it is first written.
    fn reserve(&mut self, range: Range<usize>) -> Result<(), Stop>;

    /// Writes the left fold of `len` bytes at each of one or more `operands` to `output`.
    ///
    /// # Safety
    /// All are valid for `len` bytes, a whole number of elements. `output` is one of the operands or overlaps none.
    async unsafe fn fold(&mut self, operands: &[*const u8], output: *mut u8, len: usize) -> Result<(), Stop>;
}

/// Runs a future whose process blocks, and so never suspends it.
#[inline(always)]
pub fn run_blocking<T>(future: impl Future<Output = T>) -> T {
    match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => unreachable!("a blocking call was suspended"),
    }
}
