//! Chooses between a usual way of moving bytes and a candidate, by timing real transfers from time to time.
//!
//! A trial times `N` transfers of the way in use and then `N` of the other, and compares the medians. Trials get rarer
//! while the result stays the same, and quickly so if it is clear. The tuner reads no clock, so two that are given the
//! same times make the same picks.

use std::ops::Range;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Autotuner<const N: usize> {
    candidate_leads: bool,
    /// How many times faster the candidate must be.
    margin: f32,
    /// The fewest and the most transfers between trials.
    intervals: Range<u32>,
    interval: u32,
    until_trial: u32,
    /// Seconds a byte: the leader's samples, then the other's.
    samples: [[f32; N]; 2],
    sampled: usize,
    /// Transfers in a row that a way needs before it is timed.
    warm_up: u32,
    /// Whether the last pick was the candidate, and how many in a row were like it.
    streak: (bool, u32),
}

/// The way for one transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pick {
    pub candidate: bool,
    /// The trial goes on only when the caller `record`s this transfer. Until then, it gets the same pick again.
    pub is_timed: bool,
}

impl<const N: usize> Autotuner<N> {
    pub const fn new(margin: f32, intervals: Range<u32>) -> Self {
        Self {
            candidate_leads: false,
            margin,
            interval: intervals.start,
            until_trial: intervals.start,
            intervals,
            samples: [[0.0; N]; 2],
            sampled: 0,
            warm_up: 0,
            streak: (false, 0),
        }
    }

    pub fn led_by_candidate(self) -> Self {
        Self { candidate_leads: true, ..self }
    }

    /// Holds the first trial after this many transfers, and not after an interval.
    pub fn starting_after(self, transfers: u32) -> Self {
        Self { until_trial: transfers, ..self }
    }

    /// For ways that are slow until they have had this many transfers in a row, to bring their memory into the caches.
    pub fn with_warm_up(self, transfers: u32) -> Self {
        Self { warm_up: transfers, ..self }
    }

    #[inline]
    pub fn pick(&mut self) -> Pick {
        let candidate = self.candidate_leads != (self.sampled >= N);
        let in_a_row = if self.streak.0 == candidate { self.streak.1 } else { 0 };
        let is_timed = self.until_trial == 0 && in_a_row >= self.warm_up;
        self.until_trial = self.until_trial.saturating_sub(1);
        self.streak = (candidate, in_a_row.saturating_add(1));
        Pick { candidate, is_timed }
    }

    /// At the end of a trial, gives the candidate's time over the usual way's.
    pub fn record(&mut self, took: Duration, bytes: u64) -> Option<f32> {
        self.samples[self.sampled / N][self.sampled % N] = took.as_secs_f32() / bytes as f32;
        self.sampled += 1;
        if self.sampled < 2 * N {
            return None;
        }
        // Of an even number the lower, since noise only adds time.
        let median = |mut samples: [f32; N]| *samples.select_nth_unstable_by((N - 1) / 2, f32::total_cmp).1;
        let [leader, other] = self.samples.map(median);
        let ratio = if self.candidate_leads { leader / other } else { other / leader };
        let changed = std::mem::replace(&mut self.candidate_leads, ratio * self.margin < 1.0) != self.candidate_leads;
        let growth = if (0.8..1.25).contains(&(ratio * self.margin)) { 4 } else { 32 };
        self.interval = ((if changed { self.intervals.start } else { self.interval }) * growth).min(self.intervals.end);
        (self.until_trial, self.sampled) = (self.interval, 0);
        Some(ratio)
    }

    pub fn candidate_leads(&self) -> bool {
        self.candidate_leads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `picks` go to the candidate when the two ways take these many microseconds.
    fn candidate_picks(tuner: &mut Autotuner<3>, picks: u32, [usual, candidate]: [u64; 2]) -> u32 {
        let take = |number: u32| {
            let pick = tuner.pick();
            let stall = if number.is_multiple_of(7) { 1000 } else { 0 };
            if pick.is_timed {
                tuner.record(Duration::from_micros(stall + if pick.candidate { candidate } else { usual }), 100);
            }
            u32::from(pick.candidate)
        };
        (0..picks).map(take).sum()
    }

    #[test]
    fn the_faster_way_gets_nearly_every_pick_and_a_change_is_noticed() {
        let mut tuner = Autotuner::new(1.5, 4..200);
        assert!(candidate_picks(&mut tuner, 5000, [10, 8]) < 100, "a lead within the margin is no lead");
        assert!(candidate_picks(&mut tuner, 5000, [10, 3]) > 4700);
        assert!(candidate_picks(&mut tuner, 5000, [2, 3]) < 300);
    }

    #[test]
    fn a_leading_candidate_has_every_pick_until_the_first_trial_and_can_lose_it() {
        let mut tuner = Autotuner::new(0.9, 64..4096).led_by_candidate().starting_after(20);
        assert_eq!(candidate_picks(&mut tuner, 23, [5, 10]), 23);
        assert_eq!(candidate_picks(&mut tuner, 200, [5, 10]), 0);
    }

    #[test]
    fn a_way_that_starts_cold_is_timed_warm() {
        let (mut tuner, mut in_a_row, mut challenged) = (Autotuner::<2>::new(1.1, 2..200).with_warm_up(8), 0, 0);
        for _ in 0..1000 {
            let pick = tuner.pick();
            let micros = if pick.candidate {
                10
            } else if in_a_row < 8 {
                30
            } else {
                5
            };
            if pick.is_timed {
                tuner.record(Duration::from_micros(micros), 100);
            }
            (in_a_row, challenged) = if pick.candidate { (0, challenged + 1) } else { (in_a_row + 1, challenged) };
        }
        assert!(challenged < 100, "{challenged}");
    }
}
