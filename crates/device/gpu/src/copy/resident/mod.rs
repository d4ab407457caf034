//! The host's side of `kernels/resident.cu`, which takes short copies and folds without a launch.
//!
//! One command is under way at a time, and the jobs that come meanwhile make up the next. Jobs are in no order with
//! each other or with the work on the other streams.

mod command;
mod policy;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};
use std::time::Instant;

use bytemuck::{Pod, Zeroable};

use crate::context::guard::ContextGuard;
use crate::context::pool::Pinned;
use crate::context::streams::BETWEEN_QUERIES;
use crate::driver::{Function, Grid, Stream, Vendor};
use crate::error::{Error, Result};
use crate::kernels::Kernel;
use command::{COMMAND_WORDS, Command};
pub use command::{Job, Jobs, MOST_ADDRESSES};
use policy::{PATIENCE, Policy};

const MOST_BLOCKS: usize = 32;
const DONE: usize = COMMAND_WORDS;
const LEAVING: usize = DONE + 1;
const SLOT_WORDS: usize = COMMAND_WORDS + 16;
pub const SLOTS_BYTES: usize = 8 * SLOT_WORDS * MOST_BLOCKS;
/// Past this many bytes for each block, a launch on the whole GPU is quicker.
const LONGEST_SHARE: u64 = 128 << 10;
/// A launch ends after this many, since another thread may be waiting for the device.
const COMMANDS_PER_LAUNCH: u32 = 128;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Arguments {
    slots: u64,
    generation: u32,
    patience: u32,
}

/// What a block's slot holds.
#[derive(Clone, Copy, Default)]
struct Written {
    serial: u8,
    words: usize,
}

/// The command that is under way.
struct Posted {
    blocks: usize,
    /// Of the last job that it completes.
    number: u64,
    polls: u32,
    asked_at: Option<Instant>,
}

pub struct Resident {
    function: Function,
    stream: Stream,
    slots: Pinned,
    mapped_slots: usize,
    written: Vec<Written>,
    queue: VecDeque<Job>,
    /// The last command, kept for its memory.
    words: Vec<u64>,
    posted: Option<Posted>,
    /// Numbers of jobs.
    pub issued: u64,
    finished: u64,
    generation: u32,
    /// The blocks of the last launch, and how many more commands they may take.
    blocks: usize,
    commands_left: u32,
    policy: Policy,
    failure: Option<Error>,
    guard: Rc<ContextGuard>,
}

impl Resident {
    /// `slots` has [`SLOTS_BYTES`], and `now` is past the number of every token so far.
    pub fn new(
        function: Function,
        slots: Pinned,
        multiprocessors: u32,
        now: u64,
        guard: Rc<ContextGuard>,
    ) -> Result<Self> {
        let this = Self {
            function,
            mapped_slots: guard.driver.mapped_address(guard.context, slots.address())?,
            stream: guard.driver.create_stream(guard.context)?,
            slots,
            written: vec![Written::default(); 1 << (multiprocessors as usize / 4).clamp(1, MOST_BLOCKS).ilog2()],
            queue: VecDeque::new(),
            words: Vec::new(),
            posted: None,
            issued: now,
            finished: now,
            generation: 0,
            blocks: 0,
            commands_left: 0,
            policy: Policy::default(),
            failure: None,
            guard,
        };
        (0..MOST_BLOCKS).flat_map(|block| this.slot(block)).for_each(|word| word.store(0, Relaxed));
        Ok(this)
    }

    fn slot(&self, block: usize) -> &[AtomicU64; SLOT_WORDS] {
        assert!(block < MOST_BLOCKS);
        // SAFETY: the slot is within the block of memory, which is aligned, and kernels use its words whole.
        unsafe { &*(self.slots.address() as *const [AtomicU64; SLOT_WORDS]).add(block) }
    }

    fn is_listening(&self, block: usize) -> bool {
        self.slot(block)[LEAVING].load(Acquire) != u64::from(self.generation)
    }

    /// Whether it can do jobs that together read `bytes`.
    pub fn can_take(&self, bytes: u64) -> bool {
        self.failure.is_none() && bytes <= LONGEST_SHARE * self.written.len() as u64
    }

    /// Notes that there is work that it can take, and says whether it should.
    pub fn wants_work(&mut self) -> bool {
        // An AMD GPU sees what others have written to ordinary device memory only from the start of a kernel.
        if self.guard.driver.vendor() != Vendor::Cuda {
            return false;
        }
        if self.commands_left > 0 && !self.is_listening(0) {
            self.commands_left = 0;
            self.policy.note_miss();
        }
        self.policy.note_work(Instant::now)
    }

    /// # Safety
    /// What the jobs name stays valid, and untouched by others, until their numbers are done. The numbers rise.
    pub unsafe fn add(&mut self, jobs: impl IntoIterator<Item = Job>) -> Result<()> {
        self.queue.extend(jobs);
        self.issued = self.queue.back().map_or(self.issued, |job| job.number);
        self.advance()
    }

    #[inline]
    pub fn done(&mut self, number: u64) -> Result<bool> {
        if self.finished < self.issued {
            self.advance().or_else(|error| if number > self.finished { Err(error) } else { Ok(()) })?;
        }
        Ok(number <= self.finished)
    }

    fn advance(&mut self) -> Result<()> {
        if self.failure.is_none() {
            self.failure = self.poll().and_then(|()| self.post()).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn poll(&mut self) -> Result<()> {
        let Some(blocks) = self.posted.as_ref().map(|posted| posted.blocks) else { return Ok(()) };
        let is_done = |block| self.slot(block)[DONE].load(Acquire) == u64::from(self.written[block].serial);
        // All are read, so that their cache misses overlap.
        let is_done = (0..blocks).filter(|&block| is_done(block)).count() == blocks;
        self.finished = self.posted.take_if(|_| is_done).map_or(self.finished, |posted| posted.number);
        let Some(posted) = &mut self.posted else { return Ok(()) };
        posted.polls += 1;
        if posted.polls > 64 && posted.asked_at.get_or_insert_with(Instant::now).elapsed() > BETWEEN_QUERIES {
            posted.asked_at = None;
            self.guard.driver.stream_done(self.stream)?;
        }
        Ok(())
    }

    fn post(&mut self) -> Result<()> {
        if self.posted.is_some() || self.queue.is_empty() {
            return Ok(());
        }
        let command = Command::next(&self.queue);
        let wanted = command.blocks_wanted().min(self.written.len());
        let candidates = if self.commands_left > 0 { self.blocks.min(wanted) } else { 0 };
        let listening = (0..candidates).take_while(|&block| self.is_listening(block)).count();
        let must_launch = 4 * listening < wanted;
        let blocks = if must_launch { wanted } else { 1 << listening.ilog2() };
        self.generation = self.generation.wrapping_add(must_launch.into()).max(1);
        self.words.clear();
        let number = command.encode(&mut self.queue, blocks, self.generation, &mut self.words);
        (0..blocks).for_each(|block| self.write(block));
        self.posted = Some(Posted { blocks, number, polls: 0, asked_at: None });
        if must_launch {
            for block in blocks..std::mem::replace(&mut self.blocks, blocks) {
                self.slot(block)[0].store(self.generation.into(), Release);
            }
            return self.launch(blocks, self.policy.stays());
        }
        self.commands_left -= 1;
        fence(SeqCst);
        // A block that was leaving may have missed its command. The next launch takes only those that are not done.
        if (0..blocks).all(|block| self.is_listening(block)) { Ok(()) } else { self.launch(blocks, false) }
    }

    fn write(&mut self, block: usize) {
        let (before, len) = (self.written[block], self.words.len());
        let serial = before.serial.wrapping_add(1).max(1);
        let (slot, tag) = (self.slot(block), u64::from(serial) << 56);
        // A word that was left as it is would look new again when the serials have gone round.
        (len..before.words).for_each(|index| slot[index].store(0, Relaxed));
        slot.iter().zip(&self.words).skip(1).for_each(|(to, word)| to.store(word | tag, Relaxed));
        slot[0].store(self.words[0] | tag, Release);
        self.written[block] = Written { serial, words: len };
    }

    fn launch(&mut self, blocks: usize, stays: bool) -> Result<()> {
        self.commands_left = if stays { COMMANDS_PER_LAUNCH } else { 0 };
        let patience = if stays { PATIENCE } else { 0 };
        let arguments = Arguments { slots: self.mapped_slots as u64, generation: self.generation, patience };
        let grid = Grid { blocks: [blocks as u32, 1], threads: Kernel::Resident.threads() };
        // SAFETY: these are the kernel's arguments, and the slots are kept until the stream is idle.
        unsafe { self.guard.driver.launch(self.stream, self.function, grid, bytemuck::bytes_of(&arguments)) }
    }
}

/// Waits for the kernel, and drops the jobs that it has not been given: nobody wants their results.
impl Drop for Resident {
    fn drop(&mut self) {
        if self.guard.is_alive() {
            let _ = self.guard.driver.synchronize(self.stream);
            // SAFETY: the stream is ours, and idle.
            let _ = unsafe { self.guard.driver.destroy_stream(self.stream) };
        }
    }
}
