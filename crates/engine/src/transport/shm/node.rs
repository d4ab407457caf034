//! A job's file on one node: a hall, a desk for each rank, and then each rank's slice.
//!
//! The file starts as zeros and its layout follows from the number of ranks, so joining needs no barrier.

use crate::memory::no_memory;
use crate::{Error, ErrorClass, Result};
use rankwire_os::memory::{Mapping, SharedFile, longest_file};
use rankwire_os::{cpus, futex};
use rankwire_ring::Bell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// Changes whenever this layout, any packet, or the steps of a board's call do.
pub const WIRE_VERSION: u32 = 3;
pub const NOTICE_WORDS: usize = 128;
/// Only what is used is ever backed by memory.
const LARGEST_SLICE: u64 = 1 << 40;
/// A multiple of every page size in use.
const ALIGNMENT: u64 = 64 << 10;
/// How many ranks of other jobs may connect to a rank while it is outside MPI.
const STRANGERS: usize = 256;

#[repr(C, align(128))]
struct Hall {
    version: AtomicU32,
    seats: AtomicU32,
    slice_len: AtomicU64,
    seated: AtomicU32,
    /// The union of the ranks' CPU masks.
    cpus: [AtomicU64; cpus::MAX_CPUS / 64],
    /// How many ranks use the GPUs whose identities fall in each bucket.
    gpu_users: [AtomicU32; 64],
    resting: Padded,
    returns: Padded,
    announcements: [AtomicU64; 8],
}

#[repr(C, align(128))]
struct Padded(AtomicU32);

/// Where others reach a rank. A queue of introductions follows it.
#[repr(C)]
pub struct Desk {
    pub(crate) bell: Bell,
    pub(crate) service_bell: Bell,
    /// One more than the rank, once seated.
    rank: AtomicU32,
    left: AtomicU32,
    pub(crate) pid: AtomicU32,
    /// One more than the CPU on which the rank last waited.
    pub(crate) cpu: AtomicU32,
    /// A word of the rank's private memory and its address, which prove that `pid` names it.
    pub(crate) secret: [AtomicU64; 2],
    introduced: AtomicU64,
    greeted: AtomicU64,
    notice: [AtomicU64; NOTICE_WORDS],
}

/// Says that a sender has made a ring to this rank: its job, and then the ring's offset, which is never 0.
type Introduction = [AtomicU64; 2];

impl Desk {
    /// The rank in its job, once it has started MPI.
    pub fn rank(&self) -> Option<u32> {
        self.rank.load(Acquire).checked_sub(1)
    }

    /// Whether the rank has ended its use of MPI. All that it sent is in the rings by then.
    pub fn has_left(&self) -> bool {
        self.left.load(Acquire) != 0
    }

    /// Words in which the rank tells others what it waits for. The engine gives them no meaning.
    pub fn notice(&self) -> &[AtomicU64; NOTICE_WORDS] {
        &self.notice
    }

    /// Makes the rank look for work now, if it sleeps in a wait.
    #[inline]
    pub fn nudge(&self) {
        if self.bell.disarm() {
            futex::wake_all(self.bell.futex_word());
        }
    }

    pub(crate) fn set_left(&self, left: bool) {
        self.left.store(left.into(), Release);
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
    seats: usize,
    slice_len: u64,
}

impl Node {
    /// Lays the file out for `seats` ranks, or checks that another rank did so in the same way.
    pub(crate) fn join(file: SharedFile, seats: usize) -> Result<Self> {
        let front = front_len(seats);
        let slice_len =
            (longest_file().saturating_sub(front) / seats as u64).min(LARGEST_SLICE) / ALIGNMENT * ALIGNMENT;
        if slice_len == 0 {
            return Err(no_memory(front, "files may not be that long (see `ulimit -f`)"));
        }
        let total = front + slice_len * seats as u64;
        let fail = |error| no_memory(front, error);
        if file.size().map_err(fail)? < total {
            file.resize(total).map_err(fail)?;
        }
        file.reserve(0, (size_of::<Hall>() + seats * desk_len(seats)) as u64).map_err(fail)?;
        let mut node = Self::map(file, seats, slice_len)?;
        let hall = node.hall();
        let _ = hall.version.compare_exchange(0, WIRE_VERSION, AcqRel, Acquire);
        node.check_version()?;
        hall.seats.store(seats as u32, Relaxed);
        node.slice_len = hall.slice_len.compare_exchange(0, slice_len, AcqRel, Acquire).err().unwrap_or(slice_len);
        Ok(node)
    }

    /// Opens the file of a job in which at least one rank has started MPI.
    pub fn open(file: SharedFile) -> Result<Self> {
        let unused = || Error::new(ErrorClass::Other, "no rank of that job has started MPI yet");
        if file.size().unwrap_or(0) < front_len(0) {
            return Err(unused());
        }
        let bare = Self::map(file, 0, 0)?;
        let slice_len = bare.hall().slice_len.load(Acquire);
        if slice_len == 0 {
            return Err(unused());
        }
        bare.check_version()?;
        let seats = bare.hall().seats.load(Relaxed) as usize;
        Self::map(bare.file, seats, slice_len)
    }

    /// Another mapping of the same file, which can outlive this one on another thread.
    pub(crate) fn remap(&self) -> Result<Self> {
        Self::map(self.file.clone(), self.seats, self.slice_len)
    }

    fn map(file: impl Into<Arc<SharedFile>>, seats: usize, slice_len: u64) -> Result<Self> {
        let (file, len) = (file.into(), front_len(seats));
        let front = file.map(0, len as usize).map_err(|error| no_memory(len, error))?;
        Ok(Self { file, front, seats, slice_len })
    }

    fn check_version(&self) -> Result<()> {
        match self.hall().version.load(Acquire) {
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
    fn hall(&self) -> &Hall {
        // SAFETY: the mapping starts with the hall, all of whose fields are atomic and valid as zeros.
        unsafe { &*self.front.start().cast() }
    }

    /// One for each of the job's ranks on this node, in rank order.
    pub fn desks(&self) -> impl ExactSizeIterator<Item = &Desk> {
        (0..self.seats).map(|seat| self.desk(seat))
    }

    #[inline]
    pub(crate) fn desk(&self, seat: usize) -> &Desk {
        // SAFETY: as for the hall; `desk_start` stays inside the mapping.
        unsafe { &*self.desk_start(seat).cast() }
    }

    #[inline]
    fn desk_start(&self, seat: usize) -> *mut u8 {
        assert!(seat < self.seats);
        self.front.start().wrapping_add(size_of::<Hall>() + seat * desk_len(self.seats))
    }

    fn introduction(&self, seat: usize, number: u64) -> &Introduction {
        let queue = self.desk_start(seat).wrapping_add(size_of::<Desk>()).cast::<Introduction>();
        // SAFETY: as for the hall; `desk_len` leaves room for the queue.
        unsafe { &*queue.add(number as usize % (self.seats + STRANGERS)) }
    }

    pub(crate) fn take_seat(&self, seat: usize, rank: u32, secret: &u64) {
        let (hall, desk) = (self.hall(), self.desk(seat));
        desk.pid.store(std::process::id(), Relaxed);
        desk.secret[0].store(*secret, Relaxed);
        desk.secret[1].store(std::ptr::from_ref(secret) as u64, Relaxed);
        desk.rank.store(rank + 1, Release);
        for cpu in cpus::allowed() {
            hall.cpus[cpu / 64].fetch_or(1 << (cpu % 64), Relaxed);
        }
        hall.seated.fetch_add(1, Release);
    }

    /// How many CPUs the ranks may use between them, once all have said.
    pub(crate) fn cpus(&self) -> Option<usize> {
        let hall = self.hall();
        let all_seated = hall.seated.load(Acquire) as usize >= self.seats;
        all_seated.then(|| hall.cpus.iter().map(|word| word.load(Relaxed).count_ones() as usize).sum())
    }

    pub(crate) fn gpu_users(&self) -> &[AtomicU32; 64] {
        &self.hall().gpu_users
    }

    /// Counts the ranks that sleep or are about to.
    #[inline]
    pub(crate) fn resting(&self) -> &AtomicU32 {
        &self.hall().resting.0
    }

    /// Counts the times that a rank has come back to waiting from long work.
    pub(crate) fn returns(&self) -> &AtomicU32 {
        &self.hall().returns.0
    }

    /// How the node's exchanges move, for each class of lengths.
    pub(crate) fn announcement(&self, class: usize) -> &AtomicU64 {
        &self.hall().announcements[class]
    }

    pub(crate) fn slice(&self, seat: usize) -> Range<u64> {
        let start = front_len(self.seats) + seat as u64 * self.slice_len;
        start..start + self.slice_len
    }

    /// Whose slice an offset is in.
    pub(crate) fn seat_of(&self, offset: u64) -> usize {
        ((offset - front_len(self.seats)) / self.slice_len) as usize
    }

    /// Queues an introduction at `seat` and returns its number, or `None` if the queue is full.
    pub(crate) fn introduce(&self, seat: usize, job: u64, offset: u64) -> Option<u64> {
        let desk = self.desk(seat);
        let next =
            |number| (number < desk.greeted.load(Acquire) + (self.seats + STRANGERS) as u64).then_some(number + 1);
        let number = desk.introduced.fetch_update(Relaxed, Relaxed, next).ok()?;
        let entry = self.introduction(seat, number);
        entry[0].store(job, Relaxed);
        entry[1].store(offset, Release);
        Some(number)
    }

    /// The next introduction at the own `seat`: its number, job and offset.
    pub(crate) fn greet(&self, seat: usize) -> Option<(u64, u64, u64)> {
        let greeted = &self.desk(seat).greeted;
        let number = greeted.load(Relaxed);
        let entry = self.introduction(seat, number);
        let offset = Some(entry[1].swap(0, Acquire)).filter(|&offset| offset != 0)?;
        let job = entry[0].load(Relaxed);
        greeted.store(number + 1, Release);
        Some((number, job, offset))
    }
}

#[inline]
fn desk_len(seats: usize) -> usize {
    (size_of::<Desk>() + (seats + STRANGERS) * size_of::<Introduction>()).next_multiple_of(align_of::<Desk>())
}

fn front_len(seats: usize) -> u64 {
    ((size_of::<Hall>() + seats * desk_len(seats)) as u64).next_multiple_of(ALIGNMENT)
}

/// A desk, kept mapped for as long as it is held.
#[derive(Clone)]
pub(crate) struct Seat {
    pub node: Rc<Node>,
    pub number: usize,
    desk: *const Desk,
}

impl Seat {
    pub fn new(node: Rc<Node>, number: usize) -> Self {
        Self { desk: node.desk(number), node, number }
    }

    #[inline(always)]
    pub fn desk(&self) -> &Desk {
        // SAFETY: `node` keeps the mapping alive.
        unsafe { &*self.desk }
    }
}
