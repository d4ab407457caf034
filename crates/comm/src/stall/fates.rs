//! Learning that a rank on another node is finalizing. Only ranks that wait for long ask or answer.
//!
//! A question goes by the sideline, so it ends no rank's stillness. The answer is a message, which overtakes no other.

use super::Topic;
use crate::notes::Subject;
use rankwire_engine::{Engine, Peer, Result};
use rankwire_ucx::{Note, Sideline};
use std::collections::HashSet;
use std::rc::Rc;

/// Each question may open a connection.
const MOST_ASKED: usize = 256;

pub struct Fates {
    sideline: Rc<Sideline>,
    answer: Subject,
    asked: HashSet<Peer>,
    finalizing: HashSet<Peer>,
}

impl Fates {
    /// `starts` keeps apart the answers of runtimes that follow each other.
    pub fn new(sideline: Rc<Sideline>, starts: u32) -> Self {
        Self { sideline, answer: Subject::Finalizing(starts), asked: HashSet::new(), finalizing: HashSet::new() }
    }

    /// If so, all that it sent before has arrived.
    pub fn is_finalizing(&self, peer: Peer) -> bool {
        self.finalizing.contains(&peer)
    }

    /// Asks each of `awaited`, once, to say when it finalizes, and answers the same question if `is_ending`.
    pub fn trade(&mut self, engine: &mut Engine, awaited: Vec<Peer>, is_ending: bool) -> Result<()> {
        for peer in awaited {
            if self.asked.len() < MOST_ASKED && self.asked.insert(peer) {
                self.sideline.send(Note { rank: peer.0, topic: Topic::TellWhenFinalizing as i32, bytes: Vec::new() });
            }
        }
        while let Some(peer) = self.answer.take(engine)? {
            self.finalizing.insert(peer);
        }
        let questions = if is_ending { self.sideline.take(Topic::TellWhenFinalizing as i32) } else { Vec::new() };
        questions.iter().try_for_each(|question| self.answer.send(engine, Peer(question.rank)))
    }
}
