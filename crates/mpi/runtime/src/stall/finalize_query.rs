//! Learning that a rank on another node is in `MPI_Finalize`. Only ranks that wait for long ask or answer.
//!
//! Both go out of band, so they disturb no rank. An answer gives the counts of packets between the two, and
//! holds only while those stay the same: a cancel, or a request to a window, can still make that rank send.

use rankwire_engine::Peer;
use rankwire_net::{Counts, OobMessage, OutOfBand};
use std::collections::HashMap;
use std::rc::Rc;

/// Each question may open a connection.
pub const MOST_ASKED: usize = 256;
/// Out-of-band topics.
const QUESTION: i32 = 0;
const ANSWER: i32 = 1;

pub struct FinalizeQuery {
    oob: Rc<OutOfBand>,
    /// Those asked, with the counts that this rank must have for their answer to hold.
    answers: HashMap<Peer, Option<Counts>>,
}

impl FinalizeQuery {
    pub fn new(oob: Rc<OutOfBand>) -> Self {
        Self { oob, answers: HashMap::new() }
    }

    /// If so, all that it sent has arrived, and it has seen all that it was sent.
    pub fn is_finalizing(&self, peer: Peer) -> bool {
        self.answers.get(&peer) == Some(&Some(self.oob.counters(peer.0).counts))
    }

    pub fn has_exited(&self, peer: Peer) -> bool {
        self.oob.counters(peer.0).has_exited
    }

    /// Asks each of `awaited` to say when it finalizes, and answers the same question if `is_finalizing`.
    pub fn exchange(&mut self, awaited: &[Peer], is_finalizing: bool) {
        for OobMessage { rank, bytes, .. } in self.oob.take(ANSWER) {
            let mirrored = |Counts { sent, received }| Counts { sent: received, received: sent };
            self.answers.insert(Peer(rank), bytemuck::try_pod_read_unaligned(&bytes).ok().map(mirrored));
        }
        for &peer in awaited {
            let must_ask = match self.answers.get(&peer) {
                None => self.answers.len() < MOST_ASKED,
                Some(answer) => answer.is_some() && !self.is_finalizing(peer),
            };
            if must_ask {
                self.answers.insert(peer, None);
                self.oob.send(OobMessage { rank: peer.0, topic: QUESTION, bytes: Vec::new() });
            }
        }
        let questions = if is_finalizing { self.oob.take(QUESTION) } else { Vec::new() };
        for OobMessage { rank, .. } in questions {
            let bytes = bytemuck::bytes_of(&self.oob.counters(rank).counts).into();
            self.oob.send(OobMessage { rank, topic: ANSWER, bytes });
        }
    }
}
