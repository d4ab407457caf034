//! Posting, reading, reuse and waking.
//!
//! A member that is about to wait counts itself among the other's `watchers`. One that has stored anything looks at
//! its own `watchers` before it waits or returns, and wakes only those. It does not fence in between, which would
//! cost as much as a small call, so a [`Waiter`] must look once more a moment after it first goes to sleep.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rankwire_ring::{Stack, TRAY_BYTES, fetch_all_for_writing, take_tray};

use crate::Tuning;
use crate::layout::{CELLS, INLINE, LINE, Label, Section};

pub type Step = u64;

/// Another member gave the call a different size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mismatch {
    pub member: usize,
    pub theirs: usize,
    pub mine: usize,
}

/// What a board needs from the process that it runs in.
pub trait Waiter {
    type Error: From<Mismatch>;

    /// How many times to look for a post in a tight loop, before [`Waiter::wait_until`].
    fn spins(&mut self) -> u32;

    /// Returns once `ready` is true, which only `member` can bring about. It may sleep until [`Waiter::wake`].
    fn wait_until(&mut self, member: usize, ready: impl Fn() -> bool) -> Result<(), Self::Error>;

    fn wake(&mut self, member: usize);

    /// Copies a piece of `call_bytes` into a post, which other cores read next.
    ///
    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`].
    unsafe fn hand_over(&mut self, from: *const u8, to: *mut u8, len: usize, call_bytes: usize);

    /// Copies a piece of `total` bytes, quickly if they are few. `from_tray` says that this member keeps the source.
    ///
    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`].
    unsafe fn copy(from: *const u8, to: *mut u8, len: usize, total: usize, from_tray: bool);

    /// Copies a piece of more than the caches hold, and completes the copy before any later store.
    ///
    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`].
    unsafe fn stream(from: *const u8, to: *mut u8, len: usize);
}

/// One member's view of a board.
pub struct Board {
    base: *mut u8,
    stride: usize,
    pub(crate) members: usize,
    pub(crate) me: usize,
    pub(crate) tuning: Tuning,
    /// The longest block that is certain to go in one piece.
    pub(crate) short: usize,
    next_step: Step,
    /// Every member is known to be done with the steps up to and including this one.
    all_done: Step,
    /// Bytes of the ring used so far, over all laps.
    head: u64,
    /// The steps and positions of the posts in the ring, oldest first.
    posts: VecDeque<(Step, u64)>,
    trays: Stack,
    /// The steps and trays of the other member's posts that this one has yet to be done with.
    reading: VecDeque<(Step, u8)>,
    /// Room for a fold's inputs, one for each member.
    pub(crate) operands: Box<[*const u8]>,
    /// Room for a folded slice that has no place in this member's cache otherwise.
    pub(crate) folded: Vec<u8>,
}

impl Board {
    /// The size of the whole board. Members that disagree on a call may take any post for the longest, a quarter of
    /// a ring, so that much follows the last ring.
    pub fn bytes(members: usize, tuning: &Tuning) -> usize {
        let each = size_of::<Section>() + tuning.ring_bytes + usize::from(tuning.trays) * TRAY_BYTES;
        members * each + (tuning.ring_bytes / 4).next_multiple_of(2 * LINE)
    }

    /// # Safety
    /// `base` is aligned to 128 and points at [`Board::bytes`] zeroed bytes that outlive the board. All members share
    /// them and pass the same `members` and `tuning`, each with a different `me`.
    pub unsafe fn new(base: *mut u8, members: usize, me: usize, tuning: Tuning) -> Board {
        assert!(me < members && members > 1 && tuning.ring_bytes.is_multiple_of(2 * LINE));
        assert!((8 * LINE * members..=Label::LONGEST_RING).contains(&tuning.ring_bytes));
        assert!(tuning.trays == 0 || members == 2 && 2 * usize::from(tuning.trays) <= Stack::CAPACITY);
        let mut trays = Stack::default();
        (0..tuning.trays).for_each(|tray| trays.push(2 * tray + me as u8));
        Board {
            base,
            stride: size_of::<Section>() + tuning.ring_bytes,
            members,
            me,
            tuning,
            short: tuning.least_piece.min(tuning.ring_bytes / 4 / members),
            next_step: 1,
            all_done: 0,
            head: 0,
            posts: VecDeque::with_capacity(CELLS as usize),
            trays,
            reading: VecDeque::new(),
            operands: vec![std::ptr::null(); members].into(),
            folded: Vec::new(),
        }
    }

    #[inline]
    pub fn turn<'a, W: Waiter>(&'a mut self, waiter: &'a mut W) -> Turn<'a, W> {
        Turn { first_step: self.next_step, board: self, waiter, mismatch: None }
    }

    /// The lifetime is free because the memory is not the board's own: see [`Board::new`].
    #[inline]
    fn section<'a>(&self, member: usize) -> &'a Section {
        debug_assert!(member < self.members);
        // SAFETY: within the memory given to `new`; a section is all atomics and `UnsafeCell`s.
        unsafe { &*self.base.add(member * self.stride).cast() }
    }

    #[inline]
    fn ring(&self, member: usize) -> *mut u8 {
        self.base.wrapping_add(member * self.stride + size_of::<Section>())
    }

    #[inline]
    fn tray(&self, tray: u8) -> *mut u8 {
        self.base.wrapping_add(self.members * self.stride + usize::from(tray) * TRAY_BYTES)
    }

    #[inline(always)]
    pub(crate) fn is_in_tray(&self, address: *const u8) -> bool {
        address.addr().wrapping_sub(self.tray(0).addr()) < 2 * usize::from(self.tuning.trays) * TRAY_BYTES
    }

    /// The bytes of a post that is not in its cell.
    #[inline(always)]
    fn open(&mut self, member: usize, step: Step, offset: usize, call_bytes: usize) -> *const u8 {
        let Some(past) = offset.checked_sub(self.tuning.ring_bytes) else {
            return self.ring(member).wrapping_add(offset);
        };
        let tray = (past / TRAY_BYTES) as u8;
        // A post may be read twice.
        if !self.reading.contains(&(step, tray)) {
            take_tray(self.tray(tray), call_bytes);
            self.reading.push_back((step, tray));
        }
        self.tray(tray)
    }

    /// The other members, starting after me so that no member is everyone's first.
    #[inline]
    pub(crate) fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let (me, members) = (self.me, self.members);
        (me + 1..me + members).map(move |member| if member < members { member } else { member - members })
    }

    /// How much of `len` to move in a step whose post has `shares` parts of that size. Whole cache lines and elements.
    #[inline]
    pub(crate) fn piece(&self, len: usize, shares: usize, element: usize) -> usize {
        let Tuning { ring_bytes, pieces, least_piece, most_piece, .. } = self.tuning;
        if len <= self.short {
            return len.max(1);
        }
        let unit = LINE / (1 << element.trailing_zeros()).min(LINE) * element;
        let wanted = len.div_ceil(pieces).clamp(least_piece, most_piece).next_multiple_of(unit);
        // A quarter of the ring: the posts of two turns of a pipeline are live, and the end of a lap may go unused.
        let room = ring_bytes / 4 / shares;
        wanted.min(room - room % if room < unit { element } else { unit })
    }
}

/// A post that has room, and is not yet published.
pub(crate) struct Draft {
    step: Step,
    ring_offset: Option<usize>,
    len: usize,
    is_tray: bool,
    data: *mut u8,
}

/// One member's part in one call. Every member makes the same calls in the same order.
pub struct Turn<'a, W: Waiter> {
    pub(crate) board: &'a mut Board,
    pub(crate) waiter: &'a mut W,
    first_step: Step,
    mismatch: Option<Mismatch>,
}

impl<W: Waiter> Turn<'_, W> {
    /// Takes the next `count` steps, and returns the first.
    #[inline]
    pub fn take_steps(&mut self, count: usize) -> Step {
        let first = self.board.next_step;
        self.board.next_step += count as u64;
        first
    }

    /// Publishes a few bytes for [`Turn::read_note`].
    pub fn post_note(&mut self, step: Step, note: &[u8]) -> Result<(), W::Error> {
        assert!(4 * note.len() <= self.board.tuning.ring_bytes);
        // SAFETY: a slice is readable.
        unsafe { self.post(step, note.as_ptr(), note.len(), note.len()) }
    }

    /// Waits for `member`'s note, and copies as much as fits. Returns the note's length.
    pub fn read_note(&mut self, member: usize, step: Step, note: &mut [u8]) -> Result<usize, W::Error> {
        assert!(member < self.board.members && 4 * note.len() <= self.board.tuning.ring_bytes);
        let (data, len) = self.read_any(member, step)?;
        // SAFETY: the post has `len` bytes, and its writer leaves them alone until this member is done.
        unsafe { data.copy_to_nonoverlapping(note.as_mut_ptr(), len.min(note.len())) };
        Ok(len)
    }

    /// Ends the call: this member is done with every step taken so far.
    #[inline(always)]
    pub fn end(mut self) -> Result<(), W::Error> {
        self.done_with(self.board.next_step - 1);
        self.wake_watchers();
        self.mismatch.map_or(Ok(()), |mismatch| Err(mismatch.into()))
    }

    #[inline]
    pub(crate) fn done_with(&mut self, step: Step) {
        self.board.section(self.board.me).done.0.store(step, Release);
        while let Some((_, tray)) = self.board.reading.pop_front_if(|(read, _)| *read <= step) {
            self.board.trays.push(tray);
        }
    }

    /// Finds room for `len` bytes, which is at most a quarter of the ring.
    #[inline(always)]
    pub(crate) fn draft(&mut self, step: Step, len: usize) -> Result<Draft, W::Error> {
        if step > self.board.all_done + CELLS {
            self.wait_for_all(step - CELLS)?;
        }
        if len <= INLINE {
            let data = self.board.section(self.board.me).cell(step).inline.get().cast();
            return Ok(Draft { step, ring_offset: None, len, is_tray: false, data });
        }
        if let Some(tray) = self.board.trays.take(len, self.board.tuning.rotates_trays) {
            let ring_offset = Some(self.board.tuning.ring_bytes + usize::from(tray) * TRAY_BYTES);
            return Ok(Draft { step, ring_offset, len, is_tray: true, data: self.board.tray(tray) });
        }
        let offset = self.ring_room(step, len)?;
        let data = self.board.ring(self.board.me).wrapping_add(offset);
        Ok(Draft { step, ring_offset: Some(offset), len, is_tray: false, data })
    }

    /// # Safety
    /// `from` is readable for `len` bytes, and the draft has room for them at `at`.
    #[inline(always)]
    pub(crate) unsafe fn fill(&mut self, draft: &Draft, at: usize, from: *const u8, len: usize, call_bytes: usize) {
        // SAFETY: the caller's contract, and nobody reads a draft yet.
        unsafe {
            let to = draft.data.add(at);
            if draft.is_tray {
                W::copy(from, to, len, call_bytes, false)
            } else {
                self.waiter.hand_over(from, to, len, call_bytes)
            }
        }
    }

    #[inline(never)]
    fn ring_room(&mut self, step: Step, len: usize) -> Result<usize, W::Error> {
        let (ring, len) = (self.board.tuning.ring_bytes as u64, len.next_multiple_of(LINE) as u64);
        let (mut start, mut offset) = (self.board.head, self.board.head % ring);
        // Not within a call: the start of the ring may then hold a post that cannot be read before this one is made.
        let may_restart = len < self.board.tuning.whole_lap_from as u64
            && self.board.posts.back().is_none_or(|&(latest, _)| latest < self.first_step);
        if offset + len > ring || may_restart && offset >= (self.board.tuning.shortest_lap as u64).max(32 * len) {
            (start, offset) = (start + ring - offset, 0);
        }
        while let Some(&(oldest, position)) = self.board.posts.front() {
            if oldest > self.board.all_done {
                if position + ring >= start + len {
                    break;
                }
                self.wait_for_all(oldest)?;
            }
            self.board.posts.pop_front();
        }
        self.board.posts.push_back((step, start));
        self.board.head = start + len;
        Ok(offset as usize)
    }

    #[inline(always)]
    pub(crate) fn publish(&mut self, draft: Draft, call_bytes: usize) {
        let section = self.board.section(self.board.me);
        let cell = section.cell(draft.step);
        cell.label.store(Label::new(draft.ring_offset, call_bytes).0, Relaxed);
        cell.step.store(draft.step, Release);
        if draft.ring_offset.is_some() && !draft.is_tray && draft.len < self.board.tuning.write_ahead {
            fetch_all_for_writing(draft.data.wrapping_add(draft.len.next_multiple_of(LINE)), draft.len);
        }
        self.wake_watchers();
    }

    /// # Safety
    /// `from` is readable for `len` bytes.
    #[inline(always)]
    pub(crate) unsafe fn post(
        &mut self,
        step: Step,
        from: *const u8,
        len: usize,
        call_bytes: usize,
    ) -> Result<(), W::Error> {
        let draft = self.draft(step, len)?;
        // SAFETY: the caller's contract; the draft has room.
        unsafe { self.fill(&draft, 0, from, len, call_bytes) };
        self.publish(draft, call_bytes);
        Ok(())
    }

    /// Waits for `member`'s post. Returns its bytes, and the size of the call at that member.
    #[inline(always)]
    pub(crate) fn read_any(&mut self, member: usize, step: Step) -> Result<(*const u8, usize), W::Error> {
        let cell = self.board.section(member).cell(step);
        self.wait_for(member, &cell.step, step)?;
        let label = Label(cell.label.load(Relaxed));
        let data = label
            .ring_offset()
            .map_or(cell.inline.get().cast_const().cast(), |at| self.board.open(member, step, at, label.call_bytes()));
        Ok((data, label.call_bytes()))
    }

    /// Waits for `member`'s post. If its size is not `call_bytes`, [`Turn::end`] will fail, and meanwhile the result
    /// points at the start of a ring, where any piece can be read without harm.
    #[inline(always)]
    pub(crate) fn read(&mut self, member: usize, step: Step, call_bytes: usize) -> Result<*const u8, W::Error> {
        let (data, theirs) = self.read_any(member, step)?;
        if theirs == call_bytes {
            return Ok(data);
        }
        self.report(Mismatch { member, theirs, mine: call_bytes });
        Ok(self.board.ring(self.board.me))
    }

    #[cold]
    pub(crate) fn report(&mut self, mismatch: Mismatch) {
        self.mismatch = Some(mismatch);
    }

    #[inline(never)]
    fn wait_for_all(&mut self, step: Step) -> Result<(), W::Error> {
        let mut slowest = self.board.section(self.board.me).done.0.load(Relaxed).max(step);
        for member in self.board.others() {
            let done = &self.board.section(member).done.0;
            self.wait_for(member, done, step)?;
            slowest = slowest.min(done.load(Acquire));
        }
        self.board.all_done = slowest;
        Ok(())
    }

    /// Waits until `member` has raised `word` to `step`.
    #[inline(always)]
    fn wait_for(&mut self, member: usize, word: &AtomicU64, step: Step) -> Result<(), W::Error> {
        let is_raised = || word.load(Acquire) >= step;
        if is_raised() || (0..self.waiter.spins()).any(|_| is_raised()) {
            Ok(())
        } else {
            self.wait_long(member, word, step)
        }
    }

    #[inline(never)]
    fn wait_long(&mut self, member: usize, word: &AtomicU64, step: Step) -> Result<(), W::Error> {
        let (awaits, watchers) = (&self.board.section(self.board.me).awaits.0, &self.board.section(member).watchers.0);
        awaits.store(member as u32 + 1, Relaxed);
        watchers.fetch_add(1, Release);
        self.wake_watchers();
        let result = self.waiter.wait_until(member, || word.load(Acquire) >= step);
        watchers.fetch_sub(1, Relaxed);
        awaits.store(0, Relaxed);
        result
    }

    #[inline]
    fn wake_watchers(&mut self) {
        if self.board.section(self.board.me).watchers.0.load(Acquire) != 0 {
            self.wake_each_watcher();
        }
    }

    #[inline(never)]
    fn wake_each_watcher(&mut self) {
        for member in self.board.others() {
            if self.board.section(member).awaits.0.load(Relaxed) as usize == self.board.me + 1 {
                self.waiter.wake(member);
            }
        }
    }
}
