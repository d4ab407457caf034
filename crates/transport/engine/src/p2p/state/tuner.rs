//! Choosing between the cross-process copy and the pipelined one by timing them, for each range of lengths.
//!
//! Transfers that overlap delay each other, so one sample runs from a start with none in flight until there are none
//! again, and all its transfers take one path. When ranks share cores, that time is mostly other ranks'. A sample then
//! counts only the time that this rank spends copying, once for each copy that the path makes.

use rankwire_copy::Autotuner;
use std::time::{Duration, Instant};

/// Each class of lengths is eight times the last, from 8 KiB.
const CLASSES: usize = 5;

/// The candidate of each autotuner is the cross-process copy.
#[derive(Default)]
pub(crate) struct PathTuner {
    classes: [Option<Box<Autotuner<2>>>; CLASSES],
    sample: Option<Sample>,
}

struct Sample {
    class: usize,
    uses_cma: bool,
    /// `None` if it is not timed.
    clock: Option<Clock>,
    bytes: u64,
    in_flight: u32,
}

enum Clock {
    Since(Instant),
    /// The time that this many bytes took to copy.
    Copying(Duration, u64),
}

impl PathTuner {
    /// Adds a transfer to the sample, and says whether it takes the cross-process copy. `end` must follow.
    pub fn begin(&mut self, len: u64, shares_core: bool, new_tuner: impl FnOnce() -> Autotuner<2>) -> bool {
        let sample = self.sample.get_or_insert_with(|| {
            let class = ((len >> 13).max(1).ilog(8) as usize).min(CLASSES - 1);
            let pick = self.classes[class].get_or_insert_with(|| Box::new(new_tuner())).pick();
            let start = || if shares_core { Clock::Copying(Duration::ZERO, 0) } else { Clock::Since(Instant::now()) };
            Sample { class, uses_cma: pick.candidate, clock: pick.is_timed.then(start), bytes: 0, in_flight: 0 }
        });
        (sample.bytes, sample.in_flight) = (sample.bytes + len, sample.in_flight + 1);
        sample.uses_cma
    }

    /// The time now, if the sample wants to know how long a copy takes.
    #[inline(always)]
    pub fn start_copy(&self) -> Option<Instant> {
        matches!(self.sample, Some(Sample { clock: Some(Clock::Copying(..)), .. })).then(Instant::now)
    }

    pub fn end_copy(&mut self, start: Instant, len: u64) {
        if let Some(Sample { clock: Some(Clock::Copying(time, bytes)), .. }) = &mut self.sample {
            (*time, *bytes) = (*time + start.elapsed(), *bytes + len);
        }
    }

    /// If this ends a trial: the cross-process copy's time over the pipelined one's, and whether it now leads.
    pub fn end(&mut self) -> Option<(f32, bool)> {
        let sample = self.sample.take_if(|sample| {
            sample.in_flight -= 1;
            sample.in_flight == 0
        })?;
        let (took, bytes) = match sample.clock? {
            Clock::Since(start) => (start.elapsed(), sample.bytes),
            Clock::Copying(_, 0) => return None,
            Clock::Copying(time, bytes) => (if sample.uses_cma { time } else { 2 * time }, bytes),
        };
        let tuner = self.classes[sample.class].as_mut()?;
        Some((tuner.record(took, bytes)?, tuner.candidate_leads()))
    }
}
