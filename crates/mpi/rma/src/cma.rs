//! Operations on another process's host memory on this node, by the kernel's cross-process copy. The target does nothing.

use crate::batch::{Batch, Operation};
use crate::data::Data;
use crate::lock::WindowLock;
use crate::region::Footprint;
use crate::update::Update;
use crate::wire::Action;
use rankwire_engine::{Engine, Error, ErrorClass, Result};
use rankwire_os::cma::{Direction, copy_runs};
use std::mem::discriminant;
use std::ops::Range;

/// The bytes of a target that an operation touches. They have been checked to lie in its window.
pub(crate) struct RemoteBytes<'a> {
    pub pid: u32,
    /// Where the window starts in that process.
    pub base: u64,
    pub footprint: &'a Footprint,
}

impl RemoteBytes<'_> {
    /// Copies between `local`, which is one host run, and as many packed bytes from `at`.
    fn copy_run(&self, direction: Direction, at: u64, local: &Data) -> std::io::Result<()> {
        let start = self.base.wrapping_add_signed(self.footprint.offset);
        let address = local.contiguous().filter(|_| local.is_on_host()).expect("it is one host run") as *mut u8;
        assert!(at + local.len() <= self.footprint.len);
        // SAFETY: the runs lie in a window, which its owner exposes to this, and are as long together as `local`.
        let copy = |runs: &[_]| unsafe { copy_runs(self.pid, direction, runs, address) };
        let run = |(displacement, len)| (start.wrapping_add_signed(displacement), len as usize);
        match &self.footprint.layout {
            None => copy(&[(start + at, local.len() as usize)]),
            Some(layout) => copy(&layout.runs(at, local.len()).map(run).collect::<Vec<_>>()),
        }
    }

    /// A put from `local`, or a get into it. False if the kernel has refused; it may then have done a part.
    pub fn copy(&self, engine: &mut Engine, direction: Direction, local: &Data) -> Result<bool> {
        if local.contiguous().is_some() {
            return Ok(self.copy_run(direction, 0, local).is_ok());
        }
        const PIECE: u64 = 256 << 10;
        let scratch = Data::scratch(local.len().min(PIECE));
        for at in (0..local.len()).step_by(PIECE as usize) {
            let part = local.part(at..local.len().min(at + PIECE));
            let packed = scratch.part(0..part.len());
            if direction == Direction::Write {
                engine.copy(&packed, &part)?;
            }
            if self.copy_run(direction, at, &packed).is_err() {
                return Ok(false);
            }
            if direction == Direction::Read {
                engine.copy(&part, &packed)?;
            }
        }
        Ok(true)
    }

    /// Reads, updates and writes back each piece under the target's lock. False if the kernel has refused the first
    /// read, so that nothing has been done.
    pub fn update(
        &self,
        engine: &mut Engine,
        update: Update,
        lock: &WindowLock,
        [operand, result]: [&Data; 2],
    ) -> Result<bool> {
        let scratch = Data::scratch(update.piece(0, self.footprint.len).end);
        let failed = |error| Error::new(ErrorClass::Other, format!("cannot update the target's memory: {error}"));
        let update_piece = |engine: &mut Engine, piece: Range<u64>| {
            let (target, operand) = (scratch.part(0..piece.end - piece.start), operand.part(update.operand_of(&piece)));
            let old = if result.is_empty() { Data::EMPTY } else { result.part(piece.clone()) };
            match self.copy_run(Direction::Read, piece.start, &target) {
                Err(_) if piece.start == 0 => return Ok(false),
                read => read.map_err(failed)?,
            }
            if update.apply(engine, &target, &operand, &old)? {
                self.copy_run(Direction::Write, piece.start, &target).map_err(failed)?;
            }
            Ok(true)
        };
        update
            .pieces(self.footprint.len)
            .map(|piece| lock.atomically(engine, |engine| update_piece(engine, piece)))
            .find(|done| *done != Ok(true))
            .unwrap_or(Ok(true))
    }
}

/// Performs a batch on process `pid`, with one or two system calls for each series of one kind, and appends what it
/// fetches. Returns how many operations are done, which is fewer than all if the kernel has refused.
pub(crate) fn perform_batch(
    engine: &mut Engine,
    pid: u32,
    lock: &WindowLock,
    batch: &Batch,
    fetched: &mut Vec<u8>,
) -> usize {
    let (operations, mut done): (Vec<_>, _) = (batch.operations().collect(), 0);
    for series in operations.chunk_by(|a, b| discriminant(&a.action) == discriminant(&b.action)) {
        let outcome = match series[0].action {
            Action::Update { .. } => lock.atomically(engine, |_| perform_series(pid, series, fetched)),
            _ => perform_series(pid, series, fetched),
        };
        if outcome.is_err() {
            break;
        }
        done += series.len();
    }
    done
}

/// Performs the operations on a copy of the bytes that they touch, and writes back those that they have changed.
fn perform_series(pid: u32, series: &[Operation], fetched: &mut Vec<u8>) -> std::io::Result<()> {
    let touched = joined(series.iter().map(|it| (it.address, it.len)).collect());
    let ends: Vec<_> = touched.iter().scan(0, |end, run| Some((*end += run.1, *end).1)).collect();
    let position = |address: u64| {
        let index = touched.partition_point(|run| run.0 <= address) - 1;
        ends[index] - touched[index].1 + (address - touched[index].0) as usize
    };
    let (mut copy, mut changed) = (vec![0; ends[ends.len() - 1]], Vec::new());
    let mut results = vec![0; series.iter().map(Operation::fetched_len).sum()];
    // SAFETY: the runs lie in a window, which its owner exposes to this. `copy` is as long as they are and holds each
    // operation's bytes, and `results` has room for what they fetch.
    unsafe {
        if !matches!(series[0].action, Action::Put) {
            copy_runs(pid, Direction::Read, &touched, copy.as_mut_ptr())?;
        }
        let mut next = results.as_mut_ptr();
        for it in series {
            changed.extend(
                it.perform(copy.as_mut_ptr().add(position(it.address)), &mut next).then_some((it.address, it.len)),
            );
        }
        let (changed, mut end) = (joined(changed), 0);
        for &(address, len) in &changed {
            copy.copy_within(position(address)..position(address) + len, end);
            end += len;
        }
        copy_runs(pid, Direction::Write, &changed, copy.as_mut_ptr())?;
    }
    fetched.append(&mut results);
    Ok(())
}

/// Sorts runs, and makes one of those that touch or overlap.
fn joined(mut runs: Vec<(u64, usize)>) -> Vec<(u64, usize)> {
    runs.sort_unstable();
    runs.dedup_by(|next, run| {
        let gap = (next.0 - run.0) as usize;
        (gap <= run.1).then(|| run.1 = run.1.max(gap + next.1)).is_some()
    });
    runs
}
