//! `rankwire status`: what each rank of this user's running jobs on this host is doing. It only reads.

use rankwire_engine::Node;
use rankwire_os::memory::SharedFile;
use rankwire_pmi::RunningJob;
use rankwire_runtime::{RankState, describe_ranks, rank_states};
use serde_json::{Value, json};
use std::process::ExitCode;

struct JobStatus {
    id: String,
    program: String,
    size: usize,
    /// Those on this host, or why they cannot be read.
    ranks: Result<Vec<(u32, RankState)>, String>,
}

impl From<RunningJob> for JobStatus {
    fn from(RunningJob { id, program, nodes, node, memory }: RunningJob) -> Self {
        let here = (0..).zip(&nodes).filter(|&(_, &own)| own == node).map(|(rank, _)| rank);
        let file = SharedFile::from(memory);
        let states = match file.size() {
            Ok(0) => Ok(vec![RankState::NotStarted; nodes.len()]),
            _ => Node::open(file).map(|node| rank_states(&node)).map_err(|error| error.to_string()),
        };
        Self {
            id: format!("{id:x}"),
            program,
            size: nodes.len(),
            ranks: states.map(|states| here.zip(states).collect()),
        }
    }
}

impl JobStatus {
    fn text(self) -> String {
        let ranks = self.ranks.map_or_else(|problem| format!("  {problem}\n"), describe_ranks);
        let plural = if self.size == 1 { "" } else { "s" };
        format!("job {}: {:?}, {} rank{plural}\n{ranks}", self.id, self.program, self.size)
    }

    fn json(self) -> Value {
        let rank = |(rank, state): &(u32, RankState)| match state {
            RankState::NotStarted => json!({"rank": rank, "state": "not-started"}),
            RankState::Running => json!({"rank": rank, "state": "running"}),
            RankState::Finalized => json!({"rank": rank, "state": "finalized"}),
            RankState::Waiting { call, awaited, time } => {
                json!({"rank": rank, "state": "waiting", "call": call, "awaited": awaited, "seconds": time.as_secs_f64()})
            }
        };
        let ranks: Vec<_> = self.ranks.iter().flatten().map(rank).collect();
        json!({"id": self.id, "program": self.program, "size": self.size, "ranks": ranks, "error": self.ranks.err()})
    }
}

pub fn show(as_json: bool) -> ExitCode {
    let jobs: Vec<_> = rankwire_pmi::running_jobs().into_iter().map(JobStatus::from).collect();
    crate::print(&if as_json {
        crate::json::document("status", &json!({"jobs": jobs.into_iter().map(JobStatus::json).collect::<Vec<_>>()}))
    } else if jobs.is_empty() {
        "No job that you started with Rankwire's launcher is running on this host.\n".into()
    } else {
        jobs.into_iter().map(JobStatus::text).collect()
    })
}
