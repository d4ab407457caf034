//! Finding that every node is still at once, though nodes share neither desks nor a clock.
//!
//! Rank 0 asks the first rank of each node, which answers once its node has been still until after the question. If two
//! rounds in a row get the same start from every node, all were still when the second began, and their balances say
//! whether anything was in flight then. Questions and answers go by the sideline, so they end no rank's stillness.

use super::Topic;
use super::notice::{Notice, Standing, now, shared_span};
use super::report::{MOST_LINES, node_lines};
use bytemuck::{Pod, Zeroable};
use rankwire_engine::{Engine, Peer};
use rankwire_ucx::{Note, Sideline};
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

/// Shorter waits open no connection for a census.
const STILL_FOR: Duration = Duration::from_secs(2);
const TAKER: Peer = Peer(0);

/// A still node's answer. Its ranks' lines follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tally {
    /// In nanoseconds, by the node's own clock.
    since: u64,
    length: u64,
    balance: i64,
    unsure: u64,
}

/// By the first rank of each node.
type Round = BTreeMap<u32, (Tally, String)>;

/// A moment at which every rank of the job was waiting.
pub struct Standstill {
    /// No rank was unsure, and nothing was in flight.
    pub is_final: bool,
    /// That of the node which had been still for the least time.
    pub length: Duration,
    pub lines: String,
}

pub struct Census {
    sideline: Rc<Sideline>,
    /// When the question came that this node has yet to answer.
    asked_at: Option<Duration>,
    /// At rank 0: how many nodes were asked, or 0 between rounds.
    nodes: usize,
    round: Round,
    last_round: Round,
}

impl Census {
    pub fn new(sideline: Rc<Sideline>) -> Self {
        Self { sideline, asked_at: None, nodes: 0, round: Round::new(), last_round: Round::new() }
    }

    pub fn balance(&self) -> i64 {
        self.sideline.balance()
    }

    /// Does this rank's part, given its node's notices. Only rank 0 ever learns the result.
    pub fn advance(&mut self, engine: &Engine, notices: &[Notice]) -> Option<Standstill> {
        if !self.sideline.take(Topic::TellWhenStill as i32).is_empty() {
            self.asked_at = Some(now());
        }
        self.round.extend(self.sideline.take(Topic::Still as i32).into_iter().filter_map(|note| {
            let (tally, lines) = note.bytes.split_at_checked(size_of::<Tally>())?;
            Some((note.rank, (bytemuck::pod_read_unaligned(tally), String::from_utf8_lossy(lines).into())))
        }));
        let span = shared_span(notices).filter(|span| span.end >= span.start + STILL_FOR)?;
        if self.asked_at.take_if(|&mut asked_at| asked_at <= span.end).is_some() {
            let tally = Tally {
                since: span.start.as_nanos() as u64,
                length: (span.end - span.start).as_nanos() as u64,
                balance: notices.iter().map(|notice| notice.balance).sum(),
                unsure: notices.iter().filter(|notice| notice.standing == Standing::Unsure).count() as u64,
            };
            self.answer(engine, tally);
        }
        if engine.me() != TAKER || self.round.len() < self.nodes {
            return None;
        }
        let standstill = standstill(&self.last_round, &self.round);
        self.last_round = std::mem::take(&mut self.round);
        self.ask(engine);
        standstill
    }

    fn answer(&mut self, engine: &Engine, tally: Tally) {
        let lines = node_lines(engine);
        if engine.me() == TAKER {
            self.round.insert(TAKER.0, (tally, lines));
        } else {
            let lines = &lines[..lines.floor_char_boundary(Sideline::LONGEST_NOTE - size_of::<Tally>())];
            let bytes = [bytemuck::bytes_of(&tally), lines.as_bytes()].concat();
            self.sideline.send(Note { rank: TAKER.0, topic: Topic::Still as i32, bytes });
        }
    }

    fn ask(&mut self, engine: &Engine) {
        let mut nodes = HashSet::from([engine.node_of(TAKER)]);
        for Peer(rank) in engine.world().peers().filter(|&peer| nodes.insert(engine.node_of(peer))) {
            self.sideline.send(Note { rank, topic: Topic::TellWhenStill as i32, bytes: Vec::new() });
        }
        (self.nodes, self.asked_at) = (nodes.len(), Some(now()));
    }
}

fn standstill(first: &Round, second: &Round) -> Option<Standstill> {
    let starts = |round: &Round| round.values().map(|(tally, _)| tally.since).collect::<Vec<_>>();
    let tallies = || second.values().map(|(tally, _)| tally);
    let length = tallies().map(|tally| tally.length).min().filter(|_| starts(first) == starts(second))?;
    let is_final = tallies().all(|tally| tally.unsure == 0) && tallies().map(|tally| tally.balance).sum::<i64>() == 0;
    let mut all = second.values().flat_map(|(_, lines)| lines.lines());
    let mut lines: String = all.by_ref().take(MOST_LINES).flat_map(|line| [line, "\n"]).collect();
    if all.next().is_some() {
        lines += "  and more ranks, which `rankwire status` lists on each host\n";
    }
    Some(Standstill { is_final, length: Duration::from_nanos(length), lines })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node's start and balance.
    fn round(nodes: [(u64, i64); 2]) -> Round {
        (0..).zip(nodes.map(|(since, balance)| (Tally { since, balance, ..Tally::zeroed() }, String::new()))).collect()
    }

    #[test]
    fn a_standstill_is_final_only_if_no_node_stirred_and_nothing_is_in_flight() {
        let is_final = |first, second| standstill(&round(first), &round(second)).map(|found| found.is_final);
        assert_eq!(is_final([(5, 3), (9, -3)], [(5, 3), (9, -3)]), Some(true));
        assert_eq!(is_final([(5, 3), (9, -2)], [(5, 3), (9, -2)]), Some(false));
        assert_eq!(is_final([(5, 3), (9, -2)], [(5, 3), (12, -3)]), None);
    }
}
