//! The transport inside a node: one ring for each ordered pair, made on first use.

#[allow(unsafe_code)]
mod bulk_pool;
#[allow(unsafe_code)]
mod node;
#[allow(unsafe_code)]
mod receive_rings;
#[allow(unsafe_code)]
mod send_ring;
mod sizes;

pub(crate) use node::{ATTENTION_BIT, LocalRank, Reason, ring};
pub use node::{ControlBlock, Node, WAIT_STATE_WORDS, WIRE_VERSION};
pub(crate) use receive_rings::{Ready, ReceiveRing};
pub(crate) use send_ring::SendRing;

use self::bulk_pool::BulkPool;
use self::node::ConnectionRequest;
use self::receive_rings::ReceiveRings;
use crate::error::{Error, ErrorClass, Result};
use crate::memory::{SharedAddress, SharedMemory, Slice};
use crate::naming::{Peer, ProcessName};
use rankwire_os::memory::SharedFile;
use rankwire_ring::BounceBuffers;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// In a word of `Node::gpu_users`, whose other bits are a hash of the GPU's identity, and never all zero.
const SHARED_GPU: u32 = 1;

/// The GPU's word, or `None` if other GPUs have taken them all.
fn add_gpu_user(users: &[AtomicU32], uuid: [u8; 16]) -> Option<usize> {
    let hash = (BuildHasherDefault::<DefaultHasher>::new().hash_one(uuid) as u32 & !SHARED_GPU).max(2);
    let add =
        |word: u32| if word == 0 { Some(hash) } else { (word & !SHARED_GPU == hash).then_some(word | SHARED_GPU) };
    users.iter().position(|word| word.fetch_update(Relaxed, Relaxed, add).is_ok())
}

pub(crate) struct Shm {
    pub me: LocalRank,
    pub slice: Rc<Slice>,
    pub bulk: BulkPool,
    pub rings: ReceiveRings,
    pub is_sleeping: bool,
    /// The GPUs that this rank uses, and the place of each in `Node::gpu_users`.
    gpus_used: Vec<([u8; 16], Option<usize>)>,
    /// By job, the own one included.
    nodes: HashMap<u64, Rc<Node>>,
    /// From jobs whose file we do not have yet, or for rings that could not be mapped.
    pub postponed: Vec<ConnectionRequest>,
    _secret: Box<u64>,
}

impl Shm {
    pub fn join(file: SharedFile, name: ProcessName, index: usize, ranks: usize) -> Result<Self> {
        let me = LocalRank::new(Rc::new(Node::join(file, ranks)?), index);
        let secret = Box::new(rankwire_os::process::random());
        me.node.register(index, name.rank as u32, &secret);
        Ok(Self {
            slice: Slice::new(me.node.file.clone(), name.job, me.node.heap(index)),
            bulk: BulkPool::new(&me, name.job)?,
            rings: ReceiveRings::new(),
            is_sleeping: false,
            gpus_used: Vec::new(),
            nodes: HashMap::from([(name.job, me.node.clone())]),
            postponed: Vec::new(),
            _secret: secret,
            me,
        })
    }

    pub fn node(&self, job: u64) -> Option<&Rc<Node>> {
        self.nodes.get(&job)
    }

    pub fn adopt(&mut self, job: u64, file: SharedFile) -> Result<()> {
        if self.node(job).is_none() {
            self.nodes.insert(job, Rc::new(Node::open(file)?));
            ring(&self.me.control_block().bell, ATTENTION_BIT);
        }
        Ok(())
    }

    /// Undoes `adopt`, and renumbers the receive rings that are left.
    pub fn forget(&mut self, job: u64, peers: &[Peer]) {
        self.nodes.remove(&job);
        self.rings.remove(peers);
    }

    /// A rank of an adopted job.
    pub fn find(&self, name: ProcessName) -> Option<LocalRank> {
        let node = self.node(name.job)?;
        let index =
            node.control_blocks().position(|control_block| control_block.rank().map(u64::from) == Some(name.rank))?;
        Some(LocalRank::new(node.clone(), index))
    }

    pub fn map(&self, address: SharedAddress) -> Result<SharedMemory> {
        let elsewhere = || Error::new(ErrorClass::Intern, "that shared memory belongs to a job that is not connected");
        SharedMemory::map(&self.node(address.job).ok_or_else(elsewhere)?.file, address)
    }

    pub fn open_send_ring(&self, to: LocalRank, bounce: Rc<BounceBuffers>) -> Result<SendRing> {
        SendRing::open(&self.slice, self.me.node.ring_shape(), self.bulk.bytes, to, bounce)
    }

    /// Takes the requests from jobs whose file we have.
    pub fn connection_requests(&mut self) -> Vec<ConnectionRequest> {
        self.postponed.extend(std::iter::from_fn(|| self.me.node.next_connection_request(self.me.index)));
        self.postponed.extract_if(.., |request| self.nodes.contains_key(&request.job)).collect()
    }

    pub fn sender_of(&self, &ConnectionRequest { job, offset, .. }: &ConnectionRequest) -> (ProcessName, LocalRank) {
        let node = &self.nodes[&job];
        let from = LocalRank::new(node.clone(), node.owner_of(offset));
        let rank = from.control_block().rank().expect("a rank registers before it makes a ring");
        (ProcessName { job, rank: rank.into() }, from)
    }

    /// Records that this rank uses a GPU. True if no other rank that it knows of does.
    pub fn use_gpu(&mut self, uuid: [u8; 16]) -> bool {
        let users = self.me.node.gpu_users();
        let place =
            self.gpus_used.iter().find(|(used, _)| *used == uuid).map(|&(_, place)| place).unwrap_or_else(|| {
                let place = add_gpu_user(users, uuid);
                self.gpus_used.push((uuid, place));
                place
            });
        place.is_some_and(|place| users[place].load(Relaxed) & SHARED_GPU == 0) && self.nodes.len() == 1
    }

    /// Whether another rank of the job is known to use a GPU that this one has used.
    pub fn shares_gpu(&self, uuid: [u8; 16]) -> bool {
        let place = self.gpus_used.iter().find(|(used, _)| *used == uuid).and_then(|&(_, place)| place);
        place.is_some_and(|place| self.me.node.gpu_users()[place].load(Relaxed) & SHARED_GPU != 0)
    }

    /// Other jobs count their sleepers in their own files.
    #[inline(always)]
    pub fn may_have_sleepers(&self) -> bool {
        self.me.node.sleepers().load(Relaxed) != 0 || self.nodes.len() > 1
    }

    /// Makes every sender and signaller ring the bell, and arms it.
    pub fn begin_sleep(&mut self) {
        if !std::mem::replace(&mut self.is_sleeping, true) {
            self.rings.set_sleeping(true);
            self.me.node.sleepers().fetch_add(1, Relaxed);
        }
        self.me.control_block().bell.arm();
    }

    /// Undoes `begin_sleep`. Other threads that still sleep wake, since senders will stop ringing.
    #[inline]
    pub fn end_sleep(&mut self) {
        if std::mem::take(&mut self.is_sleeping) {
            self.rings.set_sleeping(false);
            self.me.node.sleepers().fetch_sub(1, Relaxed);
            self.me.control_block().wake();
        }
    }
}

impl Drop for Shm {
    fn drop(&mut self) {
        self.end_sleep();
        self.me.control_block().set_left(true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ranks_on_one_gpu_count_as_sharing_it() {
        let users = [const { AtomicU32::new(0) }; 64];
        let places: Vec<_> = (0..64).map(|gpu| add_gpu_user(&users, [gpu; 16])).collect();
        assert_eq!((add_gpu_user(&users, [9; 16]), add_gpu_user(&users, [64; 16])), (places[9], None));
        let is_shared = |gpu: &usize| users[places[*gpu].unwrap()].load(Relaxed) & SHARED_GPU != 0;
        assert_eq!((0..64).filter(is_shared).collect::<Vec<_>>(), [9]);
    }
}
