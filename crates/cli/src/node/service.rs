//! The node's PMI server. Values that its own ranks put are answered here; others are fetched from the head when
//! first asked for, so a node holds only what it uses.
//!
//! Clients wait for each reply before they ask again, so a reply fits its socket and writing never waits for long.

use super::ranks::Stage;
use crate::link::{Assignment, Link, Round, ToHead, Waiting};
use crate::system::peer_process;
use rankwire_os::memory::SharedFile;
use rankwire_os::{descriptors, process::is_same_user};
use rankwire_pmi::protocol::{Reply, Request, Welcome, socket_name};
use rankwire_pmi::wire::Lines;
use rankwire_pmi::{exit_code, mapping, process_tree};
use rustix::event::PollFlags;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

/// When an MPI program's socket closes early, its rank's exit usually follows and says why. A wrapper script that
/// carries on instead gets the first of these; a process that is slow to give back its memory, the second.
const WRAPPER_GRACE: Duration = Duration::from_millis(250);
const EXIT_GRACE: Duration = Duration::from_secs(5);

pub type ClientId = u64;

#[derive(Clone, Copy)]
pub enum Ready {
    Listener,
    Client(ClientId),
}

/// Something that a rank did which ends the job.
pub struct Fault {
    pub index: usize,
    pub code: u8,
    pub what: String,
}

struct Client {
    socket: UnixStream,
    lines: Lines,
    /// The local rank that it speaks for; none until a client of the named socket has joined.
    index: Option<usize>,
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

struct Store {
    memory: SharedFile,
    values: HashMap<String, String>,
    unsent: Vec<(String, String)>,
    in_barrier: Vec<ClientId>,
    asking: HashMap<String, Vec<ClientId>>,
}

pub struct Service<'a> {
    assignment: &'a Assignment,
    listener: Option<UnixListener>,
    clients: BTreeMap<ClientId, Client>,
    next_client: ClientId,
    members: Vec<Member>,
    stores: BTreeMap<Round, Store>,
    /// Whether descriptors are too few to keep a rank's inherited socket once it has its own.
    frugal: bool,
    pub faults: Vec<Fault>,
}

impl<'a> Service<'a> {
    pub fn new(assignment: &'a Assignment, open_files: u64) -> Self {
        // Jobs run without it; it serves `rankwire status`, and ranks whose wrappers close descriptors.
        let address = SocketAddr::from_abstract_name(socket_name(assignment.id, assignment.node));
        let listener = address.and_then(|address| UnixListener::bind_addr(&address)).ok();
        let listener = listener.filter(|listener| listener.set_nonblocking(true).is_ok());
        let frugal = open_files < 4 * assignment.ranks.len() as u64 + 64;
        let (clients, members, stores, faults) = Default::default();
        Self { assignment, listener, clients, next_client: 0, members, stores, frugal, faults }
    }

    /// Adds the next local rank.
    pub fn add(&mut self, pid: u32, socket: UnixStream) {
        let inherited = self.connect(socket, Some(self.members.len()));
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
        let running = member.program.filter(|(client, _)| self.clients.contains_key(client));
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

    pub fn watch<'b, T: Copy>(&'b self, waiting: &mut Waiting<'b, T>, token: fn(Ready) -> T) {
        self.listener.iter().for_each(|listener| waiting.add(listener.as_fd(), PollFlags::IN, token(Ready::Listener)));
        for (&id, client) in &self.clients {
            waiting.add(client.socket.as_fd(), PollFlags::IN, token(Ready::Client(id)));
        }
    }

    pub fn handle(&mut self, ready: Ready, link: &mut Link) {
        match (ready, &self.listener) {
            (Ready::Client(id), _) => self.read(id, link),
            (Ready::Listener, None) => {}
            (Ready::Listener, Some(listener)) => match listener.accept() {
                Ok((socket, _)) if is_same_user(&socket) => drop(self.connect(socket, None)),
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => self.listener = None,
                _ => {}
            },
        }
    }

    pub fn release(&mut self, round: Round) {
        let waiting = self.stores.get_mut(&round).map(|store| std::mem::take(&mut store.in_barrier));
        waiting.into_iter().flatten().for_each(|id| self.reply(id, &Reply::Barrier, None));
    }

    pub fn found(&mut self, round: Round, key: String, value: Option<String>) {
        let Some(store) = self.stores.get_mut(&round) else { return };
        let asking = store.asking.remove(&key).unwrap_or_default();
        store.values.extend(value.clone().map(|value| (key, value)));
        asking.into_iter().for_each(|id| self.reply(id, &Reply::Get(value.as_deref()), None));
    }

    fn connect(&mut self, socket: UnixStream, index: Option<usize>) -> ClientId {
        let _ = socket.set_nonblocking(true);
        self.next_client += 1;
        self.clients.insert(self.next_client, Client { socket, lines: Lines::default(), index });
        self.next_client
    }

    fn catch_up(&mut self, index: usize, link: &mut Link) {
        if let Some((id, _)) = self.members[index].program {
            self.read(id, link);
        }
    }

    fn read(&mut self, id: ClientId, link: &mut Link) {
        let mut bytes = [0; 4096];
        while let Some(client) = self.clients.get_mut(&id) {
            let mut attached = match descriptors::receive(&client.socket, &mut bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Ok((0, _)) | Err(_) => return self.disconnect(id),
                Ok((len, attached)) => {
                    client.lines.push(&bytes[..len]);
                    attached
                }
            };
            while let Some(line) = self.clients.get_mut(&id).and_then(|client| client.lines.pop().transpose()) {
                let request = line.and_then(|line| Request::parse(&line)).map_err(io::Error::other);
                if let Err(error) = request.and_then(|request| self.answer(id, request, attached.take(), link)) {
                    let index = self.clients.remove(&id).and_then(|client| client.index);
                    self.faults.extend(index.map(|index| Fault {
                        index,
                        code: 1,
                        what: format!("could not be served: {error}"),
                    }));
                }
            }
        }
    }

    fn disconnect(&mut self, id: ClientId) {
        let Some(member) = self.clients.remove(&id).and_then(|client| self.members.get_mut(client.index?)) else {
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
        let reply = match (request, self.clients[&id].index) {
            (Request::Join { .. }, Some(index)) => {
                let socket = attached.ok_or_else(|| io::Error::other("too many files are open (raise ulimit -n)"))?;
                let own = self.connect(socket.into(), None);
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
                self.reply(id, &self.welcome(0, round), Some(memory));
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
            (request, Some(index)) => {
                return self.use_store(id, self.members[index].rounds.wrapping_sub(1), request, link);
            }
        };
        self.reply(id, &reply, None);
        Ok(())
    }

    fn use_store(&mut self, id: ClientId, round: Round, request: Request, link: &mut Link) -> io::Result<()> {
        let store = self.stores.get_mut(&round).ok_or_else(|| io::Error::other("it used PMI before cmd=init"))?;
        match request {
            Request::Put { key, value } => {
                store.unsent.push((key.clone(), value.clone()));
                store.values.insert(key, value);
                self.reply(id, &Reply::Put, None);
            }
            Request::Get { key } if key == mapping::KEY => {
                self.reply(id, &Reply::Get(Some(&self.assignment.mapping)), None)
            }
            Request::Get { key } => match store.values.get(&key).cloned() {
                Some(value) => self.reply(id, &Reply::Get(Some(&value)), None),
                None => {
                    let asking = store.asking.entry(key.clone()).or_default();
                    asking.push(id);
                    if asking.len() == 1 {
                        link.send(&ToHead::LookUp { round, key });
                    }
                }
            },
            _ => {
                store.in_barrier.push(id);
                if store.in_barrier.len() == self.assignment.ranks.len() {
                    link.send(&ToHead::Arrived { round, values: std::mem::take(&mut store.unsent) });
                }
            }
        }
        Ok(())
    }

    /// Decides what a process that holds a rank's ticket is: the rank's next program, or a child of its present one.
    fn join(&mut self, id: ClientId, index: usize, link: &mut Link) -> io::Result<()> {
        self.catch_up(index, link);
        let (pid, member) = (peer_process(&self.clients[&id].socket), &self.members[index]);
        if let Some((_, earlier)) = member.program.filter(|(client, _)| self.clients.contains_key(client)) {
            let mut ancestors = pid.into_iter().flat_map(process_tree::ancestors).peekable();
            let is_child =
                ancestors.peek().is_none() || pid == earlier || ancestors.any(|ancestor| Some(ancestor) == earlier);
            if is_child || member.stage == Stage::Running {
                self.reply(id, if is_child { &Reply::Alone } else { &Reply::Taken }, None);
                return Ok(());
            }
        }
        if member.stage == Stage::Running {
            self.unfinalized(index);
            return Ok(());
        }
        if self.frugal {
            self.clients.remove(&member.inherited);
        }
        let round = self.begin_round(id, index, pid, link)?;
        self.reply(id, &self.welcome(index, round), Some(&self.stores[&round].memory));
        Ok(())
    }

    fn begin_round(&mut self, id: ClientId, index: usize, pid: Option<u32>, link: &mut Link) -> io::Result<Round> {
        self.clients.entry(id).and_modify(|client| client.index = Some(index));
        let member = &mut self.members[index];
        let round = member.rounds;
        (member.rounds, member.stage, member.program) = (round + 1, Stage::Running, Some((id, pid)));
        if !self.stores.contains_key(&round) {
            let (memory, (values, unsent, in_barrier, asking)) = (SharedFile::create("rankwire")?, Default::default());
            self.stores.insert(round, Store { memory, values, unsent, in_barrier, asking });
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

    /// A client that cannot be written to is gone, which reading will show.
    fn reply(&self, id: ClientId, reply: &Reply, memory: Option<&SharedFile>) {
        let (Some(Client { socket, .. }), line) = (self.clients.get(&id), reply.encode()) else { return };
        let sent = match memory {
            Some(memory) => descriptors::send(socket, line.as_bytes(), memory.as_fd()),
            None => (&*socket).write(line.as_bytes()),
        };
        if !sent.as_ref().is_ok_and(|&sent| sent == line.len()) {
            let _ = socket.set_write_timeout(Some(EXIT_GRACE)).and(socket.set_nonblocking(false));
            if sent.and_then(|sent| (&*socket).write_all(&line.as_bytes()[sent..])).is_err() {
                let _ = socket.shutdown(std::net::Shutdown::Write);
            }
            let _ = socket.set_nonblocking(true);
        }
    }
}
