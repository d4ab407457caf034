//! Progress for a call that must not block, such as a test.
//!
//! A program that keeps polling in vain is waiting, so it helps absent peers and yields its core as a wait does. Reading
//! the clock for that costs more than a poll, so it is done only now and then.

use super::absent_peers::Attempts;
use super::call::Call;
use std::time::{Duration, Instant};

/// A program whose polls are closer than this does little else.
const RAPID: Duration = Duration::from_micros(1);

/// A run of polls that have found nothing.
pub(super) struct Polling {
    count: u32,
    /// The count at which the clock is next read.
    next_look: u32,
    since: Option<Instant>,
    attempts: Attempts,
}

impl Polling {
    pub const fn new() -> Self {
        Self { count: 0, next_look: 2, since: None, attempts: Attempts::new() }
    }
}

impl Call {
    /// True if anything happened.
    #[inline]
    pub fn poll(&mut self) -> bool {
        let moved = self.progress();
        let polling = &mut self.inside().polling;
        if moved {
            *polling = Polling::new();
            self.count_busy_round(None);
        } else {
            polling.count = polling.count.wrapping_add(1);
            if polling.count == polling.next_look {
                self.poll_in_vain();
            }
        }
        if self.is_wanted() {
            self.let_another_in();
        }
        moved
    }

    #[inline(never)]
    fn poll_in_vain(&mut self) {
        let (now, has_own_core) = (Instant::now(), self.has_own_core());
        let Polling { count, since, mut attempts, .. } = self.inside().polling;
        let since = since.unwrap_or(now);
        attempts.help(self, None, now - since);
        // A program may poll in a tight loop or once in a long while, so the first few read the clock too.
        let interval = match count {
            ..8 => 2,
            _ if has_own_core && now - since < RAPID * count => 64,
            _ => 8,
        };
        let next_look = (count | (interval - 1)).wrapping_add(1);
        self.inside().polling = Polling { count, next_look, since: Some(since), attempts };
        if count.is_multiple_of(if has_own_core { 1024 } else { 8 }) {
            let start = Instant::now();
            self.unlocked(std::thread::yield_now);
            self.check_core(start.elapsed());
        }
    }
}
