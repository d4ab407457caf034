//! What the ranks of a node share: memory and a barrier for each round of MPI programs, and the job's values.
//!
//! Every node is sent every value that is published, so a rank's first contact with another asks only its own daemon.

use super::clients::{ClientId, Clients};
use crate::control::{ControlChannel, Round, ToLauncher, Update};
use rankwire_engine::Node;
use rankwire_os::memory::SharedFile;
use rankwire_pmi::protocol::{EXITED_KEY, Reply};
use rankwire_runtime::NodeEvent;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::fd::AsFd;

pub struct NodeStore {
    round: Round,
    pub memory: SharedFile,
    /// Whether a rank here has called `MPI_Init`.
    pub has_world: bool,
    node: Option<Node>,
    in_barrier: Vec<ClientId>,
}

impl NodeStore {
    pub fn new(round: Round) -> std::io::Result<Self> {
        Ok(Self {
            round,
            memory: SharedFile::create("rankwire")?,
            has_world: false,
            node: None,
            in_barrier: Vec::new(),
        })
    }

    /// Tells the node's `ranks` ranks of an event of this round, or of all. They report unusable memory themselves.
    pub fn post(&mut self, (event, round): (NodeEvent, Option<Round>), ranks: usize) {
        if round.is_none_or(|round| round == self.round) {
            self.node(ranks).into_iter().for_each(|node| event.post(node));
        }
    }

    /// The shared memory of the node's `ranks` ranks, unless it is unusable.
    pub fn node(&mut self, ranks: usize) -> Option<&Node> {
        let map = || Node::join(self.memory.as_fd().try_clone_to_owned().ok()?.into(), ranks).ok();
        self.node = self.node.take().or_else(map);
        self.node.as_ref()
    }

    /// Puts one of the node's `ranks` ranks in the barrier.
    pub fn arrive(&mut self, id: ClientId, ranks: usize, control: &mut ControlChannel) {
        self.in_barrier.push(id);
        if self.in_barrier.len() == ranks {
            control.send(&ToLauncher::Arrived(self.round));
        }
    }

    pub fn release(&mut self, clients: &Clients) {
        self.in_barrier.drain(..).for_each(|id| clients.reply(id, &Reply::Barrier, None));
    }
}

#[derive(Default)]
pub struct Values {
    rounds: BTreeMap<Round, HashMap<String, String>>,
    ended: HashSet<(u32, Option<Round>)>,
    unsent: Vec<(Round, String, String)>,
}

impl Values {
    pub fn put(&mut self, round: Round, key: String, value: String) {
        self.unsent.push((round, key.clone(), value.clone()));
        self.rounds.entry(round).or_default().insert(key, value);
    }

    pub fn publish(&mut self, control: &mut ControlChannel) {
        if !self.unsent.is_empty() {
            control.send(&ToLauncher::Published(std::mem::take(&mut self.unsent)));
        }
    }

    pub fn learn(&mut self, Update { values, ended }: Update) {
        values.into_iter().for_each(|(round, key, value)| _ = self.rounds.entry(round).or_default().insert(key, value));
        self.ended.extend(ended);
    }

    pub fn get(&self, round: Round, key: &str) -> Option<&str> {
        match key.strip_prefix(EXITED_KEY).and_then(|rank| rank.parse().ok()) {
            Some(rank) => [None, Some(round)].iter().any(|&round| self.ended.contains(&(rank, round))).then_some("yes"),
            None => self.rounds.get(&round)?.get(key).map(String::as_str),
        }
    }

    pub fn forget_before(&mut self, round: Round) {
        self.rounds = self.rounds.split_off(&round);
    }
}
