//! Operations on another process's host memory on this node, by the kernel's cross-process copy. The target does nothing.

use crate::data::Data;
use crate::lock::WindowLock;
use crate::region::Footprint;
use crate::update::Update;
use rankwire_engine::{Engine, Error, ErrorClass, Result};
use rankwire_os::cma::{Direction, copy_runs};
use std::ops::Range;

/// The kernel pins the pages of each run by themselves, which costs as much as packing this many bytes into a message.
const SHORTEST_MEAN_RUN: u64 = 1 << 10;
/// This many runs cost less than asking the target, however short they are.
const FEW_RUNS: u64 = 16;

/// The bytes of a target that an operation touches. They have been checked to lie in its window.
pub(crate) struct RemoteBytes<'a> {
    pub pid: u32,
    /// Where the window starts in that process.
    pub base: u64,
    pub footprint: &'a Footprint,
}

impl RemoteBytes<'_> {
    pub fn suits_kernel(&self) -> bool {
        let Footprint { len, layout, .. } = self.footprint;
        let most_runs = FEW_RUNS.max(len / SHORTEST_MEAN_RUN) as usize;
        layout.as_ref().is_none_or(|layout| layout.runs(0, *len).nth(most_runs).is_none())
    }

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
        let mut update_piece = |piece: Range<u64>| {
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
            .map(|piece| lock.atomically(|| update_piece(piece)))
            .find(|done| *done != Ok(true))
            .unwrap_or(Ok(true))
    }
}
