//! Decides whether the kernel stays after its work.
//!
//! Work that finds it there saves a launch. But if none comes, a program that waits for the device meanwhile loses the
//! time that it stayed, which is worth several launches. So it stays only while that pays.

use std::time::{Duration, Instant};

/// How often an idle block polls before it leaves: about 35 µs over PCIe.
pub const PATIENCE: u32 = 28;
/// Work that starts this soon after the last, which took a launch, would probably have found the kernel.
const SOON: Duration = Duration::from_micros(60);
/// In launches.
const COST_OF_A_MISS: u32 = 5;
const MOST_CREDIT: u32 = 20;
const STREAKS: [u32; 2] = [4, 4096];

pub struct Policy {
    /// The launches saved less those lost, while the kernel stays.
    credit: Option<u32>,
    /// Otherwise: how many pieces of work have each come soon after the last, and how many must.
    streak: u32,
    streak_needed: u32,
    last_work: Option<Instant>,
}

impl Default for Policy {
    fn default() -> Self {
        Self { credit: None, streak: 0, streak_needed: STREAKS[0], last_work: None }
    }
}

impl Policy {
    pub fn stays(&self) -> bool {
        self.credit.is_some()
    }

    /// The kernel has stayed in vain.
    pub fn note_miss(&mut self) {
        self.credit = self.credit.and_then(|credit| credit.checked_sub(COST_OF_A_MISS + 1));
    }

    /// Gives whether the kernel stays.
    pub fn note_work(&mut self, now: impl FnOnce() -> Instant) -> bool {
        if let Some(credit) = &mut self.credit {
            *credit = MOST_CREDIT.min(*credit + 1);
            if *credit == MOST_CREDIT {
                self.streak_needed = STREAKS[0];
            }
            return true;
        }
        let now = now();
        let is_soon = self.last_work.replace(now).is_some_and(|last| now - last < SOON);
        self.streak = if is_soon { self.streak + 1 } else { 0 };
        if self.streak >= self.streak_needed {
            // If this try does not pay, the next must wait longer.
            (self.credit, self.streak_needed) = (Some(COST_OF_A_MISS + 1), STREAKS[1].min(2 * self.streak_needed));
            (self.streak, self.last_work) = (0, None);
        }
        self.stays()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hits and misses of a program that works in bursts, `gap` apart, and waits for the device after each.
    fn play(policy: &mut Policy, burst: u32, gap: Duration) -> (u32, u32) {
        let (mut now, mut hits, mut misses) = (Instant::now(), 0, 0);
        for step in 0..100_000 {
            let is_first = step % burst == 0;
            now += if is_first { gap } else { SOON / 4 };
            if policy.stays() && is_first {
                policy.note_miss();
                misses += 1;
            } else if policy.stays() {
                hits += 1;
            }
            policy.note_work(|| now);
        }
        (hits, misses)
    }

    #[test]
    fn staying_in_vain_costs_little_however_the_program_works() {
        for (burst, gap) in (1..=12).flat_map(|burst| [(burst, SOON / 4), (burst, 100 * SOON)]) {
            let (hits, misses) = play(&mut Policy::default(), burst, gap);
            assert!(COST_OF_A_MISS * misses < hits + 1000, "bursts of {burst}, {gap:?} apart: {hits}, {misses}");
        }
    }

    #[test]
    fn long_bursts_find_the_kernel_even_after_short_ones() {
        let mut policy = Policy::default();
        play(&mut policy, 1, SOON / 4);
        let (hits, _) = play(&mut policy, 50, SOON / 4);
        assert!(hits > 90_000, "{hits}");
    }
}
