//! Watching a network without disturbing it: notes that the engine never sees, and a count of what it has in flight.

use std::cell::{Cell, RefCell};

/// A note, and the rank at its other end.
type Note = (u32, Vec<u8>);

/// Notes leave and arrive while the engine makes progress.
#[derive(Default)]
pub struct Sideline {
    pub(crate) outgoing: RefCell<Vec<Note>>,
    pub(crate) incoming: RefCell<Vec<Note>>,
    balance: Cell<i64>,
}

impl Sideline {
    pub const LONGEST_NOTE: usize = crate::network::LONGEST_PAYLOAD;

    pub fn send(&self, rank: u32, note: Vec<u8>) {
        assert!(note.len() <= Self::LONGEST_NOTE);
        self.outgoing.borrow_mut().push((rank, note));
    }

    /// All that have come.
    pub fn take(&self) -> Vec<Note> {
        self.incoming.take()
    }

    /// The engine's packets that this rank has sent, less those that it has received, plus its unfinished bulk
    /// transfers. At any one moment, the sum over the job is zero only if nothing is in flight.
    pub fn balance(&self) -> i64 {
        self.balance.get()
    }

    #[inline]
    pub(crate) fn count(&self, change: i64) {
        self.balance.update(|balance| balance + change);
    }
}
