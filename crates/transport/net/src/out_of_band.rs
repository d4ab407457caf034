//! The out-of-band channel: messages that the engine never sees, so they do not count as activity in a stalled rank.

use crate::acks::{Ack, CloseCount, PeerCounters};
use rankwire_engine::{Peer, ProcessName};
use rankwire_ucx::Transports;
use std::cell::{Cell, RefCell, RefMut};

/// The topic of acks. Other topics are not negative.
const ACK: i32 = -1;

pub struct OobMessage {
    /// The other end, numbered as the engine's peers are.
    pub rank: u32,
    pub topic: i32,
    pub bytes: Vec<u8>,
}

/// How to reach a process of another job.
pub struct Introduction {
    pub peer: Peer,
    pub name: ProcessName,
    /// What its `OutOfBand::own_record` gave.
    pub record: Vec<u8>,
}

/// Messages leave and arrive while the engine makes progress.
#[derive(Default)]
pub struct OutOfBand {
    pub(crate) outgoing: RefCell<Vec<OobMessage>>,
    incoming: RefCell<Vec<OobMessage>>,
    pub(crate) introductions: RefCell<Vec<Introduction>>,
    pub(crate) own_record: RefCell<Vec<u8>>,
    pub(crate) transports: RefCell<Transports>,
    in_flight: Cell<i64>,
    /// By rank.
    peers: RefCell<Vec<Option<Box<PeerCounters>>>>,
    /// This rank's, as acks give them.
    pub close_count: Cell<CloseCount>,
}

impl OutOfBand {
    pub const LONGEST_MESSAGE: usize = 64 << 10;

    pub fn send(&self, message: OobMessage) {
        assert!(message.bytes.len() <= Self::LONGEST_MESSAGE);
        self.outgoing.borrow_mut().push(message);
    }

    /// What a process of another job needs to reach this one. It holds part of the job's secret.
    pub fn own_record(&self) -> Vec<u8> {
        self.own_record.borrow().clone()
    }

    pub fn introduce(&self, introduction: Introduction) {
        self.introductions.borrow_mut().push(introduction);
    }

    /// Those that this rank's connections have used, if the network was started to note them.
    pub fn transports(&self) -> Option<String> {
        Some(self.transports.borrow()).filter(|used| !used.is_empty()).map(|used| used.to_string())
    }

    /// All that have come on this topic.
    pub fn take(&self, topic: i32) -> Vec<OobMessage> {
        self.incoming.borrow_mut().extract_if(.., |message| message.topic == topic).collect()
    }

    /// The engine's packets that this rank has sent to its own job, less those that it has received, plus its unfinished bulk
    /// transfers. At any one moment, the sum over the job is zero only if nothing is in flight.
    pub fn in_flight(&self) -> i64 {
        self.in_flight.get()
    }

    pub fn counters(&self, rank: u32) -> PeerCounters {
        self.peers.borrow().get(rank as usize).and_then(Option::as_deref).copied().unwrap_or_default()
    }

    /// The ranks that the engine has exchanged packets with.
    pub fn partners(&self) -> Vec<u32> {
        let is_partner = |&rank: &u32| self.counters(rank).counts != Default::default();
        (0..self.peers.borrow().len() as u32).filter(is_partner).collect()
    }

    /// Gives `rank` an ack, and asks for one, unless nothing has changed since the last.
    pub fn send_ack(&self, rank: u32) {
        let ack = self.counters_mut(rank).next_ack(self.close_count.get());
        self.send_if_any(rank, ack);
    }

    /// Whether all that was given for `rank` has left this process.
    pub fn has_sent_all_to(&self, rank: u32) -> bool {
        !self.counters(rank).is_sending && self.outgoing.borrow().iter().all(|message| message.rank != rank)
    }

    fn send_if_any(&self, rank: u32, ack: Option<Ack>) {
        if let Some(ack) = ack {
            self.send(OobMessage { rank, topic: ACK, bytes: bytemuck::bytes_of(&ack).into() });
        }
    }

    pub(crate) fn receive(&self, message: OobMessage) {
        if message.topic != ACK {
            self.incoming.borrow_mut().push(message);
        } else if let Ok(ack) = bytemuck::try_pod_read_unaligned(&message.bytes) {
            let answer = self.counters_mut(message.rank).receive(ack, self.close_count.get());
            self.send_if_any(message.rank, answer);
        }
    }

    #[inline]
    pub(crate) fn counters_mut(&self, rank: u32) -> RefMut<'_, PeerCounters> {
        RefMut::map(self.peers.borrow_mut(), |peers| {
            if peers.len() <= rank as usize {
                peers.resize_with(rank as usize + 1, || None);
            }
            &mut **peers[rank as usize].get_or_insert_default()
        })
    }

    #[inline]
    pub(crate) fn count(&self, change: i64) {
        self.in_flight.update(|in_flight| in_flight + change);
    }
}
