//! Gathers a burst of short copies between host and device into one two-dimensional copy.
//!
//! A copy costs about 4 µs however short it is. The first few on a lane leave at once. Later ones of the same length
//! are held while the lane is busy anyway, and leave when it falls idle, when one of them is asked after, or when
//! other work would overtake them.

use super::Ticket;
use super::gpu::Gpu;
use super::lane::Lane;
use crate::Result;
use crate::driver::{MemoryKind, Rows, Stream};

const LONGEST: usize = 32 << 10;
const SENT_AT_ONCE: usize = 2;
const LANES: [Lane; 2] = [Lane::Up, Lane::Down];

#[derive(Default)]
pub struct Burst {
    /// The length and number of the equal copies since the lane was last idle.
    streak: (usize, usize),
    held: Option<(Rows, Ticket)>,
}

impl Gpu {
    /// Takes on a plain copy to or from pinned memory, if it is part of a burst.
    ///
    /// # Safety
    /// As for [`Gpus::copy`](super::Gpus::copy).
    pub unsafe fn join_burst(&mut self, lane: Lane, to: usize, from: usize, len: usize) -> Result<Option<Ticket>> {
        let burst = &mut self.bursts[lane as usize];
        let earlier = if burst.streak.0 == len && !self.lanes.is_idle(lane) { burst.streak.1 } else { 0 };
        burst.streak = (len, earlier + 1);
        if len > LONGEST || earlier < SENT_AT_ONCE {
            return Ok(None);
        }
        let held = burst.held.and_then(|(rows, ticket)| Some((self.extended(rows, to, from)?, ticket)));
        let (rows, ticket) = match held {
            Some(held) => held,
            None => {
                self.release_burst(lane)?;
                (Rows { to, to_pitch: len, from, from_pitch: len, width: len, rows: 1 }, self.lanes.promise(lane))
            }
        };
        self.bursts[lane as usize].held = Some((rows, ticket));
        Ok(Some(ticket))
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

    fn release_burst(&mut self, lane: Lane) -> Result<()> {
        let Some((rows, _)) = self.bursts.get_mut(lane as usize).and_then(|burst| burst.held) else { return Ok(()) };
        // If this fails the burst stays, so that its tickets fail too.
        let (stream, _) = self.lanes.begin(lane, (rows.width * rows.rows) as u64)?;
        // SAFETY: each row's owner vouched for it until its ticket is done.
        unsafe { self.copy_piece(lane, stream, rows) }?;
        self.bursts[lane as usize].held = None;
        Ok(())
    }

    pub fn release_bursts(&mut self) -> Result<()> {
        LANES.into_iter().try_for_each(|lane| self.release_burst(lane))
    }

    /// The stream on which to queue `len` bytes of work, and the ticket that will follow it.
    pub fn begin(&mut self, lane: Lane, len: u64) -> Result<(Stream, Ticket)> {
        self.release_burst(lane)?;
        self.lanes.begin(lane, len)
    }

    pub fn done(&mut self, ticket: Ticket) -> Result<bool> {
        for lane in LANES {
            if self.bursts[lane as usize].held.is_some_and(|(_, held)| ticket.includes(held)) {
                self.release_burst(lane)?;
            }
        }
        let done = self.lanes.done(ticket)?;
        for lane in LANES {
            if self.lanes.is_idle(lane) {
                self.release_burst(lane)?;
            }
        }
        Ok(done)
    }

    pub fn wait(&mut self, ticket: Ticket) -> Result<()> {
        while !self.done(ticket)? {
            std::thread::yield_now();
        }
        Ok(())
    }
}
