//! Counting the engine's packets to and from each rank, and telling that rank the counts.
//!
//! A process that exits can destroy bytes that are still on their way. So it ends its use of MPI only once each rank
//! that it has sent to has given an ack for all of it, has stopped receiving, or has exited.

use bytemuck::{Pod, Zeroable};

/// The engine's packets between two ranks, as one of them sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Counts {
    pub sent: u64,
    pub received: u64,
}

/// How often a rank has stopped receiving, at the end of its last session or world, and whether it has started again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct CloseCount(pub u32);

impl CloseCount {
    pub fn count(self) -> u32 {
        self.0.div_ceil(2)
    }

    pub fn is_closed(self) -> bool {
        self.0 % 2 == 1
    }

    pub fn closed(self) -> Self {
        Self(self.0 | 1)
    }

    pub fn reopened(self) -> Self {
        Self(self.0.next_multiple_of(2))
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Ack {
    counts: Counts,
    close_count: CloseCount,
    wants_answer: u32,
}

/// What this rank knows of one other.
#[derive(Clone, Copy, Default)]
pub struct PeerCounters {
    pub counts: Counts,
    /// The launcher says so, or it stopped receiving and then its connection went.
    pub has_exited: bool,
    /// Whether UCX still holds a packet or a message for it.
    pub(crate) is_sending: bool,
    theirs: Ack,
    told: Ack,
    /// How many sent packets it has been asked to confirm.
    asked: u64,
}

impl PeerCounters {
    /// Whether all that was sent is known to have arrived.
    pub fn is_confirmed(&self) -> bool {
        self.theirs.counts.received == self.counts.sent
    }

    /// As it last said. A packet since then means that it has started again.
    pub fn close_count(&self) -> CloseCount {
        let Ack { counts, close_count, .. } = self.theirs;
        if counts.sent == self.counts.received { close_count } else { close_count.reopened() }
    }

    /// An ack, if there is anything new to tell or to ask.
    pub(crate) fn next_ack(&mut self, close_count: CloseCount) -> Option<Ack> {
        let must_ask = !self.is_confirmed() && std::mem::replace(&mut self.asked, self.counts.sent) != self.counts.sent;
        let has_changed = (self.told.counts, self.told.close_count) != (self.counts, close_count);
        (must_ask || has_changed && self.counts != Counts::default()).then(|| self.ack(close_count, must_ask))
    }

    /// Takes the other rank's ack, and gives the answer if it wants one.
    pub(crate) fn receive(&mut self, theirs: Ack, close_count: CloseCount) -> Option<Ack> {
        // Messages that waited for a connection can pass each other.
        let age = |ack: Ack| (ack.counts.sent, ack.counts.received, ack.close_count.0);
        self.theirs = std::cmp::max_by_key(self.theirs, theirs, |&ack| age(ack));
        (theirs.wants_answer != 0).then(|| self.ack(close_count, false))
    }

    fn ack(&mut self, close_count: CloseCount, wants_answer: bool) -> Ack {
        self.told = Ack { counts: self.counts, close_count, wants_answer: wants_answer.into() };
        self.told
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receipt_confirms_what_came_and_a_later_packet_reopens_its_sender() {
        let (mut ours, mut theirs, open) = (PeerCounters::default(), PeerCounters::default(), CloseCount::default());
        (ours.counts.sent, theirs.counts.received) = (2, 2);
        let answer = theirs.receive(ours.next_ack(open.closed()).unwrap(), open).unwrap();
        assert!(!ours.is_confirmed() && ours.receive(answer, open.closed()).is_none() && ours.is_confirmed());
        assert!(ours.next_ack(open.closed()).is_none() && theirs.close_count().is_closed());
        theirs.counts.received += 1;
        assert_eq!((theirs.close_count().is_closed(), theirs.close_count().count()), (false, 1));
    }
}
