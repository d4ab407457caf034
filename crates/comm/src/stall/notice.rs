//! What a rank says about itself at its desk, for its neighbours and for `rankwire status`.

use rankwire_engine::{Desk, NOTICE_WORDS, Node};
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;
use std::time::{Duration, SystemTime};

/// Odd while the rank writes.
const VERSION: usize = 0;
/// At the first desk only: which reports some rank has undertaken to print.
const CLAIMS: usize = 1;
const BODY: usize = 2;
const HEAD_WORDS: usize = 5;
const LONGEST_TEXT: usize = (NOTICE_WORDS - BODY - HEAD_WORDS) * 8;

/// Since the epoch, which all of a node's ranks share even in different time namespaces.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    #[default]
    Running,
    /// It waits for something that is known to be under way.
    Hopeful,
    /// It waits, and something other than a rank of this job might end the wait.
    Unsure,
    /// It waits, and only a rank of this job can end the wait.
    Stuck,
    /// As `Stuck`, inside its last finalize: it will start nothing new.
    Ending,
    /// It may yet start a session.
    Finalized,
    Exited,
}

impl Standing {
    const ALL: [Self; 7] =
        [Self::Running, Self::Hopeful, Self::Unsure, Self::Stuck, Self::Ending, Self::Finalized, Self::Exited];

    pub fn has_finalized(self) -> bool {
        matches!(self, Self::Finalized | Self::Exited)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notice {
    pub standing: Standing,
    /// The rank did nothing from `since` to `until`, and has looked for messages after that.
    pub since: Duration,
    pub until: Duration,
    /// Its share of what is in flight between nodes.
    pub balance: i64,
    /// The call's name, and on a second line what it waits for.
    pub text: String,
}

impl Notice {
    pub fn finalized(has_exited: bool) -> Self {
        let standing = if has_exited { Standing::Exited } else { Standing::Finalized };
        Self { standing, since: now(), until: Duration::from_nanos(u64::MAX), ..Self::default() }
    }

    /// Only the desk's own rank may do this.
    pub fn pin(&self, desk: &Desk) {
        let (words, text) = (desk.notice(), &self.text[..self.text.floor_char_boundary(LONGEST_TEXT)]);
        let [since, until] = [self.since, self.until].map(|time| time.as_nanos() as u64);
        let head = [self.standing as u64, since, until, self.balance as u64, text.len() as u64];
        let body = head.into_iter().chain(bytemuck::pod_collect_to_vec(text.as_bytes()));
        words[VERSION].fetch_add(1, Relaxed);
        fence(Release);
        words[BODY..].iter().zip(body).for_each(|(word, value)| word.store(value, Relaxed));
        words[VERSION].fetch_add(1, Release);
    }

    /// A rank that keeps changing its notice reads as running.
    pub fn at(desk: &Desk) -> Self {
        let words = desk.notice();
        let attempt = |_| {
            let version = words[VERSION].load(Acquire);
            let body: Vec<_> = words[BODY..].iter().map(|word| word.load(Relaxed)).collect();
            fence(Acquire);
            let (&[standing, since, until, balance, len], text) = body.split_first_chunk::<HEAD_WORDS>()?;
            (version.is_multiple_of(2) && words[VERSION].load(Relaxed) == version).then_some(Self {
                standing: *Standing::ALL.get(standing as usize)?,
                since: Duration::from_nanos(since),
                until: Duration::from_nanos(until),
                balance: balance as i64,
                text: String::from_utf8_lossy(bytemuck::cast_slice(text).get(..len as usize)?).into(),
            })
        };
        (0..100).find_map(attempt).unwrap_or_default()
    }
}

/// When all were still together, unless one runs or has hope.
pub fn shared_span<'a>(notices: impl IntoIterator<Item = &'a Notice>) -> Option<Range<Duration>> {
    notices.into_iter().try_fold(Duration::ZERO..Duration::MAX, |span, notice| {
        let is_still = !matches!(notice.standing, Standing::Running | Standing::Hopeful);
        is_still.then(|| span.start.max(notice.since)..span.end.min(notice.until))
    })
}

/// The length of that span, or zero.
pub fn stillness<'a>(notices: impl IntoIterator<Item = &'a Notice>) -> Duration {
    shared_span(notices).map_or(Duration::ZERO, |span| span.end.saturating_sub(span.start))
}

#[derive(Clone, Copy)]
pub enum Report {
    Warning = 1,
    Verdict = 2,
}

/// True for the first of the node's ranks to ask.
pub fn claim(node: &Node, report: Report) -> bool {
    node.desks().next().is_some_and(|desk| desk.notice()[CLAIMS].fetch_or(report as u64, Relaxed) & report as u64 == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waiting(standing: Standing, since: u64, until: u64) -> Notice {
        Notice { standing, since: Duration::from_secs(since), until: Duration::from_secs(until), ..Notice::default() }
    }

    #[test]
    fn stillness_is_the_time_that_all_spans_share() {
        let seconds = |other| stillness([&waiting(Standing::Stuck, 10, 20), &other]).as_secs();
        assert_eq!(seconds(waiting(Standing::Unsure, 17, 30)), 3);
        // A rank that a debugger stopped has not looked since the other sent to it.
        assert_eq!(seconds(waiting(Standing::Stuck, 2, 9)), 0);
        assert_eq!(seconds(waiting(Standing::Hopeful, 10, 20)), 0);
    }
}
