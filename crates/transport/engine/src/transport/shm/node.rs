//! A job's file on one node: a header, a control block for each rank, and then each rank's slice.
//!
//! The file starts as zeros and its layout follows from the number of ranks, so joining needs no barrier.

use super::sizes;
use crate::error::{Error, ErrorClass, Result};
use crate::memory::no_memory;
use rankwire_os::memory::{Mapping, SharedFile, longest_file};
use rankwire_os::{cpus, futex};
use rankwire_ring::{Bell, Shape};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

/// Changes whenever this layout, any packet, or the steps of a shared-memory collective do.
pub const WIRE_VERSION: u32 = 8;
pub const WAIT_STATE_WORDS: usize = 128;
/// Only what is used is ever backed by memory.
const LARGEST_SLICE: u64 = 1 << 40;
/// A multiple of every page size in use.
const ALIGNMENT: u64 = 64 << 10;
/// How many ranks of other jobs may connect to a rank while it is outside MPI.
const OTHER_JOBS_RANKS: usize = 256;
/// Rings share the bell's low bits.
pub(super) const RING_BITS: usize = 63;
/// Makes a rank look for connection requests. That is harmless when there are none, so it also just ends a sleep.
pub(crate) const ATTENTION_BIT: u64 = 1 << RING_BITS;

/// The bell bit of the ring that the connection request of this number announced.
pub(super) fn bit_for(number: u64) -> u64 {
    1 << (number % RING_BITS as u64)
}

/// Announces a ring that its sender has made, at `offset` in its job's file.
pub(crate) struct ConnectionRequest {
    pub number: u64,
    pub job: u64,
    pub offset: u64,
}

#[repr(C, align(128))]
struct NodeHeader {
    version: AtomicU32,
    ranks: AtomicU32,
    slice_len: AtomicU64,
    registered: AtomicU32,
    /// How many ranks have reached `MPI_Finalize` or exited.
    finalizing: AtomicU32,
    /// Flags that the launcher and the ranks set. The engine gives them no meaning.
    news: AtomicU32,
    /// The union of the ranks' CPU masks.
    cpus: [AtomicU64; cpus::MAX_CPUS / 64],
    /// How many ranks use the GPUs whose identities fall in each bucket.
    gpu_users: [AtomicU32; 64],
    sleepers: Padded,
    returns: Padded,
}

#[repr(C, align(128))]
struct Padded(AtomicU32);

/// Where others reach a rank. A queue of connection requests follows it.
#[repr(C)]
pub struct ControlBlock {
    pub(crate) bell: Bell,
    pub(crate) progress_bell: Bell,
    /// One more than the rank, once registered.
    rank: AtomicU32,
    left: AtomicU32,
    finalizing: AtomicU32,
    closings: AtomicU32,
    /// How many microseconds a peer waits before it wakes the progress thread, or 0 if there is none.
    pub(crate) patience: AtomicU32,
    pub(crate) pid: AtomicU32,
    /// One more than the CPU on which the rank last waited.
    pub(crate) cpu: AtomicU32,
    /// A word of the rank's private memory and its address, which prove that `pid` names it.
    pub(crate) secret: [AtomicU64; 2],
    requested: AtomicU64,
    accepted: AtomicU64,
    wait_state: [AtomicU64; WAIT_STATE_WORDS],
}

/// A connection request in its queue: the job, and then the ring's offset, which is never 0.
type QueueEntry = [AtomicU64; 2];

/// Why a progress thread is woken: a bit of its bell.
#[derive(Clone, Copy)]
pub(crate) enum Reason {
    /// A peer has been waiting for this rank, which may or may not be able to do anything about that.
    Awaited = 1,
    /// Something has come that only this rank can deal with.
    Work = 2,
    /// Its own rank has started a long operation.
    Offload = 4,
}

impl ControlBlock {
    pub(crate) fn wake_progress_thread(&self, reason: Reason) {
        ring(&self.progress_bell, reason as u64);
    }

    /// The rank in its job, once it has started MPI.
    pub fn rank(&self) -> Option<u32> {
        self.rank.load(Acquire).checked_sub(1)
    }

    /// Whether the rank has ended its use of MPI. All that it sent is in the rings by then.
    pub fn has_left(&self) -> bool {
        self.left.load(Acquire) != 0
    }

    /// Words in which the rank tells others what it waits for. The engine gives them no meaning.
    pub fn wait_state(&self) -> &[AtomicU64; WAIT_STATE_WORDS] {
        &self.wait_state
    }

    /// Makes the rank look for work now, if it sleeps in a wait.
    #[inline]
    pub fn wake(&self) {
        if self.bell.disarm() {
            futex::wake_all(self.bell.futex_word());
        }
    }

    pub fn set_left(&self, left: bool) {
        self.left.store(left.into(), Release);
    }

    /// Whether the rank has reached `MPI_Finalize` or exited.
    pub fn has_reached_finalize(&self) -> bool {
        self.finalizing.load(Acquire) != 0
    }

    /// A word in which the rank says when it stops receiving. The engine gives it no meaning.
    pub fn closings(&self) -> &AtomicU32 {
        &self.closings
    }
}

#[inline]
pub(crate) fn ring(bell: &Bell, bits: u64) {
    if bell.ring(bits) {
        futex::wake_all(bell.futex_word());
    }
}

pub struct Node {
    pub(crate) file: Arc<SharedFile>,
    front: Mapping,
    ranks: usize,
    slice_len: u64,
}

impl Node {
    /// Lays the file out for `ranks` ranks, or checks that another rank did so in the same way.
    pub fn join(file: SharedFile, ranks: usize) -> Result<Self> {
        let front = front_len(ranks);
        let slice_len =
            (longest_file().saturating_sub(front) / ranks as u64).min(LARGEST_SLICE) / ALIGNMENT * ALIGNMENT;
        if slice_len == 0 {
            let limit = rankwire_os::limits::file_size().unwrap_or_default();
            return Err(no_memory(front + ranks as u64 * ALIGNMENT, limit));
        }
        let total = front + slice_len * ranks as u64;
        let fail = |error| no_memory(front, error);
        if file.size().map_err(fail)? < total {
            file.resize(total).map_err(fail)?;
        }
        file.reserve(0, (size_of::<NodeHeader>() + ranks * control_block_len(ranks)) as u64).map_err(fail)?;
        let mut node = Self::map(file, ranks, slice_len)?;
        let header = node.header();
        let _ = header.version.compare_exchange(0, WIRE_VERSION, AcqRel, Acquire);
        node.check_version()?;
        header.ranks.store(ranks as u32, Relaxed);
        node.slice_len = header.slice_len.compare_exchange(0, slice_len, AcqRel, Acquire).err().unwrap_or(slice_len);
        Ok(node)
    }

    /// Opens the file of a job in which at least one rank has started MPI.
    pub fn open(file: SharedFile) -> Result<Self> {
        let unused = || Error::new(ErrorClass::Other, "no rank of that job has started MPI yet");
        if file.size().unwrap_or(0) < front_len(0) {
            return Err(unused());
        }
        let bare = Self::map(file, 0, 0)?;
        let slice_len = bare.header().slice_len.load(Acquire);
        if slice_len == 0 {
            return Err(unused());
        }
        bare.check_version()?;
        let ranks = bare.header().ranks.load(Relaxed) as usize;
        Self::map(bare.file, ranks, slice_len)
    }

    /// Another mapping of the same file, which can outlive this one on another thread.
    pub(crate) fn remap(&self) -> Result<Self> {
        Self::map(self.file.clone(), self.ranks, self.slice_len)
    }

    fn map(file: impl Into<Arc<SharedFile>>, ranks: usize, slice_len: u64) -> Result<Self> {
        let (file, len) = (file.into(), front_len(ranks));
        let front = file.map(0, len as usize).map_err(|error| no_memory(len, error))?;
        Ok(Self { file, front, ranks, slice_len })
    }

    fn check_version(&self) -> Result<()> {
        match self.header().version.load(Acquire) {
            WIRE_VERSION => Ok(()),
            other => Err(Error::new(
                ErrorClass::Other,
                format!(
                    "another rank uses wire version {other}, and this one {WIRE_VERSION}: give all the same Rankwire"
                ),
            )),
        }
    }

    #[inline]
    fn header(&self) -> &NodeHeader {
        // SAFETY: the mapping starts with the header, all of whose fields are atomic and valid as zeros.
        unsafe { &*self.front.start().cast() }
    }

    /// One for each of the job's ranks on this node, in rank order.
    pub fn control_blocks(&self) -> impl ExactSizeIterator<Item = &ControlBlock> {
        (0..self.ranks).map(|index| self.control_block(index))
    }

    #[inline]
    pub(crate) fn control_block(&self, index: usize) -> &ControlBlock {
        // SAFETY: as for the header; `control_block_start` stays inside the mapping.
        unsafe { &*self.control_block_start(index).cast() }
    }

    #[inline]
    fn control_block_start(&self, index: usize) -> *mut u8 {
        assert!(index < self.ranks);
        self.front.start().wrapping_add(size_of::<NodeHeader>() + index * control_block_len(self.ranks))
    }

    fn queue_entry(&self, index: usize, number: u64) -> &QueueEntry {
        let queue = self.control_block_start(index).wrapping_add(size_of::<ControlBlock>()).cast::<QueueEntry>();
        // SAFETY: as for the header; `control_block_len` leaves room for the queue.
        unsafe { &*queue.add(number as usize % (self.ranks + OTHER_JOBS_RANKS)) }
    }

    pub(crate) fn register(&self, index: usize, rank: u32, secret: &u64) {
        let (header, control_block) = (self.header(), self.control_block(index));
        control_block.pid.store(std::process::id(), Relaxed);
        control_block.secret[0].store(*secret, Relaxed);
        control_block.secret[1].store(std::ptr::from_ref(secret) as u64, Relaxed);
        control_block.rank.store(rank + 1, Release);
        for cpu in cpus::allowed() {
            header.cpus[cpu / 64].fetch_or(1 << (cpu % 64), Relaxed);
        }
        header.registered.fetch_add(1, Release);
    }

    /// How many CPUs the ranks may use between them, once all have said.
    pub(crate) fn cpus(&self) -> Option<usize> {
        let header = self.header();
        let all_registered = header.registered.load(Acquire) as usize >= self.ranks;
        all_registered.then(|| header.cpus.iter().map(|word| word.load(Relaxed).count_ones() as usize).sum())
    }

    /// Counts a rank as having reached `MPI_Finalize`, once. The last one wakes the others.
    pub fn reach_finalize(&self, control_block: &ControlBlock) {
        if control_block.finalizing.swap(1, AcqRel) == 0
            && self.header().finalizing.fetch_add(1, AcqRel) as usize + 1 == self.ranks
        {
            self.wake_all();
        }
    }

    pub fn have_all_reached_finalize(&self) -> bool {
        self.header().finalizing.load(Acquire) as usize >= self.ranks
    }

    /// Wakes the ranks that sleep in a wait, after a change that any of them may watch.
    pub fn wake_all(&self) {
        fence(SeqCst);
        if self.sleepers().load(Relaxed) != 0 {
            self.control_blocks().for_each(ControlBlock::wake);
        }
    }

    pub fn news(&self) -> &AtomicU32 {
        &self.header().news
    }

    pub(crate) fn gpu_users(&self) -> &[AtomicU32; 64] {
        &self.header().gpu_users
    }

    /// Counts the ranks that sleep or are about to.
    #[inline]
    pub(crate) fn sleepers(&self) -> &AtomicU32 {
        &self.header().sleepers.0
    }

    /// Counts the times that a rank has come back to waiting from long work.
    pub(crate) fn returns(&self) -> &AtomicU32 {
        &self.header().returns.0
    }

    pub(crate) fn slice(&self, index: usize) -> Range<u64> {
        let start = front_len(self.ranks) + index as u64 * self.slice_len;
        start..start + self.slice_len
    }

    /// The part of a slice that is left for rings and for the program.
    pub(crate) fn heap(&self, index: usize) -> Range<u64> {
        let slice = self.slice(index);
        slice.start + if self.has_pool() { sizes::POOL_BYTES } else { 0 }..slice.end
    }

    pub(crate) fn has_pool(&self) -> bool {
        sizes::has_room_for_pool(self.ranks, self.slice_len)
    }

    /// Of the rings that this node's ranks write.
    pub(crate) fn ring_shape(&self) -> Shape {
        sizes::ring_shape_within(self.ranks, self.slice_len)
    }

    /// Whose slice an offset is in.
    pub(crate) fn owner_of(&self, offset: u64) -> usize {
        ((offset - front_len(self.ranks)) / self.slice_len) as usize
    }

    /// Queues a connection request for a local rank and returns its number, or `None` if the queue is full.
    pub(crate) fn request_connection(&self, index: usize, job: u64, offset: u64) -> Option<u64> {
        let control_block = self.control_block(index);
        let next = |number| {
            (number < control_block.accepted.load(Acquire) + (self.ranks + OTHER_JOBS_RANKS) as u64)
                .then_some(number + 1)
        };
        let number = control_block.requested.fetch_update(Relaxed, Relaxed, next).ok()?;
        let entry = self.queue_entry(index, number);
        entry[0].store(job, Relaxed);
        entry[1].store(offset, Release);
        Some(number)
    }

    /// Takes the next one from the own queue.
    pub(crate) fn next_connection_request(&self, index: usize) -> Option<ConnectionRequest> {
        let accepted = &self.control_block(index).accepted;
        let number = accepted.load(Relaxed);
        let entry = self.queue_entry(index, number);
        let offset = Some(entry[1].swap(0, Acquire)).filter(|&offset| offset != 0)?;
        let job = entry[0].load(Relaxed);
        accepted.store(number + 1, Release);
        Some(ConnectionRequest { number, job, offset })
    }
}

#[inline]
fn control_block_len(ranks: usize) -> usize {
    (size_of::<ControlBlock>() + (ranks + OTHER_JOBS_RANKS) * size_of::<QueueEntry>())
        .next_multiple_of(align_of::<ControlBlock>())
}

fn front_len(ranks: usize) -> u64 {
    ((size_of::<NodeHeader>() + ranks * control_block_len(ranks)) as u64).next_multiple_of(ALIGNMENT)
}

/// A rank on this node. Its control block stays mapped for as long as this is held.
#[derive(Clone)]
pub(crate) struct LocalRank {
    pub node: Rc<Node>,
    pub index: usize,
    control_block: *const ControlBlock,
}

impl LocalRank {
    pub fn new(node: Rc<Node>, index: usize) -> Self {
        Self { control_block: node.control_block(index), node, index }
    }

    #[inline(always)]
    pub fn control_block(&self) -> &ControlBlock {
        // SAFETY: `node` keeps the mapping alive.
        unsafe { &*self.control_block }
    }
}
