//! A rank's connections to the job's other nodes.
//!
//! A peer's address is fetched, and its endpoint made, on first use. The first packet to a peer is a greeting, and no
//! other is taken until that has left: what a finished send has handed over then needs no more help from the sender.
//!
//! A peer that cannot be reached ends the job. Returning an error would leave the ranks that wait for this one waiting.

use crate::order::Order;
use crate::worker::{Endpoint, Operation, Preamble, Worker};
use crate::{Note, Sideline, failure};
use rankwire_engine::{Arrival, Bulk, Header, Network, Place, Polled, ProcessName, Result, WIRE_VERSION};
use rankwire_pmi::Job;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

/// Changes with the layout or the meaning of a [`Preamble`].
const PREAMBLE_VERSION: u64 = 2;
pub(crate) const LONGEST_PAYLOAD: usize = 64 << 10;
/// How many packets to one peer may be waiting in UCX.
const WINDOW: u32 = 8;
/// No packet of the engine's is of these kinds.
const GREETING: u32 = u32::MAX;
const NOTE: u32 = u32::MAX - 1;
/// A broken connection usually means that a rank has died. The launcher gets this long to say so first, and better.
const FAILURE_GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Peer {
    endpoint: Option<Endpoint>,
    greeted: bool,
    sent: u32,
    waiting: u32,
    order: Order<(Header, Vec<u8>)>,
}

/// The network of one rank. Dropping it waits until every rank of the job drops its own.
pub struct Ucx {
    job: Arc<Job>,
    worker: Worker,
    address_key: String,
    peers: Vec<Option<Box<Peer>>>,
    arrivals: VecDeque<Arrival>,
    finished: VecDeque<u32>,
    sideline: Rc<Sideline>,
    /// Packets in UCX's hands, to all peers.
    waiting: u32,
    /// Bulk transfers that have not finished.
    bulks: u32,
    /// When to end the job for a broken connection, and what to say.
    broken: Option<(Instant, String)>,
}

impl Ucx {
    /// Loads UCX and publishes this rank's address. Every rank of the job must call it.
    pub fn start(job: Arc<Job>, sideline: Rc<Sideline>) -> Result<Self> {
        // A key may be put only once, and MPI's sessions can start again.
        static STARTS: AtomicU32 = AtomicU32::new(0);
        let address_key = format!("rankwire-ucx-{}", STARTS.fetch_add(1, Ordering::Relaxed));
        let worker = Worker::open(job.size() as usize)?;
        let record = [&versions()[..], &worker.address().map_err(failure)?].concat();
        job.put(&address_key, &record).and_then(|()| job.fence()).map_err(failure)?;
        address_of(&job, &address_key, 0)?;
        let (peers, (arrivals, finished)) = ((0..job.size()).map(|_| None).collect(), Default::default());
        Ok(Self { job, worker, address_key, peers, arrivals, finished, sideline, waiting: 0, bulks: 0, broken: None })
    }

    /// Which UCX this is, and what it carries.
    pub fn describe(&self) -> String {
        self.worker.describe()
    }

    #[inline(always)]
    fn peer(&mut self, rank: u32) -> &mut Peer {
        self.peers[rank as usize].get_or_insert_default()
    }

    #[inline(always)]
    fn endpoint(&mut self, to: ProcessName) -> Result<(u32, Endpoint)> {
        if to.job != self.job.id() || to.rank >= self.peers.len() as u64 {
            return Err(failure("a process of another job can be reached only on the same node"));
        }
        let rank = to.rank as u32;
        Ok((rank, self.peer(rank).endpoint.unwrap_or_else(|| self.connect(rank))))
    }

    #[cold]
    fn connect(&mut self, rank: u32) -> Endpoint {
        let address =
            address_of(&self.job, &self.address_key, rank).unwrap_or_else(|error| self.end_job(error.message()));
        let endpoint =
            self.worker.connect(&address).unwrap_or_else(|reason| self.end_job(&self.describe_loss(rank, &reason)));
        self.peer(rank).endpoint = Some(endpoint);
        self.peer(rank).greeted =
            self.post(rank, endpoint, Header { kind: GREETING, ..Header::default() }, 0, &mut |_| {});
        endpoint
    }

    /// Returns whether the packet has left already.
    #[inline(always)]
    fn post(&mut self, rank: u32, to: Endpoint, header: Header, len: usize, fill: &mut dyn FnMut(*mut u8)) -> bool {
        let preamble = Preamble { key: self.key(), from: self.job.rank(), sequence: self.peer(rank).sent, header };
        let left = self.worker.send_packet(to, rank, &preamble, len, fill);
        let peer = self.peer(rank);
        (peer.sent, peer.waiting) = (peer.sent.wrapping_add(1), peer.waiting + u32::from(!left));
        self.waiting += u32::from(!left);
        left
    }

    /// Returns whether the packet was taken.
    #[inline(always)]
    fn offer(&mut self, to: ProcessName, header: Header, len: usize, fill: &mut dyn FnMut(*mut u8)) -> Result<bool> {
        let (rank, endpoint) = self.endpoint(to)?;
        let takes = self.peer(rank).greeted && self.peer(rank).waiting < WINDOW && self.broken.is_none();
        if takes {
            self.post(rank, endpoint, header, len, fill);
        }
        Ok(takes)
    }

    /// Takes what UCX has finished or given up.
    #[inline(never)]
    fn settle(&mut self) {
        while let Some(finished) = self.worker.next_finished() {
            match finished {
                (Operation::Packet { rank, bytes }, Ok(())) => {
                    let peer = self.peer(rank);
                    (peer.greeted, peer.waiting) = (true, peer.waiting - 1);
                    self.waiting -= 1;
                    self.worker.recycle(bytes);
                }
                (Operation::Bulk { token, .. }, Ok(())) => {
                    self.bulks -= 1;
                    self.finished.push_back(token);
                }
                (Operation::Packet { rank, .. } | Operation::Bulk { rank, .. }, Err(reason)) => {
                    self.lose(rank, &reason)
                }
                (Operation::Close, _) => {}
            }
        }
        while let Some((endpoint, reason)) = self.worker.next_failure() {
            let rank =
                self.peers.iter().position(|peer| peer.as_ref().is_some_and(|peer| peer.endpoint == Some(endpoint)));
            rank.into_iter().for_each(|rank| self.lose(rank as u32, &reason));
        }
        if let Some((at, message)) = &self.broken
            && *at <= Instant::now()
        {
            self.end_job(message);
        }
    }

    #[cold]
    fn send_notes(&mut self) -> Result<()> {
        for note in self.sideline.outgoing.take() {
            let (to, len) = (ProcessName { job: self.job.id(), rank: note.rank.into() }, note.bytes.len());
            // SAFETY: a packet's `fill` is given room for the length that was offered.
            let mut fill = |payload: *mut u8| unsafe { payload.copy_from_nonoverlapping(note.bytes.as_ptr(), len) };
            if !self.offer(to, Header { kind: NOTE, tag: note.topic, ..Header::default() }, len, &mut fill)? {
                self.sideline.send(note);
            }
        }
        Ok(())
    }

    fn key(&self) -> u64 {
        self.job.secret() as u64
    }

    /// A bulk transfer's tag also holds some of the secret, so that no stranger's message matches it.
    fn tag(&self, cookie: u32) -> u64 {
        (self.job.secret() >> 96 << 32) as u64 | u64::from(cookie)
    }

    #[cold]
    fn lose(&mut self, rank: u32, reason: &str) {
        if self.broken.is_none() {
            self.broken = Some((Instant::now() + FAILURE_GRACE, self.describe_loss(rank, reason)));
        }
    }

    fn describe_loss(&self, rank: u32, reason: &str) -> String {
        let name = name(&self.job, rank);
        if self.peers[rank as usize].as_ref().is_some_and(|peer| peer.greeted) {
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

impl Network for Ucx {
    fn longest_payload(&self) -> usize {
        LONGEST_PAYLOAD
    }

    fn send(&mut self, to: ProcessName, header: Header, len: usize, fill: &mut dyn FnMut(*mut u8)) -> Result<bool> {
        self.offer(to, header, len, fill).inspect(|&taken| self.sideline.count(taken.into()))
    }

    fn progress(&mut self) -> Result<Polled> {
        if !self.sideline.outgoing.borrow().is_empty() {
            self.send_notes()?;
        }
        let bulk_moved = self.worker.progress() && self.bulks > 0;
        while let Some((Preamble { key, from, sequence, header }, payload)) = self.worker.next_arrival() {
            let (is_ours, name) = (key == self.key(), ProcessName { job: self.job.id(), rank: from.into() });
            let Some(peer) = self.peers.get_mut(from as usize).filter(|_| is_ours) else { continue };
            peer.get_or_insert_default().order.accept(sequence, (header, payload), |(header, payload)| {
                match header.kind {
                    GREETING => {}
                    NOTE => {
                        self.sideline.incoming.borrow_mut().push(Note { rank: from, topic: header.tag, bytes: payload })
                    }
                    _ => self.arrivals.push_back(Arrival { from: name, header, payload }),
                }
            });
        }
        if self.worker.has_outcomes() || self.broken.is_some() {
            self.settle();
        }
        Ok(Polled { arrivals: self.arrivals.len(), bulk_moved, bulk_finished: !self.finished.is_empty() })
    }

    fn receive(&mut self) -> Option<Arrival> {
        self.arrivals.pop_front().inspect(|_| self.sideline.count(-1))
    }

    fn recycle(&mut self, payload: Vec<u8>) {
        self.worker.recycle(payload);
    }

    fn carries(&self, place: Place) -> bool {
        self.worker.carries(place)
    }

    fn send_bulk(&mut self, bulk: Bulk) -> Result<()> {
        let (_, endpoint) = self.endpoint(bulk.process)?;
        self.worker.send_bulk(endpoint, self.tag(bulk.cookie), bulk);
        self.bulks += 1;
        self.sideline.count(1);
        Ok(())
    }

    fn receive_bulk(&mut self, bulk: Bulk) -> Result<()> {
        self.worker.receive_bulk(self.tag(bulk.cookie), bulk);
        self.bulks += 1;
        self.sideline.count(1);
        Ok(())
    }

    fn finished_bulk(&mut self) -> Option<u32> {
        self.finished.pop_front().inspect(|_| self.sideline.count(-1))
    }

    fn is_flushed(&self) -> bool {
        self.waiting == 0
    }
}

/// Closing a connection can destroy bytes that are still on their way, so none closes until all ranks are here. Until
/// then peers may still need this end to answer.
impl Drop for Ucx {
    fn drop(&mut self) {
        if self.broken.is_some() || std::thread::panicking() {
            return;
        }
        let (job, waiter, start) = (self.job.clone(), std::thread::current(), Instant::now());
        let meet = move || {
            let _ = job.fence();
            waiter.unpark();
        };
        let Ok(fence) = rankwire_os::process::spawn_quiet_thread("rankwire-fence", meet) else {
            return drop(self.job.fence());
        };
        while !fence.is_finished() {
            if !self.worker.progress() {
                std::thread::park_timeout(
                    (start.elapsed() / 8).clamp(Duration::from_micros(50), Duration::from_millis(10)),
                );
            }
        }
        let _ = fence.join();
    }
}

fn versions() -> [u8; 8] {
    (u64::from(WIRE_VERSION) << 16 | PREAMBLE_VERSION).to_le_bytes()
}

fn address_of(job: &Job, key: &str, rank: u32) -> Result<Vec<u8>> {
    job.get(rank, key).map_err(failure)?.strip_prefix(&versions()).map(Vec::from).ok_or_else(|| {
        let (theirs, ours) = (name(job, rank), name(job, job.rank()));
        failure(format!(
            "{theirs} and {ours} run different wire versions of Rankwire: install one version on all hosts"
        ))
    })
}

fn name(job: &Job, rank: u32) -> String {
    format!("rank {rank} on host {}", job.host_name(job.nodes()[rank as usize]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_of_another_wire_version_is_refused_with_its_host() {
        let job = Job::singleton().unwrap();
        job.put("ours", &[&versions()[..], b"address"].concat()).unwrap();
        job.put("theirs", &[&[0; 8][..], b"address"].concat()).unwrap();
        assert_eq!(address_of(&job, "ours", 0).unwrap(), b"address");
        let error = address_of(&job, "theirs", 0).unwrap_err();
        assert!(error.message().contains("different wire versions") && error.message().contains(&job.host_name(0)));
    }
}
