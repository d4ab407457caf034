//! Point-to-point messages.
//!
//! A short message goes *eagerly*: its bytes follow its envelope, and the receiver holds them if no receive is
//! posted. A long or synchronous one is *offered*; once matched, the receiver picks how its bytes move.

#[allow(unsafe_code)]
mod arrive;
mod cancel;
mod completion;
mod contexts;
mod credit;
mod device;
mod evidence;
mod line;
mod matching;
mod message;
#[allow(unsafe_code)]
mod outbox;
mod pacesetter;
#[allow(unsafe_code)]
mod receive;
mod rendezvous;
mod request;
#[allow(unsafe_code)]
mod send;
#[allow(unsafe_code)]
mod single_copy;
mod wire;

pub use completion::Activity;
pub use message::Message;
pub use receive::Attempt;
pub use request::{Completion, RequestId, Status};
pub use send::Mode;

use crate::memory::Stopover;
use crate::naming::Peer;
use crate::transport::PerPeer;

/// All that this rank keeps about its exchange with one peer.
#[derive(Default)]
pub(crate) struct Conversation {
    outbox: outbox::Outbox,
    assembly: Option<arrive::Assembly>,
    credit: credit::PeerCredit,
    reach: single_copy::Reach,
    evidence: evidence::Evidence,
    relay: device::Relay,
    /// How many GPU copies have been delegated to the peer.
    delegations: u32,
}

#[derive(Default)]
pub(crate) struct State {
    requests: request::Requests,
    contexts: contexts::Contexts,
    conversations: PerPeer<Conversation>,
    /// Peers whose outbox holds something.
    busy: Vec<Peer>,
    load: rendezvous::Load,
    stopover: Stopover,
    credit: credit::Credit,
    device: device::Work,
}

impl State {
    /// Whether only an arriving packet can make anything happen.
    #[inline(always)]
    pub fn is_passive(&self) -> bool {
        self.busy.is_empty() && self.device.is_empty()
    }

    pub fn uses_gpu_now(&self) -> bool {
        let staging = |&peer| self.conversations.get(peer).is_some_and(|talk| talk.outbox.waits_for_gpu());
        !self.device.is_empty() || self.busy.iter().any(staging)
    }

    pub fn busy_peers(&self) -> &[Peer] {
        &self.busy
    }
}
