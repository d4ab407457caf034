//! What point-to-point messages keep between calls. Nothing here sends a packet or knows the engine.

pub mod contexts;
pub mod endpoint;
mod fifo;
pub mod gpu;
pub mod matching;
pub mod message;
pub mod outbox;
pub mod request;
pub mod requests;
pub mod tuner;

use crate::memory::{SharedAddress, SharedMemory};
use crate::naming::{Peer, RequestId};
use crate::transport::PerPeer;
use std::collections::{HashMap, VecDeque};
use std::time::Instant;

#[derive(Default)]
pub(crate) struct State {
    pub contexts: contexts::Contexts,
    pub endpoints: PerPeer<endpoint::Endpoint>,
    /// Peers whose outbox holds something.
    pub busy: Vec<Peer>,
    /// The copies of host messages that this rank may still claim back from their senders, oldest first.
    pub claimable: VecDeque<(u32, outbox::CmaCopy)>,
    /// Other ranks' allocations that have held send buffers.
    pub shared_buffers: HashMap<SharedAddress, SharedMemory>,
    pub load: Load,
    pub credit: Credit,
    pub gpu: gpu::GpuWork,
    /// What does the work of peers' offers.
    pub performer: Option<unsafe fn(&[u8], *mut u8) -> bool>,
    pub expecting_offers: u32,
}

impl State {
    /// Whether only an arriving packet can make anything happen.
    #[inline(always)]
    pub fn is_passive(&self) -> bool {
        self.busy.is_empty() && self.gpu.is_empty()
    }

    pub fn waits_for_gpu(&self) -> bool {
        let is_staging = |&peer| self.endpoints.get(peer).is_some_and(|endpoint| endpoint.outbox.waits_for_gpu());
        !self.gpu.is_empty() || self.busy.iter().any(is_staging)
    }

    /// The outbox for `peer`, which progress will now visit.
    pub fn outbox(&mut self, peer: Peer) -> &mut outbox::Outbox {
        let outbox = &mut self.endpoints.entry(peer).outbox;
        if !std::mem::replace(&mut outbox.is_listed, true) {
            self.busy.push(peer);
        }
        outbox
    }
}

/// What else this rank is moving, as far as the latest RTS each way shows.
#[derive(Default)]
pub(crate) struct Load {
    pub last_send: Option<RequestId>,
    pub last_receive: Option<RequestId>,
    /// The receive that one call started together with `last_send`.
    pub paired: Option<RequestId>,
    /// The bytes accepted since a moment when none were in flight. Together they may exceed the cache.
    pub incoming: u64,
    /// Whether they are all that this rank moves, and fit `one_way_room`.
    pub stays_cached: bool,
    /// Set while a call that should return at once accepts a message.
    pub leaves_copy_to_sender: bool,
}

impl Load {
    /// How many bytes compete for the cache while a rendezvous message of `len` arrives.
    #[inline(always)]
    pub fn volume(&self, len: u64) -> u64 {
        if self.stays_cached { 0 } else { self.incoming.max(len) }
    }

    /// Whether this rank has a long message of its own under way, or had one in a send-and-receive that has not ended.
    ///
    /// The second case keeps every round of an exchange on one path, even one in which the peer is late. A change of
    /// path moves the buffers to another core's cache, which would make the peer late in the next round too.
    pub fn is_exchanging(&self, requests: &mut requests::Requests) -> bool {
        [self.last_send, self.paired].into_iter().flatten().any(|id| requests.pending(id).is_some())
    }
}

/// The receiver's side of flow control.
#[derive(Default)]
pub(crate) struct Credit {
    /// The bytes of unexpected messages.
    pub held: u64,
    /// Granted on top of the setting, until the backlog has gone.
    pub extra: u64,
    pub paused: Vec<Peer>,
    /// When `held` was first seen not to fall, and its value then.
    pub stuck: Option<(Instant, u64)>,
}
