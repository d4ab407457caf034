//! Bytes that move without packets: long messages, and windows' accesses to other nodes' memory.

use crate::network::{JobNetwork, failure};
use rankwire_engine::{
    Bulk, Exposed, Import, Place, ProcessName, RemoteAccess, RemoteKey, RemoteMemory, RequestId, Result,
};
use rankwire_ucx::{Key, Reach};
use std::collections::VecDeque;

#[derive(Default)]
pub struct Transfers {
    pub under_way: u32,
    /// Those of them that are windows'.
    pub accesses: u32,
    pub finished_bulks: VecDeque<u32>,
    pub finished_reads: VecDeque<u32>,
    pub finished_accesses: VecDeque<(RequestId, Result<()>)>,
}

impl Transfers {
    #[inline(always)]
    pub fn has_finished(&self) -> bool {
        !(self.finished_bulks.is_empty() && self.finished_reads.is_empty() && self.finished_accesses.is_empty())
    }
}

impl JobNetwork {
    /// It holds half of the receiver's key, so that no other job's message matches.
    fn tag(&self, receiver: u32, cookie: u32) -> u64 {
        self.peers.key_of(receiver) >> 32 << 32 | u64::from(cookie)
    }

    fn begin_transfer(&mut self, peer: u32) {
        self.transfers.under_way += 1;
        self.count_in_flight(peer, 1);
    }

    /// A message's transfer that has failed never ends for the engine.
    pub(crate) fn end_transfer(&mut self, peer: u32, is_over: bool) {
        self.transfers.under_way -= 1;
        self.count_in_flight(peer, -i64::from(is_over));
    }

    pub(crate) fn end_access(&mut self, peer: u32, request: RequestId, outcome: Result<(), String>) {
        let describe = |reason| failure(format!("cannot reach the memory of {}: {reason}", self.peers.describe(peer)));
        self.transfers.finished_accesses.push_back((request, outcome.map_err(describe)));
        self.transfers.accesses -= 1;
        self.end_transfer(peer, true);
    }

    pub(crate) fn start_send(&mut self, peer: u32, bulk: Bulk) {
        // The RTS went before, so only a lost peer has none.
        let Some(endpoint) = self.endpoint(peer) else { return self.investigate(peer) };
        self.worker.send_bulk(endpoint, peer, self.tag(peer, bulk.cookie), bulk);
        self.begin_transfer(peer);
    }

    pub(crate) fn start_receive(&mut self, peer: u32, bulk: Bulk) {
        self.worker.receive_bulk(peer, self.tag(self.job.rank(), bulk.cookie), bulk);
        self.begin_transfer(peer);
    }

    pub(crate) fn start_read(&mut self, bulk: Bulk, address: u64, key: &[u8]) -> Option<()> {
        let peer = self.peers.number_of(bulk.process).filter(|_| self.worker.reads(bulk.place))?;
        let key = self.endpoint(peer).and_then(|endpoint| self.worker.import(endpoint, key))?;
        self.worker.read(key, peer, bulk, address);
        self.begin_transfer(peer);
        Some(())
    }
}

impl RemoteMemory for JobNetwork {
    fn reaches(&self, place: Place) -> bool {
        self.worker.serves_windows(place)
    }

    fn register(&mut self, address: usize, len: usize) -> Option<Exposed> {
        self.worker.register(address, len)
    }

    fn import(&mut self, owner: ProcessName, key: &[u8]) -> Import {
        let Ok(peer) = self.peer(owner) else { return Import::Never };
        let connection = self.connections[peer as usize].get_or_insert_default();
        let Some(endpoint) = connection.endpoint.filter(|_| connection.is_connected) else { return Import::NotYet };
        let reach = *connection.reach.get_or_insert_with(|| self.worker.reach_of(endpoint));
        let key = if reach == Reach::Nothing { None } else { self.worker.import(endpoint, key) };
        let has_atomics = reach == Reach::AtomicsToo;
        key.map_or(Import::Never, |key| Import::Ready(RemoteKey { owner, has_atomics, handle: Box::new((peer, key)) }))
    }

    unsafe fn start_access(&mut self, key: &RemoteKey, access: RemoteAccess, request: RequestId) {
        let &(peer, ref key) = key.handle.downcast_ref::<(u32, Key)>().expect("`import` made it");
        self.begin_transfer(peer);
        self.transfers.accesses += 1;
        // SAFETY: the caller keeps the key and the bytes until the request is returned.
        unsafe { self.worker.access(key, peer, access, request) };
        self.take_completions();
    }

    fn finished_access(&mut self) -> Option<(RequestId, Result<()>)> {
        self.transfers.finished_accesses.pop_front()
    }
}
