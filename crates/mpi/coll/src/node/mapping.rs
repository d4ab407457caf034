//! A segment's memory, and what a process keeps about all its segments.
//!
//! The node's lowest rank owns the memory. Ranks free a communicator whenever they like, so the owner keeps the memory
//! until a count at its start says that all have let go.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use rankwire_engine::{Engine, Error, Path, Peer, Result, SharedMemory};

use crate::participants::Participants;

/// Room for the count of ranks that have let go.
pub const HEADER: usize = 128;

/// A mapped segment, and its number of members.
struct Counted(SharedMemory, usize);

impl Counted {
    fn departures(&self) -> &AtomicU32 {
        // SAFETY: the header is this word, zero at first and only ever used as an atomic.
        unsafe { AtomicU32::from_ptr(self.0.start().cast()) }
    }
}

/// The bytes that a rank has given every other member. Adding them to each peer's count in each call would be slow.
struct Traffic {
    peers: Vec<Peer>,
    by_path: [Cell<u64>; Path::ALL.len()],
}

#[derive(Default)]
pub struct Registry {
    /// The rings of the segments in use, which may all come to be backed by memory.
    pub ring_bytes: Cell<usize>,
    /// Segments that this rank owns and has let go, while others have not.
    retired: RefCell<Vec<Counted>>,
    traffic: RefCell<Vec<Rc<Traffic>>>,
}

impl Registry {
    pub fn free_unused(&self) {
        self.retired.borrow_mut().retain(|counted| (counted.departures().load(Acquire) as usize) < counted.1);
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.free_unused();
        self.retired.get_mut().iter_mut().for_each(|counted| counted.0.outlive_owner());
    }
}

/// Brings the engine's counts of bytes sent up to date with the collectives that have run on shared memory.
pub fn count_traffic(engine: &mut Engine) {
    engine.extension::<Registry>().traffic.borrow_mut().retain(|traffic| {
        for (path, bytes) in Path::ALL.into_iter().map(|path| (path, traffic.by_path[path as usize].take())) {
            traffic.peers.iter().filter(|_| bytes > 0).for_each(|&peer| engine.transport.count_sent(peer, path, bytes));
        }
        Rc::strong_count(traffic) > 1
    });
}

pub struct Mapping {
    /// The members' ranks, in order.
    pub members: Box<[usize]>,
    /// This rank's place among them.
    pub me: usize,
    /// Whether the communicator has ranks on other nodes.
    pub spans_nodes: bool,
    /// Why the current call stopped with `Stop::Failed`.
    pub failure: Option<Error>,
    /// The first call in which this rank may propose the GPUs again.
    pub proposes_from: u64,
    /// `None` only while it is being dropped.
    memory: Option<Counted>,
    ring_bytes: usize,
    traffic: Rc<Traffic>,
    registry: Rc<Registry>,
}

impl Mapping {
    pub fn new(engine: &mut Engine, ranks: &Participants, memory: SharedMemory, ring_bytes: usize) -> Self {
        count_traffic(engine);
        let (members, registry) = (ranks.nodes(engine).on_node_of(ranks.me), engine.extension::<Registry>());
        let peers = members.iter().filter(|&&rank| rank != ranks.me).map(|&rank| ranks.peer(rank)).collect();
        let traffic = Rc::new(Traffic { peers, by_path: Default::default() });
        registry.traffic.borrow_mut().push(traffic.clone());
        registry.ring_bytes.update(|held| held + ring_bytes);
        let (me, memory) = (members.partition_point(|&rank| rank < ranks.me), Some(Counted(memory, members.len())));
        let spans_nodes = members.len() < ranks.peers;
        Self {
            members: members.into(),
            me,
            spans_nodes,
            failure: None,
            proposes_from: 0,
            memory,
            ring_bytes,
            traffic,
            registry,
        }
    }

    /// `range` counts from the end of the header.
    pub fn reserve(&self, range: Range<usize>) -> Result<()> {
        let range = (HEADER + range.start) as u64..(HEADER + range.end) as u64;
        self.memory.as_ref().map_or(Ok(()), |counted| counted.0.reserve(range))
    }

    #[inline(always)]
    pub fn count_sent_to_all(&self, path: Path, bytes: usize) {
        self.traffic.by_path[path as usize].update(|sent| sent + bytes as u64);
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.registry.ring_bytes.update(|held| held - self.ring_bytes);
        let memory = self.memory.take().inspect(|counted| _ = counted.departures().fetch_add(1, Release));
        self.registry.retired.borrow_mut().extend(memory.filter(|_| self.me == 0));
        self.registry.free_unused();
    }
}
