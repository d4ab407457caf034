//! The launcher's part in surveys: it takes the questions, and puts the daemons' answers together.

use super::placement::Placement;
use crate::control::{Assignment, Ticket, ToDaemon};
use crate::daemon::{ClientId, Clients, ClientsReady, Input};
use crate::survey::{HOST_PATIENCE, RankStatus, STACK_PATIENCE, Survey, ThreadStack};
use crate::tree::Children;
use rankwire_pmi::protocol::{LAUNCHER_NODE, Request, socket_name};
use rankwire_runtime::RankState;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

#[derive(Clone, Copy)]
pub enum Asker {
    /// On the launcher's own socket.
    Client(ClientId),
    /// On that of a node's daemon.
    Node(u32, ClientId),
    TimeLimit,
}

struct Open {
    asker: Asker,
    wants_stacks: bool,
    ranks: BTreeMap<u32, RankStatus>,
    /// The nodes that have yet to answer, and the ranks whose stacks have yet to come.
    silent: BTreeSet<u32>,
    owing: BTreeSet<u32>,
    last_heard: Instant,
}

pub struct Surveys<'a> {
    pub clients: Clients,
    placement: &'a Placement,
    blank: Survey,
    open: BTreeMap<Ticket, Open>,
    last: Ticket,
    /// The nodes whose daemons have ended.
    ended: BTreeSet<u32>,
}

impl Open {
    fn deadline(&self) -> Instant {
        match self.wants_stacks {
            _ if self.owing.is_empty() && self.silent.is_empty() => self.last_heard,
            true => self.last_heard + STACK_PATIENCE,
            false => self.last_heard + HOST_PATIENCE,
        }
    }
}

impl<'a> Surveys<'a> {
    pub fn new(job: &Assignment, placement: &'a Placement) -> Self {
        let (clients, blank) = (Clients::new(&socket_name(job.id, LAUNCHER_NODE)), Survey::of(job));
        Self { clients, placement, blank, open: BTreeMap::new(), last: 0, ended: BTreeSet::new() }
    }

    pub fn handle(&mut self, ready: ClientsReady, children: &mut Children) {
        let ClientsReady::Client(id) = ready else { return self.clients.accept() };
        match self.clients.open.get_mut(&id).map(|client| client.read_request()) {
            Some(Input::Request(Ok(Request::Inspect { stacks, .. }), _)) => {
                self.begin(Asker::Client(id), stacks, children)
            }
            Some(Input::Nothing) => {}
            _ => _ = self.clients.open.remove(&id),
        }
    }

    pub fn begin(&mut self, asker: Asker, wants_stacks: bool, children: &mut Children) {
        self.last += 1;
        children.send(&ToDaemon::Survey { ticket: self.last, stacks: wants_stacks });
        let silent = (0..self.placement.nodes.len() as u32).filter(|node| !self.ended.contains(node)).collect();
        let (ranks, owing) = Default::default();
        self.open.insert(self.last, Open { asker, wants_stacks, ranks, silent, owing, last_heard: Instant::now() });
    }

    pub fn add_statuses(&mut self, ticket: Ticket, statuses: Vec<RankStatus>) {
        let Some(open) = self.open.get_mut(&ticket) else { return };
        for status in statuses {
            open.silent.remove(&self.placement.node_of_rank[status.rank as usize]);
            open.owing.extend(open.wants_stacks.then_some(status.rank));
            open.ranks.insert(status.rank, status);
        }
        open.last_heard = Instant::now();
    }

    pub fn add_stacks(&mut self, ticket: Ticket, rank: u32, stacks: Vec<ThreadStack>) {
        let Some(open) = self.open.get_mut(&ticket) else { return };
        open.ranks.entry(rank).and_modify(|status| status.stacks = stacks);
        open.owing.remove(&rank);
        open.last_heard = Instant::now();
    }

    pub fn note_ended(&mut self, node: u32) {
        self.ended.insert(node);
        for open in self.open.values_mut() {
            open.silent.remove(&node);
            open.owing.retain(|&rank| self.placement.node_of_rank[rank as usize] != node);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.open.values().map(Open::deadline).min()
    }

    /// Answers those that are complete or overdue. Returns the time limit's survey, if it is among them.
    pub fn finish(&mut self, children: &mut Children) -> Option<Survey> {
        let is_over = |_: &Ticket, open: &mut Open| open.deadline() <= Instant::now() || children.all_closed();
        let mut for_time_limit = None;
        for (_, open) in Vec::from_iter(self.open.extract_if(.., is_over)) {
            match (open.asker, self.put_together(open)) {
                (Asker::Client(id), survey) => survey.send_to(id, &self.clients),
                (Asker::Node(node, id), survey) => children.send(&ToDaemon::Inspected(node, id, survey.into())),
                (Asker::TimeLimit, survey) => for_time_limit = Some(survey),
            }
        }
        for_time_limit
    }

    fn put_together(&self, Open { mut ranks, silent, owing, .. }: Open) -> Survey {
        for node in self.ended.iter().map(|&node| &self.placement.nodes[node as usize]) {
            for &(rank, _) in &node.ranks {
                let (host, state) = (node.host.clone(), RankState::Finalized);
                ranks.entry(rank).or_insert(RankStatus { rank, host, pid: None, state, stacks: Vec::new() });
            }
        }
        let late: BTreeSet<_> =
            owing.iter().map(|&rank| self.placement.node_of_rank[rank as usize]).chain(silent).collect();
        let hosts: Vec<_> = late.iter().map(|&node| &*self.placement.nodes[node as usize].host).collect();
        let error = (!hosts.is_empty()).then(|| format!("no answer in time from {}", hosts.join(", ")));
        Survey { ranks: ranks.into_values().collect(), error, ..self.blank.clone() }
    }
}
