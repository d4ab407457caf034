//! Connecting to a peer on first use, and pushing and polling packets.

use super::directory::{Directory, PerPeer};
use super::faults::Faults;
use super::network::Network;
use super::shm::{ATTENTION_BIT, LocalRank, Ready, ReceiveRing, SendRing, Shm, ring};
use crate::error::{Error, ErrorClass, Result};
use crate::naming::Peer;
use crate::report::{Path, Traffic};
use rankwire_copy::{StorePolicy, copy_bytes};
use rankwire_os::memory::SharedFile;
use rankwire_ring::{Bell, BounceBuffers, Header};
use std::ops::Range;
use std::rc::Rc;

#[derive(Default)]
pub(crate) struct Connection {
    pub outgoing: Option<SendRing>,
    pub incoming: Option<u32>,
    bounce: Option<Rc<BounceBuffers>>,
    slow_sends: u8,
    pub traffic: Traffic,
}

impl Connection {
    fn bounce(&mut self) -> Rc<BounceBuffers> {
        self.bounce.get_or_insert_default().clone()
    }
}

pub struct Transport {
    pub(crate) directory: Directory,
    pub(crate) connections: PerPeer<Connection>,
    pub(crate) network: Option<Box<dyn Network>>,
    pub(crate) shm: Shm,
    pub(crate) faults: Faults,
    pub(crate) fatal_handler: fn(&str) -> !,
}

impl Transport {
    pub(crate) fn new(directory: Directory, file: SharedFile, network: Option<Box<dyn Network>>) -> Result<Self> {
        let (me, ranks) = (directory.me(), directory.neighbours().len());
        let shm = Shm::join(file, directory.name(me), directory.local_index(me).unwrap_or_default(), ranks)?;
        let (connections, faults) = Default::default();
        Ok(Self { directory, connections, network, shm, faults, fatal_handler: |message| panic!("{message}") })
    }

    /// The control block and the rank of `peer`, if it is on this node.
    pub(crate) fn local_rank(&self, peer: Peer) -> Option<LocalRank> {
        if let Some(outgoing) = self.send_ring(peer) {
            return Some(outgoing.to.clone());
        }
        match self.directory.local_index(peer) {
            Some(index) => Some(LocalRank::new(self.shm.me.node.clone(), index)),
            None if peer.0 < self.directory.job_size() => None,
            None => self.shm.find(self.directory.name(peer)),
        }
    }

    #[inline]
    pub fn is_local(&self, peer: Peer) -> bool {
        self.directory.node(peer) == self.directory.node(self.directory.me())
    }

    /// The small-message path: a ring that exists and is known to have room, or false.
    #[inline(always)]
    pub(crate) fn try_push(
        &mut self,
        peer: Peer,
        header: Header,
        len: usize,
        fill: impl FnOnce(*mut u8, &mut StorePolicy),
    ) -> bool {
        let Some(Connection { outgoing: Some(outgoing), traffic, .. }) = self.connections.get_mut(peer) else {
            return false;
        };
        let pushed = outgoing.push(len >= self.shm.bulk.shortest_eager, header, len, fill);
        if pushed {
            traffic.add(Path::SharedMemory, len as u64);
        }
        pushed
    }

    /// Connects if need be, and says how long a payload may be. A payload that `is_long` asks for a bulk buffer.
    #[inline]
    pub(crate) fn prepare(&mut self, peer: Peer, is_long: bool) -> Result<usize> {
        let Some(Connection { outgoing: Some(outgoing), .. }) = self.connections.get(peer) else {
            return self.connect(peer, is_long);
        };
        let (own_area, has_bulk) = (outgoing.writer.longest() / 2, outgoing.bulk.is_some());
        Ok(if is_long && (has_bulk || self.borrow_bulk(peer)) { self.shm.bulk.bytes / 4 } else { own_area })
    }

    /// As `prepare`, for a packet that can wait: `None` while the peer cannot be connected.
    #[inline]
    pub(crate) fn room(&mut self, peer: Peer, is_long: bool) -> Option<u64> {
        if self.send_ring(peer).is_none() && self.faults.of(peer).is_some() {
            return None;
        }
        self.prepare(peer, is_long)
            .map(|room| room as u64)
            .inspect_err(|error| self.faults.record(peer, self.directory.name(peer), error))
            .ok()
    }

    /// For a peer that is worth them, once `prepare` has connected to it.
    #[inline]
    pub(crate) fn add_bounce_buffers(&mut self, peer: Peer) {
        if let Some(Connection { bounce: Some(bounce), .. }) = self.connections.get(peer)
            && !bounce.has_own()
            && peer != self.directory.me()
            && peer.0 < self.directory.job_size()
        {
            self.shm.bulk.add_bounce_buffers(&self.shm.me, bounce);
        }
    }

    fn connect(&mut self, peer: Peer, is_long: bool) -> Result<usize> {
        match (self.local_rank(peer), &self.network) {
            (Some(local), _) => {
                let connection = self.connections.entry(peer);
                connection.outgoing = Some(self.shm.open_send_ring(local, connection.bounce())?);
                if self.shm.bulk.has_bounce_for_all {
                    self.add_bounce_buffers(peer);
                }
                self.prepare(peer, is_long)
            }
            (None, Some(network)) if !self.is_local(peer) => Ok(network.longest_payload()),
            (None, _) => {
                let name = self.directory.name(peer);
                let problem =
                    format!("rank {} of job {:x} is on another node and cannot be reached", name.rank, name.job);
                Err(Error::new(ErrorClass::Other, problem))
            }
        }
    }

    fn borrow_bulk(&mut self, peer: Peer) -> bool {
        let connections = &mut self.connections;
        let bulk = self.shm.bulk.lend(&self.shm.me, peer, |borrower| {
            connections.entry(borrower).outgoing.as_mut().is_none_or(|outgoing| {
                outgoing.writer.refresh();
                outgoing.writer.bulk_is_empty() && outgoing.bulk.take().is_some()
            })
        });
        if let Some(outgoing) = &mut connections.entry(peer).outgoing {
            outgoing.bulk = bulk;
        }
        bulk.is_some()
    }

    /// Sends a packet that `prepare`, called just before with the same `is_long`, allows. False for lack of room.
    #[inline]
    pub(crate) fn push(
        &mut self,
        peer: Peer,
        is_long: bool,
        header: Header,
        len: usize,
        mut fill: impl FnMut(*mut u8, &mut StorePolicy),
    ) -> bool {
        let Some(outgoing) = &mut self.connections.entry(peer).outgoing else {
            let name = self.directory.name(peer);
            let mut fill = |to| fill(to, &mut StorePolicy::cached());
            return self.use_network(|network| network.send(name, header, len, &mut fill));
        };
        let mut attempt = |outgoing: &mut SendRing| outgoing.push(is_long, header, len, &mut fill);
        attempt(outgoing) || {
            outgoing.writer.refresh();
            attempt(outgoing)
        }
    }

    /// Sends a short packet. False for lack of room, or while the peer cannot be connected.
    pub(crate) fn push_bytes(&mut self, peer: Peer, header: Header, payload: &[u8]) -> bool {
        // SAFETY: `push` gives as many bytes as the payload has.
        let fill = |to, _: &mut _| unsafe { copy_bytes(payload.as_ptr(), to, payload.len()) };
        self.room(peer, false).is_some() && self.push(peer, false, header, payload.len(), fill)
    }

    #[cold]
    pub(crate) fn end_job(&self, error: &Error) -> ! {
        (self.fatal_handler)(&format!("rankwire: rank {}: {error}", self.directory.me().0))
    }

    /// A network's failure ends the job: the ranks that wait for this one could not be told.
    #[inline]
    pub(crate) fn use_network<T: Default>(&mut self, work: impl FnOnce(&mut dyn Network) -> Result<T>) -> T {
        let result = self.network.as_mut().map_or(Ok(T::default()), |network| work(network.as_mut()));
        result.unwrap_or_else(|error| self.end_job(&error))
    }

    /// As [`Network::unsent`], for a peer on another node.
    #[inline]
    pub(crate) fn unsent(&self, peer: Peer) -> Range<u64> {
        self.network.as_ref().map_or(0..0, |network| network.unsent(self.directory.name(peer)))
    }

    /// Makes a rank on this node look for work in its next blocking call.
    pub(crate) fn call_attention(&self, peer: Peer) {
        // Looking for new rings is harmless when there are none.
        self.local_rank(peer).into_iter().for_each(|local| ring(&local.control_block().bell, ATTENTION_BIT));
    }

    /// Starts the count of `count_slow_send` afresh.
    #[inline]
    pub(crate) fn heard_from(&mut self, peer: Peer) {
        self.connections.entry(peer).slow_sends = 0;
    }

    /// True for one in every few calls.
    #[inline]
    pub(crate) fn count_slow_send(&mut self, peer: Peer) -> bool {
        let count = &mut self.connections.entry(peer).slow_sends;
        *count = count.wrapping_add(1);
        count.is_multiple_of(8)
    }

    /// Has `peer` wake this rank when it makes room.
    pub(crate) fn ask_for_room(&self, peer: Peer) {
        if let Some(outgoing) = self.send_ring(peer) {
            outgoing.writer.ask_for_room();
        }
    }

    /// Whether a peer on this node has consumed every packet from this rank.
    pub(crate) fn has_read_all(&mut self, peer: Peer) -> bool {
        self.connections.entry(peer).outgoing.as_mut().is_none_or(|outgoing| outgoing.writer.is_drained())
    }

    pub(crate) fn send_ring(&self, peer: Peer) -> Option<&SendRing> {
        self.connections.get(peer)?.outgoing.as_ref()
    }

    #[inline(always)]
    pub(crate) fn receive_ring(&mut self, peer: Peer) -> Option<(&mut ReceiveRing, &Bell)> {
        Some((
            self.shm.rings.all.get_mut(self.connections.get(peer)?.incoming? as usize)?,
            &self.shm.me.control_block().bell,
        ))
    }

    /// Lists the rings that have packets.
    #[inline(always)]
    pub(crate) fn poll(&mut self, ready: &mut Ready) {
        self.shm.rings.poll(ready);
        if self.shm.me.control_block().bell.is_rung() {
            self.answer_bell(ready);
        }
    }

    fn answer_bell(&mut self, ready: &mut Ready) {
        let mut bits = self.shm.me.control_block().bell.answer();
        if bits & ATTENTION_BIT != 0 {
            for request in self.shm.connection_requests() {
                let (name, from) = self.shm.sender_of(&request);
                let peer = self.directory.peer(name);
                match ReceiveRing::open(peer, from, &request, self.connections.entry(peer).bounce()) {
                    Ok(incoming) => {
                        // Its bit may have been answered before the ring was known.
                        bits |= incoming.bit;
                        self.connections.entry(peer).incoming = Some(self.shm.rings.add(incoming));
                    }
                    Err(error) => {
                        self.faults.record(peer, name, &error);
                        self.shm.postponed.push(request);
                    }
                }
            }
        }
        self.shm.rings.answer(bits & !ATTENTION_BIT, self.shm.is_sleeping, ready);
    }
}
