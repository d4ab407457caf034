//! How much time the ranks get when a job ends early.
//!
//! After a failure they get next to none. After a signal they get enough to save their state, whatever becomes of some
//! of them meanwhile, until the user insists or the program aborts.

use crate::control::Deadline;
use rankwire_pmi::Cause;
use std::time::{Duration, Instant};

/// Slurm waits 30 s between `SIGTERM` and `SIGKILL`. Ranks that use all of that should not meet our limit first.
pub const SIGNAL_GRACE: Duration = Duration::from_secs(35);
/// `timeout`, for one, signals its child and then its whole group. That is one request.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(100);
/// Batch systems send these to warn of a time limit. They do not end the job.
const WARNINGS: [i32; 3] = [libc::SIGUSR1, libc::SIGUSR2, libc::SIGXCPU];
/// A person sends these, who would rather hear at once that the job is stuck.
const INTERRUPTS: [i32; 2] = [libc::SIGINT, libc::SIGQUIT];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Running,
    /// A signal can still turn this into a grace: a rank may die of it before the launcher has heard it.
    Failed,
    Grace {
        saves_state: bool,
    },
    Final,
}

/// Each method gives the new order for the daemons, if there is one.
#[derive(Default)]
pub struct Ending {
    stage: Stage,
    /// The first ending signal that came to the launcher itself.
    asked: Option<(i32, Instant)>,
    warned_at: Option<Instant>,
}

impl Ending {
    pub fn has_begun(&self) -> bool {
        self.stage != Stage::Running
    }

    pub fn is_in_grace(&self) -> bool {
        matches!(self.stage, Stage::Grace { .. })
    }

    /// A signal that does not end the job has been passed on.
    pub fn note_signal(&mut self, number: i32, now: Instant) {
        self.warned_at = if WARNINGS.contains(&number) { Some(now) } else { self.warned_at };
    }

    /// The launcher itself has had an ending signal.
    pub fn ask(&mut self, number: i32, now: Instant) -> Option<Deadline> {
        match self.asked.replace(self.asked.unwrap_or((number, now))) {
            None => self.signal(number),
            Some((first, at)) if first == number && now < at + DUPLICATE_WINDOW => None,
            Some(_) => self.advance(Stage::Final, Deadline::Now),
        }
    }

    /// Some process of the job has had an ending signal.
    pub fn signal(&mut self, number: i32) -> Option<Deadline> {
        let saves_state = !INTERRUPTS.contains(&number);
        match self.stage {
            Stage::Running | Stage::Failed => self.grace(SIGNAL_GRACE, saves_state),
            // It may have begun with a warning, long ago.
            Stage::Grace { .. } if self.warned_at.take().is_some() => self.grace(SIGNAL_GRACE, saves_state),
            Stage::Grace { .. } | Stage::Final => None,
        }
    }

    pub fn fail(&mut self, now: Instant) -> Option<Deadline> {
        match (self.stage, self.warned_at.and_then(|at| (at + SIGNAL_GRACE).checked_duration_since(now))) {
            (Stage::Running, Some(left)) => {
                self.advance(Stage::Grace { saves_state: true }, Deadline::Grace { length: left, saves_state: true })
            }
            (Stage::Running, None) => self.advance(Stage::Failed, Deadline::Soon),
            _ => None,
        }
    }

    pub fn abort(&mut self, cause: Cause, now: Instant) -> Option<Deadline> {
        match (cause, self.stage) {
            (Cause::Request, _) | (_, Stage::Grace { saves_state: false }) => self.cut_short(),
            _ => self.fail(now),
        }
    }

    /// Ends the job as after a failure, whatever time the ranks had.
    pub fn cut_short(&mut self) -> Option<Deadline> {
        match std::mem::replace(&mut self.stage, Stage::Final) {
            Stage::Running | Stage::Grace { .. } => Some(Deadline::Soon),
            Stage::Failed | Stage::Final => None,
        }
    }

    fn grace(&mut self, length: Duration, saves_state: bool) -> Option<Deadline> {
        self.warned_at = None;
        self.advance(Stage::Grace { saves_state }, Deadline::Grace { length, saves_state })
    }

    fn advance(&mut self, stage: Stage, order: Deadline) -> Option<Deadline> {
        self.stage = stage;
        Some(order)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: Option<Deadline> = Some(Deadline::Grace { length: SIGNAL_GRACE, saves_state: true });

    #[test]
    fn only_a_second_signal_or_the_program_cuts_a_grace_short() {
        let (mut ending, now) = (Ending::default(), Instant::now());
        assert_eq!(ending.fail(now), Some(Deadline::Soon));
        assert_eq!(ending.signal(libc::SIGTERM), FULL);
        assert_eq!(
            [ending.ask(libc::SIGTERM, now), ending.ask(libc::SIGTERM, now + DUPLICATE_WINDOW / 2)],
            [None, None]
        );
        assert_eq!([ending.fail(now), ending.abort(Cause::Failure, now)], [None, None]);
        assert_eq!(ending.abort(Cause::Request, now), Some(Deadline::Soon));
        assert_eq!(ending.signal(libc::SIGTERM), None);
        assert_eq!(ending.ask(libc::SIGTERM, now + 2 * DUPLICATE_WINDOW), Some(Deadline::Now));
    }

    #[test]
    fn a_failure_soon_after_a_warning_leaves_the_others_the_rest_of_their_time() {
        let failed_after = |seconds| {
            let (mut ending, now) = (Ending::default(), Instant::now());
            ending.note_signal(libc::SIGUSR1, now);
            ending.fail(now + Duration::from_secs(seconds))
        };
        assert_eq!(failed_after(5), Some(Deadline::Grace { length: Duration::from_secs(30), saves_state: true }));
        assert_eq!(failed_after(60), Some(Deadline::Soon));
    }
}
