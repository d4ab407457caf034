//! What a rank says about itself in its control block, for its neighbours and for `rankwire status`.

use rankwire_engine::{ControlBlock, Node, WAIT_STATE_WORDS};
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;
use std::time::{Duration, SystemTime};

/// Odd while the rank writes.
const VERSION: usize = 0;
/// At the first control block only: which reports some rank has undertaken to print.
const CLAIMS: usize = 1;
const BODY: usize = 2;
const HEAD_WORDS: usize = 6;
const LONGEST_TEXT: usize = (WAIT_STATE_WORDS - BODY - HEAD_WORDS) * 8;

/// Since the epoch, which all of a node's ranks share even in different time namespaces.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outlook {
    #[default]
    Running,
    /// It waits for something that is known to be under way.
    Progressing,
    /// It waits for a process of another job that is `Progressing`. This passes no further, or two jobs that wait for
    /// each other would both seem to progress.
    ProgressingIndirectly,
    /// It waits, and something other than a rank of this job might end the wait.
    Unsure,
    /// It waits, and only a rank of this job can end the wait.
    Stuck,
    /// It has ended all its use of MPI, and may yet start a session or call `MPI_Init`.
    Finalized,
    Exited,
}

impl Outlook {
    const ALL: [Self; 7] = [
        Self::Running,
        Self::Progressing,
        Self::ProgressingIndirectly,
        Self::Unsure,
        Self::Stuck,
        Self::Finalized,
        Self::Exited,
    ];

    pub fn has_finalized(self) -> bool {
        matches!(self, Self::Finalized | Self::Exited)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WaitState {
    pub outlook: Outlook,
    /// It waits in `MPI_Finalize` with nothing under way, so it sends only in answer to a packet.
    pub sends_no_more: bool,
    /// The rank did nothing from `since` to `until`, and has looked for messages after that.
    pub since: Duration,
    pub until: Duration,
    /// Its share of the count of packets in flight between nodes.
    pub in_flight: i64,
    /// The call's name, and on a second line what it waits for.
    pub text: String,
}

impl WaitState {
    pub fn finalized(in_flight: i64) -> Self {
        Self { outlook: Outlook::Finalized, in_flight, ..Self::default() }
    }

    /// What follows this wait state when its rank exits.
    pub fn exited(&self) -> Self {
        let (since, until) = (now(), Duration::from_nanos(u64::MAX));
        Self { outlook: Outlook::Exited, since, until, in_flight: self.in_flight, ..Self::default() }
    }

    pub fn is_waiting(&self) -> bool {
        self.outlook != Outlook::Running && !self.outlook.has_finalized()
    }

    /// False if the rank is known to be able to act by itself.
    pub fn is_quiet(&self) -> bool {
        matches!(self.outlook, Outlook::Unsure | Outlook::Stuck | Outlook::Exited)
    }

    /// Only the control block's own rank may do this, or the launcher once that rank is dead.
    pub fn publish(&self, control_block: &ControlBlock) {
        let (words, text) = (control_block.wait_state(), &self.text[..self.text.floor_char_boundary(LONGEST_TEXT)]);
        let [since, until] = [self.since, self.until].map(|time| time.as_nanos() as u64);
        let head =
            [self.outlook as u64, self.sends_no_more.into(), since, until, self.in_flight as u64, text.len() as u64];
        let body = head.into_iter().chain(bytemuck::pod_collect_to_vec(text.as_bytes()));
        // It is odd already if the rank died while it wrote.
        words[VERSION].fetch_or(1, Relaxed);
        fence(Release);
        words[BODY..].iter().zip(body).for_each(|(word, value)| word.store(value, Relaxed));
        words[VERSION].fetch_add(1, Release);
    }

    /// A rank that keeps changing its wait state reads as running.
    pub fn at(control_block: &ControlBlock) -> Self {
        let words = control_block.wait_state();
        let attempt = |_| {
            let version = words[VERSION].load(Acquire);
            let body: Vec<_> = words[BODY..].iter().map(|word| word.load(Relaxed)).collect();
            fence(Acquire);
            let (&[outlook, sends_no_more, since, until, in_flight, len], text) =
                body.split_first_chunk::<HEAD_WORDS>()?;
            (version.is_multiple_of(2) && words[VERSION].load(Relaxed) == version).then_some(Self {
                outlook: *Outlook::ALL.get(outlook as usize)?,
                sends_no_more: sends_no_more != 0,
                since: Duration::from_nanos(since),
                until: Duration::from_nanos(until),
                in_flight: in_flight as i64,
                text: String::from_utf8_lossy(bytemuck::cast_slice(text).get(..len as usize)?).into(),
            })
        };
        (0..100).find_map(attempt).unwrap_or_default()
    }
}

/// When all were quiet together, unless one is not.
pub fn shared_span<'a>(states: impl IntoIterator<Item = &'a WaitState>) -> Option<Range<Duration>> {
    states.into_iter().try_fold(Duration::ZERO..Duration::MAX, |span, wait_state| {
        wait_state.is_quiet().then(|| span.start.max(wait_state.since)..span.end.min(wait_state.until))
    })
}

/// The length of that span, or zero.
pub fn quiet_time<'a>(states: impl IntoIterator<Item = &'a WaitState>) -> Duration {
    shared_span(states).map_or(Duration::ZERO, |span| span.end.saturating_sub(span.start))
}

#[derive(Clone, Copy)]
pub enum Severity {
    Warning = 1,
    Verdict = 2,
}

/// True for the first of the node's ranks to ask.
pub fn claim(node: &Node, report: Severity) -> bool {
    node.control_blocks().next().is_some_and(|control_block| {
        control_block.wait_state()[CLAIMS].fetch_or(report as u64, Relaxed) & report as u64 == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waiting(outlook: Outlook, since: u64, until: u64) -> WaitState {
        WaitState {
            outlook,
            since: Duration::from_secs(since),
            until: Duration::from_secs(until),
            ..WaitState::default()
        }
    }

    #[test]
    fn quiet_time_is_the_time_that_all_spans_share() {
        let seconds = |other| quiet_time([&waiting(Outlook::Stuck, 10, 20), &other]).as_secs();
        assert_eq!(seconds(waiting(Outlook::Unsure, 17, 30)), 3);
        // A rank that a debugger stopped has not looked since the other sent to it.
        assert_eq!(seconds(waiting(Outlook::Stuck, 2, 9)), 0);
        assert_eq!(seconds(waiting(Outlook::Progressing, 10, 20)), 0);
    }
}
