//! The job-wide half of PMI: barriers among nodes, what they have yet to be told, and who has started MPI.

use crate::control::{Round, Update};
use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub struct JobStore {
    /// It is sent to all nodes once in each turn of the event loop.
    pub update: Update,
    arrived: HashMap<Round, usize>,
    /// The rounds in which any rank has ended. No round stands for all.
    pub rounds_with_ended: HashSet<Option<Round>>,
    /// The latest round that any rank has joined, and the fewest rounds that a rank has exited after, with those ranks.
    furthest: Option<(Round, u32)>,
    shortest: Option<(Round, u32)>,
}

impl JobStore {
    /// Counts a node into a barrier. Returns whether it was the last of `nodes`.
    pub fn arrive(&mut self, round: Round, nodes: usize) -> bool {
        let arrived = self.arrived.entry(round).or_default();
        *arrived = (*arrived + 1) % nodes;
        *arrived == 0
    }

    /// Returns whether it was the round's first.
    pub fn note_ended(&mut self, rank: u32, round: Option<Round>) -> bool {
        self.update.ended.push((rank, round));
        self.rounds_with_ended.insert(round)
    }

    pub fn joined(&mut self, rank: u32, round: Round) {
        self.furthest = self.furthest.max(Some((round, rank)));
    }

    pub fn exited(&mut self, rank: u32, rounds: Round) {
        self.shortest = self.shortest.into_iter().chain([(rounds, rank)]).min();
    }

    /// A rank that exited without joining a round, the rank that has joined it and so would wait for ever, and the round.
    pub fn exited_before_init(&self) -> Option<(u32, u32, Round)> {
        let ((latest, waiting), (rounds, gone)) = self.furthest.zip(self.shortest)?;
        (rounds <= latest).then_some((gone, waiting, rounds))
    }
}
