//! Stalls across nodes, where notices cannot be read. Only ranks that wait for long ask or answer, with empty notes.

use super::notice::{Notice, Standing, now};
use crate::notes::Subject;
use rankwire_engine::{Engine, Peer, Result};
use std::collections::HashSet;
use std::time::Duration;

/// Each question may open a connection.
const MOST_ASKED: usize = 256;
/// How long a node has been still when it says so.
const STILL_FOR: Duration = Duration::from_secs(2);
/// Answers that all come this soon speak of times that overlap.
const LONGEST_ROUND: Duration = Duration::from_millis(3500);
/// Rank 0 has not been waiting throughout a round if it pauses for this long.
const LONGEST_PAUSE: Duration = Duration::from_millis(700);

#[derive(Clone, Copy)]
enum Note {
    TellWhenFinalizing,
    Finalizing,
    /// From rank 0 to the first rank of each other node.
    TellWhenStill,
    Still,
    /// All nodes were still at once.
    Report,
}

/// Rank 0's question to every node.
struct Round {
    unanswered: usize,
    /// When it was asked and last looked at, as long as rank 0 has waited ever since.
    times: Option<(Duration, Duration)>,
}

pub struct OtherNodes {
    /// Keeps apart the notes of runtimes that follow each other.
    first_subject: u32,
    asked: HashSet<Peer>,
    finalizing: HashSet<Peer>,
    round: Option<Round>,
    has_reported: bool,
}

impl OtherNodes {
    pub fn new(starts: u32) -> Self {
        Self {
            first_subject: starts.wrapping_mul(8),
            asked: HashSet::new(),
            finalizing: HashSet::new(),
            round: None,
            has_reported: false,
        }
    }

    fn subject(&self, note: Note) -> Subject {
        Subject::Stall(self.first_subject + note as u32)
    }

    fn send(&self, engine: &mut Engine, to: Peer, note: Note) -> Result<()> {
        self.subject(note).send(engine, to)
    }

    /// Takes every such note that has come, and returns the senders.
    fn take(&self, engine: &mut Engine, note: Note) -> Result<Vec<Peer>> {
        std::iter::from_fn(|| self.subject(note).take(engine).transpose()).collect()
    }

    fn answer(&self, engine: &mut Engine, question: Note, answer: Note) -> Result<()> {
        self.take(engine, question)?.into_iter().try_for_each(|peer| self.send(engine, peer, answer))
    }

    /// All that it sent before has arrived, since a pair's messages keep their order.
    pub fn is_finalizing(&self, peer: Peer) -> bool {
        self.finalizing.contains(&peer)
    }

    /// Asks each of `awaited`, once, to say when it finalizes, and answers the same question if `is_ending`.
    pub fn trade_fates(&mut self, engine: &mut Engine, awaited: Vec<Peer>, is_ending: bool) -> Result<()> {
        for peer in awaited {
            if self.asked.len() < MOST_ASKED && self.asked.insert(peer) {
                self.send(engine, peer, Note::TellWhenFinalizing)?;
            }
        }
        self.finalizing.extend(self.take(engine, Note::Finalizing)?);
        if is_ending { self.answer(engine, Note::TellWhenFinalizing, Note::Finalizing) } else { Ok(()) }
    }

    /// Whether all nodes have been found still at once, so that this rank should report its own.
    pub fn are_all_still(&mut self, engine: &mut Engine, stillness: Duration) -> Result<bool> {
        if engine.me() != Peer(0) {
            if stillness >= STILL_FOR {
                self.answer(engine, Note::TellWhenStill, Note::Still)?;
            }
            return Ok(!self.take(engine, Note::Report)?.is_empty());
        }
        let Some(Round { unanswered, times }) = self.round.take() else {
            if stillness >= STILL_FOR && !self.has_reported {
                let unanswered = self.tell_nodes(engine, Note::TellWhenStill)?;
                self.round = Some(Round { unanswered, times: Some((now(), now())) });
            }
            return Ok(false);
        };
        let unanswered = unanswered.saturating_sub(self.take(engine, Note::Still)?.len());
        let is_fresh = |&(asked, seen): &_| now() < asked + LONGEST_ROUND && now() < seen + LONGEST_PAUSE;
        let times = times.filter(is_fresh).filter(|&(asked, _)| neighbours_still_since(engine, asked));
        if unanswered != 0 {
            self.round = Some(Round { unanswered, times: times.map(|(asked, _)| (asked, now())) });
        } else if times.is_some() {
            self.has_reported = self.tell_nodes(engine, Note::Report)? != 0;
        }
        Ok(self.has_reported)
    }

    /// Returns the number of other nodes.
    fn tell_nodes(&self, engine: &mut Engine, note: Note) -> Result<usize> {
        let mut nodes = HashSet::from([engine.node_of(engine.me())]);
        let heads: Vec<_> = engine.world().peers().filter(|&peer| nodes.insert(engine.node_of(peer))).collect();
        heads.iter().try_for_each(|&head| self.send(engine, head, note)).map(|()| heads.len())
    }
}

/// The answers disturb only the rank that asked.
fn neighbours_still_since(engine: &Engine, time: Duration) -> bool {
    let mut notices = engine.node().desks().skip(1).map(Notice::at);
    notices.all(|notice| notice.standing != Standing::Running && notice.since <= time)
}
