//! Chooses between a usual way of moving bytes and a challenger, by timing real transfers from time to time.
//!
//! A heat times `N` turns of the way in use and then `N` of the other, and compares the medians. Heats get rarer
//! while the result stays the same, and quickly so if it is clear.

use std::ops::Range;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Race<const N: usize> {
    challenger_leads: bool,
    /// How many times faster the challenger must be.
    margin: f32,
    /// The fewest and the most turns between heats.
    rests: Range<u32>,
    rest: u32,
    until_heat: u32,
    /// Seconds a byte: the leader's turns, then the other's.
    times: [[f32; N]; 2],
    timed: usize,
    /// Turns in a row that a way needs before it is timed.
    warm_up: u32,
    /// Whether the last turn was the challenger's, and how many in a row were like it.
    streak: (bool, u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub challenger: bool,
    /// The heat goes on only when the caller `record`s this turn. Until then, it gets the same one again.
    pub is_timed: bool,
}

impl<const N: usize> Race<N> {
    pub fn new(margin: f32, rests: Range<u32>) -> Self {
        let rest = rests.start;
        let times = [[0.0; N]; 2];
        Self {
            challenger_leads: false,
            margin,
            rests,
            rest,
            until_heat: rest,
            times,
            timed: 0,
            warm_up: 0,
            streak: (false, 0),
        }
    }

    pub fn led_by_challenger(self) -> Self {
        Self { challenger_leads: true, ..self }
    }

    /// Holds the first heat after this many turns, and not after a rest.
    pub fn starting_after(self, turns: u32) -> Self {
        Self { until_heat: turns, ..self }
    }

    /// For ways that are slow until they have had this many turns in a row, to bring their memory into the caches.
    pub fn with_warm_up(self, turns: u32) -> Self {
        Self { warm_up: turns, ..self }
    }

    #[inline]
    pub fn turn(&mut self) -> Turn {
        let challenger = self.challenger_is_next();
        let in_a_row = if self.streak.0 == challenger { self.streak.1 } else { 0 };
        let is_timed = self.until_heat == 0 && in_a_row >= self.warm_up;
        self.until_heat = self.until_heat.saturating_sub(1);
        self.streak = (challenger, in_a_row.saturating_add(1));
        Turn { challenger, is_timed }
    }

    /// At the end of a heat, gives the challenger's time over the usual way's.
    pub fn record(&mut self, took: Duration, bytes: u64) -> Option<f32> {
        self.times[self.timed / N][self.timed % N] = took.as_secs_f32() / bytes as f32;
        self.timed += 1;
        if self.timed < 2 * N {
            return None;
        }
        // Of an even number the lower, since noise only adds time.
        let [leader, other] = self.times.map(|mut times| *times.select_nth_unstable_by((N - 1) / 2, f32::total_cmp).1);
        let ratio = if self.challenger_leads { leader / other } else { other / leader };
        let changed = std::mem::replace(&mut self.challenger_leads, ratio * self.margin < 1.0) != self.challenger_leads;
        let growth = if (0.8..1.25).contains(&(ratio * self.margin)) { 4 } else { 32 };
        self.rest = ((if changed { self.rests.start } else { self.rest }) * growth).min(self.rests.end);
        (self.until_heat, self.timed) = (self.rest, 0);
        Some(ratio)
    }

    #[inline]
    pub fn challenger_is_next(&self) -> bool {
        self.challenger_leads != (self.timed >= N)
    }

    pub fn challenger_leads(&self) -> bool {
        self.challenger_leads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `turns` go to the challenger when the two ways take these many microseconds.
    fn challenger_turns(race: &mut Race<3>, turns: u32, [usual, challenger]: [u64; 2]) -> u32 {
        let take = |number: u32| {
            let turn = race.turn();
            let stall = if number.is_multiple_of(7) { 1000 } else { 0 };
            if turn.is_timed {
                race.record(Duration::from_micros(stall + if turn.challenger { challenger } else { usual }), 100);
            }
            u32::from(turn.challenger)
        };
        (0..turns).map(take).sum()
    }

    #[test]
    fn the_faster_way_gets_nearly_every_turn_and_a_change_is_noticed() {
        let mut race = Race::new(1.5, 4..200);
        assert!(challenger_turns(&mut race, 5000, [10, 8]) < 100, "a lead within the margin is no lead");
        assert!(challenger_turns(&mut race, 5000, [10, 3]) > 4700);
        assert!(challenger_turns(&mut race, 5000, [2, 3]) < 300);
    }

    #[test]
    fn a_leading_challenger_has_every_turn_until_the_first_heat_and_can_lose_it() {
        let mut race = Race::new(0.9, 64..4096).led_by_challenger().starting_after(20);
        assert_eq!(challenger_turns(&mut race, 23, [5, 10]), 23);
        assert_eq!(challenger_turns(&mut race, 200, [5, 10]), 0);
    }

    #[test]
    fn a_way_that_starts_cold_is_timed_warm() {
        let (mut race, mut in_a_row, mut challenged) = (Race::<2>::new(1.1, 2..200).with_warm_up(8), 0, 0);
        for _ in 0..1000 {
            let turn = race.turn();
            let micros = if turn.challenger {
                10
            } else if in_a_row < 8 {
                30
            } else {
                5
            };
            if turn.is_timed {
                race.record(Duration::from_micros(micros), 100);
            }
            (in_a_row, challenged) = if turn.challenger { (0, challenged + 1) } else { (in_a_row + 1, challenged) };
        }
        assert!(challenged < 100, "{challenged}");
    }
}
