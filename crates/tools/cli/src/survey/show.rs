//! A survey as text and as JSON. Field names are public.

use super::{RankStatus, Survey, ThreadStack};
use rankwire_runtime::{RankState, describe_ranks};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};

/// Of hosts, and of different stacks.
const MOST_SHOWN: usize = 64;

/// As in `ranks 0-2, 5`. They are in order.
fn name_ranks(ranks: &[u32]) -> String {
    let run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<_> = ranks.chunk_by(|one, next| one + 1 == *next).map(run).collect();
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, runs.join(", "))
}

fn shortened(parts: Vec<String>, what: &str) -> String {
    match parts.len().saturating_sub(MOST_SHOWN) {
        0 => parts.concat(),
        rest => {
            parts[..MOST_SHOWN].concat() + &format!("  and {rest} more {what}, which `rankwire status --json` lists\n")
        }
    }
}

impl Survey {
    /// Indented lines: the ranks' states, their processes, and their stacks.
    pub fn to_text(&self) -> String {
        let states = describe_ranks(self.ranks.iter().map(|status| (status.rank, status.state.clone())));
        let error = self.error.as_ref().map_or(String::new(), |error| format!("  {error}\n"));
        [states, self.processes(), error, self.stacks()].concat()
    }

    fn processes(&self) -> String {
        let mut hosts = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (status, pid) in self.ranks.iter().filter_map(|status| Some((status, status.pid?))) {
            hosts.entry(&status.host).or_default().extend([(status.rank, pid.to_string())]);
        }
        let mut hosts = Vec::from_iter(hosts);
        hosts.sort_by_key(|(_, (ranks, _))| ranks[0]);
        let line = |(host, (ranks, pids)): (_, (Vec<_>, Vec<_>))| {
            format!(
                "  pid{} of {} on {host}: {}\n",
                if pids.len() == 1 { "" } else { "s" },
                name_ranks(&ranks),
                pids.join(" ")
            )
        };
        shortened(hosts.into_iter().map(line).collect(), "hosts")
    }

    /// Main threads come first, and of those the rarest: the odd one out is usually the cause.
    fn groups(&self) -> Vec<(&ThreadStack, Vec<u32>)> {
        let mut groups = HashMap::<_, (usize, Vec<_>)>::new();
        for (rank, stack) in self.ranks.iter().flat_map(|status| status.stacks.iter().map(|stack| (status.rank, stack)))
        {
            let order = groups.len();
            let (_, ranks) = groups.entry(stack).or_insert((order, Vec::new()));
            ranks.extend(Some(rank).filter(|rank| ranks.last() != Some(rank)));
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(stack, (order, ranks))| (stack.thread.is_some(), ranks.len(), *order));
        groups.into_iter().map(|(stack, (_, ranks))| (stack, ranks)).collect()
    }

    fn stacks(&self) -> String {
        let group = |(stack, ranks): (&ThreadStack, Vec<u32>)| {
            let thread = stack.thread.as_ref().map_or(String::new(), |name| format!("thread {name:?} of "));
            let whose = thread + &name_ranks(&ranks);
            match &stack.error {
                Some(error) => format!("  no stack of {whose}: {error}\n"),
                None => stack
                    .frames
                    .iter()
                    .fold(format!("  stack of {whose}:\n"), |text, frame| text + &format!("    {frame}\n")),
            }
        };
        shortened(self.groups().into_iter().map(group).collect(), "stacks")
    }

    pub fn to_json(&self, with_stacks: bool) -> Value {
        let rank = |RankStatus { rank, host, pid, state, .. }: &RankStatus| {
            let mut fields = match state {
                RankState::NotStarted => json!({"rank": rank, "state": "not-started"}),
                RankState::Running => json!({"rank": rank, "state": "running"}),
                RankState::Finalized => json!({"rank": rank, "state": "finalized"}),
                RankState::Waiting { call, awaited, time } => {
                    json!({"rank": rank, "state": "waiting", "call": call, "awaited": awaited, "seconds": time.as_secs_f64()})
                }
            };
            (fields["host"], fields["pid"]) = (json!(host), json!(pid));
            fields
        };
        let (id, ranks) = (format!("{:x}", self.id), Vec::from_iter(self.ranks.iter().map(rank)));
        let mut job =
            json!({"id": id, "program": self.program, "size": self.size, "ranks": ranks, "error": self.error});
        if with_stacks {
            let group = |(ThreadStack { thread, frames, error }, ranks): (&ThreadStack, Vec<u32>)| json!({"ranks": ranks, "thread": thread, "frames": frames, "error": error});
            job["stacks"] = self.groups().into_iter().map(group).collect();
        }
        job
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rankwire_unwind::Frame;

    #[test]
    fn equal_stacks_are_grouped_and_the_odd_one_comes_first() {
        let status = |rank| {
            let function = Some(if rank == 2 { "solve" } else { "MPI_Barrier" }.into());
            let stack = ThreadStack { thread: None, frames: vec![Frame { function, ..Frame::default() }], error: None };
            let (host, pid) = (format!("box{}", rank / 3), Some(10 + rank));
            RankStatus { rank, host, pid, state: RankState::Running, stacks: vec![stack] }
        };
        assert_eq!(
            Survey { ranks: (0..4).map(status).collect(), ..Survey::default() }.to_text(),
            "  ranks 0-3: running\n  pids of ranks 0-2 on box0: 10 11 12\n  pid of rank 3 on box1: 13\n  \
             stack of rank 2:\n    solve\n  stack of ranks 0-1, 3:\n    MPI_Barrier\n"
        );
    }
}
