//! A rank's connections to processes on other nodes: those of its job, and those of others that it is introduced to.
//!
//! A peer's address is fetched, and its endpoint made, on first use. The first packet to a peer is a handshake, and no
//! other is taken until that has left, since UCX needs progress at both ends to connect.
//!
//! The network stays open until the process exits, and ranks start and exit at times of their own. So a peer may have no
//! address yet, and packets for one that has exited are dropped. Any other peer that cannot be reached ends the job:
//! returning an error would leave the ranks that wait for this one waiting.

use crate::connection::{Backoff, Connection};
use crate::contact::Contact;
use crate::out_of_band::{Introduction, OobMessage, OutOfBand};
use rankwire_engine::{
    Arrival, Bulk, Error, ErrorClass, Exposed, Finding, Header, Network, Payload, Place, Polled, ProcessName, Result,
};
use rankwire_pmi::Job;
use rankwire_ucx::{Content, Endpoint, Operation, Preamble, Worker};
use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

/// A payload that fits one of UCX's segments is not cut up and put together again. RDMA's are 8 KiB, and TCP's are ours.
const LONGEST_BY_RDMA: usize = (8 << 10) - 64;
const LONGEST_BY_TCP: usize = OutOfBand::LONGEST_MESSAGE;
/// How many packets to one peer may be waiting in UCX.
const WINDOW: usize = 8;
/// No packet of the engine's is of these kinds.
const HANDSHAKE: u32 = u32::MAX;
const OUT_OF_BAND: u32 = u32::MAX - 1;
/// A broken connection usually means that a rank has died. The launcher gets this long to say so first, and better.
const FAILURE_GRACE: Duration = Duration::from_secs(2);
const CONTACT_KEY: &str = "rankwire-ucx";

/// A process of another job.
struct Outsider {
    name: ProcessName,
    /// What packets to it must hold.
    key: u64,
    contact: Vec<u8>,
}

/// The network of one rank. Dropping it can destroy packets for which no ack has come.
///
/// Processes are numbered as the engine's peers are: the job's ranks, and then those of other jobs.
pub struct JobNetwork {
    job: Arc<Job>,
    worker: Worker,
    oob: Rc<OutOfBand>,
    notes_transports: bool,
    connections: Vec<Option<Box<Connection>>>,
    outsiders: HashMap<u32, Outsider>,
    numbers: HashMap<ProcessName, u32>,
    /// Packets that have overtaken their sender's introduction.
    unintroduced: Vec<(Preamble, Payload)>,
    arrivals: VecDeque<(u32, Arrival)>,
    finished_bulks: VecDeque<u32>,
    finished_reads: VecDeque<u32>,
    /// Packets in UCX's hands, to all peers.
    waiting: u32,
    /// Bulk transfers and reads that have not finished.
    bulks: u32,
    /// The peers whose address or handshake is awaited. No descriptor tells when those come.
    connecting: HashSet<u32>,
    /// The peers that were lost, and may have exited.
    losses: Vec<(u32, Backoff)>,
}

impl JobNetwork {
    /// Loads UCX, once in a process. In a job on several nodes it publishes this rank's contact.
    pub fn start(job: Arc<Job>, oob: Rc<OutOfBand>, notes_transports: bool) -> Result<Self> {
        let ranks_here = job.nodes().iter().filter(|&&node| node == job.nodes()[job.rank() as usize]).count();
        let worker = Worker::open(job.size() as usize, ranks_here)?;
        let contact = Contact { has_rdma: worker.has_rdma(), address: &worker.address().map_err(failure)? }.encode();
        if ranks_here != job.size() as usize {
            job.put(CONTACT_KEY, &contact).and_then(|()| job.publish()).map_err(failure)?;
        }
        oob.own_record.replace([&(job.secret() as u64).to_le_bytes()[..], &contact].concat());
        Ok(Self {
            connections: (0..job.size()).map(|_| None).collect(),
            job,
            worker,
            oob,
            notes_transports,
            outsiders: HashMap::new(),
            numbers: HashMap::new(),
            unintroduced: Vec::new(),
            arrivals: VecDeque::new(),
            finished_bulks: VecDeque::new(),
            finished_reads: VecDeque::new(),
            waiting: 0,
            bulks: 0,
            connecting: HashSet::new(),
            losses: Vec::new(),
        })
    }

    /// Which UCX this is, and what it carries.
    pub fn findings(&self) -> Vec<Finding> {
        self.worker.findings("network")
    }

    #[inline(always)]
    fn connection(&mut self, peer: u32) -> &mut Connection {
        self.connections[peer as usize].get_or_insert_default()
    }

    #[inline(always)]
    fn is_of_this_job(&self, peer: u32) -> bool {
        peer < self.job.size()
    }

    #[inline(always)]
    fn number_of(&self, name: ProcessName) -> Option<u32> {
        if name.job == self.job.id() && name.rank < self.job.size().into() {
            return Some(name.rank as u32);
        }
        self.numbers.get(&name).copied()
    }

    #[inline(always)]
    fn peer(&mut self, name: ProcessName) -> Result<u32> {
        if !self.oob.introductions.borrow().is_empty() {
            self.take_introductions();
        }
        self.number_of(name).ok_or_else(|| failure(format!("job {:x} has never been connected to this one", name.job)))
    }

    #[cold]
    fn take_introductions(&mut self) {
        for Introduction { peer, name, record } in self.oob.introductions.take() {
            let (key, contact) = record.split_first_chunk().unwrap_or((&[0; 8], &[]));
            self.connections.resize_with(self.connections.len().max(peer.0 as usize + 1), || None);
            self.outsiders.insert(peer.0, Outsider { name, key: u64::from_le_bytes(*key), contact: contact.into() });
            self.numbers.insert(name, peer.0);
        }
        for (preamble, payload) in std::mem::take(&mut self.unintroduced) {
            self.accept(preamble, payload);
        }
    }

    /// What packets to a peer must hold. A bulk transfer's tag holds half of it, so that no other job's message matches.
    #[inline(always)]
    fn key_of(&self, peer: u32) -> u64 {
        if self.is_of_this_job(peer) { self.job.secret() as u64 } else { self.outsiders[&peer].key }
    }

    fn tag(&self, receiver: u32, cookie: u32) -> u64 {
        self.key_of(receiver) >> 32 << 32 | u64::from(cookie)
    }

    /// Only what stays within the job is counted, since the counts are summed over its ranks.
    #[inline(always)]
    fn count_in_flight(&self, peer: u32, change: i64) {
        self.oob.count(if self.is_of_this_job(peer) { change } else { 0 });
    }

    /// There is none before the peer has started MPI, or once it is lost.
    #[inline(always)]
    fn endpoint(&mut self, peer: u32) -> Option<Endpoint> {
        self.connection(peer).endpoint.or_else(|| self.connect(peer))
    }

    #[cold]
    fn connect(&mut self, peer: u32) -> Option<Endpoint> {
        let connection = self.connection(peer);
        if connection.loss.is_some() || !connection.lookup.get_or_insert_with(Backoff::new).is_due() {
            return None;
        }
        self.connecting.insert(peer);
        let contact = match self.outsiders.get(&peer) {
            Some(outsider) => outsider.contact.clone(),
            // UCX would print a refused connection as an error.
            None if self.job.has_exited(peer) => {
                self.lose(peer, "it has exited");
                return None;
            }
            None => self.job.try_get(peer, CONTACT_KEY).unwrap_or_else(|error| self.end_job(&error.to_string()))?,
        };
        let Some(Contact { has_rdma, address }) = Contact::decode(&contact) else {
            let (theirs, ours) = (self.describe(peer), self.describe(self.job.rank()));
            self.end_job(&format!(
                "{theirs} and {ours} run different wire versions of Rankwire: install one version on all hosts"
            ));
        };
        let by_rdma = has_rdma && self.worker.has_rdma();
        let endpoint = self.worker.connect(address, by_rdma).inspect_err(|reason| self.lose(peer, reason)).ok()?;
        self.connection(peer).endpoint = Some(endpoint);
        if self.post(peer, endpoint, Header { kind: HANDSHAKE, ..Header::default() }, Content::Filled(0, &mut |_| {})) {
            self.set_connected(peer);
        }
        Some(endpoint)
    }

    fn set_connected(&mut self, peer: u32) {
        self.connection(peer).is_connected = true;
        if let Some(endpoint) =
            self.connection(peer).endpoint.filter(|_| self.connecting.remove(&peer) && self.notes_transports)
        {
            self.oob.transports.borrow_mut().add(self.worker.transports_to(endpoint));
        }
    }

    /// Whether a packet for a peer with no endpoint is taken, never to be sent.
    #[cold]
    fn drops(&mut self, peer: u32, header: Header) -> bool {
        let is_lost = self.connection(peer).loss.is_some();
        if is_lost && header.kind != OUT_OF_BAND {
            self.investigate(peer);
        }
        is_lost
    }

    /// Returns whether the packet has left already.
    #[inline(always)]
    fn post(&mut self, peer: u32, to: Endpoint, header: Header, content: Content) -> bool {
        let (number, key) = (self.connection(peer).sent, self.key_of(peer));
        let preamble = Preamble { key, job: self.job.id(), rank: self.job.rank(), sequence: number as u32, header };
        let has_left = self.worker.send_packet(to, peer, &preamble, content);
        let connection = self.connection(peer);
        connection.sent += 1;
        if !has_left {
            connection.waiting.push_back(number);
            self.waiting += 1;
            self.oob.counters_mut(peer).is_sending = true;
        }
        has_left
    }

    /// Returns whether the packet was taken.
    #[inline(always)]
    fn try_post(&mut self, peer: u32, header: Header, content: Content) -> bool {
        let Some(endpoint) = self.endpoint(peer) else { return self.drops(peer, header) };
        let takes = self.connection(peer).is_connected && self.connection(peer).waiting.len() < WINDOW;
        if takes {
            self.post(peer, endpoint, header, content);
        }
        takes
    }

    #[inline(always)]
    fn send_for_engine(&mut self, to: ProcessName, header: Header, content: Content) -> Result<bool> {
        let peer = self.peer(to)?;
        let taken = self.try_post(peer, header, content);
        self.count_in_flight(peer, taken.into());
        self.oob.counters_mut(peer).counts.sent += u64::from(taken);
        Ok(taken)
    }

    /// Takes a packet from UCX.
    #[inline(always)]
    fn accept(&mut self, preamble: Preamble, payload: Payload) {
        let from = ProcessName { job: preamble.job, rank: preamble.rank.into() };
        if { preamble.key } != self.job.secret() as u64 {
            return self.worker.recycle(payload);
        }
        let Some(peer) = self.number_of(from) else { return self.unintroduced.push((preamble, payload)) };
        let order = &mut self.connections[peer as usize].get_or_insert_default().order;
        order.accept(preamble.sequence, (preamble.header, payload), |(header, payload)| match header.kind {
            HANDSHAKE => self.worker.recycle(payload),
            OUT_OF_BAND => {
                self.oob.receive(OobMessage { rank: peer, topic: header.tag, bytes: self.worker.take_bytes(payload) })
            }
            _ => {
                self.oob.counters_mut(peer).counts.received += 1;
                self.arrivals.push_back((peer, Arrival { from, header, payload }));
            }
        });
    }

    /// Takes what UCX has finished or given up.
    #[inline(never)]
    fn take_completions(&mut self) {
        while let Some((operation, outcome)) = self.worker.next_finished() {
            let peer = match operation {
                Operation::Packet { peer, sequence } => {
                    let connection = self.connection(peer);
                    connection.waiting.retain(|&number| number as u32 != sequence);
                    let (is_sending, is_first) = (!connection.waiting.is_empty(), !connection.is_connected);
                    self.oob.counters_mut(peer).is_sending = is_sending;
                    self.waiting -= 1;
                    if is_first && outcome.is_ok() {
                        self.set_connected(peer);
                    }
                    peer
                }
                Operation::Bulk { peer, token } | Operation::Read { peer, token } => {
                    let is_read = matches!(operation, Operation::Read { .. });
                    let finished = if is_read { &mut self.finished_reads } else { &mut self.finished_bulks };
                    finished.extend(outcome.is_ok().then_some(token));
                    self.bulks -= 1;
                    self.count_in_flight(peer, -i64::from(outcome.is_ok()));
                    peer
                }
                Operation::Close => continue,
            };
            outcome.unwrap_or_else(|reason| self.lose(peer, &reason));
        }
        while let Some((endpoint, reason)) = self.worker.next_failure() {
            let has_it = |it: &Option<Box<Connection>>| it.as_ref().is_some_and(|it| it.endpoint == Some(endpoint));
            self.connections.iter().position(has_it).into_iter().for_each(|peer| self.lose(peer as u32, &reason));
        }
        let mut losses = std::mem::take(&mut self.losses);
        losses.retain_mut(|(peer, backoff)| !backoff.is_due() || !self.judge_loss(*peer, backoff.since.elapsed()));
        self.losses = losses;
    }

    /// Decides whether a lost peer has exited or ends the job. False while the launcher may yet say that it has exited.
    fn judge_loss(&self, peer: u32, age: Duration) -> bool {
        let counters = self.oob.counters(peer);
        // No launcher speaks for another job. A rank that waits for its process is ended by the stall detector.
        let has_exited = || match self.is_of_this_job(peer) {
            true => self.job.has_exited(peer),
            false => {
                counters.is_confirmed() || self.connections[peer as usize].as_ref().is_some_and(|it| it.is_connected)
            }
        };
        if counters.close_count().is_closed() || has_exited() {
            self.oob.counters_mut(peer).has_exited = true;
            return true;
        }
        // A peer that has acknowledged everything matters again only when there is a new packet for it.
        if age >= FAILURE_GRACE && !counters.is_confirmed() {
            self.end_job(&self.describe_loss(peer));
        }
        age >= FAILURE_GRACE
    }

    #[cold]
    fn send_out_of_band(&mut self) {
        for message in self.oob.outgoing.take() {
            let (header, len) =
                (Header { kind: OUT_OF_BAND, tag: message.topic, ..Header::default() }, message.bytes.len());
            // SAFETY: a packet's `fill` is given room for the length that was offered.
            let mut fill = |payload: *mut u8| unsafe { payload.copy_from_nonoverlapping(message.bytes.as_ptr(), len) };
            if !self.try_post(message.rank, header, Content::Filled(len, &mut fill)) {
                self.oob.send(message);
            }
        }
    }

    fn begin_bulk(&mut self, peer: u32) {
        self.bulks += 1;
        self.count_in_flight(peer, 1);
    }

    #[cold]
    fn lose(&mut self, peer: u32, reason: &str) {
        let connection = self.connection(peer);
        connection.endpoint = None;
        connection.loss.get_or_insert_with(|| reason.into());
        self.connecting.remove(&peer);
        self.investigate(peer);
    }

    fn investigate(&mut self, peer: u32) {
        if !self.oob.counters(peer).has_exited && self.losses.iter().all(|&(lost, _)| lost != peer) {
            self.losses.push((peer, Backoff::new()));
        }
    }

    fn describe(&self, peer: u32) -> String {
        match self.outsiders.get(&peer) {
            Some(Outsider { name, .. }) => format!("rank {} of job {:x}", name.rank, name.job),
            None => format!("rank {peer} on host {}", self.job.host_name(self.job.nodes()[peer as usize])),
        }
    }

    fn describe_loss(&self, peer: u32) -> String {
        let (name, connection) = (self.describe(peer), self.connections[peer as usize].as_deref());
        let reason = connection.and_then(|connection| connection.loss.as_deref()).unwrap_or_default();
        if connection.is_some_and(|connection| connection.is_connected) {
            return format!("lost the connection to {name}: {reason}");
        }
        format!(
            "cannot reach {name}: {reason}; UCX_NET_DEVICES chooses the interfaces, and a firewall must allow any port between the hosts"
        )
    }

    #[cold]
    fn end_job(&self, message: &str) -> ! {
        self.job.abort(1, &format!("rankwire: rank {}: {message}", self.job.rank()))
    }
}

impl Network for JobNetwork {
    fn longest_payload(&self) -> usize {
        if self.worker.has_rdma() { LONGEST_BY_RDMA } else { LONGEST_BY_TCP }
    }

    fn send(&mut self, to: ProcessName, header: Header, len: usize, fill: &mut dyn FnMut(*mut u8)) -> Result<bool> {
        self.send_for_engine(to, header, Content::Filled(len, fill))
    }

    unsafe fn send_in_place(&mut self, to: ProcessName, header: Header, start: *const u8, len: usize) -> Result<bool> {
        self.send_for_engine(to, header, Content::InPlace(start, len))
    }

    fn unsent(&self, to: ProcessName) -> Range<u64> {
        let connection = self.number_of(to).and_then(|peer| self.connections[peer as usize].as_deref());
        connection.map_or(0..0, |it| *it.waiting.front().unwrap_or(&it.sent)..it.sent)
    }

    fn progress(&mut self) -> Result<Polled> {
        if !self.oob.introductions.borrow().is_empty() {
            self.take_introductions();
        }
        let bulk_moved = self.worker.progress() && self.bulks > 0;
        while let Some((preamble, payload)) = self.worker.next_arrival() {
            self.accept(preamble, payload);
        }
        if self.worker.has_outcomes() || !self.losses.is_empty() {
            self.take_completions();
        }
        if !self.oob.outgoing.borrow().is_empty() {
            self.send_out_of_band();
        }
        let bulk_finished = !self.finished_bulks.is_empty() || !self.finished_reads.is_empty();
        Ok(Polled { arrivals: self.arrivals.len(), bulk_moved, bulk_finished })
    }

    fn receive(&mut self) -> Option<Arrival> {
        let (peer, arrival) = self.arrivals.pop_front()?;
        self.count_in_flight(peer, -1);
        Some(arrival)
    }

    fn recycle(&mut self, payload: Payload) {
        self.worker.recycle(payload);
    }

    fn carries(&self, place: Place) -> bool {
        self.worker.carries(place)
    }

    fn send_bulk(&mut self, bulk: Bulk) -> Result<()> {
        let peer = self.peer(bulk.process)?;
        // The RTS went before, so only a lost peer has none.
        match self.endpoint(peer) {
            None => self.investigate(peer),
            Some(endpoint) => {
                self.worker.send_bulk(endpoint, peer, self.tag(peer, bulk.cookie), bulk);
                self.begin_bulk(peer);
            }
        }
        Ok(())
    }

    fn receive_bulk(&mut self, bulk: Bulk) -> Result<()> {
        let peer = self.peer(bulk.process)?;
        self.worker.receive_bulk(peer, self.tag(self.job.rank(), bulk.cookie), bulk);
        self.begin_bulk(peer);
        Ok(())
    }

    fn finished_bulk(&mut self) -> Option<u32> {
        self.finished_bulks.pop_front()
    }

    fn reads(&self, place: Place) -> bool {
        self.worker.reads(place)
    }

    fn expose(&mut self, bulk: Bulk) -> Option<Exposed> {
        // A synchronous send may be short, and one packet costs less than a registration.
        (self.reads(bulk.place) && bulk.len > LONGEST_BY_RDMA).then(|| self.worker.expose(bulk))?
    }

    fn read(&mut self, bulk: Bulk, address: u64, key: &[u8]) -> bool {
        let Some(peer) = self.number_of(bulk.process).filter(|_| self.reads(bulk.place)) else { return false };
        let has_begun =
            self.endpoint(peer).is_some_and(|endpoint| self.worker.read(endpoint, peer, bulk, address, key));
        if has_begun {
            self.begin_bulk(peer);
        }
        has_begun
    }

    fn finished_read(&mut self) -> Option<u32> {
        self.finished_reads.pop_front()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.worker.descriptor()
    }

    fn arm(&mut self) -> Result<bool> {
        let has_work = !self.arrivals.is_empty()
            || !self.finished_bulks.is_empty()
            || !self.finished_reads.is_empty()
            || !self.oob.outgoing.borrow().is_empty()
            || !self.oob.introductions.borrow().is_empty();
        Ok(!has_work && self.connecting.is_empty() && self.losses.is_empty() && self.worker.arm())
    }

    fn is_flushed(&self) -> bool {
        self.waiting == 0
    }
}

impl Drop for JobNetwork {
    /// UCX warns of buffers that it has lent and not got back.
    fn drop(&mut self) {
        let early =
            self.connections.iter_mut().flatten().flat_map(|it| it.order.take_early()).map(|(_, payload)| payload);
        let unread = self.arrivals.drain(..).map(|(_, arrival)| arrival.payload);
        let unintroduced = self.unintroduced.drain(..).map(|(_, payload)| payload);
        early.chain(unread).chain(unintroduced).for_each(|payload| self.worker.recycle(payload));
    }
}

fn failure(message: impl ToString) -> Error {
    Error::new(ErrorClass::Other, message.to_string())
}
