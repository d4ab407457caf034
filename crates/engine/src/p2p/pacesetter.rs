//! One rank times the paths of an exchange, and the rest of the node takes the path that it announces.
//!
//! A rank that copies all of what it receives, and also feeds a pipe, does half as much again as either path asks. So
//! ranks that choose for themselves are slower than either path, and each one's timings mislead it. An announcement is
//! only advice: a stale one costs time and nothing else.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// After this many turns without a new announcement, a follower takes over.
const PATIENCE: u32 = 8;

/// The announcement's low bit is the choice. Above it lies a count, and from this bit the pacesetter's seat plus one.
const SEAT_SHIFT: u32 = 32;

/// What one rank has seen of one announcement.
#[derive(Default)]
pub(super) struct Follower {
    seen: u64,
    repeats: u32,
}

impl Follower {
    /// Whether to take the challenger this turn, or `None` if the rank at `seat` sets the pace.
    pub fn follow(&mut self, word: &AtomicU64, seat: usize) -> Option<bool> {
        let now = word.load(Relaxed);
        (self.seen, self.repeats) = (now, if now == self.seen { self.repeats.saturating_add(1) } else { 0 });
        let is_vacant = now == 0 || self.repeats >= PATIENCE;
        let leads = is_from(now, seat) || is_vacant && replace(word, now, seat, now & 1 == 1);
        (!leads).then_some(now & 1 == 1)
    }
}

/// Gives the choice for the next turn, if the rank at `seat` still sets the pace.
pub(super) fn announce(word: &AtomicU64, seat: usize, challenger: bool) {
    let now = word.load(Relaxed);
    if is_from(now, seat) {
        replace(word, now, seat, challenger);
    }
}

fn is_from(announcement: u64, seat: usize) -> bool {
    announcement >> SEAT_SHIFT == seat as u64 + 1
}

fn replace(word: &AtomicU64, old: u64, seat: usize, challenger: bool) -> bool {
    let count = (old as u32 & !1).wrapping_add(2);
    let new = (seat as u64 + 1) << SEAT_SHIFT | u64::from(count) | u64::from(challenger);
    word.compare_exchange(old, new, Relaxed, Relaxed).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rank_leads_until_it_falls_silent() {
        let (word, [mut first, mut second]) = (AtomicU64::new(0), [Follower::default(), Follower::default()]);
        for turn in 0..100 {
            assert_eq!((first.follow(&word, 0), second.follow(&word, 1)), (None, Some(turn > 50)));
            announce(&word, 1, false);
            announce(&word, 0, turn >= 50);
        }
        (0..PATIENCE).for_each(|_| assert_eq!(second.follow(&word, 1), Some(true)));
        assert_eq!(second.follow(&word, 1), None);
        announce(&word, 1, false);
        announce(&word, 0, true);
        assert_eq!(first.follow(&word, 0), Some(false));
    }
}
