//! The operations that algorithms are written in: post, read, and copy to the output.
//!
//! Those whose names end in `_blocking` are for a process that never suspends. They do the same without a future, whose
//! state would have to be kept in memory.

use rankwire_copy::{copy_bytes, copy_non_temporal};

use crate::layout::{Label, Step};
use crate::process::{Process, Stop, run_blocking};
use crate::segment::{Room, Segment};
use crate::signature::Signature;
use crate::waiting;

/// One member's part in one algorithm. A call has any number of phases, the same at every member.
pub struct Phase<'a, P> {
    pub(crate) segment: &'a mut Segment,
    pub(crate) process: &'a mut P,
    first_step: Step,
}

impl<'a, P: Process> Phase<'a, P> {
    #[inline(always)]
    pub fn new(segment: &'a mut Segment, process: &'a mut P) -> Self {
        Self { first_step: segment.next_step, segment, process }
    }

    /// Takes the next `count` steps, and returns the first.
    #[inline(always)]
    pub fn take_steps(&mut self, count: usize) -> Step {
        let first = self.segment.next_step;
        self.segment.next_step += count as u64;
        first
    }

    /// Ends the phase: this member is done with every step taken so far.
    #[inline(always)]
    pub fn end(self) {
        self.segment.done_with(self.segment.next_step - 1);
        waiting::wake_watchers(self.segment, self.process);
    }

    /// Ends the call, finished or not: members that wait for more of it from this one get a mismatch. A call that was
    /// one phase, and went well, needs no such end.
    pub fn leave(self) {
        self.segment.done_with_call();
        waiting::wake_watchers(self.segment, self.process);
    }

    /// Makes the call's first post one that every reader will take for a mismatch with [`Signature::DECLINED`].
    pub async fn decline(mut self) -> Result<(), Stop> {
        let step = self.take_steps(1);
        let room = self.room(step, 0).await?;
        self.segment.signature = Signature::DECLINED;
        self.publish(room);
        Ok(())
    }

    /// Finds room for `len` bytes, which is at most a quarter of the ring.
    pub(crate) async fn room(&mut self, step: Step, len: usize) -> Result<Room, Stop> {
        loop {
            match self.segment.find_room(step, len, self.first_step) {
                Ok(room) => return Ok(room),
                Err(obstacle) => waiting::for_room(self.segment, self.process, obstacle).await?,
            }
        }
    }

    #[inline(always)]
    pub(crate) fn room_blocking(&mut self, step: Step, len: usize) -> Result<Room, Stop> {
        #[inline(never)]
        fn wait<P: Process>(mut phase: Phase<P>, step: Step, len: usize) -> Result<Room, Stop> {
            run_blocking(phase.room(step, len))
        }
        let Self { segment, process, first_step } = self;
        let found = segment.find_room(step, len, *first_step);
        found.or_else(|_| wait(Phase { segment, process: &mut **process, first_step: *first_step }, step, len))
    }

    /// Copies into a post.
    ///
    /// # Safety
    /// `from` is readable for `len` bytes, and `room` has space for them at `at`.
    #[inline(always)]
    pub(crate) unsafe fn fill(&mut self, room: &Room, at: usize, from: *const u8, len: usize) {
        // SAFETY: both ranges are valid, and nobody reads a post before it is published.
        unsafe {
            match room.is_in_ring {
                true => self.segment.stores.copy(from, room.data.add(at), len),
                false => copy_bytes(from, room.data.add(at), len),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn publish(&mut self, room: Room) {
        self.segment.publish(room);
        waiting::wake_watchers(self.segment, self.process);
    }

    /// # Safety
    /// `from` is readable for `len` bytes.
    pub(crate) async unsafe fn post(&mut self, step: Step, from: *const u8, len: usize) -> Result<(), Stop> {
        let room = self.room(step, len).await?;
        // SAFETY: `from` is readable, and the room was found for that length.
        unsafe { self.fill(&room, 0, from, len) };
        self.publish(room);
        Ok(())
    }

    /// Fills `room` with `part(member)`, a pointer and a length of at most `pitch`, for each other member, and
    /// publishes it.
    ///
    /// # Safety
    /// The parts are readable, and `room` has `pitch` bytes for each.
    #[inline(always)]
    pub(crate) unsafe fn publish_parts(
        &mut self,
        room: Room,
        pitch: usize,
        part: impl Fn(usize) -> (*const u8, usize),
    ) {
        for (place, member) in self.segment.others().enumerate() {
            let (from, len) = part(member);
            // SAFETY: the part is readable, and no longer than its place.
            unsafe { self.fill(&room, place * pitch, from, len) };
        }
        self.publish(room);
    }

    /// Waits for `member`'s post, which may have any length but must be of this call's kind.
    pub(crate) async fn label(&mut self, member: usize, step: Step) -> Result<Label, Stop> {
        let label = match waiting::spin_for_post(self.segment, self.process, member, step) {
            Some(label) => label,
            None => waiting::for_post(self.segment, self.process, member, step).await?,
        };
        self.check_kind(member, label)
    }

    #[inline(always)]
    pub(crate) fn label_blocking(&mut self, member: usize, step: Step) -> Result<Label, Stop> {
        #[inline(never)]
        fn wait(segment: &mut Segment, process: &mut impl Process, member: usize, step: Step) -> Result<Label, Stop> {
            run_blocking(waiting::for_post(segment, process, member, step))
        }
        let found = waiting::spin_for_post(self.segment, self.process, member, step);
        found.map_or_else(|| wait(self.segment, self.process, member, step), Ok)
    }

    #[inline(always)]
    pub(crate) fn check_kind(&self, member: usize, label: Label) -> Result<Label, Stop> {
        match label.signature().kind() == self.segment.signature.kind() {
            true => Ok(label),
            false => Err(Stop::Mismatch { member, theirs: Some(label.signature()) }),
        }
    }

    /// The bytes of a post that has this call's signature. About `len` of them will be read.
    #[inline(always)]
    pub(crate) fn open(&mut self, member: usize, step: Step, label: Label, len: usize) -> Result<*const u8, Stop> {
        match label.signature() == self.segment.signature {
            true => Ok(self.segment.open(member, step, label, len)),
            false => Err(Stop::Mismatch { member, theirs: Some(label.signature()) }),
        }
    }

    /// Waits for `member`'s post, and opens it.
    pub(crate) async fn read(&mut self, member: usize, step: Step, len: usize) -> Result<*const u8, Stop> {
        let label = match waiting::spin_for_post(self.segment, self.process, member, step) {
            Some(label) => label,
            None => waiting::for_post(self.segment, self.process, member, step).await?,
        };
        self.open(member, step, label, len)
    }

    #[inline(always)]
    pub(crate) fn read_blocking(&mut self, member: usize, step: Step, len: usize) -> Result<*const u8, Stop> {
        let label = self.label_blocking(member, step)?;
        self.open(member, step, label, len)
    }

    /// Copies into a call's output, of which each member has `output_bytes`.
    ///
    /// # Safety
    /// `from` is readable and `to` writable for `len` bytes; they are equal or do not overlap.
    #[inline(always)]
    pub(crate) unsafe fn deliver(&self, from: *const u8, to: *mut u8, len: usize, output_bytes: usize) {
        // SAFETY: both ranges are valid, and they are not equal.
        unsafe {
            match from == to {
                true => {}
                false if self.exceeds_cache(output_bytes) => copy_non_temporal(from, to, len),
                false => copy_bytes(from, to, len),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn exceeds_cache(&self, output_bytes: usize) -> bool {
        output_bytes != 0 && output_bytes * self.segment.members >= self.segment.tuning.non_temporal_from
    }
}
