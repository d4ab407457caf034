//! Peers that could not be connected, usually for lack of memory, and when to try them again. No packet is lost
//! meanwhile, and all else goes on.

use crate::error::Error;
use crate::naming::{Peer, ProcessName};
use std::time::{Duration, Instant};

const RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// Counted, not timed, so that time spent outside MPI is not held against a program that frees memory there.
const MOST_RETRIES: u32 = 1000;

#[derive(Default)]
pub(crate) struct Faults {
    peers: Vec<(Peer, Error)>,
    last_try: Option<Instant>,
    retries: u32,
}

impl Faults {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.peers.is_empty()
    }

    pub fn were_tried_after(&self, time: Instant) -> bool {
        self.last_try.is_some_and(|last| last > time)
    }

    pub fn of(&self, peer: Peer) -> Option<&Error> {
        self.peers.iter().find(|(other, _)| *other == peer).map(|(_, error)| error)
    }

    #[cold]
    pub fn record(&mut self, peer: Peer, name: ProcessName, error: &Error) {
        if self.of(peer).is_none() {
            let message = format!("cannot connect to rank {}: {error}", name.rank);
            self.peers.push((peer, Error::new(error.class(), message)));
            self.last_try = Some(Instant::now());
        }
    }

    /// If it is time, forgets the faults, so that the next poll and the next push try again.
    pub fn begin_retry(&mut self) -> bool {
        let is_due = self.last_try.is_none_or(|last| last.elapsed() >= RETRY_INTERVAL);
        if is_due {
            self.peers.clear();
        }
        is_due
    }

    /// Gives a fault that has lasted too long.
    pub fn end_retry(&mut self) -> Option<Error> {
        self.retries = if self.is_empty() { 0 } else { self.retries + 1 };
        self.peers.first().filter(|_| self.retries > MOST_RETRIES).map(|(_, error)| error.clone())
    }
}
