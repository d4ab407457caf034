//! An exchange in which blocks go straight from one process to another: one copy instead of two.
//!
//! That beats the ring on some machines and loses on others, so the two are raced. Every rank feeds the same times to
//! its own copy of the race, so all choose alike without a word. It takes two steps on the board: where each rank's
//! buffers are, and whether its copies worked. It changes no input, so the ring can always take over.

use std::ops::Range;
use std::time::{Duration, Instant};

use rankwire_board::Board;
use rankwire_engine::{
    Path, Result, Stopover, copy_bytes, copy_outsized, exceeds_cache, floods_cache, sender_should_copy,
};
use rankwire_os::cross_copy;

use super::attachment::Member;
use super::shape::{Form, Shape};
use super::stage::Side;
use crate::Blocks;
use crate::tuning::{DIRECT_BLOCK, DirectRace, direct_race};

/// The words of a rank's note: two addresses, and the length of a block.
const INPUT: usize = 0;
const OUTPUT: usize = 1;
const LENGTH: usize = 2;

/// In place of an address: that side does not suit, or this rank cannot reach some other at all.
const UNSUITED: u64 = 0;
const DENIED: u64 = 1;

pub struct Direct {
    is_crowded: bool,
    is_forced: bool,
    is_denied: bool,
    races: Vec<((Form, u32), DirectRace)>,
    stopover: Stopover,
}

impl Direct {
    pub fn new(is_crowded: bool, is_forced: bool) -> Self {
        Self { is_crowded, is_forced, is_denied: false, races: Vec::new(), stopover: Stopover::default() }
    }

    /// Does a segment directly or by `on_ring`. The outer error means that this rank cannot go on.
    pub fn run_or(
        &mut self,
        board: &mut Board,
        member: &mut Member,
        shape: &Shape,
        range: Range<usize>,
        on_ring: impl FnOnce(&mut Board, &mut Member) -> Result<Result<()>>,
    ) -> Result<(Path, Result<()>)> {
        // With more readers, an allgather's one write to the ring serves them all.
        let is_exchange = shape.form == Form::Alltoall || shape.form == Form::Allgather && shape.width == 2;
        if !is_exchange || range.len() < DIRECT_BLOCK || self.is_denied || !matches!(shape.output, Blocks::Equal { .. })
        {
            return Ok((Path::SharedMemory, on_ring(board, member)?));
        }
        let class = (shape.form, range.len().ilog2());
        let race = self.races.iter().position(|race| race.0 == class).unwrap_or_else(|| {
            self.races.push((class, direct_race(member.party.peers, self.is_crowded, range.len())));
            self.races.len() - 1
        });
        let turn = self.races[race].1.turn();
        let start = turn.is_timed.then(|| board.turn(member).barrier().map(|()| Instant::now())).transpose()?;
        let outcome = match (turn.challenger || self.is_forced) && self.copy(board, member, shape, range.clone())? {
            true => (Path::SingleCopy, Ok(())),
            false => (Path::SharedMemory, on_ring(board, member)?),
        };
        if let Some(start) = start {
            let times = share(board, member, [start.elapsed().as_nanos() as u64])?;
            let slowest = times.into_iter().flatten().max().unwrap_or(0);
            self.races[race].1.record(Duration::from_nanos(slowest), range.len() as u64);
        }
        Ok(outcome)
    }

    /// False, at every rank alike, if the ring must do it.
    fn copy(&mut self, board: &mut Board, member: &mut Member, shape: &Shape, range: Range<usize>) -> Result<bool> {
        let (me, ranks, len) = (member.party.me, member.party.peers, range.len());
        let others = || (me + 1..ranks).chain(0..me);
        let reach = |rank| {
            let peer = member.peer(rank);
            member.call.reach(peer)
        };
        let pids: Option<Vec<u32>> = others().map(reach).collect();
        let sides = Side::on_host(shape.input, range.start).zip(Side::on_host(shape.output, range.start));
        let floods = floods_cache(shape.bytes() as u64, ranks);
        let note = match sides {
            _ if pids.is_none() => [DENIED, 0, 0],
            Some((input, output)) if !shape.overwrites_input => {
                let output =
                    if !self.is_crowded && sender_should_copy(floods) { output.start as u64 } else { UNSUITED };
                [input.start as u64, output, shape.len as u64]
            }
            _ => [UNSUITED, 0, 0],
        };
        let notes = share(board, member, note)?;
        self.is_denied = notes.iter().any(|note| note[INPUT] == DENIED);
        let all_alike = notes.iter().all(|theirs| theirs[INPUT] > DENIED && theirs[LENGTH] == note[LENGTH]);
        let Some(((input, output), pids)) = sides.zip(pids).filter(|_| all_alike) else { return Ok(false) };
        let writes = notes.iter().all(|note| note[OUTPUT] != UNSUITED);
        let at_peer = |rank: usize, word: usize, side: Side| notes[rank][word] + (side.block(me) - side.start) as u64;
        // SAFETY: each copy fills a part of one output block, and all ranks' blocks are as long.
        let worked = others().zip(pids).all(|(rank, pid)| unsafe {
            match writes {
                true => cross_copy::write(pid, at_peer(rank, OUTPUT, output), input.block(rank) as *const u8, len),
                false => {
                    self.stopover.read(pid, at_peer(rank, INPUT, input), output.block(rank) as *mut u8, len, floods)
                }
            }
            .is_ok()
        });
        if input.block(me) != output.block(me) {
            let copy = if floods || exceeds_cache(shape.bytes() as u64) { copy_outsized } else { copy_bytes };
            // SAFETY: parts of this rank's own two blocks.
            unsafe { copy(input.block(me) as *const u8, output.block(me) as *mut u8, len) };
        }
        self.is_denied = share(board, member, [worked.into()])?.contains(&[0]);
        Ok(!self.is_denied)
    }
}

/// Every rank's words, in rank order.
fn share<const N: usize>(board: &mut Board, member: &mut Member, mine: [u64; N]) -> Result<Vec<[u64; N]>> {
    let mut all = vec![mine; member.party.peers];
    assert!(board.is_short(size_of_val(&mine)));
    // SAFETY: a short block, and room for one of each member.
    unsafe { board.turn(member).short_allgather(mine.as_ptr().cast(), all.as_mut_ptr().cast(), size_of_val(&mine))? };
    Ok(all)
}
