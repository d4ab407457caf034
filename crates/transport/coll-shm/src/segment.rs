//! One member's view of a segment: numbering steps, and finding, publishing and reusing the room for posts. Nothing
//! here waits.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rankwire_copy::{StorePolicy, prefetch_read, prefetch_write_range};
use rankwire_ring::{BOUNCE_BYTES, BounceStack, prefetch_bounce};

use crate::layout::{INLINE, LINE, Label, SLOTS, STEP_BITS, Section, Step, slot_index};
use crate::signature::Signature;
use crate::tuning::Tuning;

/// Where a call's own steps start, among those of its number.
const CALL_STEPS: Step = 1 << (STEP_BITS - 1);

/// Members post at the same offsets. Were their rings a power of two apart, those would all fall in one set of the cache.
const RING_GAP: usize = 10 * LINE;

pub struct Segment {
    sections: *const Section,
    rings: *mut u8,
    pub(crate) members: usize,
    pub(crate) me: usize,
    pub(crate) tuning: Tuning,
    /// The longest block that is certain to go in one piece.
    pub(crate) short: usize,
    /// The first step of the current call.
    pub(crate) call: Step,
    pub(crate) signature: Signature,
    /// Added to the calls' numbers. A call of very many steps uses up more than one.
    skipped: u64,
    pub(crate) next_step: Step,
    /// Every member is known to be done with the steps up to and including this one.
    pub(crate) all_done: Step,
    /// The step in each of this member's slots.
    posted: [Step; SLOTS],
    /// Bytes of the ring used so far, over all laps.
    head: u64,
    /// How much of the ring is backed by memory.
    reserved: usize,
    /// The steps and positions of the posts in the ring, oldest first.
    posts: VecDeque<(Step, u64)>,
    bounce_buffers: BounceStack,
    /// The steps and bounce buffers of the other member's posts that this one is not yet done with.
    reading: VecDeque<(Step, u8)>,
    pub(crate) stores: StorePolicy,
    /// Room for a fold's operands, one for each member.
    pub(crate) operands: Box<[*const u8]>,
    /// Room for a folded piece that has no other place.
    pub(crate) folded: Vec<u8>,
}

/// Room for a post that is not yet published.
pub(crate) struct Room {
    step: Step,
    ring_offset: Option<usize>,
    len: usize,
    /// It is in the ring, and so in the caches of those that read it last.
    pub is_in_ring: bool,
    pub data: *mut u8,
}

/// What must happen before there is room.
pub(crate) enum Obstacle {
    /// Every member is done with this step.
    Readers(Step),
    /// The ring is backed up to this offset.
    Memory(usize),
}

impl Segment {
    /// How many pairwise calls may come between two others.
    pub const PAIRWISE_CALLS: usize = CALL_STEPS as usize / 2;

    /// The size of the whole segment. Members whose different lengths have one signature may take any post for the
    /// longest, a quarter of a ring, so that much follows the last ring.
    pub fn bytes(members: usize, tuning: &Tuning) -> usize {
        let each = tuning.ring_bytes + RING_GAP + usize::from(tuning.bounce_buffers) * BOUNCE_BYTES;
        Self::header_bytes(members) + members * each + (tuning.ring_bytes / 4).next_multiple_of(2 * LINE)
    }

    /// How much of the segment's start must be backed by memory from the outset.
    pub fn header_bytes(members: usize) -> usize {
        members * size_of::<Section>()
    }

    /// # Safety
    /// `base` is aligned to 128 and points at [`Segment::bytes`] zeroed bytes that outlive the result. All members share
    /// them and pass the same `members` and `tuning`, each with a different `me`.
    pub unsafe fn new(base: *mut u8, members: usize, me: usize, tuning: Tuning) -> Segment {
        assert!(me < members && members > 1 && tuning.ring_bytes.is_multiple_of(2 * LINE));
        assert!((8 * LINE * members..=Label::LONGEST_RING).contains(&tuning.ring_bytes));
        assert!(
            tuning.bounce_buffers == 0
                || members == 2 && 2 * usize::from(tuning.bounce_buffers) <= BounceStack::CAPACITY
        );
        Segment {
            sections: base.cast(),
            rings: base.wrapping_add(Self::header_bytes(members)),
            members,
            me,
            tuning,
            short: tuning.least_piece.min(tuning.ring_bytes / 4 / members),
            call: 0,
            signature: Signature(0),
            skipped: 1,
            next_step: 0,
            all_done: 0,
            posted: [0; SLOTS],
            head: 0,
            reserved: 0,
            posts: VecDeque::new(),
            bounce_buffers: BounceStack::default(),
            reading: VecDeque::new(),
            stores: StorePolicy::new(members - 1, tuning.ring_bytes),
            operands: vec![std::ptr::null(); members].into(),
            folded: Vec::new(),
        }
    }

    /// Starts a call. Numbers rise, and are the same at all members; they may have gaps. Until this member has posted
    /// or ended a phase, it may begin the same call again; and also after a [`Phase::try_short`](crate::Phase::try_short).
    #[inline(always)]
    pub fn begin(&mut self, number: u64, signature: Signature) {
        self.call = (number + self.skipped) << STEP_BITS | CALL_STEPS;
        (self.next_step, self.signature) = (self.call, signature);
    }

    /// Starts the `index`th pairwise call before call `number`. It has two steps, and a member that has no data in it
    /// may leave it out.
    #[inline]
    pub fn begin_pairwise(&mut self, number: u64, index: usize, signature: Signature) {
        assert!(index < Self::PAIRWISE_CALLS);
        self.call = ((number + self.skipped) << STEP_BITS) + 2 * index as Step;
        (self.next_step, self.signature) = (self.call, signature);
    }

    /// Gives the call's next phase its length, which [`Segment::length_at`] can then tell however long it is.
    #[inline]
    pub fn set_length(&mut self, len: usize) {
        self.signature = Signature::new(self.signature.kind(), len);
        if self.signature.length().is_none() {
            self.section(self.me).long_length.0.store(len as u64, Relaxed);
        }
    }

    /// The length in `member`'s signature, if that can be told.
    pub fn length_at(&self, member: usize, signature: Signature) -> Option<usize> {
        let shown = self.section(member).long_length.0.load(Relaxed) as usize;
        signature.length().or((Signature::new(signature.kind(), shown) == signature).then_some(shown))
    }

    /// For a call that has made no post yet, or makes no more.
    pub fn replace_signature(&mut self, signature: Signature) -> Signature {
        std::mem::replace(&mut self.signature, signature)
    }

    pub fn signature(&self) -> Signature {
        self.signature
    }

    /// Blocks of up to this size take one step, and elements of up to this size can be folded.
    #[inline(always)]
    pub fn short(&self) -> usize {
        self.short
    }

    /// The current call's number and kind, or `None` for a pairwise call.
    fn call_word(&self) -> Option<u64> {
        let word = (self.call >> STEP_BITS) << Signature::KIND_BITS | u64::from(self.signature.kind());
        (self.call & CALL_STEPS != 0).then_some(word)
    }

    /// Shows the others the kind of the current call, in which this member is waiting.
    pub fn show_call(&self) {
        self.call_word().into_iter().for_each(|word| self.section(self.me).waited_in.0.store(word, Relaxed));
    }

    /// The signature of a member that waits in the current call, and takes it to be of another kind.
    pub(crate) fn waits_otherwise(&self, member: usize) -> Option<Signature> {
        let difference = self.section(member).waited_in.0.load(Relaxed) ^ self.call_word()?;
        let differs_in_kind = (1..1 << Signature::KIND_BITS).contains(&difference);
        differs_in_kind.then(|| Signature::new(self.signature.kind() ^ difference as u32, 0))
    }

    /// The signature with which `member` has begun the current call, if it has posted, or else waits in another kind.
    pub fn signature_at(&self, member: usize) -> Option<Signature> {
        self.label(member, self.call).map(Label::signature).or_else(|| self.waits_otherwise(member))
    }

    /// The lifetime is free because the memory is not the segment's own: see [`Segment::new`].
    #[inline]
    pub(crate) fn section<'a>(&self, member: usize) -> &'a Section {
        debug_assert!(member < self.members);
        // SAFETY: within the memory given to `new`; a section is all atomics and `UnsafeCell`s.
        unsafe { &*self.sections.add(member) }
    }

    #[inline]
    fn ring(&self, member: usize) -> *mut u8 {
        self.rings.wrapping_add(member * (self.tuning.ring_bytes + RING_GAP))
    }

    #[inline]
    fn bounce_buffer(&self, number: u8) -> *mut u8 {
        self.ring(self.members).wrapping_add(usize::from(number) * BOUNCE_BYTES)
    }

    /// The other members, starting after me so that no member is everyone's first.
    #[inline]
    pub fn others(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        let (me, members) = (self.me, self.members);
        (me + 1..me + members).map(move |member| if member < members { member } else { member - members })
    }

    /// This member's place among the [others](Segment::others) of `member`.
    #[inline]
    pub(crate) fn place_at(&self, member: usize) -> usize {
        (if self.me > member { self.me } else { self.me + self.members }) - member - 1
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
        // A quarter of the ring: the posts of two stages of a pipeline are live, and the end of a lap may go unused.
        let room = ring_bytes / 4 / shares;
        wanted.min(room - room % if room < unit { element } else { unit })
    }

    /// `None` until `member` has published its post for `step`.
    #[inline(always)]
    pub(crate) fn label(&self, member: usize, step: Step) -> Option<Label> {
        let slot = self.section(member).slot(step);
        (slot.step.load(Acquire) == step).then(|| Label(slot.label.load(Relaxed)))
    }

    #[inline(always)]
    pub(crate) fn has_posted(&self, step: Step) -> bool {
        self.posted[slot_index(step)] == step
    }

    /// The bytes of a post, of which about `len` will be read.
    #[inline(always)]
    pub(crate) fn open(&mut self, member: usize, step: Step, label: Label, len: usize) -> *const u8 {
        let Some(offset) = label.ring_offset() else {
            return self.section(member).slot(step).inline.get().cast_const().cast();
        };
        let Some(past) = offset.checked_sub(self.tuning.ring_bytes) else {
            return self.ring(member).wrapping_add(offset);
        };
        let number = (past / BOUNCE_BYTES) as u8;
        // A post may be read twice.
        if !self.reading.contains(&(step, number)) {
            prefetch_bounce(self.bounce_buffer(number), len);
            self.reading.push_back((step, number));
        }
        self.bounce_buffer(number)
    }

    /// Starts to bring in the first `len` bytes of this member's part of a post, so that the misses on several posts
    /// overlap.
    #[inline(always)]
    pub(crate) fn prefetch(&self, member: usize, label: Label, pitch: usize, len: usize) {
        if let Some(offset) = label.ring_offset().filter(|&offset| offset < self.tuning.ring_bytes) {
            let part = self.ring(member).wrapping_add(offset + self.place_at(member) * pitch);
            (0..len.min(1024)).step_by(LINE).for_each(|at| prefetch_read(part.wrapping_add(at)));
        }
    }

    #[inline]
    pub(crate) fn done_with(&mut self, step: Step) {
        self.section(self.me).done.0.store(step, Release);
        while let Some((_, number)) = self.reading.pop_front_if(|(read, _)| *read <= step) {
            self.bounce_buffers.push(number);
        }
    }

    /// Is done with every step that the current call could have had.
    pub(crate) fn done_with_call(&mut self) {
        if self.call & CALL_STEPS == 0 {
            return self.done_with(self.call + 1);
        }
        let last = (self.next_step - 1).max(self.call) | ((1 << STEP_BITS) - 1);
        self.skipped += (last - self.call) >> STEP_BITS;
        self.done_with(last);
    }

    /// Takes room for `len` bytes, at most a quarter of the ring, in a phase that began at `first_step`.
    #[inline(always)]
    pub(crate) fn find_room(&mut self, step: Step, len: usize, first_step: Step) -> Result<Room, Obstacle> {
        let previous = self.posted[slot_index(step)];
        if previous > self.all_done {
            return Err(Obstacle::Readers(previous));
        }
        if len <= INLINE {
            let data = self.section(self.me).slot(step).inline.get().cast();
            return Ok(Room { step, ring_offset: None, len, is_in_ring: false, data });
        }
        if let Some(number) = self.bounce_buffers.take(len) {
            let ring_offset = Some(self.tuning.ring_bytes + usize::from(number) * BOUNCE_BYTES);
            return Ok(Room { step, ring_offset, len, is_in_ring: false, data: self.bounce_buffer(number) });
        }
        let offset = self.find_room_in_ring(step, len, first_step)?;
        Ok(Room {
            step,
            ring_offset: Some(offset),
            len,
            is_in_ring: true,
            data: self.ring(self.me).wrapping_add(offset),
        })
    }

    #[inline(never)]
    fn find_room_in_ring(&mut self, step: Step, len: usize, first_step: Step) -> Result<usize, Obstacle> {
        let (ring, len) = (self.tuning.ring_bytes as u64, len.next_multiple_of(LINE) as u64);
        let (mut start, mut offset) = (self.head, self.head % ring);
        // Not within a phase: the start of the ring may then hold a post that cannot be read before this one is made.
        let may_restart =
            len < self.tuning.whole_lap_from as u64 && self.posts.back().is_none_or(|&(latest, _)| latest < first_step);
        if offset + len > ring || may_restart && offset >= (self.tuning.shortest_lap as u64).max(32 * len) {
            (start, offset) = (start + ring - offset, 0);
        }
        if offset + len > self.reserved as u64 {
            return Err(Obstacle::Memory((offset + len) as usize));
        }
        while let Some(&(oldest, position)) = self.posts.front() {
            if oldest > self.all_done {
                if position + ring >= start + len {
                    break;
                }
                return Err(Obstacle::Readers(oldest));
            }
            self.posts.pop_front();
        }
        self.posts.push_back((step, start));
        self.head = start + len;
        Ok(offset as usize)
    }

    /// Backs the ring up to at least `end`, and the first time this member's bounce buffers too. `reserve` gets ranges
    /// of the segment. So a communicator that makes only short calls costs little memory.
    pub(crate) fn grow<E>(
        &mut self,
        end: usize,
        mut reserve: impl FnMut(Range<usize>) -> Result<(), E>,
    ) -> Result<(), E> {
        let offset_of = |address: *mut u8| address.addr() - self.sections.addr();
        let (ring, count) = (offset_of(self.ring(self.me)), self.tuning.bounce_buffers);
        let end = (2 * end).max(self.tuning.shortest_lap).min(self.tuning.ring_bytes);
        reserve(ring + self.reserved..ring + end)?;
        if self.reserved == 0 && count > 0 {
            let own = self.me as u8 * count..(self.me as u8 + 1) * count;
            reserve(offset_of(self.bounce_buffer(own.start))..offset_of(self.bounce_buffer(own.end)))?;
            own.for_each(|number| self.bounce_buffers.push(number));
        }
        self.reserved = end;
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn publish(&mut self, room: Room) {
        let slot = self.section(self.me).slot(room.step);
        slot.label.store(Label::new(room.ring_offset, self.signature).0, Relaxed);
        slot.step.store(room.step, Release);
        self.posted[slot_index(room.step)] = room.step;
        if room.is_in_ring && room.len < self.tuning.prefetch_below {
            prefetch_write_range(room.data.wrapping_add(room.len.next_multiple_of(LINE)), room.len);
        }
    }
}
