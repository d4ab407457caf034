//! Giving packets to UCX, and taking them from it in their senders' order.

use crate::network::JobNetwork;
use crate::out_of_band::{OobMessage, OutOfBand};
use rankwire_engine::{Arrival, Header, Payload, ProcessName, Result, Taker};
use rankwire_ucx::{Content, Endpoint, Preamble};

/// A payload that fits one of UCX's segments is not cut up and put together again. RDMA's are 8 KiB, and TCP's are ours.
pub const LONGEST_BY_RDMA: usize = (8 << 10) - 64;
pub const LONGEST_BY_TCP: usize = OutOfBand::LONGEST_MESSAGE;
/// How many packets to one peer may be waiting in UCX.
const WINDOW: usize = 8;
/// No packet of the engine's is of these kinds.
pub const HANDSHAKE: u32 = u32::MAX;
const OUT_OF_BAND: u32 = u32::MAX - 1;

impl JobNetwork {
    #[inline(always)]
    pub(crate) fn send_for_engine(&mut self, to: ProcessName, header: Header, content: Content) -> Result<bool> {
        let peer = self.peer(to)?;
        let taken = self.try_post(peer, header, content);
        self.count_in_flight(peer, taken.into());
        self.oob.counters_mut(peer).counts.sent += u64::from(taken);
        Ok(taken)
    }

    #[cold]
    pub(crate) fn send_out_of_band(&mut self) {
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
    pub(crate) fn post(&mut self, peer: u32, to: Endpoint, header: Header, content: Content) -> bool {
        let (number, key) = (self.connection(peer).sent, self.peers.key_of(peer));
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

    /// A packet that had to wait in UCX has left, or has failed.
    pub(crate) fn end_packet(&mut self, peer: u32, sequence: u32, has_left: bool) {
        let connection = self.connection(peer);
        connection.waiting.retain(|&number| number as u32 != sequence);
        let (is_sending, is_first) = (!connection.waiting.is_empty(), !connection.is_connected);
        self.oob.counters_mut(peer).is_sending = is_sending;
        self.waiting -= 1;
        if is_first && has_left {
            self.set_connected(peer);
        }
    }

    /// Lets UCX work, and `take` have packets straight from its buffers. Returns whether anything happened.
    #[inline(always)]
    pub(crate) fn poll(&mut self, take: &mut Taker) -> bool {
        let (key, is_first) = (self.job.secret() as u64, self.arrivals.is_empty());
        let moved = self.worker.progress_with(&mut |preamble, payload| {
            let from = ProcessName { job: preamble.job, rank: preamble.rank.into() };
            let Some(peer) = self.peers.number_of(from).filter(|_| is_first && { preamble.key } == key) else {
                return false;
            };
            let order = &mut self.connections[peer as usize].get_or_insert_default().order;
            let is_taken = order.offer(preamble.sequence, || take(from, preamble.header, payload));
            if is_taken {
                self.oob.counters_mut(peer).counts.received += 1;
                self.oob.count(-i64::from(self.peers.is_of_this_job(peer)));
            }
            is_taken
        });
        while let Some((preamble, payload)) = self.worker.next_arrival() {
            self.accept(preamble, payload);
        }
        moved
    }

    /// How many arrivals the engine should take now. A long message waits a round behind short ones, since those may
    /// cause its receive to be posted: a window's request does.
    #[inline(always)]
    pub(crate) fn arrivals_due(&self) -> usize {
        let is_long = |(_, arrival): &(u32, Arrival)| arrival.header.following != 0;
        let first_long = (self.arrivals.len() <= WINDOW).then(|| self.arrivals.iter().position(is_long)).flatten();
        first_long.filter(|&index| index > 0).unwrap_or(self.arrivals.len())
    }

    /// Takes a packet from UCX.
    #[inline(always)]
    pub(crate) fn accept(&mut self, preamble: Preamble, payload: Payload) {
        let from = ProcessName { job: preamble.job, rank: preamble.rank.into() };
        if { preamble.key } != self.job.secret() as u64 {
            return self.worker.recycle(payload);
        }
        let Some(peer) = self.peers.number_of(from) else { return self.unintroduced.push((preamble, payload)) };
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
}
