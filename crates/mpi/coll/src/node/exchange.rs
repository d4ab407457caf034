//! An exchange in which each block takes its own way: short ones in the sender's post, and long ones by one
//! cross-process copy (CMA), or else in a message. It serves alltoallv, and alltoall where CMA beats the ring.
//!
//! It has two steps: each sender's post, and an acknowledgement from each rank that was given an address. A receiver
//! that could not copy says so there, and gets those blocks in messages.

use std::ops::Range;
use std::time::{Duration, Instant};

use rankwire_coll_shm::{Part, Phase, Segment, Step, Stop};
use rankwire_copy::Autotuner;
use rankwire_engine::{Buffer, Engine, Error, ErrorClass, Path, Result};
use rankwire_os::cma;
use smallvec::SmallVec;

use super::member::Member;
use super::shape::{Form, Shape};
use super::stage::copy_blocks;
use crate::arguments::Blocks;
use crate::arguments::operation::too_long_for_itself;
use crate::memory::Memory;
use crate::messages::Transfers;
use crate::tuning::{CMA_BLOCK, cma_tuner};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// This range of equal blocks.
    Equal { start: usize, end: usize },
    /// Whole blocks of any sizes.
    Varying,
    /// The same, and ranks with no data for each other do not wait for each other.
    Sparse,
}

/// What a rank knows of CMA among a segment's members.
pub struct Exchanges {
    members: usize,
    is_oversubscribed: bool,
    is_forced: bool,
    /// Some member could not reach this one.
    is_denied: bool,
    /// CMA against the ring, for each form and power of two of the block size. Every member gives its own copies the
    /// same times, so all choose alike.
    tuners: Vec<((Form, u32), Autotuner<2>)>,
}

pub struct Trial {
    pub uses_cma: bool,
    tuner: (usize, Autotuner<2>),
    start: Option<Instant>,
}

impl Exchanges {
    pub fn new(members: usize, is_oversubscribed: bool, is_forced: bool) -> Self {
        Self { members, is_oversubscribed, is_forced, is_denied: false, tuners: Vec::new() }
    }

    /// Chooses the way for `len` bytes of each block. `None` if only the ring will do.
    pub async fn begin_trial(
        &mut self,
        segment: &mut Segment,
        member: &mut Member<'_, '_>,
        shape: &Shape<'_>,
        len: usize,
    ) -> Result<Option<Box<Trial>>, Stop> {
        // With more readers, an allgather's one write to the ring serves them all.
        let is_exchange = shape.form == Form::Alltoall || shape.form == Form::Allgather && self.members == 2;
        if len < CMA_BLOCK || !is_exchange || !matches!(shape.output, Blocks::Equal { .. }) {
            return Ok(None);
        }
        let class = (shape.form, len.ilog2());
        let index = self.tuners.iter().position(|tuner| tuner.0 == class).unwrap_or_else(|| {
            self.tuners.push((class, cma_tuner(self.members, self.is_oversubscribed, len)));
            self.tuners.len() - 1
        });
        // A call that stops must leave no trace, since ranks that disagree on it have used different tuners.
        let mut tuner = self.tuners[index].1.clone();
        let pick = tuner.pick();
        if pick.is_timed {
            Phase::new(segment, member).barrier().await?;
        }
        let start = pick.is_timed.then(Instant::now);
        Ok(Some(Box::new(Trial { uses_cma: pick.candidate || self.is_forced, tuner: (index, tuner), start })))
    }

    pub async fn end_trial(
        &mut self,
        segment: &mut Segment,
        member: &mut Member<'_, '_>,
        trial: Box<Trial>,
        len: usize,
    ) -> Result<(), Stop> {
        let (index, mut tuner) = trial.tuner;
        if let Some(start) = trial.start {
            let slowest = Phase::new(segment, member).maximum(start.elapsed().as_nanos() as u64).await?;
            tuner.record(Duration::from_nanos(slowest), len as u64);
        }
        self.tuners[index].1 = tuner;
        Ok(())
    }
}

/// What a receiver says of the addresses that it was given.
const COPIED: u8 = 0;
/// Its buffer has gaps or is on a GPU.
const UNSUITED: u8 = 1;
const DENIED: u8 = 2;

/// A range of some of a side's blocks, one after the other in memory of our own.
struct Packed {
    blocks: Blocks,
    _memory: Memory,
}

impl Packed {
    /// Has room for `len(block)` bytes of each block: on the host, unless it `stays_on_device`.
    fn new(
        engine: &mut Engine,
        like: &Blocks,
        count: usize,
        stays_on_device: bool,
        len: impl Fn(usize) -> usize,
    ) -> Result<Box<Self>> {
        let (mut ranges, mut end) = (Vec::with_capacity(count), 0);
        for len in (0..count).map(|block| len(block) as u64) {
            ranges.push(end..end + len);
            end += len;
        }
        let on_device = like
            .device()
            .filter(|_| stays_on_device)
            .and_then(|device| Memory::on_device(engine, end as usize, device));
        let memory = on_device.map_or_else(|| Memory::on_host(engine, end as usize, like.device()), Ok)?;
        Ok(Box::new(Self { blocks: Blocks::Ranges { all: memory.buffer().clone(), ranges }, _memory: memory }))
    }
}

/// Where a block starts, if it is one run on the host.
#[inline(always)]
fn address(blocks: &Blocks, block: usize, offset: usize) -> Option<usize> {
    let (buffer, range) = blocks.find(block);
    Some(buffer.contiguous().filter(|_| buffer.is_on_host())? + range.start as usize + offset)
}

/// The inner error has not kept this rank from doing its part for the others.
pub async fn run(
    segment: &mut Segment,
    member: &mut Member<'_, '_>,
    exchanges: &mut Exchanges,
    shape: &Shape<'_>,
    mode: Mode,
) -> Result<Result<()>, Stop> {
    let (range, lengths_agree) = match mode {
        Mode::Equal { start, end } => (start..end, true),
        _ => (0..usize::MAX, false),
    };
    let mut phase = Phase::new(segment, member);
    let (step, longest_carried) = (phase.take_steps(2), if lengths_agree { 0 } else { phase.longest_part() });
    let mut exchange = Exchange {
        segment,
        member,
        exchanges,
        shape,
        mode,
        range,
        step,
        longest_carried,
        transfers: Transfers::default(),
        detached: None,
        short_input: None,
        short_output: None,
    };
    let ran = exchange.run().await;
    // The copies of the input stay in `exchange` until the messages that read them have gone.
    let Exchange { segment, member, transfers, .. } = &mut exchange;
    if ran.is_err() {
        transfers.cancel_messages(member.caller);
    } else {
        Phase::new(segment, *member).end();
    }
    if !transfers.is_idle() {
        transfers.wait(member.caller, Some(member.link)).await;
    }
    ran.map(|()| transfers.finish())
}

struct Exchange<'a, 'm, 'b> {
    segment: &'a mut Segment,
    member: &'a mut Member<'m, 'b>,
    exchanges: &'a mut Exchanges,
    shape: &'a Shape<'a>,
    mode: Mode,
    range: Range<usize>,
    step: Step,
    longest_carried: usize,
    transfers: Transfers,
    /// A copy of the input, if the output overwrites that.
    detached: Option<Box<Packed>>,
    /// The blocks that posts can carry, if their side is on a GPU or has gaps.
    short_input: Option<Box<Packed>>,
    short_output: Option<Box<Packed>>,
}

impl Exchange<'_, '_, '_> {
    #[inline(always)]
    fn len(&self, side: &Blocks, block: usize) -> usize {
        side.size(block).min(self.range.end).saturating_sub(self.range.start)
    }

    /// The input, and where the range starts in its blocks.
    #[inline(always)]
    fn input(&self) -> (&Blocks, usize) {
        self.detached.as_ref().map_or((self.shape.input, self.range.start), |packed| (&packed.blocks, 0))
    }

    fn outgoing(&self, to: usize) -> Buffer {
        let (input, start) = self.input();
        input.part(to, start..start + self.len(self.shape.input, to))
    }

    fn incoming(&self, from: usize) -> Buffer {
        self.shape.output.part(from, self.range.clone())
    }

    #[inline(always)]
    fn part_for(&self, to: usize) -> Part {
        let (len, (input, start)) = (self.len(self.shape.input, to), self.input());
        let carried = self.short_input.as_ref().map_or((input, start), |packed| (&packed.blocks, 0));
        match address(input, to, start) {
            _ if len <= self.longest_carried => {
                Part::Bytes { start: address(carried.0, to, carried.1).unwrap_or(0) as *const u8, len }
            }
            Some(start) if !self.exchanges.is_denied => Part::Address { start: start as u64, len },
            _ => Part::Message { len },
        }
    }

    async fn run(&mut self) -> Result<(), Stop> {
        let (me, others) = (self.member.mapping.me, self.segment.others());
        if self.shape.overwrites_input || !(self.shape.input.is_plain() && self.shape.output.is_plain()) {
            Box::pin(self.stage_input()).await.map_err(|error| self.member.fail(error))?;
        }
        let (is_sparse, lengths_agree) = (self.mode == Mode::Sparse, matches!(self.mode, Mode::Equal { .. }));
        let parts: SmallVec<[Part; 16]> = (0..self.exchanges.members).map(|to| self.part_for(to)).collect();
        let mut phase = Phase::new(self.segment, self.member);
        if !is_sparse || others.clone().any(|to| self.shape.input.size(to) > 0) {
            // SAFETY: the bytes of a part are those of a host block, or of its copy.
            unsafe { phase.post_parts(self.step, lengths_agree, |to| parts[to]).await? };
        }
        // A call that stops at a mismatch must have sent and changed nothing.
        if !is_sparse {
            phase.await_parts(self.step, lengths_agree).await?;
        }
        for to in others.clone() {
            match parts[to] {
                Part::Bytes { len, .. } if len > 0 => self.count_sent(to, Path::SharedMemory, len),
                Part::Message { .. } => self.send(to),
                _ => {}
            }
        }
        if let Part::Bytes { start, len } = parts[me] {
            self.deliver(me, start, len);
        }
        let (mut copied_from, mut verdict) = (Vec::new(), COPIED);
        for from in others.clone() {
            if is_sparse && self.shape.output.size(from) == 0 {
                continue;
            }
            match Phase::new(self.segment, self.member).read_part(from, self.step, lengths_agree).await? {
                Part::Bytes { len: 0, .. } if is_sparse => return Err(self.member.fail(nothing_from(from))),
                Part::Bytes { start, len } => self.deliver(from, start, len),
                Part::Message { .. } => self.receive(from),
                Part::Address { start, len } => {
                    copied_from.push(from);
                    verdict = if verdict == COPIED { self.copy_across(from, start, len) } else { verdict };
                }
            }
        }
        if !copied_from.is_empty() {
            copied_from.into_iter().filter(|_| verdict != COPIED).for_each(|from| self.receive(from));
            Phase::new(self.segment, self.member).post_metadata(self.step + 1, &[verdict]).await?;
        }
        if !matches!(parts[me], Part::Bytes { .. }) {
            self.copy_own(me);
        }
        for to in others {
            let (Part::Address { len, .. }, mut verdict) = (parts[to], [COPIED]) else { continue };
            Phase::new(self.segment, self.member).read_metadata(to, self.step + 1, &mut verdict).await?;
            self.exchanges.is_denied |= verdict == [DENIED];
            if verdict == [COPIED] { self.count_sent(to, Path::SingleCopy, len) } else { self.send(to) }
        }
        if let Some(packed) = &self.short_output {
            let pairs =
                (0..self.exchanges.members).map(|from| [self.shape.output.find(from), packed.blocks.find(from)]);
            let drained = Box::pin(copy_blocks(self.member.caller, pairs)).await;
            self.transfers.note(drained);
        }
        Ok(())
    }

    async fn stage_input(&mut self) -> Result<()> {
        let (count, input, output) = (self.exchanges.members, self.shape.input, self.shape.output);
        let lens: Vec<usize> = (0..count).map(|block| self.len(input, block)).collect();
        if self.shape.overwrites_input {
            let stays_on_device = lens.iter().any(|&len| len > self.longest_carried);
            let packed = Packed::new(self.member.caller, input, count, stays_on_device, |block| lens[block])?;
            let pairs = (0..count).map(|block| [packed.blocks.find(block), input.find_part(block, self.range.clone())]);
            copy_blocks(self.member.caller, pairs).await?;
            self.detached = Some(packed);
        }
        let (input, longest) = (self.detached.as_ref().map_or(input, |packed| &packed.blocks), self.longest_carried);
        if longest > 0 && !input.is_plain() {
            let carried = |block: usize| if lens[block] <= longest { lens[block] } else { 0 };
            let packed = Packed::new(self.member.caller, input, count, false, carried)?;
            copy_blocks(self.member.caller, (0..count).map(|block| [packed.blocks.find(block), input.find(block)]))
                .await?;
            self.short_input = Some(packed);
        }
        if longest > 0 && !output.is_plain() {
            let room = |block| output.size(block).min(longest);
            self.short_output = Some(Packed::new(self.member.caller, output, count, false, room)?);
        }
        Ok(())
    }

    /// Copies bytes that a post carries to the output, or to the place from which they will go there.
    #[inline(always)]
    fn deliver(&mut self, from: usize, start: *const u8, len: usize) {
        let len = self.fitting(from, len);
        let to = self.short_output.as_ref().map_or(self.shape.output, |packed| &packed.blocks);
        if let Some(to) = address(to, from, 0).filter(|_| len > 0) {
            // SAFETY: the post has at least `len` bytes, and the block has room for them.
            unsafe { rankwire_copy::copy_bytes(start, to as *mut u8, len) };
        }
        self.keep_short(from, len);
    }

    /// Records that only `len` bytes of a block are among the short ones.
    #[inline(always)]
    fn keep_short(&mut self, from: usize, len: usize) {
        if let Some(Packed { blocks: Blocks::Ranges { ranges, .. }, .. }) = self.short_output.as_deref_mut() {
            ranges[from].end = ranges[from].start + len as u64;
        }
    }

    /// How much of the `len` bytes that `from` sends there is room for.
    #[inline(always)]
    fn fitting(&mut self, from: usize, len: usize) -> usize {
        let room = self.len(self.shape.output, from);
        if len > room {
            let is_own = from == self.member.mapping.me;
            self.transfers.note(Err(if is_own { too_long_for_itself(len, room) } else { too_long(from, len, room) }));
        }
        len.min(room)
    }

    fn copy_across(&mut self, from: usize, start: u64, len: usize) -> u8 {
        let (peer, len) = (self.member.peer(from), self.fitting(from, len));
        let Some(to) = address(self.shape.output, from, self.range.start) else { return UNSUITED };
        self.keep_short(from, 0);
        // SAFETY: the block is one run on the host, with room for `len` bytes.
        let read = |pid| unsafe { cma::read(pid, start, to as *mut u8, len) }.is_ok();
        if self.member.caller.cma_pid(peer).is_some_and(read) { COPIED } else { DENIED }
    }

    fn copy_own(&mut self, me: usize) {
        let (from, to) = (self.outgoing(me), self.incoming(me));
        let len = self.fitting(me, from.len() as usize);
        self.keep_short(me, 0);
        // An allgather in place has its own block where it belongs.
        if to.first_byte() != from.first_byte() {
            self.transfers.track(self.member.caller.copy(&to, &from.part(0..len as u64)));
        }
    }

    fn send(&mut self, to: usize) {
        let block = self.outgoing(to);
        self.transfers.send(self.member.caller, self.member.link, to, block);
    }

    fn receive(&mut self, from: usize) {
        let block = self.incoming(from);
        self.keep_short(from, 0);
        self.transfers.receive(self.member.caller, self.member.link, from, block);
    }

    #[inline(always)]
    fn count_sent(&mut self, to: usize, path: Path, len: usize) {
        let peer = self.member.peer(to);
        self.member.caller.transport.count_sent(peer, path, len as u64);
    }
}

#[cold]
fn too_long(from: usize, len: usize, room: usize) -> Error {
    let message = format!("rank {from} sent {len} bytes where this rank has room for {room}: give both the same count");
    Error::new(ErrorClass::Truncate, message)
}

#[cold]
fn nothing_from(from: usize) -> Error {
    Error::new(
        ErrorClass::Count,
        format!("rank {from} sent nothing where this rank expects data: give both the same count"),
    )
}
