//! Distributed termination detection: finding that all nodes are quiet at once, though they share no memory or clock.
//!
//! In each wave, rank 0 asks the first rank of each node, which answers once its node has been quiet until after the
//! question. If two waves in a row get the same start of the quiet period from every node, all were quiet when the second
//! began, and their counts say whether anything was in flight then. It all goes out of band, so it disturbs no rank.

use super::report::{MOST_LINES, node_lines};
use super::wait_state::{Outlook, WaitState, now, shared_span};
use bytemuck::{Pod, Zeroable};
use rankwire_engine::{Engine, Peer};
use rankwire_net::{OobMessage, OutOfBand};
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

/// Shorter waits open no connection for this.
const QUIET_FOR: Duration = Duration::from_secs(2);
const COORDINATOR: Peer = Peer(0);
/// Out-of-band topics. `finalize_query` has 0 and 1.
const QUESTION: i32 = 2;
const ANSWER: i32 = 3;

/// A quiet node's answer. Its ranks' lines follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct NodeAnswer {
    /// In nanoseconds, by the node's own clock.
    since: u64,
    length: u64,
    in_flight: i64,
    unsure: u64,
}

/// By the first rank of each node.
type Wave = BTreeMap<u32, (NodeAnswer, String)>;

/// A moment at which every rank of the job was waiting.
pub struct Quiescence {
    /// No rank was unsure, and nothing was in flight.
    pub is_final: bool,
    /// That of the node which had been quiet for the least time.
    pub length: Duration,
    pub lines: String,
}

pub struct TerminationDetector {
    oob: Rc<OutOfBand>,
    /// When the question came that this node has yet to answer.
    asked_at: Option<Duration>,
    /// At rank 0: how many nodes were asked, or 0 between waves.
    nodes: usize,
    wave: Wave,
    last_wave: Wave,
}

impl TerminationDetector {
    pub fn new(oob: Rc<OutOfBand>) -> Self {
        Self { oob, asked_at: None, nodes: 0, wave: Wave::new(), last_wave: Wave::new() }
    }

    /// Does this rank's part, given its node's wait states if all are quiet. Only rank 0 ever learns the result.
    pub fn advance(&mut self, engine: &Engine, states: Option<&[WaitState]>) -> Option<Quiescence> {
        if !self.oob.take(QUESTION).is_empty() {
            self.asked_at = Some(now());
        }
        self.wave.extend(self.oob.take(ANSWER).into_iter().filter_map(|message| {
            let (answer, lines) = message.bytes.split_at_checked(size_of::<NodeAnswer>())?;
            Some((message.rank, (bytemuck::pod_read_unaligned(answer), String::from_utf8_lossy(lines).into())))
        }));
        let states = states?;
        let span = shared_span(states).filter(|span| span.end >= span.start + QUIET_FOR)?;
        if self.asked_at.take_if(|&mut asked_at| asked_at <= span.end).is_some() {
            let answer = NodeAnswer {
                since: span.start.as_nanos() as u64,
                length: (span.end - span.start).as_nanos() as u64,
                in_flight: states.iter().map(|wait_state| wait_state.in_flight).sum(),
                unsure: states.iter().filter(|wait_state| wait_state.outlook == Outlook::Unsure).count() as u64,
            };
            self.reply(engine, answer);
        }
        if engine.me() != COORDINATOR || self.wave.len() < self.nodes {
            return None;
        }
        let quiescence = quiescence(&self.last_wave, &self.wave);
        self.last_wave = std::mem::take(&mut self.wave);
        self.ask(engine);
        quiescence
    }

    fn reply(&mut self, engine: &Engine, answer: NodeAnswer) {
        let lines = node_lines(engine);
        if engine.me() == COORDINATOR {
            self.wave.insert(COORDINATOR.0, (answer, lines));
        } else {
            let lines = &lines[..lines.floor_char_boundary(OutOfBand::LONGEST_MESSAGE - size_of::<NodeAnswer>())];
            let bytes = [bytemuck::bytes_of(&answer), lines.as_bytes()].concat();
            self.oob.send(OobMessage { rank: COORDINATOR.0, topic: ANSWER, bytes });
        }
    }

    fn ask(&mut self, engine: &Engine) {
        let mut nodes = HashSet::from([engine.transport.node_of(COORDINATOR)]);
        for Peer(rank) in engine.transport.world().peers().filter(|&peer| nodes.insert(engine.transport.node_of(peer)))
        {
            self.oob.send(OobMessage { rank, topic: QUESTION, bytes: Vec::new() });
        }
        (self.nodes, self.asked_at) = (nodes.len(), Some(now()));
    }
}

fn quiescence(first: &Wave, second: &Wave) -> Option<Quiescence> {
    let starts = |wave: &Wave| wave.values().map(|(answer, _)| answer.since).collect::<Vec<_>>();
    let answers = || second.values().map(|(answer, _)| answer);
    let length = answers().map(|answer| answer.length).min().filter(|_| starts(first) == starts(second))?;
    let is_final =
        answers().all(|answer| answer.unsure == 0) && answers().map(|answer| answer.in_flight).sum::<i64>() == 0;
    let mut all = second.values().flat_map(|(_, lines)| lines.lines());
    let mut lines: String = all.by_ref().take(MOST_LINES).flat_map(|line| [line, "\n"]).collect();
    if all.next().is_some() {
        lines += "  and more ranks, which `rankwire status` lists\n";
    }
    Some(Quiescence { is_final, length: Duration::from_nanos(length), lines })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node's start and packets in flight.
    fn wave(nodes: [(u64, i64); 2]) -> Wave {
        (0..)
            .zip(
                nodes
                    .map(|(since, in_flight)| (NodeAnswer { since, in_flight, ..NodeAnswer::zeroed() }, String::new())),
            )
            .collect()
    }

    #[test]
    fn quiescence_is_final_only_if_no_node_was_active_and_nothing_is_in_flight() {
        let is_final = |first, second| quiescence(&wave(first), &wave(second)).map(|found| found.is_final);
        assert_eq!(is_final([(5, 3), (9, -3)], [(5, 3), (9, -3)]), Some(true));
        assert_eq!(is_final([(5, 3), (9, -2)], [(5, 3), (9, -2)]), Some(false));
        assert_eq!(is_final([(5, 3), (9, -2)], [(5, 3), (12, -3)]), None);
    }
}
