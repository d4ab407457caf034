//! What the ranks are doing, in words.

use super::wait_state::{Outlook, WaitState, now};
use rankwire_engine::{ControlBlock, Engine, Node};
use std::time::Duration;

pub const MOST_LINES: usize = 64;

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
    let state = |control_block: &ControlBlock| match WaitState::at(control_block) {
        _ if control_block.rank().is_none() => RankState::NotStarted,
        WaitState { outlook: Outlook::Running, .. } => RankState::Running,
        WaitState { outlook, .. } if outlook.has_finalized() => RankState::Finalized,
        WaitState { since, text, .. } => {
            let (call, awaited) = text.split_once('\n').unwrap_or_default();
            RankState::Waiting { call: call.into(), awaited: awaited.into(), time: now().saturating_sub(since) }
        }
    };
    node.control_blocks().map(state).collect()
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

/// The lines for the ranks on this node.
pub fn node_lines(engine: &Engine) -> String {
    describe_ranks(engine.transport.neighbours().iter().map(|peer| peer.0).zip(rank_states(engine.transport.node())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_that_do_the_same_share_a_line() {
        let states = [0, 1, 2, 4].map(|rank| (rank, RankState::Running)).into_iter().chain([(5, RankState::Finalized)]);
        assert_eq!(describe_ranks(states), "  ranks 0-2: running\n  rank 4: running\n  rank 5: finalized\n");
    }
}
