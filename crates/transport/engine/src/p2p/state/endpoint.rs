//! All that this rank keeps about its messages with one peer.

use super::gpu::Cells;
use super::message::{Bytes, Message};
use super::outbox::Outbox;
use super::tuner::PathTuner;
use crate::naming::{Rank, RequestId, Tag};
use rankwire_ring::Header;
use std::collections::HashMap;
use std::time::{Duration, Instant};

#[derive(Default)]
pub(crate) struct Endpoint {
    pub outbox: Outbox,
    pub assembly: Option<Assembly>,
    /// The peer has told this rank to pause.
    pub is_paused: bool,
    /// Short sends whose bodies wait for the pause to end.
    pub held_back: Vec<RequestId>,
    pub placeholders_sent: u32,
    /// The bodies of the peer's placeholders, by serial number.
    pub bodies: HashMap<u32, BodySlot>,
    pub cma: CmaAccess,
    pub offers: Offers,
    pub tuner: PathTuner,
    /// Its candidate is staging through the host, against a mapping of a GPU on which the two ranks take turns.
    pub staging_tuner: Option<Box<PathTuner>>,
    pub cells: Cells,
    pub short_sends_to_stage: u32,
    /// How many claimable copies the peer has been asked for.
    delegations: u32,
}

impl Endpoint {
    /// Numbers a claimable CTS.
    pub fn next_job(&mut self) -> u32 {
        let job = self.delegations;
        self.delegations = job.wrapping_add(1);
        job
    }

    /// Whether a new message may not go straight into the ring.
    #[inline(always)]
    pub fn must_queue(&self) -> bool {
        self.is_paused || self.outbox.has_envelopes()
    }
}

/// An eager message of which more packets are due. No other envelope from its sender comes between them.
pub(crate) enum Assembly {
    Matched {
        request: RequestId,
        at: u64,
    },
    /// For want of a receive, or for one that may not be written yet.
    Buffered {
        envelope: Header,
        bytes: Bytes,
        receive: Option<RequestId>,
    },
}

pub(crate) enum BodySlot {
    Expected,
    Arrived(Message),
    /// By this receive, for a message with this envelope.
    Awaited(RequestId, Rank, Tag),
}

/// This rank's offers to the peer. One is open at a time.
#[derive(Default)]
pub(crate) struct Offers {
    pub latest: Offer,
    /// Of the open one, or else of the next.
    pub number: u32,
    pub answer: Vec<u8>,
    /// How many in a row the peer has taken, or has not.
    pub hits: u8,
    pub misses: u8,
    pub to_skip: u8,
}

#[derive(Clone, Copy, Default)]
pub(crate) enum Offer {
    #[default]
    Over,
    /// It stands this long from the first poll.
    Made(Duration),
    /// Until then.
    Open(Instant),
    Claimed,
    Answered {
        is_done: bool,
    },
}

/// Whether this rank may copy to and from the peer's memory. It is probed once, and a later denial is final too.
#[derive(Clone, Copy, Default)]
pub(crate) enum CmaAccess {
    #[default]
    Untried,
    Allowed {
        pid: u32,
    },
    Denied,
}
