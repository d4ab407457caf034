//! Coalesces a series of short copies between host and device into one two-dimensional copy.
//!
//! A copy costs about 4 µs however short it is. The first few on a stream leave at once. Later ones of the same length
//! are held while the stream is busy anyway, and leave when it falls idle, when one of them is polled, or when
//! other work would overtake them.

use crate::context::gpu::Gpu;
use crate::context::streams::{Direction, WorkToken};
use crate::driver::{MemoryKind, Rows, Stream};
use crate::error::Result;

const LONGEST: usize = 32 << 10;
const SENT_AT_ONCE: usize = 2;
const DIRECTIONS: [Direction; 2] = [Direction::Upload, Direction::Download];

impl Gpu {
    /// Takes on a plain copy to or from pinned memory, if it can join the ones before it.
    ///
    /// # Safety
    /// As for [`Gpus::copy`](super::Gpus::copy).
    pub unsafe fn coalesce(
        &mut self,
        direction: Direction,
        to: usize,
        from: usize,
        len: usize,
    ) -> Result<Option<WorkToken>> {
        let run = &mut self.coalesced[direction as usize];
        let earlier = if run.streak.0 == len && !self.streams.is_idle(direction) { run.streak.1 } else { 0 };
        run.streak = (len, earlier + 1);
        if len > LONGEST || earlier < SENT_AT_ONCE || self.excludes_host {
            return Ok(None);
        }
        let held = run.held.and_then(|(rows, token)| Some((self.extended(rows, to, from)?, token)));
        let (rows, token) = match held {
            Some(held) => held,
            None => {
                self.flush_coalesced(direction)?;
                (
                    Rows { to, to_pitch: len, from, from_pitch: len, width: len, rows: 1 },
                    self.streams.promise(direction),
                )
            }
        };
        self.coalesced[direction as usize].held = Some((rows, token));
        Ok(Some(token))
    }

    /// The rows with one more, if that lies at the same pitch and in the same allocations.
    fn extended(&self, rows: Rows, to: usize, from: usize) -> Option<Rows> {
        let pitch = |first: usize, pitch: usize, next: usize| {
            let distance = next.checked_sub(first)?;
            let pitch = if rows.rows == 1 { distance } else { pitch };
            let fits = (rows.width..=self.max_pitch).contains(&pitch) && distance == pitch * rows.rows;
            let whole = fits.then(|| self.driver.allocation(first))??;
            // Virtual memory may have holes.
            let solid = whole.kind != MemoryKind::Mapped || pitch == rows.width;
            (solid && whole.covers(first, distance + rows.width)).then_some(pitch)
        };
        let (to_pitch, from_pitch) = (pitch(rows.to, rows.to_pitch, to)?, pitch(rows.from, rows.from_pitch, from)?);
        Some(Rows { to_pitch, from_pitch, rows: rows.rows + 1, ..rows })
    }

    fn flush_coalesced(&mut self, direction: Direction) -> Result<()> {
        let Some((rows, _)) = self.coalesced.get_mut(direction as usize).and_then(|run| run.held) else {
            return Ok(());
        };
        // If this fails the held rows stay, so that its tokens fail too.
        let (stream, _) = self.streams.begin(direction, (rows.width * rows.rows) as u64)?;
        // SAFETY: each row's owner vouched for it until its token is done.
        unsafe { self.copy_piece(direction, stream, rows) }?;
        self.coalesced[direction as usize].held = None;
        Ok(())
    }

    /// The stream on which to queue `len` bytes of work, and the token that will follow it.
    pub fn begin(&mut self, direction: Direction, len: u64) -> Result<(Stream, WorkToken)> {
        self.flush_coalesced(direction)?;
        self.streams.begin(direction, len)
    }

    pub fn done(&mut self, token: WorkToken) -> Result<bool> {
        for direction in DIRECTIONS {
            if self.coalesced[direction as usize].held.is_some_and(|(_, held)| token.includes(held)) {
                self.flush_coalesced(direction)?;
            }
        }
        let is_job_done = self.resident.as_mut().map_or(Ok(true), |resident| resident.done(token.resident_job()))?;
        let done = is_job_done && self.streams.done(token)?;
        for direction in DIRECTIONS {
            if self.streams.is_idle(direction) {
                self.flush_coalesced(direction)?;
            }
        }
        Ok(done)
    }

    pub fn wait(&mut self, token: WorkToken) -> Result<()> {
        while !self.done(token)? {
            std::thread::yield_now();
        }
        Ok(())
    }
}
