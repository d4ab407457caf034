//! Watching a network without disturbing it: notes that the engine never sees, and a count of what it has in flight.

use std::cell::{Cell, RefCell};

pub struct Note {
    /// The rank at the other end.
    pub rank: u32,
    pub topic: i32,
    pub bytes: Vec<u8>,
}

/// Notes leave and arrive while the engine makes progress.
#[derive(Default)]
pub struct Sideline {
    pub(crate) outgoing: RefCell<Vec<Note>>,
    pub(crate) incoming: RefCell<Vec<Note>>,
    balance: Cell<i64>,
}

impl Sideline {
    pub const LONGEST_NOTE: usize = crate::network::LONGEST_PAYLOAD;

    pub fn send(&self, note: Note) {
        assert!(note.bytes.len() <= Self::LONGEST_NOTE);
        self.outgoing.borrow_mut().push(note);
    }

    /// All that have come on this topic.
    pub fn take(&self, topic: i32) -> Vec<Note> {
        self.incoming.borrow_mut().extract_if(.., |note| note.topic == topic).collect()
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
