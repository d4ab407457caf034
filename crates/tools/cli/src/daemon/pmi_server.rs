//! The node's PMI server: which process is each rank's MPI program at present, and the answers to its requests.

use super::clients::{ClientId, Clients, Input, Ready};
use super::ranks::MpiState;
use super::stacks::{self, Stacks};
use super::store::{NodeStore, Values};
use crate::control::{Assignment, ControlChannel, Lessee, Round, ToLauncher};
use crate::survey::{RankStatus, ThreadStack};
use rankwire_os::memory::SharedFile;
use rankwire_os::process::peer_process;
use rankwire_pmi::protocol::{HOST_KEY, JobInfo, Reply, Request, Usage, socket_name};
use rankwire_pmi::{Cause, exit_code, mapping, process_tree};
use rankwire_runtime::{NodeEvent, RankState, rank_states};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

/// When an MPI program's socket closes early, its rank's exit usually follows and says why. A wrapper script that
/// carries on instead gets the first of these; a process that is slow to give back its memory, the second.
const WRAPPER_GRACE: Duration = Duration::from_millis(250);
const EXIT_GRACE: Duration = Duration::from_secs(5);

/// Something that a rank did which ends the job.
pub struct RankFault {
    pub index: usize,
    pub code: u8,
    pub what: String,
    pub abort: Option<Cause>,
}

/// A question from `rankwire status`.
pub struct Inspection {
    pub client: ClientId,
    pub whole: bool,
    pub stacks: bool,
}

#[derive(Default)]
struct LocalRank {
    pid: u32,
    inherited: ClientId,
    state: MpiState,
    /// How many MPI programs it has started.
    rounds: Round,
    /// The latest one's connection, and its process if that is known.
    program: Option<(ClientId, Option<u32>)>,
    vanished: Option<Instant>,
    has_exited: bool,
}

pub struct PmiServer<'a> {
    assignment: &'a Assignment,
    pub clients: Clients,
    members: Vec<LocalRank>,
    stores: BTreeMap<Round, NodeStore>,
    pub values: Values,
    /// The clients that hold slots.
    lessees: HashSet<ClientId>,
    /// Whether descriptors are too few to keep a rank's inherited socket once it has its own.
    is_short_of_files: bool,
    pub faults: Vec<RankFault>,
    /// The first rank to join as MPICH does, which our library never does.
    pub first_foreign: Option<usize>,
    /// The files in which ranks keep their profiles.
    pub profiles: Vec<SharedFile>,
    pub stacks: Stacks,
    pub inspections: Vec<Inspection>,
    /// Ranks that have ended and that nobody has been told of: a whole process, or its program of one round.
    unannounced: Vec<(usize, Option<Round>)>,
    /// Kept for rounds that have yet to begin, each with its round unless it concerns all.
    events: Vec<(NodeEvent, Option<Round>)>,
}

impl<'a> PmiServer<'a> {
    pub fn new(assignment: &'a Assignment, open_files: u64) -> Self {
        let clients = Clients::new(&socket_name(assignment.id, assignment.node));
        let is_short_of_files = open_files < 4 * assignment.ranks.len() as u64 + 64;
        Self {
            assignment,
            clients,
            members: Vec::new(),
            stores: BTreeMap::new(),
            values: Values::default(),
            lessees: HashSet::new(),
            is_short_of_files,
            faults: Vec::new(),
            first_foreign: None,
            profiles: Vec::new(),
            stacks: Stacks::default(),
            inspections: Vec::new(),
            unannounced: Vec::new(),
            events: Vec::new(),
        }
    }

    /// Adds the next local rank.
    pub fn add(&mut self, pid: u32, socket: UnixStream) {
        let inherited = self.clients.add(socket, Some(self.members.len()));
        self.members.push(LocalRank { pid, inherited, ..LocalRank::default() });
    }

    pub fn has_any_joined(&self) -> bool {
        self.members.iter().any(|member| member.rounds > 0)
    }

    /// The process that is running MPI for a rank, which may be below a wrapper.
    pub fn program_process(&self, index: usize) -> u32 {
        let member = &self.members[index];
        let running = member.program.filter(|(client, _)| self.clients.open.contains_key(client));
        running.and_then(|(_, pid)| pid).unwrap_or(member.pid)
    }

    /// The process of a rank that has been started, until it ends.
    fn live_process(&self, index: usize) -> Option<u32> {
        let (member, process) = (self.members.get(index)?, self.program_process(index));
        Some(process).filter(|&process| !member.has_exited || process != member.pid)
    }

    /// What the node's ranks are doing, by the latest program that any of them has started.
    pub fn statuses(&mut self) -> Vec<RankStatus> {
        let Assignment { ranks, host, .. } = self.assignment;
        let node = self.stores.values_mut().next_back().and_then(|store| store.node(ranks.len()));
        let states = node.map_or(vec![RankState::NotStarted; ranks.len()], rank_states);
        let status = |(index, (&(rank, _), state))| RankStatus {
            rank,
            host: host.clone(),
            pid: self.live_process(index),
            state,
            stacks: Vec::new(),
        };
        ranks.iter().zip(states).enumerate().map(status).collect()
    }

    pub fn live_stacks(&mut self, index: usize, control: &mut ControlChannel) -> Vec<ThreadStack> {
        struct Served<'a, 'b>(&'a mut PmiServer<'b>, usize, &'a mut ControlChannel);
        impl stacks::Rank for Served<'_, '_> {
            fn stacks(&mut self) -> &mut Stacks {
                &mut self.0.stacks
            }
            fn serve(&mut self) -> bool {
                self.0.catch_up(self.1, self.2);
                matches!(self.0.members[self.1].program, Some((id, Some(_))) if self.0.clients.open.contains_key(&id))
            }
        }
        self.live_process(index)
            .map_or(Vec::new(), |process| stacks::of_live(process, &mut Served(self, index, control)))
    }

    /// Reads a rank's last requests, and says how far it came and how many programs it ran.
    pub fn exited(&mut self, index: usize, control: &mut ControlChannel) -> (MpiState, Round) {
        self.read(self.members[index].inherited, control);
        self.catch_up(index, control);
        let member = &mut self.members[index];
        (member.vanished, member.has_exited) = (None, true);
        let outlives =
            |(client, pid): (ClientId, _)| pid != Some(member.pid) && self.clients.open.contains_key(&client);
        if !member.program.is_some_and(outlives) {
            self.unannounced.push((index, None));
        }
        (member.state, member.rounds)
    }

    /// Tells the ranks here, and through the launcher those elsewhere, who has ended.
    pub fn announce_exits(&mut self, control: &mut ControlChannel) {
        for (index, round) in std::mem::take(&mut self.unannounced) {
            self.post(NodeEvent::Exit(index), round);
            if self.assignment.ranks.len() != self.assignment.size as usize {
                control.send(&ToLauncher::RankEnded { rank: self.assignment.ranks[index].0, round });
            }
        }
    }

    pub fn post(&mut self, event: NodeEvent, round: Option<Round>) {
        self.stores.values_mut().for_each(|store| store.post((event, round), self.assignment.ranks.len()));
        self.events.push((event, round));
    }

    /// Ranks that have not been started never will be.
    pub fn begin_grace(&mut self, saves_state: bool, control: &mut ControlChannel) {
        if saves_state {
            self.post(NodeEvent::SaveState, None);
        }
        self.unannounced.extend((self.members.len()..self.assignment.ranks.len()).map(|index| (index, None)));
        self.announce_exits(control);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.members.iter().filter_map(|member| member.vanished).min()
    }

    pub fn check_deadline(&mut self) {
        for index in 0..self.members.len() {
            if self.members[index].vanished.take_if(|deadline| *deadline <= Instant::now()).is_some() {
                self.unfinalized(index);
            }
        }
    }

    pub fn handle(&mut self, ready: Ready, control: &mut ControlChannel) {
        match ready {
            Ready::Client(id) => self.read(id, control),
            Ready::Listener => self.clients.accept(),
        }
    }

    pub fn release(&mut self, round: Round) {
        self.stores.entry(round).and_modify(|store| store.release(&self.clients));
    }

    fn catch_up(&mut self, index: usize, control: &mut ControlChannel) {
        if let Some((id, _)) = self.members[index].program {
            self.read(id, control);
        }
    }

    fn read(&mut self, id: ClientId, control: &mut ControlChannel) {
        while let Some(client) = self.clients.open.get_mut(&id) {
            let answered = match client.read_request() {
                Input::Nothing => return,
                Input::Closed => {
                    if self.lessees.remove(&id) {
                        control.send(&ToLauncher::LeaseEnded(Lessee { node: self.assignment.node, client: id }));
                    }
                    return self.disconnect(id);
                }
                Input::Request(request, attached) => {
                    request.and_then(|request| self.answer(id, request, attached, control))
                }
            };
            if let Err(error) = answered {
                let index = self.clients.open.remove(&id).and_then(|client| client.index);
                let what = format!("could not be served: {error}");
                self.faults.extend(index.map(|index| RankFault { index, code: 1, what, abort: None }));
            }
        }
    }

    fn disconnect(&mut self, id: ClientId) {
        let Some(index) = self.clients.open.remove(&id).and_then(|client| client.index) else { return };
        let member = &mut self.members[index];
        let Some((_, pid)) = member.program.filter(|(program, _)| *program == id) else { return };
        let is_wrapped = pid != Some(member.pid);
        if member.state == MpiState::Running {
            member.vanished = Some(Instant::now() + if is_wrapped { WRAPPER_GRACE } else { EXIT_GRACE });
        } else if is_wrapped {
            self.unannounced.push((index, Some(member.rounds - 1)));
        }
        if member.has_exited {
            self.unannounced.push((index, None));
        }
    }

    fn unfinalized(&mut self, index: usize) {
        self.unannounced.push((index, Some(self.members[index].rounds - 1)));
        let what = "ran an MPI program that ended without calling MPI_Finalize".into();
        self.faults.push(RankFault { index, code: 1, what, abort: None });
    }

    fn answer(
        &mut self,
        id: ClientId,
        request: Request,
        attached: Option<OwnedFd>,
        control: &mut ControlChannel,
    ) -> io::Result<()> {
        let reply = match (request, self.clients.open[&id].index) {
            (Request::Join { .. }, Some(index)) => {
                let socket = attached.ok_or_else(|| io::Error::other("too many files are open (raise ulimit -n)"))?;
                let own = self.clients.add(socket.into(), None);
                return self.join(own, index, control);
            }
            (Request::Join { rank }, None) => {
                let index = self.assignment.ranks[..self.members.len()].iter().position(|(known, _)| *known == rank);
                return self.join(id, index.ok_or(ErrorKind::NotFound)?, control);
            }
            (Request::Inspect { whole, stacks }, _) => {
                self.inspections.push(Inspection { client: id, whole, stacks });
                return Ok(());
            }
            (Request::Lease(request), _) if self.lessees.insert(id) => {
                control.send(&ToLauncher::Lease(Lessee { node: self.assignment.node, client: id }, request));
                return Ok(());
            }
            (Request::Lease(_), _) | (_, None) => return Err(ErrorKind::PermissionDenied.into()),
            (Request::Init, Some(index)) => {
                self.first_foreign.get_or_insert(index);
                self.begin_round(id, index, None)?;
                self.note_usage(index, Usage::World, control)?;
                Reply::Init
            }
            (Request::Usage(usage), Some(index)) => return self.note_usage(index, usage, control),
            (Request::Publish, _) => {
                self.values.publish(control);
                return Ok(());
            }
            (Request::Profile, _) => {
                self.profiles.push(SharedFile::create("profile")?);
                self.clients.reply(id, &Reply::Profile, self.profiles.last());
                return Ok(());
            }
            (Request::Stack, Some(index)) => {
                let process = self.program_process(index);
                attached.into_iter().for_each(|socket| self.stacks.take_offer(index, process, socket));
                return Ok(());
            }
            (Request::Maxes, _) => Reply::Maxes,
            (Request::AppNum, Some(index)) => Reply::AppNum(self.assignment.ranks[index].1),
            (Request::StoreName, _) => Reply::StoreName(self.assignment.id),
            (Request::UniverseSize, _) => Reply::UniverseSize(self.assignment.universe_size),
            (Request::Finalize, Some(index)) => {
                self.members[index].state = MpiState::Finalized;
                Reply::Finalize
            }
            (Request::Abort { code, cause }, Some(index)) => {
                let what = format!("aborted the job with code {code}");
                self.faults.push(RankFault { index, code: exit_code(code), what, abort: Some(cause) });
                return Ok(());
            }
            (Request::Put { key, value }, Some(index)) => {
                self.values.put(self.members[index].rounds.wrapping_sub(1), key, value);
                Reply::Put
            }
            (Request::Get { key }, _) if key == mapping::KEY => Reply::Get(Some(&self.assignment.mapping)),
            (Request::Get { key }, Some(index)) => {
                let host =
                    key.strip_prefix(HOST_KEY).and_then(|node| self.assignment.hosts.get(node.parse::<usize>().ok()?));
                let value = self.values.get(self.members[index].rounds.wrapping_sub(1), &key);
                Reply::Get(host.map(String::as_str).or(value))
            }
            (Request::Barrier, Some(index)) => {
                self.values.publish(control);
                return store(&mut self.stores, &self.members[index])
                    .map(|store| store.arrive(id, self.assignment.ranks.len(), control));
            }
        };
        self.clients.reply(id, &reply, None);
        Ok(())
    }

    /// Decides what a process that holds a rank's launch info is: the rank's next program, or a child of its present one.
    fn join(&mut self, id: ClientId, index: usize, control: &mut ControlChannel) -> io::Result<()> {
        self.catch_up(index, control);
        let (pid, member) = (peer_process(&self.clients.open[&id].socket), &self.members[index]);
        if let Some((_, earlier)) = member.program.filter(|(client, _)| self.clients.open.contains_key(client)) {
            let mut ancestors = pid.into_iter().flat_map(process_tree::ancestors).peekable();
            let is_child =
                ancestors.peek().is_none() || pid == earlier || ancestors.any(|ancestor| Some(ancestor) == earlier);
            if is_child || member.state == MpiState::Running {
                self.clients.reply(id, if is_child { &Reply::Alone } else { &Reply::Taken }, None);
                return Ok(());
            }
        }
        if member.state == MpiState::Running {
            self.unfinalized(index);
            return Ok(());
        }
        if self.is_short_of_files {
            self.clients.open.remove(&member.inherited);
        }
        let round = self.begin_round(id, index, pid)?;
        self.clients.reply(id, &self.job_info(index, round), Some(&self.stores[&round].memory));
        Ok(())
    }

    fn note_usage(&mut self, index: usize, usage: Usage, control: &mut ControlChannel) -> io::Result<()> {
        let member = &mut self.members[index];
        member.state = if usage == Usage::Ended { MpiState::Finalized } else { MpiState::Running };
        if usage == Usage::World && !std::mem::replace(&mut store(&mut self.stores, member)?.has_world, true) {
            control.send(&ToLauncher::Joined { rank: self.assignment.ranks[index].0, round: member.rounds - 1 });
        }
        Ok(())
    }

    fn begin_round(&mut self, id: ClientId, index: usize, pid: Option<u32>) -> io::Result<Round> {
        self.clients.open.entry(id).and_modify(|client| client.index = Some(index));
        let member = &mut self.members[index];
        let round = member.rounds;
        (member.rounds, member.state, member.program) = (round + 1, MpiState::Running, Some((id, pid)));
        if let Entry::Vacant(entry) = self.stores.entry(round) {
            let store = entry.insert(NodeStore::new(round)?);
            self.events.retain(|(_, concerned)| concerned.is_none_or(|concerned| concerned >= round));
            self.events.iter().for_each(|&event| store.post(event, self.assignment.ranks.len()));
        }
        if self.members.len() == self.assignment.ranks.len() {
            let slowest = self.members.iter().map(|member| member.rounds).min().unwrap_or(0);
            self.stores.retain(|round, _| round + 1 >= slowest);
            self.values.forget_before(slowest.saturating_sub(1));
        }
        Ok(round)
    }

    fn job_info(&self, index: usize, round: Round) -> Reply<'static> {
        let &Assignment { id, secret, size, node, universe_size, .. } = self.assignment;
        let (appnum, mapping) = (self.assignment.ranks[index].1, self.assignment.mapping.clone());
        let id = id.wrapping_add(round.into());
        Reply::JobInfo(JobInfo { id, secret, size, node, appnum, universe_size, mapping })
    }
}

/// The store of the round that a rank is in.
fn store<'a>(stores: &'a mut BTreeMap<Round, NodeStore>, member: &LocalRank) -> io::Result<&'a mut NodeStore> {
    stores.get_mut(&member.rounds.wrapping_sub(1)).ok_or_else(|| io::Error::other("it used PMI before cmd=init"))
}
