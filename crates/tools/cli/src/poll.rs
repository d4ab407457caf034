//! One turn of an event loop: sleeping until a descriptor is ready or a deadline has come.

use rustix::event::{PollFd, PollFlags, Timespec};
use std::os::fd::BorrowedFd;
use std::time::Instant;

/// Descriptors to wait for, each with a token that says what it is.
pub struct Poll<'a, T> {
    descriptors: Vec<PollFd<'a>>,
    tokens: Vec<T>,
}

impl<'a, T: Copy> Poll<'a, T> {
    pub fn new() -> Self {
        Self { descriptors: Vec::new(), tokens: Vec::new() }
    }

    pub fn add(&mut self, descriptor: BorrowedFd<'a>, event: PollFlags, token: T) {
        self.descriptors.push(PollFd::from_borrowed_fd(descriptor, event));
        self.tokens.push(token);
    }

    /// Sleeps until something is ready or the earliest deadline, and returns what is ready, in the order added.
    pub fn until(mut self, deadlines: impl IntoIterator<Item = Option<Instant>>) -> Vec<T> {
        let left =
            deadlines.into_iter().flatten().min().map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let _ =
            rustix::event::poll(&mut self.descriptors, left.and_then(|left| Timespec::try_from(left).ok()).as_ref());
        let ready = self.descriptors.iter().zip(self.tokens).filter(|(descriptor, _)| !descriptor.revents().is_empty());
        ready.map(|(_, token)| token).collect()
    }
}

/// Whether a deadline is set and has passed.
pub fn is_due(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| deadline <= Instant::now())
}
