//! A rank's control block: shared host memory that its kernels, its proxy and the node's other ranks all use.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use crate::abi::{MAX_LANES, WINDOW_BYTES};

/// Each word's offset. The kernels know those that stream.cu lists.
#[derive(Clone, Copy)]
pub enum Word {
    ProxyLock = 0,
    Flags = 64,
    /// Names the communicator that has the block, until it is closed.
    Generation = 72,
    /// In the first rank's block: the number of a collective, and how many ranks wait to make it on the host.
    Arrivals = 80,
    /// There too: the last collective for which all arrived.
    AllArrived = 88,
    Sent = 128,
    Receives = 256,
    Answered = 384,
    Answer = 392,
    Completions = 400,
    /// What a stream waits for where ranks take turns on a GPU.
    AllComplete = 448,
    /// Counts the other ranks' requests to map their allocations.
    MappingsWanted = 456,
    Request = 512,
    Finished = 576,
    Failure = 584,
    /// A row for each allocation that this rank sends from, with a word for each peer.
    Addresses = 4096,
    /// A row of words for each of those allocations.
    Exports = 8192,
    /// The flags that lanes need, once for each on a cache line of its own.
    LaneFlags = 16384,
}

pub const HAS_PLAIN_CALLS: u64 = 1;
pub const STOP: u64 = 2;
/// The proxy may have messages or receives that concern a rank of this node.
pub const PROXY_HAS_MESSAGES: u64 = 4;
pub const ONE_WILDCARD: u64 = 8;
pub const DISAGREES: u64 = 2;
const OWNER_DIED: u64 = 1 << 30;
const WINDOWS: usize = Word::LaneFlags as usize + 128 * MAX_LANES;
pub const CONTROL_BYTES: u64 = WINDOWS as u64 + 2 * WINDOW_BYTES;

#[derive(Clone, Copy)]
pub struct Control {
    start: usize,
}

impl Control {
    /// # Safety
    /// [`CONTROL_BYTES`] at `start` stay mapped for the life of the process.
    pub unsafe fn at(start: *mut u8) -> Self {
        Self { start: start as usize }
    }

    pub fn start(self) -> usize {
        self.start
    }

    /// Element `index` of the array that starts at `word`.
    pub fn element(self, word: Word, index: usize) -> &'static AtomicU64 {
        let offset = word as usize + 8 * index;
        assert!(offset < WINDOWS);
        // SAFETY: the word is aligned and inside the block, and everyone reads and writes it whole.
        unsafe { AtomicU64::from_ptr((self.start + offset) as *mut u64) }
    }

    pub fn word(self, word: Word) -> &'static AtomicU64 {
        self.element(word, 0)
    }

    pub fn get(self, word: Word) -> u64 {
        self.word(word).load(Acquire)
    }

    pub fn set(self, word: Word, value: u64) {
        self.word(word).store(value, Release);
    }

    pub fn set_flag(self, flag: u64) {
        if self.get(Word::Flags) & flag == 0 {
            self.copies_of_flags().for_each(|flags| _ = flags.fetch_or(flag, SeqCst));
        }
    }

    pub fn clear_flag(self, flag: u64) {
        self.copies_of_flags().for_each(|flags| _ = flags.fetch_and(!flag, SeqCst));
    }

    fn copies_of_flags(self) -> impl Iterator<Item = &'static AtomicU64> {
        (0..MAX_LANES).map(move |lane| self.element(Word::LaneFlags, 16 * lane)).chain([self.word(Word::Flags)])
    }

    pub fn clear(self) {
        (0..WINDOWS / 8).for_each(|index| self.element(Word::ProxyLock, index).store(0, Release));
    }

    /// Where the bytes of a message from `position` on pass between kernel and proxy.
    pub fn window(self, position: u64) -> *mut u8 {
        (self.start + WINDOWS + (position % (2 * WINDOW_BYTES)) as usize) as *mut u8
    }

    pub fn has_request(self) -> bool {
        self.get(Word::Request) != self.get(Word::Answered)
    }

    /// Whether the proxy's receives from these ranks are complete, and theirs have taken all that it has sent.
    pub fn has_no_messages_with(self, members: &[Self]) -> bool {
        let Some(me) = members.iter().position(|member| member.start == self.start) else { return true };
        self.get(Word::Flags) < ONE_WILDCARD
            && members.iter().enumerate().all(|(peer, theirs)| {
                let [sent, taken, own] =
                    [(self, Word::Sent, peer), (*theirs, Word::Receives, me), (self, Word::Receives, peer)]
                        .map(|(control, word, index)| control.element(word, index).load(Acquire));
                sent as u32 == taken as u32 && (own >> 32) as u32 == own as u32
            })
    }

    pub fn has_died(self) -> bool {
        self.get(Word::ProxyLock) & OWNER_DIED != 0
    }

    /// Runs `work` holding a robust mutex. If the process dies meanwhile, however it dies, the operating system sets
    /// a bit in the mutex's first word. Kernels poll that word, and so end.
    pub fn while_alive(self, work: impl FnOnce()) {
        let (mutex, mut attributes) = (self.start as *mut libc::pthread_mutex_t, std::mem::MaybeUninit::uninit());
        // SAFETY: the block's first 64 bytes are for the mutex, which only this thread initialises and locks.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(mutex, attributes.as_ptr());
            libc::pthread_mutex_lock(mutex);
            work();
            libc::pthread_mutex_unlock(mutex);
        }
    }
}
