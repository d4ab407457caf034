//! The node's PMI server: which process is each rank's MPI program at present, and the answers to its requests.

use super::clients::{ClientId, Clients, Heard, Ready};
use super::ranks::Stage;
use super::store::Store;
use crate::link::{Assignment, Link, Round, ToHead};
use rankwire_os::memory::SharedFile;
use rankwire_os::process::peer_process;
use rankwire_pmi::protocol::{Reply, Request, Welcome, socket_name};
use rankwire_pmi::{exit_code, mapping, process_tree};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

/// When an MPI program's socket closes early, its rank's exit usually follows and says why. A wrapper script that
/// carries on instead gets the first of these; a process that is slow to give back its memory, the second.
const WRAPPER_GRACE: Duration = Duration::from_millis(250);
const EXIT_GRACE: Duration = Duration::from_secs(5);

/// Something that a rank did which ends the job.
pub struct Fault {
    pub index: usize,
    pub code: u8,
    pub what: String,
}

struct Member {
    pid: u32,
    inherited: ClientId,
    stage: Stage,
    /// How many MPI programs it has started.
    rounds: Round,
    /// The latest one's connection, and its process if that is known.
    program: Option<(ClientId, Option<u32>)>,
    vanished: Option<Instant>,
}

pub struct Service<'a> {
    assignment: &'a Assignment,
    pub clients: Clients,
    members: Vec<Member>,
    stores: BTreeMap<Round, Store>,
    /// Whether descriptors are too few to keep a rank's inherited socket once it has its own.
    frugal: bool,
    pub faults: Vec<Fault>,
}

impl<'a> Service<'a> {
    pub fn new(assignment: &'a Assignment, open_files: u64) -> Self {
        let clients = Clients::new(&socket_name(assignment.id, assignment.node));
        let frugal = open_files < 4 * assignment.ranks.len() as u64 + 64;
        Self { assignment, clients, members: Vec::new(), stores: BTreeMap::new(), frugal, faults: Vec::new() }
    }

    /// Adds the next local rank.
    pub fn add(&mut self, pid: u32, socket: UnixStream) {
        let inherited = self.clients.add(socket, Some(self.members.len()));
        self.members.push(Member {
            pid,
            inherited,
            stage: Stage::NotStarted,
            rounds: 0,
            program: None,
            vanished: None,
        });
    }

    /// The process that is running MPI for a rank, which may be below a wrapper.
    pub fn program_process(&self, index: usize) -> u32 {
        let member = &self.members[index];
        let running = member.program.filter(|(client, _)| self.clients.open.contains_key(client));
        running.and_then(|(_, pid)| pid).unwrap_or(member.pid)
    }

    /// Reads a rank's last words, and says how far it came and how many programs it ran.
    pub fn exited(&mut self, index: usize, link: &mut Link) -> (Stage, Round) {
        self.read(self.members[index].inherited, link);
        self.catch_up(index, link);
        let member = &mut self.members[index];
        member.vanished = None;
        (member.stage, member.rounds)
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

    pub fn handle(&mut self, ready: Ready, link: &mut Link) {
        match ready {
            Ready::Client(id) => self.read(id, link),
            Ready::Listener => self.clients.accept(),
        }
    }

    pub fn release(&mut self, round: Round) {
        self.stores.entry(round).and_modify(|store| store.release(&self.clients));
    }

    pub fn found(&mut self, round: Round, key: String, value: Option<String>) {
        self.stores.entry(round).and_modify(|store| store.found(key, value, &self.clients));
    }

    fn catch_up(&mut self, index: usize, link: &mut Link) {
        if let Some((id, _)) = self.members[index].program {
            self.read(id, link);
        }
    }

    fn read(&mut self, id: ClientId, link: &mut Link) {
        while let Some(client) = self.clients.open.get_mut(&id) {
            let answered = match client.listen() {
                Heard::Nothing => return,
                Heard::Closed => return self.disconnect(id),
                Heard::Request(request, attached) => {
                    request.and_then(|request| self.answer(id, request, attached, link))
                }
            };
            if let Err(error) = answered {
                let index = self.clients.open.remove(&id).and_then(|client| client.index);
                self.faults.extend(index.map(|index| Fault {
                    index,
                    code: 1,
                    what: format!("could not be served: {error}"),
                }));
            }
        }
    }

    fn disconnect(&mut self, id: ClientId) {
        let Some(member) = self.clients.open.remove(&id).and_then(|client| self.members.get_mut(client.index?)) else {
            return;
        };
        if let Some((_, pid)) = member.program.filter(|(program, _)| *program == id && member.stage == Stage::Running) {
            member.vanished = Some(Instant::now() + if pid == Some(member.pid) { EXIT_GRACE } else { WRAPPER_GRACE });
        }
    }

    fn unfinalized(&mut self, index: usize) {
        self.faults.push(Fault {
            index,
            code: 1,
            what: "ran an MPI program that ended without calling MPI_Finalize".into(),
        });
    }

    fn answer(&mut self, id: ClientId, request: Request, attached: Option<OwnedFd>, link: &mut Link) -> io::Result<()> {
        let reply = match (request, self.clients.open[&id].index) {
            (Request::Join { .. }, Some(index)) => {
                let socket = attached.ok_or_else(|| io::Error::other("too many files are open (raise ulimit -n)"))?;
                let own = self.clients.add(socket.into(), None);
                return self.join(own, index, link);
            }
            (Request::Join { rank }, None) => {
                let index = self.assignment.ranks[..self.members.len()].iter().position(|(known, _)| *known == rank);
                return self.join(id, index.ok_or(ErrorKind::NotFound)?, link);
            }
            (Request::Inspect, _) => {
                let empty = SharedFile::create("rankwire")?;
                let (round, memory) =
                    self.stores.last_key_value().map_or((0, &empty), |(&round, store)| (round, &store.memory));
                self.clients.reply(id, &self.welcome(0, round), Some(memory));
                return Ok(());
            }
            (_, None) => return Err(ErrorKind::PermissionDenied.into()),
            (Request::Init, Some(index)) => self.begin_round(id, index, None, link).map(|_| Reply::Init)?,
            (Request::Maxes, _) => Reply::Maxes,
            (Request::AppNum, Some(index)) => Reply::AppNum(self.assignment.ranks[index].1),
            (Request::StoreName, _) => Reply::StoreName(self.assignment.id),
            (Request::UniverseSize, _) => Reply::UniverseSize(self.assignment.universe_size),
            (Request::Finalize, Some(index)) => {
                self.members[index].stage = Stage::Finalized;
                Reply::Finalize
            }
            (Request::Abort { code }, Some(index)) => {
                self.faults.push(Fault {
                    index,
                    code: exit_code(code),
                    what: format!("aborted the job with code {code}"),
                });
                return Ok(());
            }
            (Request::Put { key, value }, Some(index)) => {
                store(&mut self.stores, &self.members[index])?.put(key, value);
                Reply::Put
            }
            (Request::Get { key }, _) if key == mapping::KEY => Reply::Get(Some(&self.assignment.mapping)),
            (Request::Get { key }, Some(index)) => {
                return store(&mut self.stores, &self.members[index])
                    .map(|store| store.get(id, key, &self.clients, link));
            }
            (Request::Barrier, Some(index)) => {
                return store(&mut self.stores, &self.members[index])
                    .map(|store| store.arrive(id, self.assignment.ranks.len(), link));
            }
        };
        self.clients.reply(id, &reply, None);
        Ok(())
    }

    /// Decides what a process that holds a rank's ticket is: the rank's next program, or a child of its present one.
    fn join(&mut self, id: ClientId, index: usize, link: &mut Link) -> io::Result<()> {
        self.catch_up(index, link);
        let (pid, member) = (peer_process(&self.clients.open[&id].socket), &self.members[index]);
        if let Some((_, earlier)) = member.program.filter(|(client, _)| self.clients.open.contains_key(client)) {
            let mut ancestors = pid.into_iter().flat_map(process_tree::ancestors).peekable();
            let is_child =
                ancestors.peek().is_none() || pid == earlier || ancestors.any(|ancestor| Some(ancestor) == earlier);
            if is_child || member.stage == Stage::Running {
                self.clients.reply(id, if is_child { &Reply::Alone } else { &Reply::Taken }, None);
                return Ok(());
            }
        }
        if member.stage == Stage::Running {
            self.unfinalized(index);
            return Ok(());
        }
        if self.frugal {
            self.clients.open.remove(&member.inherited);
        }
        let round = self.begin_round(id, index, pid, link)?;
        self.clients.reply(id, &self.welcome(index, round), Some(&self.stores[&round].memory));
        Ok(())
    }

    fn begin_round(&mut self, id: ClientId, index: usize, pid: Option<u32>, link: &mut Link) -> io::Result<Round> {
        self.clients.open.entry(id).and_modify(|client| client.index = Some(index));
        let member = &mut self.members[index];
        let round = member.rounds;
        (member.rounds, member.stage, member.program) = (round + 1, Stage::Running, Some((id, pid)));
        if let Entry::Vacant(entry) = self.stores.entry(round) {
            entry.insert(Store::new(round)?);
            link.send(&ToHead::Joined { rank: self.assignment.ranks[index].0, round });
        }
        if self.members.len() == self.assignment.ranks.len() {
            let slowest = self.members.iter().map(|member| member.rounds).min().unwrap_or(0);
            self.stores.retain(|round, _| round + 1 >= slowest);
        }
        Ok(round)
    }

    fn welcome(&self, index: usize, round: Round) -> Reply<'static> {
        let &Assignment { id, secret, size, node, universe_size, .. } = self.assignment;
        let (appnum, mapping) = (self.assignment.ranks[index].1, self.assignment.mapping.clone());
        let program = self.assignment.programs[appnum as usize].words[0].to_string_lossy().into_owned();
        Reply::Welcome(Welcome {
            id: id.wrapping_add(round.into()),
            secret,
            size,
            node,
            appnum,
            universe_size,
            mapping,
            program,
        })
    }
}

/// The store of the round that a rank is in.
fn store<'a>(stores: &'a mut BTreeMap<Round, Store>, member: &Member) -> io::Result<&'a mut Store> {
    stores.get_mut(&member.rounds.wrapping_sub(1)).ok_or_else(|| io::Error::other("it used PMI before cmd=init"))
}
