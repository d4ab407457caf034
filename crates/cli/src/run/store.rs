//! The job-wide half of PMI: barriers among nodes, the values that they publish, and who has started MPI.

use crate::link::Round;
use std::collections::HashMap;

#[derive(Default)]
pub struct Store {
    values: HashMap<(Round, String), String>,
    arrived: HashMap<Round, usize>,
    /// The latest round that any rank has joined, and the fewest rounds that a rank has exited after, with those ranks.
    furthest: Option<(Round, u32)>,
    shortest: Option<(Round, u32)>,
}

impl Store {
    /// Counts a node into a barrier. Returns whether it was the last of `nodes`.
    pub fn arrive(&mut self, round: Round, values: Vec<(String, String)>, nodes: usize) -> bool {
        self.values.extend(values.into_iter().map(|(key, value)| ((round, key), value)));
        let arrived = self.arrived.entry(round).or_default();
        *arrived = (*arrived + 1) % nodes;
        *arrived == 0
    }

    pub fn get(&self, round: Round, key: &str) -> Option<String> {
        self.values.get(&(round, key.into())).cloned()
    }

    pub fn joined(&mut self, rank: u32, round: Round) {
        self.furthest = self.furthest.max(Some((round, rank)));
    }

    pub fn exited(&mut self, rank: u32, rounds: Round) {
        self.shortest = self.shortest.into_iter().chain([(rounds, rank)]).min();
    }

    /// A rank that exited without joining a round, the rank that has joined it and so would wait for ever, and the round.
    pub fn deserter(&self) -> Option<(u32, u32, Round)> {
        let ((latest, waiting), (rounds, gone)) = self.furthest.zip(self.shortest)?;
        (rounds <= latest).then_some((gone, waiting, rounds))
    }
}
