//! One call on its way into the log. Each binding's hook says what the call did.
//!
//! Reading the clock on both sides of a small message would add a fifth to its time, so a flood of them is sampled.

use crate::clock::ticks;
use crate::{Event, Log, What};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

/// A process, by its rank in the job if it is of this job, and a tag.
pub type Envelope = (u32, i32);

/// A function's small messages are sampled once it has had this many calls, of less than this many ticks on average,
/// which is 1 to 2 µs on x86-64. aarch64's counter is cheap to read, and its rate varies.
const MANY_CALLS: u64 = 10_000;
const BRIEF: u64 = if cfg!(target_arch = "x86_64") { 4096 } else { 0 };
/// One call in this many is then timed, and stands for them all.
const SAMPLE: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    SmallSend,
    SmallReceive,
    Other,
}

/// All but `begin` and `stop` need the global lock. Nothing is written while `MPI_Pcontrol` has paused the measuring.
#[derive(Clone, Copy)]
pub struct Timing<'a> {
    log: &'a Log,
    call: usize,
    is_measured: bool,
    /// For how many calls this one's time stands. The time for which a call was idle is known without the clock.
    weight: u64,
    pub began: u64,
    ended: u64,
}

impl<'a> Timing<'a> {
    #[inline(always)]
    pub fn begin(log: &'a Log, call: usize, kind: Kind) -> Self {
        let (is_measured, (count, time)) = (log.is_measuring(), log.totals(call));
        let is_sampled = kind != Kind::Other && count >= MANY_CALLS && time < count * BRIEF && !log.is_tracing();
        // Multiples of the golden ratio fall into step with no loop of the program's.
        let is_chosen = count.wrapping_mul(0x9e37_79b9_7f4a_7c15) < u64::MAX / SAMPLE;
        let weight = if is_sampled { u64::from(is_chosen) * SAMPLE } else { 1 };
        // A receive may never return, and has time to spare before its message comes.
        let began = if is_measured && (weight != 0 || kind == Kind::SmallReceive) { ticks() } else { 0 };
        if is_measured {
            log.begin(call, began);
        }
        Self { log, call, is_measured, weight, began, ended: began }
    }

    #[inline(always)]
    pub fn stop(&mut self) {
        if self.weight != 0 {
            self.ended = ticks();
        }
    }

    #[inline(always)]
    pub fn is_tracing(&self) -> bool {
        self.log.is_tracing()
    }

    #[inline(always)]
    pub fn sent(&self, (to, tag): Envelope, bytes: u64) {
        if self.is_measured {
            self.log.add_message(to, bytes);
            self.trace(self.began, What::Send { to, tag });
        }
    }

    /// The call has completed a receive that was posted at `posted`.
    #[inline(always)]
    pub fn received(&self, (from, tag): Envelope, posted: u64) {
        self.trace(posted, What::Receive { from, tag });
    }

    /// A test or a probe that `found_nothing` has only waited.
    #[inline(always)]
    pub fn end(self, bytes: u64, found_nothing: bool) {
        let idle = rankwire_engine::take_idle_time();
        if self.is_measured {
            let whole = self.ended.saturating_sub(self.began);
            let idle = if idle.is_zero() { 0 } else { self.log.ticks_in(idle) };
            let idle = if self.weight == 0 { idle } else { idle.min(whole) };
            let time = idle + whole.saturating_sub(idle) * self.weight;
            self.log.end(self.call, time, if found_nothing { time } else { idle }, bytes);
            self.trace(self.began, What::Call { index: self.call as u16, bytes });
        }
    }

    #[inline(always)]
    fn trace(&self, begin: u64, what: What) {
        if self.is_measured && self.is_tracing() {
            self.log.add_event(Event { thread: thread_number(), begin, end: self.ended, what });
        }
    }
}

/// From 0, in the order of their first calls.
fn thread_number() -> u16 {
    static THREADS: AtomicU16 = AtomicU16::new(0);
    thread_local!(static THREAD: u16 = THREADS.fetch_add(1, Relaxed));
    THREAD.try_with(|own| *own).unwrap_or(0)
}
