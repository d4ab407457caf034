//! Keeping a loop of calls on one long array of requests linear in its length.
//!
//! A scan costs as much as the array is long. A call that needs only one request therefore resumes where the last
//! call stopped. One that must scan first lets a burst of traffic finish, for a time in proportion to the scan's.

use std::time::{Duration, Instant};

use rankwire_engine::Awaited;

use crate::prelude::*;

/// A shorter array is scanned from its start, after every round of progress.
pub const LONG: usize = 128;
/// How long a burst may pause, for each request. It outlasts a peer's own scan of an array as long.
const PAUSE: Duration = Duration::from_nanos(if cfg!(debug_assertions) { 400 } else { 20 });
/// How many such pauses a call may spend on a burst that goes on.
const MOST_PAUSES: u32 = 16;
/// Fewer events than this are no burst, and are reported at once.
const BURST: u64 = 8;

/// The addresses of the arrays that were used last, newest first, and where the next scan of each begins.
static CURSORS: Locked<[(i64, usize); 8]> = Locked::new([(0, 0); 8]);

pub fn cursor(mpi: &Mpi, array: i64) -> usize {
    CURSORS.borrow(mpi).iter().find(|(own, _)| *own == array).map_or(0, |(_, index)| *index)
}

pub fn set_cursor(mpi: &Mpi, array: i64, index: usize) {
    let mut cursors = CURSORS.borrow(mpi);
    let replaced = cursors.iter().position(|(own, _)| *own == array).unwrap_or(cursors.len() - 1);
    cursors[..=replaced].rotate_right(1);
    cursors[0] = (array, index);
}

/// Makes progress until the burst that began at the event count `start` pauses, if there is one.
pub fn finish_burst(mpi: &mut Mpi, count: usize, start: u64) {
    let (pause, began) = (PAUSE * count as u32, Instant::now());
    let mut moved_at = began;
    loop {
        let before = mpi.events();
        mpi.poll();
        let now = Instant::now();
        if mpi.events() != before {
            moved_at = now;
        } else if before - start < BURST || now - moved_at > pause {
            return;
        }
        if now - began > MOST_PAUSES * pause {
            return;
        }
    }
}

/// Waits until one of `ids` is complete.
pub fn wait_for_any(mpi: &mut Mpi, ids: &[RequestId]) {
    let has_complete = |engine: &Engine| ids.iter().any(|id| engine.requests.is_complete(*id));
    if ids.len() < LONG {
        return mpi.wait_until(Awaited::AnyOf(ids), |engine| has_complete(engine));
    }
    // Another thread can complete a request with no event, so a quiet wait scans now and then.
    let interval = MOST_PAUSES * PAUSE * ids.len() as u32;
    while !has_complete(mpi) {
        let (start, mut scanned_at) = (mpi.events(), Instant::now());
        mpi.wait_until(Awaited::AnyOf(ids), |engine| {
            let is_due = scanned_at.elapsed() > interval;
            if is_due {
                scanned_at = Instant::now();
            }
            engine.events() != start || is_due && has_complete(engine)
        });
        finish_burst(mpi, ids.len(), start);
    }
}
