//! Learning that a rank on another node is finalizing. Only ranks that wait for long ask or answer.

use crate::notes::Subject;
use rankwire_engine::{Engine, Peer, Result};
use std::collections::HashSet;

/// Each question may open a connection.
const MOST_ASKED: usize = 256;

pub struct Fates {
    question: Subject,
    answer: Subject,
    asked: HashSet<Peer>,
    finalizing: HashSet<Peer>,
}

impl Fates {
    /// `starts` keeps apart the notes of runtimes that follow each other.
    pub fn new(starts: u32) -> Self {
        let [question, answer] = [0, 1].map(|note| Subject::Stall(starts.wrapping_mul(2) + note));
        Self { question, answer, asked: HashSet::new(), finalizing: HashSet::new() }
    }

    /// All that it sent before has arrived, since a pair's messages keep their order.
    pub fn is_finalizing(&self, peer: Peer) -> bool {
        self.finalizing.contains(&peer)
    }

    /// Asks each of `awaited`, once, to say when it finalizes, and answers the same question if `is_ending`.
    pub fn trade(&mut self, engine: &mut Engine, awaited: Vec<Peer>, is_ending: bool) -> Result<()> {
        for peer in awaited {
            if self.asked.len() < MOST_ASKED && self.asked.insert(peer) {
                self.question.send(engine, peer)?;
            }
        }
        while let Some(peer) = self.answer.take(engine)? {
            self.finalizing.insert(peer);
        }
        while is_ending && let Some(peer) = self.question.take(engine)? {
            self.answer.send(engine, peer)?;
        }
        Ok(())
    }
}
