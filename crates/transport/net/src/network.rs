//! One rank's network: its state, and the engine's view of it.

use crate::connection::{Backoff, Connection};
use crate::contact::{CONTACT_KEY, Contact};
use crate::out_of_band::OutOfBand;
use crate::packets::{LONGEST_BY_RDMA, LONGEST_BY_TCP};
use crate::peers::Peers;
use crate::transfers::Transfers;
use rankwire_engine::{
    Arrival, Bulk, Error, ErrorClass, Exposed, Finding, Header, Network, Payload, Place, Polled, ProcessName,
    RemoteMemory, Result, Taker,
};
use rankwire_pmi::Job;
use rankwire_settings::Settings;
use rankwire_ucx::{Content, Operation, Preamble, Worker};
use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::sync::Arc;

/// Dropping it can destroy packets for which no ack has come.
pub struct JobNetwork {
    pub(crate) job: Arc<Job>,
    pub(crate) worker: Worker,
    pub(crate) oob: Rc<OutOfBand>,
    pub(crate) notes_transports: bool,
    pub(crate) peers: Peers,
    pub(crate) connections: Vec<Option<Box<Connection>>>,
    /// Packets that have overtaken their sender's introduction.
    pub(crate) unintroduced: Vec<(Preamble, Payload)>,
    pub(crate) arrivals: VecDeque<(u32, Arrival)>,
    /// Packets in UCX's hands, to all peers.
    pub(crate) waiting: u32,
    pub(crate) transfers: Transfers,
    /// The peers whose address or handshake is awaited. No descriptor tells when those come.
    pub(crate) connecting: HashSet<u32>,
    /// The peers that were lost, and may have exited.
    pub(crate) losses: Vec<(u32, Backoff)>,
}

impl JobNetwork {
    /// Loads UCX, once in a process. In a job on several nodes it publishes this rank's contact.
    pub fn start(job: Arc<Job>, oob: Rc<OutOfBand>, settings: &Settings) -> Result<Self> {
        let ranks_here = job.nodes().iter().filter(|&&node| node == job.nodes()[job.rank() as usize]).count();
        let worker = Worker::open(job.size() as usize, ranks_here, settings.rdma_windows)?;
        let contact = Contact { has_rdma: worker.has_rdma(), address: &worker.address().map_err(failure)? }.encode();
        if ranks_here != job.size() as usize {
            job.put(CONTACT_KEY, &contact).and_then(|()| job.publish()).map_err(failure)?;
        }
        oob.own_record.replace([&(job.secret() as u64).to_le_bytes()[..], &contact].concat());
        Ok(Self {
            connections: (0..job.size()).map(|_| None).collect(),
            peers: Peers::new(job.clone()),
            job,
            worker,
            oob,
            notes_transports: settings.explain,
            unintroduced: Vec::new(),
            arrivals: VecDeque::new(),
            waiting: 0,
            transfers: Transfers::default(),
            connecting: HashSet::new(),
            losses: Vec::new(),
        })
    }

    /// Which UCX this is, and what it carries.
    pub fn findings(&self) -> Vec<Finding> {
        self.worker.findings("network")
    }

    #[inline(always)]
    pub(crate) fn connection(&mut self, peer: u32) -> &mut Connection {
        self.connections[peer as usize].get_or_insert_default()
    }

    #[inline(always)]
    pub(crate) fn peer(&mut self, name: ProcessName) -> Result<u32> {
        if !self.oob.introductions.borrow().is_empty() {
            self.take_introductions();
        }
        let unknown = || failure(format!("job {:x} has never been connected to this one", name.job));
        self.peers.number_of(name).ok_or_else(unknown)
    }

    #[cold]
    fn take_introductions(&mut self) {
        for introduction in self.oob.introductions.take() {
            self.connections.resize_with(self.connections.len().max(introduction.peer.0 as usize + 1), || None);
            self.peers.add(introduction);
        }
        for (preamble, payload) in std::mem::take(&mut self.unintroduced) {
            self.accept(preamble, payload);
        }
    }

    /// Only what stays within the job is counted, since the counts are summed over its ranks.
    #[inline(always)]
    pub(crate) fn count_in_flight(&self, peer: u32, change: i64) {
        self.oob.count(if self.peers.is_of_this_job(peer) { change } else { 0 });
    }

    /// Takes what UCX has finished or given up.
    #[inline(never)]
    pub(crate) fn take_completions(&mut self) {
        while let Some((operation, outcome)) = self.worker.next_finished() {
            let peer = match operation {
                Operation::Packet { peer, sequence } => {
                    self.end_packet(peer, sequence, outcome.is_ok());
                    peer
                }
                Operation::Bulk { peer, token } | Operation::Read { peer, token } => {
                    let Transfers { finished_bulks, finished_reads, .. } = &mut self.transfers;
                    let is_read = matches!(operation, Operation::Read { .. });
                    if is_read { finished_reads } else { finished_bulks }.extend(outcome.is_ok().then_some(token));
                    self.end_transfer(peer, outcome.is_ok());
                    peer
                }
                Operation::Access { peer, request } => {
                    self.end_access(peer, request, outcome.clone());
                    peer
                }
                Operation::Close => continue,
            };
            outcome.unwrap_or_else(|reason| self.lose(peer, &reason));
        }
        self.review_losses();
    }

    #[cold]
    pub(crate) fn end_job(&self, message: &str) -> ! {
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
        let connection = self.peers.number_of(to).and_then(|peer| self.connections[peer as usize].as_deref());
        connection.map_or(0..0, |it| *it.waiting.front().unwrap_or(&it.sent)..it.sent)
    }

    fn progress(&mut self) -> Result<Polled> {
        self.progress_with(&mut |_, _, _| false)
    }

    fn progress_with(&mut self, take: &mut Taker) -> Result<Polled> {
        if !self.oob.introductions.borrow().is_empty() {
            self.take_introductions();
        }
        let bulk_moved = self.poll(take) && self.transfers.under_way > 0;
        if self.worker.has_outcomes() || !self.losses.is_empty() {
            self.take_completions();
        }
        if !self.oob.outgoing.borrow().is_empty() {
            self.send_out_of_band();
        }
        Ok(Polled { arrivals: self.arrivals_due(), bulk_moved, bulk_finished: self.transfers.has_finished() })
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
        self.peer(bulk.process).map(|peer| self.start_send(peer, bulk))
    }

    fn receive_bulk(&mut self, bulk: Bulk) -> Result<()> {
        self.peer(bulk.process).map(|peer| self.start_receive(peer, bulk))
    }

    fn finished_bulk(&mut self) -> Option<u32> {
        self.transfers.finished_bulks.pop_front()
    }

    fn reads(&self, place: Place) -> bool {
        self.worker.reads(place)
    }

    fn expose(&mut self, bulk: Bulk) -> Option<Exposed> {
        // A synchronous send may be short, and one packet costs less than a registration.
        (self.reads(bulk.place) && bulk.len > LONGEST_BY_RDMA).then(|| self.worker.expose(bulk))?
    }

    fn read(&mut self, bulk: Bulk, address: u64, key: &[u8]) -> bool {
        self.start_read(bulk, address, key).is_some()
    }

    fn finished_read(&mut self) -> Option<u32> {
        self.transfers.finished_reads.pop_front()
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        if self.worker.serves_windows(Place::Host) { Some(self) } else { None }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.worker.descriptor()
    }

    fn arm(&mut self) -> Result<bool> {
        let has_work = !self.arrivals.is_empty()
            || self.transfers.has_finished()
            || !self.oob.outgoing.borrow().is_empty()
            || !self.oob.introductions.borrow().is_empty();
        Ok(!has_work && self.connecting.is_empty() && self.losses.is_empty() && self.worker.arm())
    }

    fn is_flushed(&self) -> bool {
        self.waiting == 0 && self.transfers.accesses == 0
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

pub(crate) fn failure(message: impl ToString) -> Error {
    Error::new(ErrorClass::Other, message.to_string())
}
