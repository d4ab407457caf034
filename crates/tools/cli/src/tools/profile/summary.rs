//! The job's figures, and what follows from them. Field names are public: users keep the JSON.

use std::collections::{BTreeMap, BTreeSet};

use rankwire_profile::Record;
use serde::Serialize;

use crate::tools::output::units;

/// A rank is late if its time outside MPI exceeds the median by this share of the run, and by this many seconds.
const LATE_SHARE: f64 = 0.2;
const LATE_SECONDS: f64 = 0.05;
/// With fewer messages than this in a job, no pair is called chatty.
const MANY_MESSAGES: u64 = 1000;
/// A job that spends less of its time in MPI has little to gain from the library's advice.
const NOTABLE_SHARE: f64 = 0.1;
/// In seconds, and bytes a second: a call that waits for nobody is no slower than these.
const SLOWEST_CALL: f64 = 1e-6;
const SLOWEST_PATH: f64 = 1e8;
/// The starts of the names of the calls that wait for others, and whose bytes say how much work they are.
const SYNCHRONISING: [&str; 6] =
    ["MPI_Recv", "MPI_Sendrecv", "MPI_Bcast", "MPI_Reduce", "MPI_Allreduce", "MPI_Alltoall"];

#[derive(Serialize)]
pub struct Profile {
    /// The longest time for which a rank was measured.
    pub seconds: f64,
    /// The costliest first.
    pub calls: Vec<Call>,
    pub ranks: Vec<Rank>,
    pub pairs: Vec<Pair>,
    pub sizes: Vec<SizeClass>,
    /// The latest first.
    pub late_ranks: Vec<u32>,
    pub advice: Vec<String>,
}

#[derive(Clone, Default, Serialize)]
pub struct Call {
    pub name: String,
    pub count: u64,
    pub seconds: f64,
    pub waiting_seconds: f64,
    pub bytes: u64,
}

#[derive(Default, Serialize)]
pub struct Rank {
    pub rank: u32,
    pub host: String,
    pub seconds: f64,
    pub mpi_seconds: f64,
    pub waiting_seconds: f64,
    pub calls: Vec<Call>,
}

#[derive(Serialize)]
pub struct Pair {
    pub from: u32,
    pub to: u32,
    pub messages: u64,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct SizeClass {
    pub least_bytes: u64,
    pub most_bytes: u64,
    pub messages: u64,
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

fn merge(calls: impl Iterator<Item = Call>) -> Vec<Call> {
    let mut by_name = BTreeMap::<_, Call>::new();
    for call in calls {
        let sum = by_name.entry(call.name.clone()).or_default();
        (sum.name, sum.count, sum.bytes) = (call.name, sum.count + call.count, sum.bytes.saturating_add(call.bytes));
        (sum.seconds, sum.waiting_seconds) = (sum.seconds + call.seconds, sum.waiting_seconds + call.waiting_seconds);
    }
    let mut calls = Vec::from_iter(by_name.into_values());
    calls.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    calls
}

/// The lower one, so that of two ranks the slower stands out.
fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2]
}

/// A rank times a wait only once it has stopped spinning. So whatever a message or a collective took beyond what its
/// bytes can explain is taken for waiting too.
fn add_short_waits(calls: &mut [Call]) {
    let starts = |call: &Call, starts: &[&str]| starts.iter().any(|start| call.name.starts_with(start));
    let awaits_other_work = calls.iter().any(|call| starts(call, &["MPI_File_i", "MPI_Grequest"]));
    let started: u64 = calls
        .iter()
        .filter(|call| starts(call, &["MPI_I", "MPI_Rput", "MPI_Rget", "MPI_Raccumulate", "MPI_Start"]))
        .fold(0, |sum, call| sum.saturating_add(call.bytes));
    for call in calls {
        let bytes = match call.bytes {
            _ if starts(call, &["MPI_Wait"]) && !awaits_other_work && started > 0 => started,
            _ if starts(call, &["MPI_Barrier"]) => 0,
            bytes @ 1.. if starts(call, &SYNCHRONISING) => bytes,
            _ => continue,
        };
        let explained = call.count as f64 * SLOWEST_CALL + bytes as f64 / SLOWEST_PATH;
        call.waiting_seconds = call.waiting_seconds.max(call.seconds - explained);
    }
}

impl Rank {
    /// A rank has a record for each MPI program that it ran.
    fn new(records: &[Record]) -> Self {
        let mut calls =
            merge(records.iter().flat_map(|record| &record.calls).filter(|call| call.count > 0).map(|call| Call {
                name: call.name.clone(),
                count: call.count,
                seconds: seconds(call.time),
                waiting_seconds: seconds(call.waiting),
                bytes: call.bytes,
            }));
        add_short_waits(&mut calls);
        Self {
            rank: records[0].rank,
            host: records[0].host.clone(),
            seconds: records.iter().map(|record| seconds(record.measured)).sum(),
            mpi_seconds: calls.iter().fold(0.0, |sum, call| sum + call.seconds),
            waiting_seconds: calls.iter().fold(0.0, |sum, call| sum + call.waiting_seconds),
            calls,
        }
    }

    /// Several threads in MPI at once may leave none.
    pub fn outside_seconds(&self) -> f64 {
        (self.seconds - self.mpi_seconds).max(0.0)
    }
}

impl Profile {
    /// There is at least one record, and they are in the order of their ranks.
    pub fn new(records: &[Record]) -> Self {
        let ranks: Vec<_> = records.chunk_by(|a, b| a.rank == b.rank).map(Rank::new).collect();
        let mut pairs = BTreeMap::new();
        for (from, peer) in records.iter().flat_map(|record| record.peers.iter().map(|peer| (record.rank, peer))) {
            let pair = pairs.entry((from, peer.rank)).or_insert(Pair { from, to: peer.rank, messages: 0, bytes: 0 });
            (pair.messages, pair.bytes) = (pair.messages + peer.messages, pair.bytes + peer.bytes);
        }
        let size_class = |bits: u32| {
            let most_bytes = u64::MAX.checked_shr(u64::BITS - bits).unwrap_or(0);
            let messages = records.iter().filter_map(|record| record.sizes.get(bits as usize)).sum();
            SizeClass { least_bytes: most_bytes.div_ceil(2), most_bytes, messages }
        };
        let mut profile = Self {
            seconds: ranks.iter().map(|rank| rank.seconds).fold(0.0, f64::max),
            calls: merge(ranks.iter().flat_map(|rank| rank.calls.iter().cloned())),
            ranks,
            pairs: pairs.into_values().collect(),
            sizes: (0..=u64::BITS).map(size_class).filter(|class| class.messages > 0).collect(),
            late_ranks: Vec::new(),
            advice: Vec::new(),
        };
        profile.name_late_ranks();
        profile.name_chatty_pair();
        if profile.share(|rank| rank.mpi_seconds) >= NOTABLE_SHARE {
            profile
                .advice
                .extend(records.iter().flat_map(|record| &record.advice).collect::<BTreeSet<_>>().into_iter().cloned());
        }
        profile
    }

    /// Of all ranks' time.
    pub fn share(&self, part: impl Fn(&Rank) -> f64) -> f64 {
        let whole: f64 = self.ranks.iter().map(|rank| rank.seconds.max(rank.mpi_seconds)).sum();
        self.ranks.iter().map(part).sum::<f64>() / whole.max(f64::MIN_POSITIVE)
    }

    fn name_late_ranks(&mut self) {
        let (usual, margin) =
            (median(self.ranks.iter().map(Rank::outside_seconds)), LATE_SECONDS.max(LATE_SHARE * self.seconds));
        let (mut late, others): (Vec<_>, Vec<_>) =
            self.ranks.iter().partition(|rank| rank.outside_seconds() > usual + margin);
        if late.is_empty() || median(others.iter().map(|rank| rank.waiting_seconds)) < margin / 2.0 {
            return;
        }
        late.sort_by(|a, b| b.outside_seconds().total_cmp(&a.outside_seconds()));
        self.late_ranks = late.iter().map(|rank| rank.rank).collect();
        let (Rank { rank, host, .. }, own, usual) =
            (late[0], units::seconds(late[0].outside_seconds()), units::seconds(usual));
        let mut sentence =
            format!("The others waited for rank {rank} on {host}: it spent {own} outside MPI, and most spent {usual}.");
        if late.len() > 1 {
            let more: Vec<_> = late[1..].iter().take(4).map(|rank| format!("rank {}", rank.rank)).collect();
            sentence += &format!(" The work is uneven: {} ranks are late. Next come {}.", late.len(), more.join(", "));
        }
        self.advice.push(sentence);
    }

    /// One that has more than three quarters of the messages, in a job of more ranks.
    fn name_chatty_pair(&mut self) {
        let mut both_ways = BTreeMap::<_, (u64, u64)>::new();
        for &Pair { from, to, messages, bytes } in self.pairs.iter().filter(|pair| pair.from != pair.to) {
            let sum = both_ways.entry((from.min(to), from.max(to))).or_default();
            *sum = (sum.0 + messages, sum.1 + bytes);
        }
        let all: u64 = both_ways.values().map(|sum| sum.0).sum();
        let Some(((a, b), (messages, bytes))) = both_ways.into_iter().max_by_key(|(_, sum)| *sum) else { return };
        if self.ranks.len() > 2 && all >= MANY_MESSAGES && messages > all / 4 * 3 {
            let mean = units::bytes(bytes / messages);
            self.advice.push(format!(
                "Ranks {a} and {b} exchanged {messages} of the job's {all} messages, of {mean} on average."
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use rankwire_profile::CallFigures;

    use super::*;

    /// Two ranks for a second, in 50,000 steps of which no wait was long enough to be timed.
    fn late_ranks(name: &str, bytes: u64) -> Vec<u32> {
        let record = |(rank, time)| {
            let call = CallFigures { name: name.into(), count: 50_000, time, waiting: 0, bytes };
            Record { rank, measured: 1_000_000_000, calls: vec![call], ..Record::default() }
        };
        Profile::new(&[(0, 600_000_000), (1, 20_000_000)].map(record)).late_ranks
    }

    #[test]
    fn time_that_the_bytes_cannot_explain_is_waiting() {
        assert_eq!(late_ranks("MPI_Allreduce", 400_000), [1]);
        assert!(late_ranks("MPI_Recv", 4_000_000_000).is_empty() && late_ranks("MPI_File_write", 400_000).is_empty());
    }
}
