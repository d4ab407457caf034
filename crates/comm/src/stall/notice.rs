//! What a rank says about itself at its desk, for its neighbours and for `rankwire status`.

use rankwire_engine::{Desk, NOTICE_WORDS, Node};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;
use std::time::{Duration, SystemTime};

/// Odd while the rank writes.
const VERSION: usize = 0;
/// At the first desk only: which reports some rank has undertaken to print.
const CLAIMS: usize = 1;
const BODY: usize = 2;
const HEAD_WORDS: usize = 4;
const LONGEST_TEXT: usize = (NOTICE_WORDS - BODY - HEAD_WORDS) * 8;
const MOST_LINES: usize = 64;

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
    /// It waits, and something other than a rank of this node might end the wait.
    Unsure,
    /// It waits, and only a rank of this node can end the wait.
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
    /// The call's name, and on a second line what it waits for.
    pub text: String,
}

impl Notice {
    pub fn finalized(has_exited: bool) -> Self {
        let standing = if has_exited { Standing::Exited } else { Standing::Finalized };
        Self { standing, since: now(), until: Duration::from_nanos(u64::MAX), text: String::new() }
    }

    /// Only the desk's own rank may do this.
    pub fn pin(&self, desk: &Desk) {
        let (words, text) = (desk.notice(), &self.text[..self.text.floor_char_boundary(LONGEST_TEXT)]);
        let head =
            [self.standing as u64, self.since.as_nanos() as u64, self.until.as_nanos() as u64, text.len() as u64];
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
            let (&[standing, since, until, len], text) = body.split_first_chunk::<HEAD_WORDS>()?;
            (version.is_multiple_of(2) && words[VERSION].load(Relaxed) == version).then_some(Self {
                standing: *Standing::ALL.get(standing as usize)?,
                since: Duration::from_nanos(since),
                until: Duration::from_nanos(until),
                text: String::from_utf8_lossy(bytemuck::cast_slice(text).get(..len as usize)?).into(),
            })
        };
        (0..100).find_map(attempt).unwrap_or_default()
    }
}

/// For how long all were still together; zero if one runs or has hope.
pub fn stillness<'a>(notices: impl IntoIterator<Item = &'a Notice>) -> Duration {
    let (mut since, mut until) = (Duration::ZERO, Duration::MAX);
    for notice in notices {
        if matches!(notice.standing, Standing::Running | Standing::Hopeful) {
            return Duration::ZERO;
        }
        (since, until) = (since.max(notice.since), until.min(notice.until));
    }
    until.saturating_sub(since)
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

/// What a rank is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RankState {
    NotStarted,
    /// Outside MPI, or in calls that get somewhere.
    Running,
    Waiting {
        call: String,
        awaited: String,
        time: Duration,
    },
    Finalized,
}

/// The states of a job's ranks on one node, in rank order.
pub fn rank_states(node: &Node) -> Vec<RankState> {
    let state = |desk: &Desk| match Notice::at(desk) {
        _ if desk.rank().is_none() => RankState::NotStarted,
        Notice { standing: Standing::Running, .. } => RankState::Running,
        Notice { standing, .. } if standing.has_finalized() => RankState::Finalized,
        Notice { since, text, .. } => {
            let (call, awaited) = text.split_once('\n').unwrap_or_default();
            RankState::Waiting { call: call.into(), awaited: awaited.into(), time: now().saturating_sub(since) }
        }
    };
    node.desks().map(state).collect()
}

/// An indented line for each run of ranks that do the same.
pub fn describe_ranks(ranks: impl IntoIterator<Item = (u32, RankState)>) -> String {
    let described = ranks.into_iter().map(|(rank, state)| match state {
        RankState::NotStarted => (rank, "has not started MPI".into()),
        RankState::Running => (rank, "running".into()),
        RankState::Finalized => (rank, "finalized".into()),
        RankState::Waiting { call, awaited, time } => {
            (rank, format!("in {call} for {} s, waiting for {awaited}", time.as_secs()))
        }
    });
    let described: Vec<(u32, String)> = described.collect();
    let mut runs = described.chunk_by(|one, next| one.0 + 1 == next.0 && one.1 == next.1);
    let line = |run: &[(u32, String)]| match run {
        [(first, text), .., (last, _)] => format!("  ranks {first}-{last}: {text}\n"),
        _ => format!("  rank {}: {}\n", run[0].0, run[0].1),
    };
    let lines: String = runs.by_ref().take(MOST_LINES).map(line).collect();
    match runs.flatten().count() {
        0 => lines,
        rest => format!("{lines}  and {rest} more ranks, which `rankwire status --json` lists\n"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waiting(standing: Standing, since: u64, until: u64) -> Notice {
        Notice { standing, since: Duration::from_secs(since), until: Duration::from_secs(until), text: String::new() }
    }

    #[test]
    fn stillness_is_the_time_that_all_spans_share() {
        let seconds = |other| stillness([&waiting(Standing::Stuck, 10, 20), &other]).as_secs();
        assert_eq!(seconds(waiting(Standing::Unsure, 17, 30)), 3);
        // A rank that a debugger stopped has not looked since the other sent to it.
        assert_eq!(seconds(waiting(Standing::Stuck, 2, 9)), 0);
        assert_eq!(seconds(waiting(Standing::Hopeful, 10, 20)), 0);
    }

    #[test]
    fn neighbours_that_do_the_same_share_a_line() {
        let states = [0, 1, 2, 4].map(|rank| (rank, RankState::Running)).into_iter().chain([(5, RankState::Finalized)]);
        assert_eq!(describe_ranks(states), "  ranks 0-2: running\n  rank 4: running\n  rank 5: finalized\n");
    }
}
